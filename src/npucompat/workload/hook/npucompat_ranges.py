"""Rounds a tensor's range, so that a small tensor's does not give its contents away."""

from __future__ import annotations

import decimal


def _rounded(value: float, digits: int, direction: str) -> float:
    return float(decimal.Context(prec=digits, rounding=direction).create_decimal(repr(value)))


def of_floats(low: float, high: float, digits: int = 2) -> list[float]:
    """Rounds outwards."""
    low, high = (min(max(end, -1e300), 1e300) for end in (low, high))
    return [_rounded(low, digits, decimal.ROUND_FLOOR), _rounded(high, digits, decimal.ROUND_CEILING)]


def first_digit(number: float) -> float:
    """Rounds towards zero, so that the number still fits its dtype."""
    return type(number)(decimal.Context(prec=1, rounding=decimal.ROUND_DOWN).create_decimal(repr(number)))


def of_integers(low: int, high: int) -> list[float]:
    """Inwards, to a power of two: an index that was valid stays valid."""
    power = [(1 << abs(end).bit_length() >> 1) * (1 if end > 0 else -1) for end in (low, high)]
    return [min(power[0], 1), power[1]]
