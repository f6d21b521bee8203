"""What a reference returns where more than one answer is right: quantised and partly unspecified outputs."""

from enum import Enum, auto
from typing import Any

import numpy as np
from msgspec import Struct

from npucompat.suite.dtypes import Array, encode
from npucompat.suite.minifloats import MINIFLOATS

# The dtype that holds each four-bit one along the last dimension, with the first element in its lowest bits.
_PACKED_IN = {"int4": "int32", "float4_e2m1": "uint8"}


class Ties(Enum):
    # The value was computed with rounding errors, which may carry it across a tie.
    EITHER = auto()
    EVEN = auto()
    AWAY = auto()


class Output(Struct, frozen=True):
    # A torch tensor. If it is quantised, it is not rounded yet, and a NaN in it may become anything.
    values: Any
    quantised: str = ""
    ties: Ties = Ties.EITHER
    # A bool tensor that broadcasts against the values. Where it is false, the operator may leave anything.
    specified: Any = None

    @property
    def dtype(self) -> str:
        return _PACKED_IN.get(self.quantised, self.quantised)

    def _levels(self, values: Array) -> Array:
        if kind := MINIFLOATS.get(self.quantised):
            return kind.decode(kind.encode(values, self.ties is Ties.AWAY))
        limits = None if self.quantised == "int4" else np.iinfo(self.quantised)
        return np.asarray(np.clip(np.rint(values), *((limits.min, limits.max) if limits else (-8, 7))))

    def stored(self) -> Array:
        """Returns the nearest quantised values, in the form in which the device stores them."""
        levels = self._levels(np.nan_to_num(self.values.double().numpy()))
        if self.quantised not in _PACKED_IN:
            return encode(levels, self.dtype)
        kind = MINIFLOATS.get(self.quantised)
        nibbles = kind.encode(levels) if kind else (levels % 16).astype(np.uint8)
        return np.ascontiguousarray(nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(self.dtype)

    def _right_levels(self, actual: Array, rtol: float) -> Array:
        values = self.values.double().numpy()
        sizes = np.nan_to_num(np.abs(values), posinf=0)
        # A minifloat's step is wider than any rtol. An integer is never off by more than one step.
        margin = rtol * sizes if self.quantised in MINIFLOATS else np.minimum(rtol * (sizes + 1), 0.99)
        low, high = (values - margin, values + margin) if self.ties is Ties.EITHER else (values, values)
        return np.asarray((self._levels(low) <= actual) & (actual <= self._levels(high)) | np.isnan(values))

    def also_right(self, actual: Array, rtol: float) -> Array:
        """Marks where `actual` is right, whatever the nearest value is. `rtol` bounds the error before quantising."""
        right = np.zeros(self.values.shape, bool) if self.specified is None else ~self.specified.numpy()
        if self.quantised in _PACKED_IN:
            nibbles = unpacked(actual, self.quantised)
            return np.asarray(
                (right | self._right_levels(nibbles, rtol)).reshape(*actual.shape, 2 * actual.itemsize).all(-1)
            )
        return np.asarray(right | self._right_levels(actual, rtol) if self.quantised else right)


def unpacked(packed: Array, dtype: str) -> Array:
    """Returns the values of a four-bit dtype."""
    pairs = np.ascontiguousarray(packed).view(np.uint8)
    nibbles = np.stack((pairs & 15, pairs >> 4), -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
    return MINIFLOATS[dtype].decode(nibbles) if dtype in MINIFLOATS else np.asarray((nibbles ^ 8) - 8.0)
