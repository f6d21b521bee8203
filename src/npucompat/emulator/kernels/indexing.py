"""Kernels that read or write the elements that indices or a mask pick."""

from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, aten
from npucompat.emulator.kernels.validation import axis_of, in_range, ints_of, spans_of
from npucompat.emulator.launches import KernelLaunch

_SUM, _MEAN = 0, 1


def _like(x: Tensor, value: Any) -> Tensor:
    """Returns the scalar in the dtype of `x`. Kernels cast it, where torch would refuse one that is out of range."""
    return torch.tensor(value, dtype={float: torch.double, complex: torch.complex128}.get(type(value))).to(x.dtype)


def _picks(indices: list[Tensor]) -> list[Tensor | None]:
    """An empty index stands for a whole dimension."""
    return [(index if index.dtype is torch.bool else index.long()) if index.numel() else None for index in indices]


def _along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return in_range(index, (x.shape or (1,))[dim], "index")


def _index_put(x: Tensor, indices: list[Tensor], values: Tensor, accumulate: bool, unsafe: bool) -> Tensor | None:
    if not any(index.numel() for index in indices):
        return None
    found: Tensor = aten.index_put_(x, _picks(indices), values.to(x.dtype), accumulate)
    return found


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: int, include_self: bool = True) -> Tensor:
    index, source = _along(x, dim, index), source.to(x.dtype)
    if not reduce:
        return x.scatter_(dim, index, source)
    how = ("sum", "prod", "amax", "amin", "mean")[reduce - 1]
    return x.scatter_reduce_(dim, index, source, how, include_self=include_self)


def _scatter_value(x: Tensor, dim: int, index: Tensor, value: Any, reduce: int, launch: KernelLaunch) -> Tensor:
    rounded = _like(x, value).to(launch.out.torch_dtype)
    return _scatter(x, dim, index, rounded.expand(index.shape), reduce)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    columns = indices.reshape(-1, indices.shape[-1]).unbind(1)
    positions = tuple(in_range(column, x.shape[dim], "index") for dim, column in enumerate(columns))
    return x.index_put_(positions, updates.reshape(-1, *x.shape[len(positions) :]))


