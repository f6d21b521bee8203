"""Reads and writes the tensors and scalars that torch_npu gives to a kernel. Device memory is host memory."""

import ctypes
import functools
import math
import struct
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace

from npucompat.emulator import formats, narrow
from npucompat.emulator.formats import Array, Shape

# The keys are the values of aclDataType.
DTYPES = {
    0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16", 8: "uint32", 9: "int64",
    10: "uint64", 11: "float64", 12: "bool", 13: "string", 16: "complex64", 17: "complex128", 27: "bfloat16",
    29: "int4", 33: "complex32", 34: "hifloat8", 35: "float8_e5m2", 36: "float8_e4m3fn", 37: "float8_e8m0",
    40: "float4_e2m1",
}  # fmt: skip
_STORED = {name: np.dtype(name) for name in DTYPES.values() if name in np.sctypeDict} | {"bfloat16": np.dtype("int16")}
_STORED |= dict.fromkeys(narrow.NARROW, np.dtype("uint8"))
_WIDE = {name: np.promote_types(kind, "float64") for name, kind in _STORED.items() if kind.kind in "fc"}
_FLOATS = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}
# torch writes more values than this, and numpy fewer.
_MANY = 2**14
_USUAL_SCALARS = {"float64": struct.Struct("d").unpack_from, "int64": struct.Struct("q").unpack_from}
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
    if dtype in narrow.NARROW:
        return narrow.bits_of(values, dtype)
    if values.is_complex() and not dtype.startswith(("complex", "bool")):
        values = values.real
    if dtype == "bfloat16":
        return values.detach().bfloat16().view(torch.int16).numpy(force=True)
    # torch would round twice on the way to float16, so numpy converts.
    array = (values.float() if values.dtype is torch.bfloat16 else values).numpy(force=True)
    return array.astype(_stored_type(dtype), copy=False)


