"""Compares one output with its reference. docs/verdicts.md explains the bound, and where its numbers come from."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from npucompat.model.job import Tolerance
from npucompat.model.records import INFINITE, Worst
from npucompat.suite.dtypes import FORMATS, Array, rounded
from npucompat.suite.limits import Limits

# The single-benchmark standard adds this to |expected| before it divides.
RELATIVE_FLOOR = 1e-7
_FLOAT16_UNDERFLOW = 2.0**-16
_FEWEST_FOR_A_MEAN = 32


class Bound(NamedTuple):
    """The error that one output may have."""

    dtype: str
    # None demands the exact value.
    limits: Limits | None
    floor: float = 0.0
    # These estimate the terms that cancel. Each is drawn only if those before it do not suffice, since some are costly.
    scales: Iterable[Array | float] = ()
    override: Tolerance | None = None
    saturates: bool = False
    signed_zeros: bool = False


class Deviation(NamedTuple):
    problem: str = ""
    worst: Worst | None = None


def _largest(array: Array) -> float:
    """Returns the maximum. numpy's `max` takes several times as long for a small array."""
    return float(array.item(array.argmax()))


def _stored(number: float) -> float:
    return float(f"{min(number, INFINITE):.3g}")


def _worst(output: int, flat_index: int, expected: Array, actual: Array, dtype: str, share: float) -> Worst:
    want, got = expected.item(flat_index), actual.item(flat_index)
    error = abs(got - want) if want == want and got == got and got != want else 0.0
    ulp = 1.0
    if dtype in FORMATS and math.isfinite(abs(want)):
        bits, lowest, _ = FORMATS[dtype]
        ulp = 2.0 ** (max(math.frexp(abs(want))[1] - 1 if want else lowest, lowest) - bits)
    if (want != want) != (got != got):
        error = math.inf
    index: tuple[int, ...] = ()
    for size in reversed(expected.shape):
        flat_index, own = divmod(flat_index, size)
        index = (own, *index)
    texts = (repr(want), repr(got)) if share > 1 else ("", "")
    return Worst(output, index, _stored(error), _stored(error / ulp), _stored(share), *texts)


def _mismatch(output: int, shares: Array, expected: Array, actual: Array, dtype: str) -> Deviation:
    flat_index = int(shares.argmax())
    wrong = int(np.count_nonzero(shares > 1))
    worst = replace(_worst(output, flat_index, expected, actual, dtype, float(shares.flat[flat_index])), wrong=wrong)
    where = (f"output {output}, " if output else "") + f"at {list(worst.index)}"
    return Deviation(f"{wrong} of {shares.size} wrong; {where} expected {worst.expected}, got {worst.actual}", worst)


def _saturated(expected: Array, actual: Array, dtype: str) -> Array:
    """Marks where a saturating chip gave what it should: the largest number for infinity, and 0 for NaN."""
    largest = FORMATS[dtype].largest
    beyond = (np.abs(expected) >= largest) & (actual == np.sign(expected.real) * largest)
    return np.asarray(beyond | (np.isnan(expected) & (actual == 0)))


def _compare_exactly(output: int, expected: Array, actual: Array, bound: Bound) -> Deviation:
    expected = rounded(expected, bound.dtype)
    if expected.tobytes() == actual.tobytes():
        return Deviation()
    wrong = expected != actual
    if bound.dtype in FORMATS:
        if bound.signed_zeros and expected.dtype.kind == "f":
            wrong = wrong | (np.signbit(expected) != np.signbit(actual))
        wrong = wrong & ~(np.isnan(expected) & np.isnan(actual))
        if bound.saturates:
            wrong = wrong & ~_saturated(expected, actual, bound.dtype)
    return _mismatch(output, np.where(wrong, np.inf, 0), expected, actual, bound.dtype) if wrong.any() else Deviation()


def _errors(expected: Array, actual: Array, bound: Bound) -> Array | None:
    """Returns the absolute error of each element, or None if all are right."""
    errors = np.asarray(actual - expected)
    errors = np.abs(errors, out=errors) if errors.dtype.kind == "f" else np.asarray(np.abs(errors))
    if math.isfinite(peak := _largest(errors)) and not bound.saturates:
        return errors if peak else None
    right = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if expected.dtype.kind == "f":
        # Infinity stands for every value from the largest number up.
        largest = FORMATS[bound.dtype].largest
        overflowed = np.isinf(actual) & np.isfinite(expected)
        errors = np.where(overflowed, np.maximum(largest - expected * np.sign(actual), 0), errors)
    else:
        right |= ~np.isfinite(actual) & ~np.isfinite(rounded(expected, bound.dtype))
    if bound.saturates:
        right |= _saturated(expected, actual, bound.dtype)
    errors = np.where(right, 0, np.where(np.isnan(errors), np.inf, errors))
    return errors if errors.any() else None


def _fits(shares: Array, mean_share: float) -> bool:
    return _largest(shares) <= 1 and (mean_share == math.inf or shares.sum() <= mean_share * shares.size)


def compare(output: int, expected: Array, actual: Array, bound: Bound) -> Deviation:
    if not expected.size:
        return Deviation()
    limits = bound.limits
    if bound.dtype not in FORMATS or (limits is None and not bound.override):
        return _compare_exactly(output, expected, actual, bound)
    errors = _errors(expected, actual, bound)
    if errors is None:
        return Deviation()
    sizes = np.abs(expected)
    if not math.isfinite(_largest(sizes)):
        sizes = np.where(np.isfinite(sizes), sizes, 0)
    mean_share = math.inf
    if bound.override:
        shares = np.where(errors > 0, errors / (bound.override.atol + bound.override.rtol * sizes), 0)
    else:
        assert limits
        # Results below the smallest normal number may be flushed to zero.
        underflow = _FLOAT16_UNDERFLOW if bound.dtype == "float16" else 2.0 ** FORMATS[bound.dtype].min_exponent
        allowed = limits.rtol * sizes
        allowed += limits.rtol * bound.floor + underflow
        if expected.size >= _FEWEST_FOR_A_MEAN:
            mean_share = limits.mean / limits.rtol
        shares = np.asarray(errors / allowed)
        scales = iter(bound.scales)
        while not _fits(shares, mean_share) and (scale := next(scales, None)) is not None:
            allowed = allowed + limits.atol * np.nan_to_num(scale, posinf=0)
            shares = np.asarray(errors / allowed)
    flat_index = int(shares.argmax())
    share = float(shares.item(flat_index))
    if not share <= 1:
        return _mismatch(output, shares, expected, actual, bound.dtype)
    if mean_share < math.inf and (mean := float(shares.sum()) / shares.size) > mean_share:
        worst = _worst(output, flat_index, expected, actual, bound.dtype, mean / mean_share)
        return Deviation(f"the mean error is {mean / mean_share:.3g} times its limit", worst)
    return Deviation("", _worst(output, flat_index, expected, actual, bound.dtype, share))
