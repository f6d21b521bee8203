"""Kernels that join, slice, repeat and rearrange tensors."""

from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, aten
from npucompat.emulator.kernels.validation import ints_of
from npucompat.emulator.launches import KernelLaunch


def _repeated(x: Tensor, repeats: Tensor, dim: int | None = None) -> Tensor:
    return x.repeat_interleave(repeats.long(), dim)


def _sum_of_repeats(grad_output: Tensor, repeats: Tensor, dim: int) -> Tensor:
    grad_output = grad_output.movedim(dim, 0)
    if repeats.numel() == 1:
        repeats = repeats.reshape(1).expand(len(grad_output) // int(repeats))
    sums = grad_output.new_zeros(len(repeats), *grad_output.shape[1:])
    return sums.index_add_(0, torch.repeat_interleave(repeats.long()), grad_output).movedim(0, dim)


def _chunk_cat(tensors: list[Tensor], dim: int, chunks: int) -> Tensor:
    if dim:
        raise NotImplementedError("a dim other than 0")
    padded = [torch.cat([x, x.new_zeros(-len(x) % chunks, *x.shape[1:])]) for x in tensors]
    return torch.cat([x.reshape(chunks, -1) for x in padded], 1)


def _triangle(cut: Formula) -> Formula:
    """torch 2.9 overflows on the largest diagonals."""
    return lambda x, diagonal: cut(x, max(-x.shape[-2], min(diagonal, x.shape[-1])))


def _shuffle_channels(x: Tensor, group: int) -> Any:
    return torch.unflatten(x, 1, (group, x.shape[1] // group)).transpose(1, 2)


def _strided(x: Tensor, sizes: Tensor, strides: Tensor, offset: Tensor) -> Tensor:
    return x.reshape(-1).as_strided(ints_of(sizes), ints_of(strides), int(offset))


def _view_copy(
    target: Tensor, sizes: Tensor, strides: Tensor, offset: Tensor, *source: Tensor, launch: KernelLaunch
) -> None:
    """The output's description has the view's shape, and no strides, so the storage is written as the first input."""
    _strided(target, sizes, strides, offset).copy_(_strided(*source))
    launch.inputs[0].write(target)


def _slice(x: Tensor, offsets: Tensor, sizes: Tensor) -> Tensor:
    for axis, (start, size) in enumerate(zip(ints_of(offsets), ints_of(sizes), strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start if size == -1 else size)
    return x


def _strided_slice(
    x: Tensor,
    *bounds: Tensor,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    def entry(bit: int, start: int, stop: int, step: int) -> Any:
        if bit & (ellipsis_mask | new_axis_mask):
            return ... if bit & ellipsis_mask else None
        whole = slice(None if bit & begin_mask else start, None if bit & end_mask else stop, step)
        return start if bit & shrink_axis_mask else whole

    return x[tuple(entry(1 << at, *own) for at, own in enumerate(zip(*map(ints_of, bounds), strict=True)))]


def _confusion_transpose(x: Tensor, *, perm: list[int], shape: list[int], transpose_first: bool) -> Tensor:
    return x.permute(perm).reshape(shape) if transpose_first else x.reshape(shape).permute(perm)


KERNELS = [
    Kernel("Cat", torch.cat, exact=True),
    Kernel("Stack", torch.stack, exact=True),
    Kernel("ChunkCat", _chunk_cat, exact=True),
    Kernel("SplitWithSize", torch.split_with_sizes, exact=True),
    Kernel("Flip", torch.flip, exact=True),
    Kernel("Roll", lambda x, shifts, dims: x.roll(shifts, dims or ()), exact=True),
    Kernel("Repeat", lambda x, repeats: x.repeat(repeats), exact=True),
    Kernel("RepeatInterleave", lambda x, repeats, size: _repeated(x, repeats), exact=True),
    Kernel("RepeatInterleaveWithDim", lambda x, repeats, dim, size: _repeated(x, repeats, dim), exact=True),
    Kernel("RepeatInterleaveInt", lambda x, repeats, size: x.repeat_interleave(repeats), exact=True),
    Kernel("RepeatInterleaveIntWithDim", lambda x, repeats, dim, size: x.repeat_interleave(repeats, dim), exact=True),
    Kernel("RepeatInterleaveTensor", lambda repeats, size: _repeated(torch.arange(len(repeats)), repeats), exact=True),
    Kernel("RepeatInterleaveGrad", _sum_of_repeats),
    Kernel("UnfoldGrad", aten.unfold_backward),
    *(path("Tril", _triangle(torch.tril), exact=True) for path in (Kernel, Legacy)),
    *(path("Triu", _triangle(torch.triu), exact=True) for path in (Kernel, Legacy)),
    Kernel("ChannelShuffle", _shuffle_channels),
    Legacy("ShuffleChannel", _shuffle_channels, exact=True),
    Legacy("BroadcastTo", lambda x, shape: x.expand(ints_of(shape)), exact=True),
    Legacy("Transpose", lambda x, order: x.permute(ints_of(order)), exact=True),
    Legacy("ConfusionTransposeD", _confusion_transpose, exact=True),
    Legacy("AsStrided", _strided, exact=True),
    Legacy("ViewCopy", _view_copy, exact=True),
    Legacy("Slice", _slice, exact=True),
    Legacy("StridedSlice", _strided_slice, exact=True),
    Legacy("ConcatD", lambda *parts, concat_dim: torch.cat(parts, concat_dim) if parts else None, exact=True),
    Legacy("Pack", lambda *parts, axis: torch.stack(parts, axis), exact=True),
    Legacy("Tile", lambda x, repeats: x.tile(ints_of(repeats)), exact=True),
    Legacy("RepeatInterleave", lambda x, repeats, *, axis: x.repeat_interleave(repeats.long(), axis), exact=True),
    Legacy("ReverseV2", lambda x, axes: x.flip(ints_of(axes)), exact=True),
    Legacy("Roll", lambda x, *, shifts, dims: x.roll(shifts, dims), exact=True),
]
