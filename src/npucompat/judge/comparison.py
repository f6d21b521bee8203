"""Chooses the bound for each output of a case, and compares the output with its reference."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from npucompat.devices.base import Arithmetic
from npucompat.judge.bounds import RELATIVE_FLOOR, Bound, Deviation, compare
from npucompat.judge.cpu.reference_cache import ReferenceCache
from npucompat.judge.derivatives import differentiated
from npucompat.judge.reference import Reference
from npucompat.judge.tensors import decoded_copy
from npucompat.model.facts import DIFFERENTIATING, Variant
from npucompat.model.job import Tolerance
from npucompat.model.traits import Alteration
from npucompat.plan.memo import Memo
from npucompat.suite.cases import Accuracy, Case
from npucompat.suite.dtypes import FORMATS, Array
from npucompat.suite.limits import LIMITS


def _typical_size(array: Array) -> float:
    sizes = np.abs(array[np.isfinite(array)])
    return float(sizes.mean()) if sizes.size else 0.0


@functools.cache
def _coarsest(*dtypes: str) -> str:
    return max((dtype for dtype in dtypes if dtype in LIMITS), key=lambda dtype: LIMITS[dtype].rtol)


def _slack(case: Case, reference: Reference, function: Callable[..., Any]) -> Any:
    """An operator's own function knows only the declared calls."""
    return reference.input_peak if case.alteration.is_blind else reference.apply(function)


def _scales(case: Case, reference: Reference, expected: Array, index: int) -> Iterator[Array | float]:
    """Yields estimates of the terms that cancel in one output. The cheapest come first."""
    operator, backward = case.operator, case.variant in DIFFERENTIATING
    if callable(operator.slack):
        if not backward:
            yield _slack(case, reference, operator.slack)
    elif operator.slack:
        yield operator.slack
    if case.variant is Variant.BACKWARD and operator.gradient_slack and not case.alteration.is_blind:
        yield dict(enumerate(reference.apply(operator.gradient_slack))).get(differentiated(case)[index], 0.0)
    if backward and (operator.elementwise or (operator.reference and case.alteration is Alteration.SIZE_ONE)):
        # Derivatives such as 1 - y * y, or that of a norm over one element, cancel. grad_output is of size 1.
        yield 1.0
    elif not operator.elementwise and (backward or operator.accuracy is Accuracy.CONDITIONED):
        yield _typical_size(expected)
    if case.alteration is Alteration.SECOND_DERIVATIVE:
        # Where the loss is linear in an element, terms of the size of grad_output cancel to 0.
        yield 1.0
    yield reference.sensitivity(backward)[index]


def compare_outputs(
    case: Case,
    reference: Reference,
    actual: Sequence[Array],
    dtypes: Sequence[str],
    arithmetic: Arithmetic,
    tolerances: Sequence[Tolerance],
) -> Deviation:
    """Returns the first failure, or else the worst error. `dtypes` are those in which the outputs were computed."""
    operator, backward = case.operator, case.variant in DIFFERENTIATING
    if operator.verify:
        return Deviation(reference.apply(operator.verify, actual))
    expected = reference.gradients if backward else reference.expected
    if reference.operator.canonical and not backward:
        try:
            actual = reference.comparable(actual)
        except (IndexError, ValueError) as error:
            return Deviation(f"the result is not usable: {error}")
        inexact = next((dtype for dtype in dtypes if dtype in FORMATS), "float64")
        dtypes = [inexact if array.dtype.kind in "fc" else array.dtype.name for array in expected]
        if any(array.dtype.kind == "c" for array in expected) and inexact in ("float32", "float64"):
            dtypes = [{"float32": "complex64", "float64": "complex128"}.get(dtype, dtype) for dtype in dtypes]
    own = [tolerance for tolerance in tolerances if tolerance.covers(operator.name, case.dtype)]
    # A tolerance for this dtype goes before one for all dtypes.
    override = max(own, key=lambda tolerance: tolerance.dtype, default=None)
    deviations = []
    for index, (want, got, dtype) in enumerate(zip(expected, actual, dtypes, strict=True)):
        if want.shape != got.shape:
            return Deviation(f"expected {want.shape} values to compare, got {got.shape}")
        if index in reference.leeway and not backward:
            # Integers are scaled in float32, and pass through float16 on their way back.
            rtol = LIMITS.get(case.dtype, LIMITS["float16"]).rtol
            got = np.where(reference.leeway[index].also_right(got, rtol), want, got)
        limits, floor = None, 0.0
        if dtype in FORMATS and (backward or operator.accuracy is not Accuracy.EXACT):
            # A wider result cannot be better than the arithmetic that made it.
            cube = arithmetic.cube.get(operator.cube, "") if case.dtype == "float32" else ""
            limits = LIMITS[_coarsest(dtype, case.dtype, cube, *reference.dtypes[:1])]
            floor = RELATIVE_FLOOR * min(1.0, reference.input_peak) * min(1.0, limits.rtol * 2**10)
        scales = _scales(case, reference, want, index)
        signed_zeros = operator.signed_zeros and not backward
        bound = Bound(dtype, limits, floor, scales, override, arithmetic.saturates, signed_zeros)
        deviations.append(compare(index, want, got, bound))
        if deviations[-1].problem:
            return deviations[-1]
    return max(deviations, key=lambda deviation: deviation.worst.ulps if deviation.worst else 0, default=Deviation())


def _digest(outputs: Sequence[tuple[Array, str] | None]) -> bytes:
    digest = hashlib.sha256()
    for output in outputs:
        digest.update(repr(output and (output[1], output[0].shape, output[0].strides)).encode())
        if output:
            digest.update(output[0].tobytes())
    return digest.digest()


def compare_stored(
    case: Case,
    outputs: Sequence[tuple[Array, str] | None],
    dtypes: Sequence[str],
    arithmetic: Arithmetic,
    tolerances: Sequence[Tolerance],
    references: ReferenceCache,
    memo: Memo,
) -> Deviation:
    """Bytes that were found right for this case are right again. A failure is always worked out anew."""
    key, digest = (case.id, "right bytes"), memo.file and _digest(outputs)
    if (known := memo.get(key)) and known[0] == digest:
        return Deviation("", known[1])
    reference = references.of(case)
    pairs = zip(outputs, reference.gradients if case.variant in DIFFERENTIATING else reference.outputs, strict=True)
    # A gradient that is None reads as zeros.
    actual = [np.zeros_like(like) if output is None else decoded_copy(*output) for output, like in pairs]
    deviation = compare_outputs(case, reference, actual, dtypes, arithmetic, tolerances)
    if not deviation.problem:
        memo.put(key, (digest, deviation.worst))
    return deviation
