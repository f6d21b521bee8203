"""Makes up the values that stand for what was not computed. They are the same on each rank and in each release."""

import functools
import math
from typing import Any

import torch
from msgspec.structs import replace

from npucompat.emulator.formats import ND
from npucompat.emulator.memory import Tensor
from npucompat.emulator.shapes_only import LARGE_ABOVE, MOST_FLOATS, pages

# Only these dtypes get made-up values. All others get zeros.
_PLAIN_FLOATS = ("float16", "bfloat16", "float32", "float64")


@functools.cache
def _drawn(dtype: str, count: int) -> torch.Tensor:
    """Numbers between 0 and 1 are valid for a logarithm, a root, a division and a probability."""
    numbers = torch.rand(count, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    return (0.01 + 0.98 * numbers).to(getattr(torch, dtype))


def stand_in(tensor: Tensor) -> Tensor:
    """Returns a tensor like this one, which holds made-up values and lies outside the card."""
    if tensor.dtype not in _PLAIN_FLOATS:
        return tensor
    count = LARGE_ABOVE if tensor.elements <= LARGE_ABOVE else MOST_FLOATS
    strides = () if tensor.elements <= count else (0,) * len(tensor.shape)
    address = _drawn(tensor.dtype, count).data_ptr()
    return replace(tensor, format=ND, stored_shape=(count,), address=address, strides=strides, offset=0)


def forget(tensor: Tensor) -> None:
    """Leaves zeros in the tensor, and in the gaps between its elements."""
    pages.computed.discard(tensor.address)
    pages.clear(tensor.span)


def fill(output: Tensor) -> None:
    """Gives values to the output of a kernel that was not computed. Zero is valid as an index and in a mask."""
    if output.elements <= LARGE_ABOVE and output.dtype in _PLAIN_FLOATS:
        output.write(stand_in(output).read(widen=False))
    elif output.elements <= LARGE_ABOVE and output.dtype.startswith(("int", "uint", "bool")):
        output.write(torch.tensor(0))
    else:
        forget(output)


def ranking(shape: tuple[int, ...], axis: int, choices: int) -> torch.Tensor:
    """Returns indices that differ along the axis, as those of `topk` do. All choices are used equally often."""
    moved = torch.empty(shape, device="meta").movedim(axis, -1).shape
    return (torch.arange(math.prod(shape)) % choices).reshape(moved).movedim(-1, axis)


def is_finite(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        # The sum is the quickest test. It overflows only in the narrow dtypes, where the slow test decides.
        is_plain = str(value.dtype).removeprefix("torch.") in _PLAIN_FLOATS
        return not is_plain or math.isfinite(value.sum().item()) or bool(value.isfinite().all())
    if isinstance(value, (list, tuple)):
        return all(map(is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def made_finite(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(made_finite, value))
    return value.nan_to_num(0.5, 1, -1) if isinstance(value, torch.Tensor) and not is_finite(value) else value
