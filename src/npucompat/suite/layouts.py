"""Where a tensor's elements lie in its buffer."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npucompat.suite.cases import Case, Layout, Mode, Tensor
from npucompat.suite.dtypes import Array
from npucompat.suite.values import expanded_position

# The margin is odd, so that the first element is off every alignment boundary.
_MARGIN = 3
# Each rank is tried in one of CANN's blocked formats: NC1HWC0 (3), FRACTAL_NZ (29) or NDC1HWC0 (32).
PRIVATE_FORMATS = {2: 29, 3: 29, 4: 3, 5: 32}


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    buffer_size: int

    def view(self, buffer: Array) -> Array:
        steps = [stride * buffer.itemsize for stride in self.strides]
        return np.ndarray(self.shape, buffer.dtype, buffer, self.offset * buffer.itemsize, steps)


def _dense(shape: Sequence[int], innermost_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in innermost_first:
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def with_strides(shape: tuple[int, ...], strides: tuple[int, ...], margin: int = 0) -> Geometry:
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return Geometry(shape, strides, margin, span + 2 * margin)


@functools.lru_cache(maxsize=2**12)
def geometry(shape: tuple[int, ...], layout: Layout | Mode) -> Geometry | None:
    """Returns None for a plain contiguous tensor, and where the layout does not apply to the shape."""
    if not layout or not math.prod(shape):
        return None
    rank = len(shape)
    backwards = list(reversed(range(rank)))
    contiguous = _dense(shape, backwards)
    match layout:
        case Layout.OFFSET:
            return with_strides(shape, contiguous, _MARGIN)
        case Layout.STRIDED:
            return Geometry(shape, tuple(2 * stride for stride in contiguous), 0, 2 * math.prod(shape))
        case Layout.TRANSPOSED if rank >= 2:
            return with_strides(shape, _dense(shape, [rank - 2, rank - 1, *backwards[2:]]))
        case Layout.CHANNELS_LAST if rank in (4, 5):
            return with_strides(shape, _dense(shape, [1, *backwards[:-2], 0]))
        case Layout.PERMUTED if rank >= 3:
            return with_strides(shape, _dense(shape, range(rank)))
        case Layout.EXPANDED if rank:
            return with_strides(shape, (0, *contiguous[1:]))
    return None


def input_geometries(case: Case, tensors: Sequence[Tensor]) -> list[Geometry | None]:
    """Lays out the inputs. `strided` and `offset` apply to all, and the others to some, so that layouts meet."""
    layouts = [tensor.layout for tensor in tensors]
    if case.layout in (Layout.STRIDED, Layout.OFFSET):
        layouts = [case.layout] * len(tensors)
    elif case.layout is Layout.REST_TRANSPOSED:
        layouts[1:] = [Layout.TRANSPOSED] * (len(tensors) - 1)
    elif case.layout is Layout.EXPANDED:
        layouts[expanded_position(tensors) or 0] = Layout.EXPANDED
    elif case.mode is Mode.OVERLAP:
        layouts[0] = Layout.EXPANDED
    elif case.layout:
        layouts[0] = case.layout
    return [
        with_strides(tensor.shape, tensor.strides)
        if tensor.strides and math.prod(tensor.shape)
        else geometry(tensor.shape, Layout.CONTIGUOUS if tensor.host else layout)
        for tensor, layout in zip(tensors, layouts, strict=True)
    ]
