"""Tensors and scalars as torch_npu describes them to a kernel. Device memory is host memory."""

import ctypes
import math
import struct
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import Struct

from npucompat.emulator import formats, narrow
from npucompat.emulator.formats import Shape
from npucompat.suite.dtypes import FORMATS, Array, decode, encode

# By aclDataType.
DTYPES = {
    0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16", 8: "uint32", 9: "int64",
    10: "uint64", 11: "float64", 12: "bool", 13: "string", 16: "complex64", 17: "complex128", 27: "bfloat16",
    29: "int4", 33: "complex32", 34: "hifloat8", 35: "float8_e5m2", 36: "float8_e4m3fn", 37: "float8_e8m0",
    40: "float4_e2m1",
}  # fmt: skip
_STORED = {name: np.dtype(name) for name in DTYPES.values() if name in np.sctypeDict} | {"bfloat16": np.dtype("int16")}
_STORED |= dict.fromkeys(narrow.NARROW, np.dtype("uint8"))
# One view of the whole address space spares a new buffer for every read.
MEMORY: Any = memoryview((ctypes.c_char * (2**62)).from_address(0)).cast("B")


def numbers_at(address: int, count: int, code: str = "q") -> tuple[Any, ...]:
    return struct.unpack_from(f"{count}{code}", MEMORY, address) if count > 0 else ()


def _stored_type(dtype: str) -> np.dtype[Any]:
    if dtype not in _STORED:
        raise NotImplementedError(f"dtype {dtype}")
    return _STORED[dtype]


def _as_torch(stored: Array, dtype: str) -> torch.Tensor:
    if dtype in narrow.NARROW:
        return narrow.values_of(stored, dtype)
    # torch can do little with unsigned types wider than a byte.
    tensor = torch.from_numpy(stored.astype(np.int64) if dtype in ("uint16", "uint32", "uint64") else stored)
    return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


def _as_stored(values: torch.Tensor, dtype: str) -> Array:
    """Rounded once."""
    if dtype in narrow.NARROW:
        return narrow.bits_of(values, dtype)
    if values.is_complex() and not dtype.startswith(("complex", "bool")):
        values = values.real
    if values.dtype is torch.bfloat16:
        if dtype == "bfloat16":
            return values.detach().view(torch.int16).numpy()
        values = values.float()
    array = values.numpy(force=True)
    return array if dtype != "bfloat16" and array.dtype == _stored_type(dtype) else encode(array, dtype)


class Scalar(NamedTuple):
    value: Any
    dtype: str

    @classmethod
    def at(cls, address: int, dtype: str) -> "Scalar":
        if dtype not in _STORED:
            return cls(None, dtype)
        stored = np.frombuffer(MEMORY, _STORED[dtype], 1, address)
        return cls((_as_torch(stored.copy(), dtype) if dtype == "bfloat16" else stored).item(), dtype)


class Tensor(Struct):
    shape: Shape
    dtype: str
    format: int
    stored_shape: Shape
    address: int = 0
    # In elements. None for a contiguous tensor.
    strides: Shape | None = None
    offset: int = 0

    @property
    def torch_dtype(self) -> torch.dtype:
        found: torch.dtype = getattr(torch, self.dtype)
        return found

    def _storage(self) -> Array:
        """For a four-bit dtype, a copy with a byte for each element."""
        kind, count = _stored_type(self.dtype), math.prod(self.stored_shape)
        if self.dtype in narrow.FOUR_BIT:
            if self.offset or self.format not in formats.PLAIN:
                raise NotImplementedError(f"{self.dtype} with an offset, or in a private format")
            return narrow.nibbles(np.frombuffer(MEMORY, kind, count // 2, self.address))
        return np.frombuffer(MEMORY, kind, count, self.address)

    def _view(self, storage: Array) -> Array:
        """numpy refuses a view that reaches beyond its storage."""
        size = storage.itemsize
        strides = self.strides and [stride * size for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * size, strides or None)

    def _layout(self) -> tuple[Array, Shape, int, Shape]:
        dense = np.cumprod((1, *self.shape[:0:-1]))[::-1]
        if self.offset or any(
            n > 1 and a != b for n, a, b in zip(self.shape, self.strides or dense, dense, strict=False)
        ):
            raise NotImplementedError(f"a view of a tensor in format {self.format}")
        return self._storage(), self.shape, self.format, self.stored_shape

    def resize(self, shape: Shape) -> None:
        self.shape, self.strides = shape, None
        if self.format not in formats.PLAIN:
            self.stored_shape = formats.stored_as(shape, self.format, self.stored_shape[-1])

    def read(self, widen: bool = True) -> torch.Tensor:
        """A contiguous copy, with floats as float64 and complex numbers as complex128 if it is widened."""
        if 0 in self.shape:
            stored = np.empty(self.shape, _stored_type(self.dtype))
        elif self.format in formats.PLAIN:
            stored = self._view(self._storage())
        else:
            stored = formats.unpack(*self._layout())
        if widen and self.dtype in FORMATS:
            return torch.from_numpy(np.asarray(decode(stored, self.dtype), order="C"))
        return _as_torch(stored.copy(), self.dtype)

    def write(self, values: torch.Tensor) -> None:
        """A single number fills it."""
        if values.dim() and values.numel() != math.prod(self.shape):
            raise NotImplementedError(f"a result of shape {list(values.shape)} for an output of {list(self.shape)}")
        if 0 in self.shape:
            return
        stored = _as_stored(values, self.dtype)
        stored = stored.reshape(self.shape) if values.dim() else stored
        if self.format in formats.PLAIN:
            self._view(storage := self._storage())[...] = stored
            if self.dtype in narrow.FOUR_BIT:
                MEMORY[self.address : self.address + len(storage) // 2] = storage[::2] + 16 * storage[1::2]
        else:
            formats.pack(stored, *self._layout())
