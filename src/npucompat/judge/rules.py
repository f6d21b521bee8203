"""Chooses the rule for each output of a case, and applies it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from npucompat.devices.base import Arithmetic
from npucompat.judge.bounds import RELATIVE_FLOOR, Deviation, Rule, judge
from npucompat.judge.reference import Reference, differentiated
from npucompat.model.facts import Variant
from npucompat.model.job import Tolerance
from npucompat.suite.cases import Accuracy, Case
from npucompat.suite.dtypes import FORMATS, Array
from npucompat.suite.limits import LIMITS


def _typical_size(array: Array) -> float:
    sizes = np.abs(array[np.isfinite(array)])
    return float(sizes.mean()) if sizes.size else 0.0


@functools.cache
def _coarsest(*dtypes: str) -> str:
    return max((dtype for dtype in dtypes if dtype in LIMITS), key=lambda dtype: LIMITS[dtype].rtol)


def _override(case: Case, tolerances: Sequence[Tolerance]) -> Tolerance | None:
    own = [entry for entry in tolerances if entry.covers(case.operator.name, case.dtype)]
    return max(own, key=lambda entry: entry.dtype, default=None)


def judge_outputs(
    case: Case,
    reference: Reference,
    actual: Sequence[Array],
    dtypes: Sequence[str],
    arithmetic: Arithmetic,
    tolerances: Sequence[Tolerance],
) -> Deviation:
    """`dtypes` are those in which the outputs were computed. Returns the first failure, or else the worst error."""
    operator, backward = case.operator, case.variant is Variant.BACKWARD
    if operator.verify:
        return Deviation(reference.apply(operator.verify, actual))
    expected = reference.gradients if backward else reference.expected
    if operator.canonical and not backward:
        try:
            actual = reference.comparable(actual)
        except (IndexError, ValueError) as error:
            return Deviation(f"the result is not usable: {error}")
        inexact = next((dtype for dtype in dtypes if dtype in FORMATS), "float64")
        dtypes = [inexact if array.dtype.kind in "fc" else array.dtype.name for array in expected]
        if any(array.dtype.kind == "c" for array in expected) and inexact in ("float32", "float64"):
            dtypes = [{"float32": "complex64", "float64": "complex128"}.get(dtype, dtype) for dtype in dtypes]
    sensitivities: list[Array] = []

    def sensitivity(place: int) -> Array:
        sensitivities[:] = sensitivities or reference.sensitivity(backward)
        return sensitivities[place]

    def scales(place: int) -> list[Callable[[], Array | float]]:
        found: list[Callable[[], Array | float]] = []
        if operator.slack and not (backward and callable(operator.slack)):
            found.append(lambda: reference.apply(operator.slack) if callable(operator.slack) else operator.slack)
        if backward and (of_gradients := operator.gradient_slack):
            found.append(lambda: dict(enumerate(reference.apply(of_gradients))).get(differentiated(case)[place], 0.0))
        if operator.elementwise and backward:
            # Derivatives such as 1 - y * y cancel against a constant, and cotangents are of size 1.
            found.append(lambda: 1.0)
        elif not operator.elementwise and (backward or operator.accuracy is Accuracy.CONDITIONED):
            found.append(lambda: _typical_size(expected[place]))
        return [*found, lambda: sensitivity(place)]

    deviations = []
    for place, (want, got, dtype) in enumerate(zip(expected, actual, dtypes, strict=True)):
        if want.shape != got.shape:
            return Deviation(f"expected {want.shape} values to compare, got {got.shape}")
        if place in reference.leeway and not backward:
            # Integers are scaled in float32, and pass through float16 on their way back.
            rtol = LIMITS.get(case.dtype, LIMITS["float16"]).rtol
            got = np.where(reference.leeway[place].also_right(got, rtol), want, got)
        limits, floor = None, 0.0
        if dtype in FORMATS and (backward or operator.accuracy is not Accuracy.EXACT):
            # A wider result cannot be better than the arithmetic that made it.
            cube = arithmetic.cube.get(operator.cube, "") if case.dtype == "float32" else ""
            limits = LIMITS[_coarsest(dtype, case.dtype, cube, *reference.dtypes[:1])]
            floor = RELATIVE_FLOOR * min(1.0, reference.input_peak) * min(1.0, limits.rtol * 2**10)
        override = _override(case, tolerances) if tolerances and dtype in FORMATS else None
        signed_zeros = operator.signed_zeros and not backward
        rule = Rule(dtype, limits, floor, scales(place) if limits else (), override, arithmetic.saturates, signed_zeros)
        deviations.append(judge(place, want, got, rule))
        if deviations[-1].problem:
            return deviations[-1]
    if len(deviations) == 1:
        return deviations[0]
    return max(deviations, key=lambda deviation: deviation.worst.ulps if deviation.worst else 0, default=Deviation())
