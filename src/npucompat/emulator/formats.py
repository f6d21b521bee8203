"""CANN's private formats: where each element of a tensor lies in its padded storage."""

import functools
import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from npucompat.emulator.failures import WrongArguments
from npucompat.model.formats import PLAIN as PLAIN

Array = NDArray[Any]
Shape = tuple[int, ...]

ND, NC1HWC0, FRACTAL_Z, NDHWC, FRACTAL_NZ, NDC1HWC0, FRACTAL_Z_3D = 2, 3, 4, 27, 29, 32, 33
_ROWS = 16
# Each has the tensor's axes, and their order in storage. An axis in lower case is the index within a block.
_LAYOUTS = {
    NC1HWC0: ("NCHW", "NCHWc"),
    FRACTAL_Z: ("NCHW", "CHWNnc"),
    NDHWC: ("NCDHW", "NDHWC"),
    FRACTAL_NZ: ("BNC", "BCNnc"),
    NDC1HWC0: ("NCDHW", "NDCHWc"),
    FRACTAL_Z_3D: ("NCDHW", "DCHWNnc"),
}


def shape_after_cast(shape: Shape, dtype: str, npu_format: int) -> Shape | None:
    """Returns the storage that aclnnNpuFormatCast asks for, or None if it refuses or if chips differ."""
    block = {"int8": 32, "uint8": 32, "float16": 16, "bfloat16": 16}.get(dtype)
    if not block or npu_format not in (ND, FRACTAL_NZ) or not 2 <= len(shape) <= 6 or 0 in shape:
        return None
    return shape if npu_format == ND else (*shape[:-2], -(-shape[-1] // block), -(-shape[-2] // _ROWS), _ROWS, block)


def _at_full_rank(shape: Shape, npu_format: int) -> Shape:
    """Completes the shape as torch_npu's FormatHelper does."""
    if npu_format == FRACTAL_NZ:
        return (math.prod(shape[:-2]), *(*shape[-2:], 1, 1)[:2])
    if npu_format in (NC1HWC0, FRACTAL_Z) and len(shape) < 4:
        return (1, *shape, 1, 1, 1)[:4]
    return shape


def _parts(shape: Shape, npu_format: int, columns: int) -> dict[str, int]:
    """Returns the number of blocks and the size of a block for each axis, in the tensor's order."""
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


class Blocking(NamedTuple):
    # The storage has this shape. With its axes in this order, it has the order of the tensor.
    stored: Shape
    axes: Shape
    # It then has this shape, of which this part is no padding.
    padded: Shape
    part: tuple[slice, ...]


@functools.lru_cache(maxsize=1024)
def blocking_of(shape: Shape, npu_format: int, stored_shape: Shape) -> Blocking:
    parts = _parts(shape, npu_format, stored_shape[-1])
    if math.prod(parts.values()) != math.prod(stored_shape):
        # Once a blocked matrix is described as a vector, no kernel can know where its rows end.
        fault = WrongArguments if npu_format == FRACTAL_NZ and len(shape) == 1 else NotImplementedError
        raise fault(f"{list(shape)} stored as {list(stored_shape)} in format {npu_format}")
    axes, order = _LAYOUTS[npu_format]
    return Blocking(
        tuple(parts[part] for part in order),
        tuple(order.index(part) for part in parts if part in order),
        tuple(parts[axis] * parts[axis.lower()] for axis in axes),
        tuple(map(slice, _at_full_rank(shape, npu_format))),
    )
