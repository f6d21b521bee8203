"""Legacy operators that make, move and pick values."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Call, Formula, Legacy, aten, generator, gradient
from npucompat.emulator.kernels.shapes import within_reach
from npucompat.emulator.kernels.validation import axis_of, in_range


def _ints(x: Tensor) -> list[int]:
    return x.reshape(-1).tolist()


def _strided(x: Tensor, sizes: Tensor, strides: Tensor, offset: Tensor) -> Tensor:
    return x.reshape(-1).as_strided(_ints(sizes), _ints(strides), int(offset))


def _view_copy(target: Tensor, sizes: Tensor, strides: Tensor, offset: Tensor, *source: Tensor, call: Call) -> None:
    """The output's description has the view's shape, and no strides, so the storage is written as the first input."""
    _strided(target, sizes, strides, offset).copy_(_strided(*source))
    call.inputs[0].write(target)


def _slice(x: Tensor, offsets: Tensor, sizes: Tensor) -> Tensor:
    for axis, (start, size) in enumerate(zip(_ints(offsets), _ints(sizes), strict=True)):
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

    return x[tuple(entry(1 << at, *own) for at, own in enumerate(zip(*map(_ints, bounds), strict=True)))]


def _pad(x: Tensor, paddings: Tensor, value: Tensor | None = None, *, mode: str = "constant") -> Tensor:
    """The paddings are pairs, from the first axis on."""
    pairs = paddings.reshape(-1, 2).tolist()
    if len(pairs) != x.dim():
        raise NotImplementedError(f"{len(pairs)} pairs of paddings at rank {x.dim()}")
    if mode == "constant":
        return F.pad(x, [side for pair in pairs[::-1] for side in pair], value=0 if value is None else value.item())
    for axis, (before, after) in enumerate(pairs):
        last = x.shape[axis] - 1
        places = torch.arange(-before, last + 1 + after, dtype=torch.int64)
        x = x.index_select(axis, places.clamp(0, last) if mode == "edge" else last - (last - places.abs()).abs())
    return x


def _pad_gradient(dy: Tensor, paddings: Tensor, *, mode: str) -> Any:
    shape = [size - sum(pair) for size, pair in zip(dy.shape, paddings.reshape(-1, 2).tolist(), strict=True)]
    return gradient(lambda x: _pad(x, paddings, mode=mode), dy, dy.new_zeros(shape))


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    x, axis = x.reshape(x.shape or 1), axis_of(axis, x.dim())
    return x[(slice(None),) * axis + (in_range(indices, x.shape[axis], "index"),)]


def _subscripts(indexed: Tensor, indices: tuple[Tensor, ...]) -> list[Tensor | None]:
    """`indexed` tells for each axis whether it has an index."""
    left = [index if index.dtype is torch.bool else index.long() for index in indices]
    return [left.pop(0) if has_index else None for has_index in _ints(indexed) if left]


def _index_put(x: Tensor, values: Tensor, indexed: Tensor, _: Tensor, *indices: Tensor, accumulate: bool) -> Any:
    return aten.index_put(x, _subscripts(indexed, indices), values, accumulate)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    scatter: Formula = {"none": torch.scatter, "add": torch.scatter_add}[reduction]
    return torch.as_tensor(scatter(x, axis, indices.long(), updates))


def _scatter_nd(accumulate: bool) -> Formula:
    return lambda x, indices, updates: x.index_put(
        indices.long().unbind(-1), updates.reshape(*indices.shape[:-1], *x.shape[indices.shape[-1] :]), accumulate
    )


def _one_hot(x: Tensor, depth: int, on: Tensor, off: Tensor, axis: int) -> Tensor:
    return torch.where(x[..., None] == torch.arange(depth, dtype=torch.int64), on, off).movedim(-1, axis)


def _confusion_transpose(x: Tensor, *, perm: list[int], shape: list[int], transpose_first: bool) -> Tensor:
    return x.permute(perm).reshape(shape) if transpose_first else x.reshape(shape).permute(perm)


def _steps(call: Call) -> Tensor:
    return torch.arange(call.out.shape[0], dtype=torch.int64)


def _drawing(draw: Formula) -> Formula:
    return lambda shape, key, counter, algorithm, call: draw(
        _ints(shape), generator=generator(_ints(key)[0], _ints(counter)[-1]), dtype=call.out.torch_dtype
    )


def _chances(shape: Any, seed: Tensor | int, offset: Tensor | int) -> Tensor:
    return torch.rand(shape, generator=generator(int(seed), int(offset)), dtype=torch.float64)


def _dropout_mask(shape: Tensor, keep: Tensor, seed: Tensor, _: Tensor, offset: Tensor, *, call: Call) -> Tensor:
    kept = _chances(8 * call.out.shape[0], seed, offset[-1]) < keep
    return torch.from_numpy(np.packbits(kept.numpy(), bitorder="little"))


def _dropped(x: Tensor, kept: Tensor, keep: Tensor) -> Tensor:
    return torch.where(kept.reshape(-1)[: x.numel()].reshape(x.shape).bool(), x / keep, 0.0)


def _bits(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.unpackbits(mask.numpy().view(np.uint8), bitorder="little"))


_MOVING: dict[str, Formula] = {
    "Fill": lambda shape, value: value.reshape(()),
    "ZerosLike": lambda x: 0,
    "OnesLike": lambda x: 1,
    "Eye": lambda *, num_rows, num_columns: torch.eye(num_rows, num_columns, dtype=torch.int8),
    "BroadcastTo": lambda x, shape: x.expand(_ints(shape)),
    "Transpose": lambda x, order: x.permute(_ints(order)),
    "ConfusionTransposeD": _confusion_transpose,
    "AsStrided": _strided,
    "ViewCopy": _view_copy,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "ConcatD": lambda *parts, concat_dim: torch.cat(parts, concat_dim),
    "Pack": lambda *parts, axis: torch.stack(parts, axis),
    "Tile": lambda x, repeats: x.tile(_ints(repeats)),
    "RepeatInterleave": lambda x, repeats, *, axis: x.repeat_interleave(repeats.long(), axis),
    "ReverseV2": lambda x, axes: x.flip(_ints(axes)),
    "Roll": lambda x, *, shifts, dims: x.roll(shifts, dims),
    "ShuffleChannel": lambda x, *, group: x.unflatten(1, (group, -1)).transpose(1, 2),
    "Tril": lambda x, *, diagonal: x.tril(within_reach(x, diagonal)),
    "Triu": lambda x, *, diagonal: x.triu(within_reach(x, diagonal)),
    "FillDiagonal": lambda x, *, fill_value, wrap: x.fill_diagonal_(fill_value, wrap),
    "Pad": _pad,
    "PadV3": _pad,
    "MirrorPad": lambda x, paddings, *, mode: _pad(x, paddings, mode={"REFLECT": "reflect"}[mode]),
    # It serves `take`, which counts a negative index from the end.
    "Gather": lambda x, indices: x.reshape(x.shape or 1)[indices.long()],
    "GatherV2": lambda x, indices, axis: _gather(x, indices, int(axis)),
    "GatherV2D": lambda x, indices, *, axis: _gather(x, indices, axis),
    "GatherElements": lambda x, indices, *, dim: x.gather(dim, indices.long()),
    "Index": lambda x, indexed, strides, *indices: aten.index(x, _subscripts(indexed, indices)),
    "MaskedFill": lambda x, mask, value: torch.where(mask.bool(), value, x),
    "MaskedScatter": lambda x, mask, source: x.masked_scatter(mask.bool(), source),
    "ScatterUpdate": lambda x, indices, updates: x.index_put((in_range(indices, len(x), "index"),), updates),
    "ScatterNdUpdate": _scatter_nd(accumulate=False),
    "ArgMaxGrad": lambda x, at, updates, *, dimension: x.scatter(
        dimension, at.long().unsqueeze(dimension), updates.unsqueeze(dimension)
    ),
    "OneHot": lambda x, depth, on, off, *, axis: _one_hot(x, int(depth), on, off, axis),
    "OneHotD": lambda x, on, off, *, axis, depth: _one_hot(x, depth, on, off, axis),
}

KERNELS = [
    *(Legacy(name, formula, exact=True) for name, formula in _MOVING.items()),
    Legacy("MaskedSelect", lambda x, mask: x.masked_select(mask.bool()), exact=True, resizes=True),
    Legacy("NonZero", lambda x, *, transpose=False: x.nonzero().T if transpose else x.nonzero(), resizes=True),
    Legacy("PadV3Grad", _pad_gradient),
    Legacy("IndexPutV2", _index_put),
    Legacy("IndexFillD", lambda x, kept, filling: x * kept + filling),
    Legacy("ScatterElements", _scatter),
    Legacy("ScatterNdAdd", _scatter_nd(accumulate=True)),
    Legacy(
        "InplaceIndexAdd",
        lambda x, indices, updates, alpha=1, *, axis: x.index_add(axis, indices.long(), updates * alpha),
    ),
    Legacy(
        "EmbeddingDenseGrad",
        lambda dy, indices, *, num_weights, padding_idx, scale_grad_by_freq: aten.embedding_dense_backward(
            dy, in_range(indices, num_weights, "index"), num_weights, padding_idx, scale_grad_by_freq
        ),
    ),
    Legacy("Range", lambda start, end, step, call: start + step * _steps(call)),
    Legacy("RangeD", lambda steps, *, start, delta: start + delta * steps),
    Legacy("LinSpace", lambda start, end, n: torch.linspace(start.item(), end.item(), int(n), dtype=torch.float64)),
    Legacy(
        "LogSpaceD", lambda at, *, start, end, steps, base: base ** (start + at * (end - start) / max(steps - 1, 1))
    ),
    Legacy("StatelessRandomUniformV2", _drawing(torch.rand)),
    Legacy("StatelessRandomNormalV2", _drawing(torch.randn)),
    Legacy("StatelessBernoulli", lambda shape, p, seed, offset: _chances(_ints(shape), seed, offset) < p),
    Legacy("StatelessRandperm", lambda n, seed, offset: _chances(int(n), seed, offset).argsort()),
    Legacy("StatelessDropOutGenMask", _dropout_mask),
    Legacy("DropOutDoMask", lambda x, mask, keep: _dropped(x, _bits(mask), keep)),
    Legacy("DropOutGenMaskV3", lambda shape, keep, *, seed, seed2, call: _chances(call.out.shape, seed, seed2) < keep),
    Legacy("DropOutDoMaskV3", _dropped),
]
