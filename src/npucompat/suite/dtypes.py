"""torch's dtypes in numpy terms. numpy has no bfloat16, so its bits are kept in an int16."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npucompat.model import names
from npucompat.suite.minifloats import FLOAT8

Array = NDArray[Any]

FLOATS = names.FLOATS
SINGLE_AND_DOUBLE = ("float32", "float64")
SIGNED = ("int64", "int32", "int16", "int8")
INTEGERS = (*SIGNED, "uint8")
BOOL = ("bool",)
COMPLEX = ("complex64",)
NUMBERS = FLOATS + INTEGERS
REAL = NUMBERS + BOOL
ALL = REAL + COMPLEX

# `out=` gets these dtypes in place of its result's.
WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64", "int32": "int64"}
OTHER = {"float32": "float16", "float16": "bfloat16", "int64": "int32", "int32": "int16", "bool": "int32"}


class FloatFormat(NamedTuple):
    mantissa_bits: int
    min_exponent: int
    max_exponent: int

    @property
    def largest(self) -> float:
        return (2 - 2.0**-self.mantissa_bits) * 2.0**self.max_exponent


_SINGLE, _DOUBLE = FloatFormat(23, -126, 127), FloatFormat(52, -1022, 1023)
FORMATS = {
    "float16": FloatFormat(10, -14, 15),
    "bfloat16": FloatFormat(7, -126, 127),
    "float32": _SINGLE,
    "float64": _DOUBLE,
    "complex64": _SINGLE,
    "complex128": _DOUBLE,
}


def encode(values: Array, dtype: str) -> Array:
    """The values as `dtype` stores them, rounded to nearest even."""
    if dtype in FLOAT8:
        return FLOAT8[dtype].encode(values)
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype, order="C")
    single = np.asarray(values).astype(np.float32, order="C")
    bits = single.reshape(-1).view(np.uint32)
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    rounded[np.isnan(single).reshape(-1)] = 0x7FC0
    return rounded.view(np.int16).reshape(single.shape)


def decode(stored: Array, dtype: str) -> Array:
    """Floats become float64 and complex numbers complex128; the rest stay as they are."""
    if dtype in FLOAT8:
        return FLOAT8[dtype].decode(stored)
    if dtype == "bfloat16":
        stored = np.asarray(stored.astype(np.int32) << np.int32(16)).view(np.float32)
    if dtype in FORMATS:
        return stored.astype(np.complex128 if dtype.startswith("complex") else np.float64)
    return stored


def rounded(values: Array, dtype: str) -> Array:
    return decode(encode(values, dtype), dtype)