def _dense_strides(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _strided(storage: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    """numpy refuses a view that reaches beyond its storage."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides] or None)


@functools.lru_cache(maxsize=4096)
def _array_at(address: int, dtype: str, stored_shape: Shape, shape: Shape, strides: Shape, offset: int) -> Array:
    """torch_npu uses the same blocks again and again. A view holds no values, so it cannot be outdated."""
    storage = np.frombuffer(MEMORY, _stored_type(dtype), math.prod(stored_shape), address)
    return _strided(storage, shape, strides, offset)


class DtypeName(str):
    """An argument that is a dtype."""


class Scalar(Struct, frozen=True):
    value: Any
    dtype: str

    @classmethod
    def at(cls, address: int, dtype: str) -> "Scalar":
        if dtype in _USUAL_SCALARS:
            return cls(_USUAL_SCALARS[dtype](MEMORY, address)[0], dtype)
        if dtype not in _STORED:
            return cls(None, dtype)
        stored = np.frombuffer(MEMORY, _STORED[dtype], 1, address)
        return cls((_as_torch(stored.copy(), dtype) if dtype == "bfloat16" else stored).item(), dtype)


class Tensor(Struct, frozen=True):
    shape: Shape
    dtype: str
    format: int
    stored_shape: Shape
    address: int = 0
    # The strides and the offset count elements. A contiguous tensor need not have strides.
    strides: Shape = ()
    offset: int = 0
    # torch_npu knows the description by this. It is valid only until the kernel has been launched.
    handle: int = 0

    @property
    def torch_dtype(self) -> torch.dtype:
        found: torch.dtype = getattr(torch, self.dtype)
        return found

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def item_size(self) -> int:
        return _STORED[self.dtype].itemsize if self.dtype in _STORED else 4 if self.dtype == "complex32" else 1

    @property
    def size_in_bytes(self) -> int:
        return self.elements * self.item_size

    @property
    def steps(self) -> Shape:
        """Returns the strides, even if torch_npu gave none."""
        return self.strides or _dense_strides(self.shape)

    @property
    def is_dense(self) -> bool:
        """Tells whether no other tensor's elements lie between its own."""
        return self.format not in formats.PLAIN or len(self.span) <= self.size_in_bytes

    @property
    def span(self) -> range:
        """Returns addresses among which all its elements lie."""
        size = self.item_size
        if self.format not in formats.PLAIN or self.dtype in narrow.FOUR_BIT:
            stored = size * math.prod(self.stored_shape) // (2 if self.dtype in narrow.FOUR_BIT else 1)
            return range(self.address, self.address + stored)
        last = sum((count - 1) * step for count, step in zip(self.shape, self.steps, strict=True))
        return range(self.address + size * self.offset, self.address + size * (self.offset + last + 1))

    def _storage(self) -> Array:
        """For a four-bit dtype, this is a copy with a byte for each element. A byte's lower half comes first."""
        kind, count = _stored_type(self.dtype), math.prod(self.stored_shape)
        if self.dtype in narrow.FOUR_BIT:
            if self.offset or self.format not in formats.PLAIN:
                raise NotImplementedError(f"{self.dtype} with an offset, or in a private format")
            pairs = np.frombuffer(MEMORY, kind, count // 2, self.address)
            return np.column_stack((pairs % 16, pairs // 16)).reshape(-1)
        return np.frombuffer(MEMORY, kind, count, self.address)

    def _array(self) -> Array:
        """Returns a view of the memory of a tensor that has a plain format, and whole bytes for an element."""
        return _array_at(self.address, self.dtype, self.stored_shape, self.shape, self.strides, self.offset)

    def _is_transposed(self) -> bool:
        return len(self.strides) > 1 and self.strides[-2:] == (1, self.shape[-2]) and self.shape[-2] > 1

    def _blocks(self) -> tuple[Array, Shape, Any]:
        """Returns a view of the storage in the tensor's order, its padded shape, and the part that is no padding."""
        dense = _dense_strides(self.shape)
        if self.offset or any(n > 1 and a != b for n, a, b in zip(self.shape, self.strides, dense, strict=False)):
            raise NotImplementedError(f"a view of a tensor in format {self.format}")
        storage = self._storage()
        stored, axes, padded, part = formats.blocking_of(self.shape, self.format, self.stored_shape)
        return storage.reshape(stored).transpose(axes), padded, part

    def with_shape(self, shape: Shape) -> "Tensor":
        is_plain = self.format in formats.PLAIN
        stored = self.stored_shape if is_plain else formats.stored_as(shape, self.format, self.stored_shape[-1])
        return replace(self, shape=shape, strides=(), stored_shape=stored)

    def read(self, widen: bool = True) -> torch.Tensor:
        """Returns a contiguous copy. Widening makes floats float64, and complex numbers complex128."""
        if self.format == formats.FRACTAL_NZ and self._is_transposed():
            # The matrix products take such a weight, as `linear` passes it. Its blocks are those of the transpose.
            shape, strides = ((*sizes[:-2], sizes[-1], sizes[-2]) for sizes in (self.shape, self.strides))
            return replace(self, shape=shape, strides=strides).read(widen).mT.contiguous()
        if 0 in self.shape:
            stored = np.empty(self.shape, _stored_type(self.dtype))
        elif self.format in formats.PLAIN and self.dtype not in narrow.FOUR_BIT:
            stored = self._array()
        elif self.format in formats.PLAIN:
            stored = _strided(self._storage(), self.shape, self.strides, self.offset)
        else:
            blocks, padded, part = self._blocks()
            stored = blocks.reshape(padded)[part].reshape(self.shape)
        if widen and self.dtype in _WIDE:
            return torch.from_numpy(stored.astype(_WIDE[self.dtype], "C"))
        tensor = _as_torch(stored.copy(), self.dtype)
        return tensor.double() if widen and self.dtype == "bfloat16" else tensor

    def view(self) -> torch.Tensor:
        """Returns a view of the card's memory. Where torch cannot have one, it returns a copy."""
        if self.format not in formats.PLAIN or 0 in self.shape or self.dtype in narrow.NARROW:
            return self.read(widen=False)
        return _as_torch(self._array(), self.dtype)

    def check_size(self, values: torch.Tensor) -> None:
        if values.dim() and values.numel() != self.elements:
            raise NotImplementedError(f"a result of shape {list(values.shape)} for an output of {list(self.shape)}")

    def _can_copy_by_torch(self, values: torch.Tensor) -> bool:
        """torch is quicker than numpy on many values. But it rounds a float64 twice, and it refuses any overlap."""
        if self.dtype not in _FLOATS or values.dtype not in _FLOATS.values():
            return False
        source, span = values.untyped_storage(), self.span
        is_apart = source.data_ptr() >= span.stop or source.data_ptr() + source.nbytes() <= span.start
        return is_apart and self.format in formats.PLAIN and values.numel() == self.elements and 0 not in self.strides

    def write(self, values: torch.Tensor) -> None:
        """Each value is rounded once. A single number fills the tensor."""
        if values.numel() > _MANY and self._can_copy_by_torch(values):
            self.view().copy_(values.detach().reshape(self.shape))
            return
        if 0 in self.shape:
            self.check_size(values)
            return
        stored = _as_stored(values, self.dtype)
        if stored.shape not in (self.shape, ()):
            self.check_size(values)
            stored = stored.reshape(self.shape)
        if self.format in formats.PLAIN and self.dtype not in narrow.FOUR_BIT:
            self._array()[...] = stored
        elif self.format in formats.PLAIN:
            _strided(storage := self._storage(), self.shape, self.strides, self.offset)[...] = stored
            MEMORY[self.address : self.address + len(storage) // 2] = storage[::2] + 16 * storage[1::2]
        else:
            blocks, padded, part = self._blocks()
            whole = np.zeros(padded, stored.dtype)
            whole[part] = stored.reshape(whole[part].shape) if values.dim() else stored
            blocks[...] = whole.reshape(blocks.shape)


def tensors_in(argument: Any) -> list[Tensor]:
    """Returns the tensors of a launch's arguments, or of one of them."""
    if type(argument) is not tuple:
        return [argument] if type(argument) is Tensor else []
    found = []
    for item in argument:
        if type(item) is Tensor:
            found.append(item)
        elif type(item) is tuple:
            found += tensors_in(item)
    return found
