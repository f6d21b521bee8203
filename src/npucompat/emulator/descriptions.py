"""Reads the descriptions of arguments that library/descriptions.c has stored."""

import struct
from typing import Any

from npucompat.emulator.formats import Shape
from npucompat.emulator.memory import DTYPES, MEMORY, Scalar, Tensor, numbers_at

_WORDS = MEMORY.cast("q")
# These tell at which word of a `struct tensor` each of its `struct sizes` begins.
_SHAPE, _STRIDES, _STORED_SHAPE = 5, 70, 135
# No description has such a low address. It is null, or a number that torch_npu passed in place of a pointer.
_LOWEST_ADDRESS = 2**16


def _sizes(word: int) -> Shape:
    return tuple(_WORDS[word + 1 : word + 1 + _WORDS[word]])


def read(handle: int) -> Any:
    if handle < _LOWEST_ADDRESS:
        return None
    word = handle // 8
    kind = chr(_WORDS[word])
    if kind == "T":
        dtype, npu_format, address, offset = _WORDS[word + 1 : word + _SHAPE]
        shape, strides, stored = _sizes(word + _SHAPE), _sizes(word + _STRIDES), _sizes(word + _STORED_SHAPE)
        return Tensor(shape, DTYPES.get(dtype, str(dtype)), npu_format, stored, address, strides, offset, handle)
    if kind == "S":
        return Scalar.at(handle + 16, DTYPES.get(_WORDS[word + 1], ""))
    items = numbers_at(handle + 16, _WORDS[word + 1], kind)
    return tuple(map(read, items)) if kind == "P" else items


def write_shape(tensor: Tensor) -> None:
    """torch_npu reads the shape from the description, after a kernel that chooses its output's shape."""
    struct.pack_into(f"{1 + len(tensor.shape)}q", MEMORY, tensor.handle + 8 * _SHAPE, len(tensor.shape), *tensor.shape)
