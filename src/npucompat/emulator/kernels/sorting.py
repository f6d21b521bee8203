"""Kernels that sort, search and find distinct values. Equal values keep their order, and NaN is the largest."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.launches import KernelLaunch

_NO_DIM = 1000
Distinct = tuple[Tensor, Tensor | None, Tensor | None]


def _sorted(x: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = x.reshape(x.shape or 1).sort(stable=True, dim=dim, descending=descending)
    return values, indices


def _ranks(x: Tensor, dim: int, start: int, count: int, descending: bool = False) -> list[Tensor]:
    return [part.narrow(dim, start, count) for part in _sorted(x, dim, descending)]


def _median(x: Tensor, dim: int, skips_nan: bool) -> list[Tensor]:
    ordered = _sorted(x, dim)
    numbers = (~ordered[0].isnan()).sum(dim, keepdim=True)
    middle = (numbers - 1).clamp(min=0) // 2
    rank = middle if skips_nan else torch.where(numbers < ordered[0].shape[dim], numbers, middle)
    return [part.gather(dim, rank) for part in ordered]


def _search(sequence: Tensor, x: Any, narrow: bool, right: bool, sorter: Tensor | None = None) -> Tensor:
    return torch.searchsorted(sequence, x, right=right, sorter=None if sorter is None else sorter.long())


def _search_scalar(sequence: Tensor, value: Any, narrow: bool, right: bool, sorter: Tensor | None) -> Tensor:
    """The kernel converts the scalar to float32, then to the sequence's dtype."""
    x = torch.tensor(value, dtype=torch.float32).to(sequence.dtype)
    return _search(sequence, x, narrow, right, sorter)


def _distinct(find: Callable[..., Any], x: Tensor, dim: int | None, launch: KernelLaunch) -> Distinct:
    """torch_npu passes an empty tensor for an output that it does not want."""
    values, *others = find(x, return_inverse=True, return_counts=True, dim=dim)
    wanted = [own if all(out.shape) else None for own, out in zip(others, launch.outputs[1:], strict=False)]
    return values, wanted[0], wanted[-1]


def _unique(x: Tensor, *, return_inverse: bool, return_counts: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
    return values, inverse if return_inverse else None, counts if return_counts else None


def _unique_along(x: Tensor, axis: Tensor) -> tuple[Tensor, ...]:
    """The second and the fourth output both tell which distinct slice each slice is."""
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=int(axis))
    return values, inverse, counts, inverse


def _runs(x: Tensor, *, return_idx: bool, return_counts: bool, axis: int | None = None) -> tuple[Any, ...]:
    values, inverse, counts = torch.unique_consecutive(x, return_inverse=True, return_counts=True, dim=axis)
    return values, inverse if return_idx else None, counts if return_counts else None


KERNELS = [
    Kernel("Sort", lambda x, stable, dim, descending: _sorted(x, dim, descending), outs=2),
    Kernel("Topk", lambda x, k, dim, largest, ordered: _ranks(x, dim, 0, k, largest), outs=2),
    Kernel("TopkV2", lambda x, k, dim, largest, ordered, policy: _ranks(x, dim, 0, k, largest), outs=2),
    Kernel("Kthvalue", lambda x, k, dim, keep: _ranks(x, dim, k - 1, 1), outs=2),
    Kernel("Median", torch.median),
    Kernel("NanMedian", torch.nanmedian),
    Kernel("MedianDim", lambda x, dim, keep: _median(x, dim, skips_nan=False), outs=2),
    Kernel("NanMedianDim", lambda x, dim, keep: _median(x, dim, skips_nan=True), outs=2),
    Kernel("SearchSorted", _search),
    Kernel("SearchSorteds", _search_scalar, exact=True),
    Kernel("Bucketize", lambda x, boundaries, narrow, right: _search(boundaries, x, narrow, right)),
    Kernel("Unique", lambda x, *flags, launch: _distinct(torch.unique, x, None, launch)[:2], outs=2, resizes=True),
    Kernel("Unique2", lambda x, *flags, launch: _distinct(torch.unique, x, None, launch), outs=3, resizes=True),
    Kernel(
        "UniqueDim",
        lambda x, ordered, inverse, dim, launch: _distinct(torch.unique, x, dim, launch),
        outs=3,
        resizes=True,
    ),
    Kernel(
        "UniqueConsecutive",
        lambda x, inverse, counts, dim, launch: _distinct(
            torch.unique_consecutive, x, None if dim == _NO_DIM else dim, launch
        ),
        outs=3,
        resizes=True,
    ),
    Legacy("Sort", lambda x, *, axis, descending: _sorted(x, axis, descending)),
    Legacy("TopKV2", lambda x, k, *, dim, largest: _ranks(x, dim, 0, int(k), largest)),
    Legacy("SortV2", lambda x, *, axis, descending: x.sort(axis, descending).values),
    Legacy("SearchSorted", lambda ordered, x, *, right: torch.searchsorted(ordered, x, right=right)),
    Legacy("UniqueWithCountsAndSorting", _unique, resizes=True),
    Legacy("UniqueWithCountsExt2", _unique_along, resizes=True),
    Legacy("UniqueConsecutive", _runs, resizes=True),
]
