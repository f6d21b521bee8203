"""The failed check and the device's own error tell which failures are certain, and which deserve a second run."""

import numpy as np
import pytest
from msgspec.structs import replace

from npucompat.devices.plain import Cpu
from npucompat.judge.attempt import Verdict, failure
from npucompat.judge.measure import Measurer
from npucompat.judge.refusals import is_hidden_from_cann
from npucompat.model.facts import Check, Status
from npucompat.model.traits import Alteration
from npucompat.suite import catalogue
from npucompat.suite.declare import Operator, call, t


@pytest.mark.parametrize(("check", "again"), [(Check.SHAPE, False), (Check.MISSING_ERROR, False), (Check.VALUES, True)])
def test_a_wrong_shape_cannot_be_flaky(check, again):
    assert failure(check, "").may_be_flaky() == again


@pytest.mark.parametrize(("code", "again"), [(507015, True), (161002, False)])
def test_the_whole_error_is_read_and_not_the_shortened_detail(code, again):
    error = RuntimeError(f"call aclnnSin failed, {'and so on, ' * 50} error code is {code}")
    assert Verdict(Status.ERROR, "call aclnnSin failed, ...", error=error).may_be_flaky() == again


class Doubting(Cpu):
    def why_doubtful(self):
        return "another CANN refuses the call"


@pytest.mark.parametrize(("formula", "status"), [(np.cos, Status.NEEDS_DEVICE), (np.ravel, Status.FAIL)])
def test_unknown_constraints_excuse_wrong_values_and_no_wrong_shape(formula, status):
    case = catalogue.cases_of(Operator("mine", [call(t(4, 5))], formula, path="torch.sin"), ["float32"])[0]
    assert Measurer(Doubting(), (), lambda: None).measure(case).result.status is status


@pytest.mark.parametrize(
    ("name", "kernels", "hidden"),
    [
        ("exponential", ["aclnnInplaceUniform", "aclnnInplaceLog", "aclnnInplaceDivs"], True),
        ("exponential", ["aclnnSimThreadExponential"], False),
        ("uniform", ["aclnnInplaceUniform"], False),
    ],
)
def test_plain_arithmetic_cannot_refuse_a_wrong_number(name, kernels, hidden):
    case = catalogue.cases_of(catalogue.operators()[name], ["float32"])[0]
    assert is_hidden_from_cann(replace(case, alteration=Alteration.NUMBER), kernels) == hidden


@pytest.mark.parametrize(("zeros", "is_wrong"), [(1, False), (16, True)])
def test_an_exponential_has_almost_no_zeros(zeros, is_wrong):
    draws = np.random.default_rng(0).exponential(size=2**16)
    draws[:zeros] = 0
    assert bool(catalogue.operators()["exponential"].verify([draws], draws, 1.0)) == is_wrong
