"""CANN's private formats: where each element of a tensor lies in its padded storage."""

import math

import numpy as np

from npucompat.model.formats import PLAIN as PLAIN
from npucompat.suite.dtypes import Array

Shape = tuple[int, ...]

ND, NC1HWC0, FRACTAL_Z, NDHWC, FRACTAL_NZ, NDC1HWC0, FRACTAL_Z_3D = 2, 3, 4, 27, 29, 32, 33
_ROWS = 16
# The tensor's axes, and their order in storage. An axis in lower case is the place within a block of that axis.
_LAYOUTS = {
    NC1HWC0: ("NCHW", "NCHWc"),
    FRACTAL_Z: ("NCHW", "CHWNnc"),
    NDHWC: ("NCDHW", "NDHWC"),
    FRACTAL_NZ: ("BNC", "BCNnc"),
    NDC1HWC0: ("NCDHW", "NDCHWc"),
    FRACTAL_Z_3D: ("NCDHW", "DCHWNnc"),
}


def shape_after_cast(shape: Shape, dtype: str, npu_format: int) -> Shape | None:
    """The storage that aclnnNpuFormatCast asks for. None where chips differ, or it refuses."""
    block = {"int8": 32, "uint8": 32, "float16": 16, "bfloat16": 16}.get(dtype)
    if not block or npu_format not in (ND, FRACTAL_NZ) or not 2 <= len(shape) <= 6 or 0 in shape:
        return None
    return shape if npu_format == ND else (*shape[:-2], -(-shape[-1] // block), -(-shape[-2] // _ROWS), _ROWS, block)


def _at_full_rank(shape: Shape, npu_format: int) -> Shape:
    """As torch_npu's FormatHelper completes it."""
    if npu_format == FRACTAL_NZ:
        return (math.prod(shape[:-2]), *(*shape[-2:], 1, 1)[:2])
    if npu_format in (NC1HWC0, FRACTAL_Z) and len(shape) < 4:
        return (1, *shape, 1, 1, 1)[:4]
    return shape


def _parts(shape: Shape, npu_format: int, columns: int) -> dict[str, int]:
    """The size of each part of an axis, in the tensor's order."""
    full = _at_full_rank(shape, npu_format)
    axes, order = _LAYOUTS.get(npu_format, ("", ""))
    if not axes or len(axes) != len(full):
        raise NotImplementedError(f"format {npu_format} at rank {len(shape)}")
    parts: dict[str, int] = {}
    for axis, size in zip(axes, full, strict=True):
        block = {"N": _ROWS, "C": columns}[axis] if axis.lower() in order else 1
        parts |= {axis: -(-size // block), axis.lower(): block}
    return parts


def stored_as(shape: Shape, npu_format: int, columns: int) -> Shape:
    """`columns` is the size of the last block."""
    parts = _parts(shape, npu_format, columns)
    return tuple(parts[part] for part in _LAYOUTS[npu_format][1])


def _blocks(storage: Array, shape: Shape, npu_format: int, stored_shape: Shape) -> tuple[Array, Shape, Shape]:
    """A view of the storage in the tensor's order, the tensor's shape at full rank, and that shape with its padding."""
    parts = _parts(shape, npu_format, stored_shape[-1])
    if math.prod(parts.values()) != storage.size:
        raise NotImplementedError(f"{list(shape)} stored as {list(stored_shape)} in format {npu_format}")
    axes, order = _LAYOUTS[npu_format]
    blocks = storage.reshape([parts[part] for part in order])
    padded = tuple(parts[axis] * parts[axis.lower()] for axis in axes)
    return (
        blocks.transpose([order.index(part) for part in parts if part in order]),
        _at_full_rank(shape, npu_format),
        padded,
    )


def unpack(storage: Array, shape: Shape, npu_format: int, stored_shape: Shape) -> Array:
    """A contiguous copy of the tensor in the flat `storage`."""
    blocks, full, padded = _blocks(storage, shape, npu_format, stored_shape)
    return blocks.reshape(padded)[tuple(map(slice, full))].copy().reshape(shape)


def pack(values: Array, storage: Array, shape: Shape, npu_format: int, stored_shape: Shape) -> None:
    """A single number fills the tensor. The padding becomes zero."""
    blocks, full, padded = _blocks(storage, shape, npu_format, stored_shape)
    whole = np.zeros(padded, storage.dtype)
    whole[tuple(map(slice, full))] = values.reshape(full) if values.ndim else values
    blocks[...] = whole.reshape(blocks.shape)