def _scatter_update(x: Tensor, starts: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Each item of the batch is written from its own start on `axis`. A start may also name the item."""
    starts, updates = starts.long(), updates.movedim(axis, 1)
    items = starts[:, :1] if starts.dim() == 2 else torch.arange(len(updates), dtype=torch.long)[:, None]
    starts = starts[:, 1:] if starts.dim() == 2 else starts.reshape(-1, 1)
    positions = in_range(starts + torch.arange(updates.shape[1], dtype=torch.long), x.shape[axis], "index")
    x.movedim(axis, 1)[in_range(items, len(x), "index"), positions] = updates
    return x


def _gather_rows(x: Tensor, dim: int, index: Tensor, batch_dims: int, mode: int) -> Tensor:
    if batch_dims:
        raise NotImplementedError("batch dimensions")
    return x.index_select(dim, _along(x, dim, index).flatten())


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any, mode: int = 0) -> Tensor:
    return x.index_add_(dim, _along(x, dim, index), (source if alpha == 1 else source * alpha).to(x.dtype))


def _index_fill(x: Tensor, dim: int, index: Tensor | list[int], value: Any) -> Tensor:
    return x.index_fill_(dim, torch.as_tensor(index, dtype=torch.long), _like(x, value))


def _one_hot(x: Tensor, classes: int, on: Tensor, off: Tensor, axis: int) -> Tensor:
    """The manual defines a class that is out of range: its row is all `off`."""
    hits = x[..., None] == torch.arange(classes, dtype=torch.long)
    return torch.where(hits, on.reshape(()), off.reshape(())).movedim(-1, axis)


def _embedding_backward(grad_output: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Tensor:
    indices, grad_output = (
        in_range(indices, rows, "index").flatten(),
        grad_output.reshape(indices.numel(), grad_output.shape[-1]),
    )
    sums = grad_output.new_zeros(rows, grad_output.shape[1]).index_add_(0, indices, grad_output)
    if 0 <= padding < rows:
        sums[padding] = 0
    return sums / indices.bincount(minlength=rows).clamp(min=1)[:, None] if by_frequency else sums


def _embedding_renorm(weight: Tensor, indices: Tensor, limit: float, p: float) -> Tensor:
    rows = weight[_along(weight, 0, indices)]
    norms = torch.linalg.vector_norm(rows, p, -1, keepdim=True)
    return weight.index_put_((indices.long(),), torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows))


def _embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, by_frequency: bool, mode: int, sparse: bool,
    factors: Tensor | None, has_last_offset: bool, padding: int, launch: KernelLaunch,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    indices, count, width = _along(weight, 0, indices).flatten(), len(offsets) - has_last_offset, weight.shape[1]
    spans_of(offsets.tolist(), len(indices), "the list of offsets")
    positions = torch.arange(len(indices), dtype=torch.long)
    bags = torch.searchsorted(offsets.long(), positions, right=True) - 1
    used = (indices != padding) & (bags < count)
    own, rows = bags[used], weight[indices[used]]
    sizes, zeros = own.bincount(minlength=count), weight.new_zeros(count, width)
    if mode in (_SUM, _MEAN):
        pooled = zeros.index_add_(0, own, rows if factors is None else rows * factors.flatten()[used, None])
        pooled, winners = pooled / sizes.clamp(min=1)[:, None] if mode == _MEAN else pooled, sizes.new_zeros(())
    else:
        spread = own[:, None].expand(-1, width)
        pooled = zeros.scatter_reduce_(0, spread, rows, "amax", include_self=False)
        candidates = torch.where((rows == pooled[own]) | rows.isnan(), positions[used, None], len(positions))
        firsts = sizes.new_full((count, width), len(positions)).scatter_reduce_(0, spread, candidates, "amin")
        winners = torch.cat([indices, indices.new_zeros(1)])[firsts]
    _, bags_out, sizes_out, _ = launch.outputs
    return (
        pooled,
        bags if all(bags_out.shape) else None,
        torch.nn.functional.pad(sizes, (0, sizes_out.shape[0] - count)),
        winners,
    )


def _legacy_embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, factors: Tensor | None = None, *,
    mode: str, include_last_offset: bool, padding_idx: int, launch: KernelLaunch,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    number = ("sum", "mean", "max").index(mode)
    return _embedding_bag(
        weight, indices, offsets, False, number, False, factors, include_last_offset, padding_idx, launch
    )


def _fill_ranges(x: Tensor, starts: Tensor, ends: Tensor, values: Tensor, *, axis: int) -> Any:
    """Each row of `starts` has a position for each item of the batch."""
    positions = torch.arange(x.shape[axis], dtype=torch.int64).reshape(
        [-1] + [1] * (x.dim() - 1 - axis_of(axis, x.dim()))
    )
    by_item = [-1] + [1] * (x.dim() - 1)
    for start, end, value in zip(starts, ends, values, strict=True):
        x = torch.where((positions >= start.reshape(by_item)) & (positions < end.reshape(by_item)), value, x)
    return x


def _gather_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    x, axis = x.reshape(x.shape or 1), axis_of(axis, x.dim())
    return x[(slice(None),) * axis + (in_range(indices, x.shape[axis], "index"),)]


def _subscripts(indexed: Tensor, indices: tuple[Tensor, ...]) -> list[Tensor | None]:
    """`indexed` tells for each axis whether it has an index."""
    left = [index if index.dtype is torch.bool else index.long() for index in indices]
    return [left.pop(0) if has_index else None for has_index in ints_of(indexed) if left]


def _legacy_index_put(x: Tensor, values: Tensor, indexed: Tensor, _: Tensor, *indices: Tensor, accumulate: bool) -> Any:
    return aten.index_put(x, _subscripts(indexed, indices), values, accumulate)


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    scatter: Formula = {"none": torch.scatter, "add": torch.scatter_add}[reduction]
    return torch.as_tensor(scatter(x, axis, indices.long(), updates))


def _scattering_nd(accumulate: bool) -> Formula:
    return lambda x, indices, updates: x.index_put(
        indices.long().unbind(-1), updates.reshape(*indices.shape[:-1], *x.shape[indices.shape[-1] :]), accumulate
    )


KERNELS = [
    Kernel(
        "Index",
        lambda x, indices, launch: aten.index(x, _picks(indices)) if all(launch.out.shape) else None,
        exact=True,
    ),
    Kernel("IndexSelect", lambda x, dim, index: x.index_select(dim, _along(x, dim, index).flatten()), exact=True),
    Kernel("Gather", lambda x, dim, index: x.gather(dim, _along(x, dim, index)), exact=True),
    Kernel("GatherV3", _gather_rows, exact=True),
    Kernel("Take", lambda x, index: x.take(index.long()), exact=True),
    Kernel("Nonzero", torch.nonzero, resizes=True),
    Kernel("NonzeroV2", lambda x: x.nonzero().T, resizes=True),
    Kernel("OneHot", _one_hot, exact=True),
    Kernel("Embedding", lambda weight, indices: torch.embedding(weight, indices.long()), exact=True),
    Kernel("EmbeddingDenseBackward", _embedding_backward),
    Kernel("EmbeddingRenorm", _embedding_renorm, outs=0, updates=(0,)),
    Kernel("EmbeddingBag", _embedding_bag, outs=4),
    Kernel("IndexPutImpl", _index_put, outs=0, updates=(0,)),
    Kernel("InplacePut", lambda x, index, source, accumulate: x.put_(index.long(), source.to(x.dtype), accumulate)),
    *(Kernel(name, _scatter) for name in ("Scatter", "ScatterReduce")),
    Kernel("ScatterValue", _scatter_value),
    Kernel("ScatterAdd", lambda x, dim, index, source: _scatter(x, dim, index, source, 1)),
    Kernel("ScatterNdUpdate", _scatter_nd, outs=0, updates=(0,), exact=True),
    Kernel("InplaceScatterUpdate", _scatter_update, exact=True),
    *(Kernel(name, _index_add) for name in ("IndexAdd", "IndexAddV2")),
    Kernel("IndexCopy", lambda x, dim, index, source: x.index_copy_(dim, index.long(), source), exact=True),
    *(Kernel(name, _index_fill, exact=True) for name in ("IndexFill", "IndexFillTensor")),
    Kernel("InplaceMaskedFillScalar", lambda x, mask, value: torch.where(mask.bool(), _like(x, value), x), exact=True),
    Kernel(
        "InplaceMaskedFillTensor", lambda x, mask, value: torch.where(mask.bool(), value.to(x.dtype), x), exact=True
    ),
    Kernel("InplaceMaskedScatter", lambda x, mask, source: x.masked_scatter_(mask.bool(), source), exact=True),
    Kernel("InplaceFillDiagonal", lambda x, value, wrap: x.fill_diagonal_(_like(x, value).item(), wrap), exact=True),
    Legacy("EmbeddingBag", _legacy_embedding_bag),
    Legacy("MaskedFillRange", _fill_ranges, exact=True),
    Legacy("FillDiagonal", lambda x, *, fill_value, wrap: x.fill_diagonal_(fill_value, wrap), exact=True),
    # It serves `take`, which counts a negative index from the end.
    Legacy("Gather", lambda x, indices: x.reshape(x.shape or 1)[indices.long()], exact=True),
    Legacy("GatherV2", lambda x, indices, axis: _gather_along(x, indices, int(axis)), exact=True),
    Legacy("GatherV2D", lambda x, indices, *, axis: _gather_along(x, indices, axis), exact=True),
    Legacy("GatherElements", lambda x, indices, *, dim: x.gather(dim, indices.long()), exact=True),
    Legacy("Index", lambda x, indexed, strides, *indices: aten.index(x, _subscripts(indexed, indices)), exact=True),
    Legacy("MaskedFill", lambda x, mask, value: torch.where(mask.bool(), value, x), exact=True),
    Legacy("MaskedScatter", lambda x, mask, source: x.masked_scatter(mask.bool(), source), exact=True),
    Legacy(
        "ScatterUpdate",
        lambda x, indices, updates: x.index_put((in_range(indices, len(x), "index"),), updates),
        exact=True,
    ),
    Legacy("ScatterNdUpdate", _scattering_nd(accumulate=False), exact=True),
    Legacy(
        "ArgMaxGrad",
        lambda x, at, updates, *, dimension: x.scatter(
            dimension, at.long().unsqueeze(dimension), updates.unsqueeze(dimension)
        ),
        exact=True,
    ),
    Legacy("OneHot", lambda x, depth, on, off, *, axis: _one_hot(x, int(depth), on, off, axis), exact=True),
    Legacy("OneHotD", lambda x, on, off, *, axis, depth: _one_hot(x, depth, on, off, axis), exact=True),
    Legacy("NonZero", lambda x, *, transpose=False: x.nonzero().T if transpose else x.nonzero(), resizes=True),
    Legacy("IndexPutV2", _legacy_index_put),
    Legacy("IndexFillD", lambda x, kept, filling: x * kept + filling),
    Legacy("ScatterElements", _scatter_elements),
    Legacy("ScatterNdAdd", _scattering_nd(accumulate=True)),
    Legacy(
        "InplaceIndexAdd",
        lambda x, indices, updates, alpha=1, *, axis: x.index_add(axis, indices.long(), updates * alpha),
    ),
    *(
        path("MaskedSelect", lambda x, mask: x.masked_select(mask.bool()), exact=True, resizes=True)
        for path in (Kernel, Legacy)
    ),
    Legacy(
        "EmbeddingDenseGrad",
        lambda dy, indices, *, num_weights, padding_idx, scale_grad_by_freq: _embedding_backward(
            dy, indices, num_weights, padding_idx, scale_grad_by_freq
        ),
    ),
]
