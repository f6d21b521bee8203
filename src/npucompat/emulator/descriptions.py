"""Reads the descriptions of arguments that library/descriptions.c has stored."""

import struct
from typing import Any

from npucompat.emulator.memory import DTYPES, MEMORY, Scalar, Tensor, numbers_at

_WORDS = MEMORY.cast("q")
# These tell at which byte of a `struct tensor` each of its `struct sizes` begins.
_SHAPE, _STRIDES, _STORED_SHAPE = 40, 560, 1080
# This reads a `struct tensor` but for its kind and the items of its sizes.
_tensor_head = struct.Struct("8x 4q q512x q512x q").unpack_from
_sizes_of_count = [struct.Struct(f"8x {count}q").unpack_from for count in range(65)]
_TENSOR, _SCALAR, _LIST = b"TSP"
# No description has such a low address. It is null, or a number that torch_npu passed in place of a pointer.
_LOWEST_ADDRESS = 2**16


def _tensor_at(handle: int) -> Tensor:
    dtype, npu_format, address, offset, rank, stride_count, stored_rank = _tensor_head(MEMORY, handle)
    shape = _sizes_of_count[rank](MEMORY, handle + _SHAPE)
    strides = _sizes_of_count[stride_count](MEMORY, handle + _STRIDES)
    stored = _sizes_of_count[stored_rank](MEMORY, handle + _STORED_SHAPE)
    return Tensor(shape, DTYPES.get(dtype) or str(dtype), npu_format, stored, address, strides, offset, handle)


def read(handle: int) -> Any:
    if handle < _LOWEST_ADDRESS:
        return None
    word = handle // 8
    kind = _WORDS[word]
    if kind == _TENSOR:
        return _tensor_at(handle)
    if kind == _SCALAR:
        return Scalar.at(handle + 16, DTYPES.get(_WORDS[word + 1], ""))
    items = numbers_at(handle + 16, _WORDS[word + 1], chr(kind))
    return tuple(map(read, items)) if kind == _LIST else items


def write_shape(tensor: Tensor) -> None:
    """torch_npu reads the shape from the description, after a kernel that chooses its output's shape."""
    struct.pack_into(f"{1 + len(tensor.shape)}q", MEMORY, tensor.handle + _SHAPE, len(tensor.shape), *tensor.shape)
