"""The bounds of values, on numbers chosen for each of their terms, and on faults that torch once had."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from npucompat.devices.plain import Cpu
from npucompat.judge.bounds import Bound, compare
from npucompat.judge.measure import Measurer
from npucompat.suite import catalogue
from npucompat.suite.dtypes import rounded
from npucompat.suite.limits import LIMITS

INF, NAN = np.inf, np.nan


def passes(expected, actual, dtype="float32", limits="", **options):
    with np.errstate(all="ignore"):
        return not compare(
            0, np.array(expected, float), np.array(actual, float), Bound(dtype, LIMITS.get(limits or dtype), **options)
        ).problem


@given(st.lists(st.floats(), min_size=1, max_size=40), st.sampled_from(["float16", "bfloat16", "float32"]))
def test_a_rightly_rounded_result_always_passes(numbers, dtype):
    with np.errstate(all="ignore"):
        assert passes(numbers, rounded(np.array(numbers), dtype), dtype)


@given(st.floats(width=32, allow_nan=False))
def test_bfloat16_is_rounded_as_torch_does(number):
    assert rounded(np.array(number), "bfloat16") == torch.tensor(number).bfloat16().item()


def test_one_wrong_element_in_a_million_is_named():
    actual = np.ones((1000, 1000))
    actual[999, 998] += 2.0**-9
    verdict = compare(0, np.ones((1000, 1000)), actual, Bound("float32", LIMITS["float32"]))
    assert verdict.problem and (verdict.worst.index, verdict.worst.ulps) == ((999, 998), 16400)


@pytest.mark.parametrize(("expected", "actual"), [(1, NAN), (NAN, 1), (INF, -INF), (INF, 3e38), (1e38, INF), (1e-8, 0)])
def test_wrong_special_values_fail(expected, actual):
    assert not passes([expected], [actual], floor=1e-7)


def test_a_saturating_chip_may_give_the_largest_number():
    assert passes([1e6, -INF, NAN], [65504, -65504, 0], "float16", saturates=True)
    assert not passes([1e6], [65504], "float16") and not passes([6e4], [65504], "float16", saturates=True)


def test_hf32_has_its_own_bound():
    assert passes([1], [1 + 1.5 * 2**-10], limits="hf32") and not passes([1], [1 + 1.5 * 2**-10])


def test_cancellation_widens_the_bound_by_the_size_of_the_terms():
    assert passes([1e-6], [1e-5], scales=[1.0]) and not passes([1e-6], [1e-4], scales=[1.0])


def test_an_exact_operator_has_no_tolerance():
    assert not passes([1], [1 + 2**-23], limits="none")
    assert passes([-0.0], [0.0], limits="none") and not passes([-0.0], [0.0], limits="none", signed_zeros=True)


def naive_sigmoid(x):
    below = 1 + (-x).exp()
    return below.conj() / (below * below.conj())


def log1p_that_overflows(x):
    return (x + 1).log() * x / (x + 1 - 1).where(x + 1 != 1, 1) + x * (x + 1 == 1)


def naive_elu(x):
    return x.where(x > 0, x.exp() - 1)


def softmax_that_casts(x, dim, out=None):
    return x.softmax(dim) if out is None else out.copy_(x.softmax(dim))


@pytest.mark.parametrize(
    ("faulty", "sound_id", "faulty_id"),
    [
        (naive_sigmoid, "sigmoid/functional/complex64/4x5", "sigmoid/functional/complex64/127@real-axis"),
        (log1p_that_overflows, "log1p/functional/float32/4x5", "log1p/functional/float32/127@near-overflow"),
        (naive_elu, "elu/functional/float32/4x5", "elu/functional/float32/127@tiny"),
        (softmax_that_casts, "softmax/out/float32/3x35,dim=-1/prefilled", "softmax/out/float32/3x35,dim=-1/refused"),
    ],
)
def test_a_fault_is_caught_even_if_the_cpu_has_it_too(faulty, sound_id, faulty_id):
    name, _, dtype, _ = sound_id.split("/", 3)
    operator = replace(catalogue.operators()[name], path=f"{__name__}.{faulty.__name__}")
    cases = {case.id: case for case in catalogue.cases_of(operator, [dtype])}
    measurer = Measurer(Cpu(), (), lambda: None)
    with np.errstate(all="ignore"):
        assert [measurer.measure(cases[case_id]).result.status for case_id in (sound_id, faulty_id)] == ["pass", "fail"]
