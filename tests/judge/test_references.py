"""An operator that the CPU does not have is held to its reference, as far as its declaration documents the call."""

import numpy as np
import pytest
import torch

from npucompat.devices.plain import Cpu
from npucompat.judge.measure import Measurer
from npucompat.judge.reference import Reference
from npucompat.model.facts import BROKEN, Check, Evidence, Status
from npucompat.model.names import USER_OPERATORS
from npucompat.model.traits import Alteration
from npucompat.suite import catalogue
from npucompat.suite.declare import Operator, call, t


def reference(x, weight, heads=1, negated=False):
    return x * weight * (-1 if negated else 1)


def wrong_where(condition):
    return lambda torch, x, weight, **options: reference(x, weight, **options) + float(condition(x, weight, options))


def measured(program, family, **options):
    sample = call(t(3, 4), t(3, 4), **options)
    operator = Operator("planted", [sample], reference=reference, dtypes=("float32",), program=program, family=family)
    device = Cpu()
    device.evidence = Evidence.CUDA
    measurer = Measurer(device, (), lambda: None)
    return [measurer.measure(case).result for case in catalogue.cases_of(operator) if case.alteration]


def failed(results):
    return {result.traits.alteration for result in results if result.status in BROKEN and not result.invalid}


@pytest.mark.parametrize("family", ["vendor", USER_OPERATORS])
@pytest.mark.parametrize(
    ("alteration", "condition"),
    [
        (Alteration.SIZE_ONE, lambda x, weight, options: x.shape == weight.shape == (1, 4)),
        (Alteration.LAYOUT, lambda x, weight, options: not weight.is_contiguous()),
    ],
)
def test_a_wrong_value_in_a_documented_call_fails(family, alteration, condition):
    assert failed(measured(wrong_where(condition), family)) == {alteration}


def test_a_size_that_another_argument_repeats_stays_in_doubt():
    results = measured(wrong_where(lambda x, weight, options: x.shape == weight.shape == (1, 4)), "vendor", heads=3)
    (excused,) = (result for result in results if result.excused)
    assert not failed(results) and (excused.excused.status, excused.excused.check) == (Status.FAIL, Check.VALUES)


def test_only_a_users_reference_binds_a_call_that_broadcasts():
    program = wrong_where(lambda x, weight, options: x.shape == (3, 4) and weight.shape == (4,))
    assert failed(measured(program, USER_OPERATORS)) == {Alteration.OTHER_RANK}
    assert not failed(measured(program, "vendor"))


def test_a_refusal_is_no_failure_and_is_kept():
    def program(_, x, weight):
        torch._check(x.shape == weight.shape, lambda: "the shapes differ")
        return x * weight

    results = measured(program, USER_OPERATORS)
    assert not failed(results)
    assert {result.excused.status for result in results if result.excused} == {Status.ERROR}


def test_memory_that_torch_leaves_unwritten_is_no_reference():
    cases = catalogue.cases_of(catalogue.operators()["multilabel_margin_loss"], ["float32"])
    (empty,) = (case for case in cases if case.id.endswith("/functional/float32/0x4,0x4.int64"))
    assert np.isnan(Reference(empty).outputs).all()
