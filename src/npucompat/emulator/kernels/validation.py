"""Checks of the indices and lengths that a kernel is given.

A real kernel would read or write other memory. torch would hide the mistake, since it counts a negative index from the
end and cuts a slice short.
"""

import itertools
from collections.abc import Sequence

from torch import Tensor

from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.launches import KernelLaunch


def in_range(index: Tensor, size: int, name: str, low: int = 0) -> Tensor:
    """Returns the index as int64."""
    index = index.long()
    wrong = index[(index < low) | (index >= size)]
    if len(wrong):
        raise WrongArguments(f"{name} {int(wrong[0])} is out of range [{low}, {size})")
    return index


def axis_of(axis: int, rank: int) -> int:
    """Counts the axis from the front. A tensor of rank 0 has one axis, as in torch."""
    rank = max(rank, 1)
    if not -rank <= axis < rank:
        raise WrongArguments(f"axis {axis} is out of range [{-rank}, {rank})")
    return axis % rank


def check_length(length: int, size: int, name: str) -> None:
    if not 0 <= length <= size:
        raise WrongArguments(f"{name} {length} is out of range [0, {size}]")


def spans_of(ends: Sequence[int], size: int, name: str) -> list[slice]:
    """Returns the consecutive parts of an axis that have these ends."""
    spans = [slice(start, end) for start, end in itertools.pairwise([0, *ends])]
    for span in spans:
        if not span.start <= span.stop <= size:
            raise WrongArguments(f"{name} has the end {span.stop}, which is out of range [{span.start}, {size}]")
    return spans


def fitting(result: Tensor, launch: KernelLaunch) -> Tensor:
    """A legacy operator's result has a shape of its own, whatever torch_npu has allocated for it."""
    if result.numel() != launch.out.elements:
        raise WrongArguments(f"its result is {list(result.shape)}, and its output {list(launch.out.shape)}")
    return result


def ints_of(x: Tensor) -> list[int]:
    """A legacy operator gets its sizes and axes as tensors."""
    return x.reshape(-1).tolist()
