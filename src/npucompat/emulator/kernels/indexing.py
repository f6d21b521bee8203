"""Kernels that read or write the elements that indices or a mask pick."""

from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Call, Kernel, aten
from npucompat.emulator.kernels.validation import in_range, spans_of

_SUM, _MEAN = 0, 1


def _like(x: Tensor, value: Any) -> Tensor:
    """A scalar in the dtype of `x`. Kernels cast it, where torch would refuse one that is out of range."""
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


def _scatter_value(x: Tensor, dim: int, index: Tensor, value: Any, reduce: int, call: Call) -> Tensor:
    rounded = _like(x, value).to(call.out.torch_dtype)
    return _scatter(x, dim, index, rounded.expand(index.shape), reduce)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    columns = indices.reshape(-1, indices.shape[-1]).unbind(1)
    places = tuple(in_range(column, x.shape[dim], "index") for dim, column in enumerate(columns))
    return x.index_put_(places, updates.reshape(-1, *x.shape[len(places) :]))


def _scatter_update(x: Tensor, starts: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Each item of the batch is written from its own start on `axis`. A start may also name the item."""
    starts, updates = starts.long(), updates.movedim(axis, 1)
    items = starts[:, :1] if starts.dim() == 2 else torch.arange(len(updates), dtype=torch.long)[:, None]
    starts = starts[:, 1:] if starts.dim() == 2 else starts.reshape(-1, 1)
    places = in_range(starts + torch.arange(updates.shape[1], dtype=torch.long), x.shape[axis], "index")
    x.movedim(axis, 1)[in_range(items, len(x), "index"), places] = updates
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


def _embedding_backward(grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Tensor:
    indices, grad = in_range(indices, rows, "index").flatten(), grad.reshape(indices.numel(), grad.shape[-1])
    sums = grad.new_zeros(rows, grad.shape[1]).index_add_(0, indices, grad)
    if 0 <= padding < rows:
        sums[padding] = 0
    return sums / indices.bincount(minlength=rows).clamp(min=1)[:, None] if by_frequency else sums


def _embedding_renorm(weight: Tensor, indices: Tensor, limit: float, p: float) -> Tensor:
    rows = weight[_along(weight, 0, indices)]
    norms = torch.linalg.vector_norm(rows, p, -1, keepdim=True)
    return weight.index_put_((indices.long(),), torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows))


def _embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, by_frequency: bool, mode: int, sparse: bool,
    factors: Tensor | None, has_last_offset: bool, padding: int, call: Call,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    indices, count, width = _along(weight, 0, indices).flatten(), len(offsets) - has_last_offset, weight.shape[1]
    spans_of(offsets.tolist(), len(indices), "the list of offsets")
    places = torch.arange(len(indices), dtype=torch.long)
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    used = (indices != padding) & (bags < count)
    own, rows = bags[used], weight[indices[used]]
    sizes, zeros = own.bincount(minlength=count), weight.new_zeros(count, width)
    if mode in (_SUM, _MEAN):
        pooled = zeros.index_add_(0, own, rows if factors is None else rows * factors.flatten()[used, None])
        pooled, winners = pooled / sizes.clamp(min=1)[:, None] if mode == _MEAN else pooled, sizes.new_zeros(())
    else:
        spread = own[:, None].expand(-1, width)
        pooled = zeros.scatter_reduce_(0, spread, rows, "amax", include_self=False)
        candidates = torch.where((rows == pooled[own]) | rows.isnan(), places[used, None], len(places))
        firsts = sizes.new_full((count, width), len(places)).scatter_reduce_(0, spread, candidates, "amin")
        winners = torch.cat([indices, indices.new_zeros(1)])[firsts]
    _, bags_out, sizes_out, _ = call.outputs
    return (
        pooled,
        bags if all(bags_out.shape) else None,
        torch.nn.functional.pad(sizes, (0, sizes_out.shape[0] - count)),
        winners,
    )


KERNELS = [
    Kernel(
        "Index", lambda x, indices, call: aten.index(x, _picks(indices)) if all(call.out.shape) else None, exact=True
    ),
    Kernel("IndexSelect", lambda x, dim, index: x.index_select(dim, _along(x, dim, index).flatten()), exact=True),
    Kernel("Gather", lambda x, dim, index: x.gather(dim, _along(x, dim, index)), exact=True),
    Kernel("GatherV3", _gather_rows, exact=True),
    Kernel("Take", lambda x, index: x.take(index.long()), exact=True),
    Kernel("MaskedSelect", lambda x, mask: x.masked_select(mask.bool()), exact=True, resizes=True),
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
]
