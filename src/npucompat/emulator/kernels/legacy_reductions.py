"""Legacy operators that reduce, scan, sort, and multiply or factor matrices."""

import math
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Legacy
from npucompat.emulator.kernels.validation import axis_of


def _axes(x: Tensor, axes: Tensor | list[int]) -> list[int]:
    """None at all stands for every axis."""
    listed = axes if isinstance(axes, list) else axes.reshape(-1).tolist()
    return sorted({axis_of(axis, x.dim()) for axis in listed}) or list(range(x.dim()))


def _reducing(reduce: Formula) -> Formula:
    """`reduce` works on the last axis. Writing the result gives it the output's shape."""

    def formula(x: Tensor, axes: Tensor | list[int]) -> Any:
        reduced = _axes(x, axes) if x.dim() else []
        kept = [axis for axis in range(x.dim()) if axis not in reduced]
        sizes = [math.prod(x.shape[axis] for axis in own) for own in (kept, reduced)]
        return reduce(x.permute(kept + reduced).reshape(sizes), -1)

    return formula


_sum, _mean = _reducing(torch.sum), _reducing(torch.mean)


def _variance(x: Tensor, mean: Tensor, axes: list[int], unbiased: bool, correction: int) -> Any:
    return _reducing(lambda squares, _: squares.sum(-1) / max(squares.shape[-1] - correction * unbiased, 0))(
        (x - mean) ** 2, axes
    )


def _std_with_mean(
    x: Tensor,
    mean: Tensor,
    *,
    dim: list[int],
    unbiased: bool,
    correction: int = 1,
    invert: bool = False,
    epsilon: float = 0.001,
) -> Any:
    variance = _variance(x, mean, dim, unbiased, correction)
    return (variance + epsilon).rsqrt() if invert else variance.sqrt()


def _has_root(p: float) -> bool:
    """The limits of int32 stand for the infinities."""
    return p != 0 and abs(p) < 2**31 - 1


def _powers(x: Tensor, *, p: float, axes: list[int]) -> Any:
    if _has_root(p):
        return _sum(x.abs() ** p, axes)
    return _reducing(lambda rows, last: torch.linalg.vector_norm(rows, p and p * math.inf, last))(x, axes)


def _renorm_factors(x: Tensor, *, p: float, dim: int, maxnorm: float) -> Tensor:
    norms = torch.linalg.vector_norm(x.movedim(dim, 0).reshape(x.shape[dim], -1), p, 1)
    return torch.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)


def _distance(x: Tensor, y: Tensor, *, p: float) -> Any:
    return torch.linalg.vector_norm(x - y, math.inf if p == -1 else p, -1)


def _distance_gradient(dy: Tensor, x: Tensor, y: Tensor, distances: Tensor, *, p: float) -> Any:
    """Every input has been broadcast to one shape."""
    apart = x - y
    if p == 0:
        return 0
    # The distances were rounded, so the largest difference is found anew.
    size = apart.abs()
    share = size == size.amax(-1, keepdim=True) if p == -1 else (size / distances) ** (p - 1)
    return torch.where((apart == 0) | (distances == 0), 0.0, dy * apart.sign() * share).sum(-2)


def _product(x: Tensor, y: Tensor, bias: Tensor | None, turn_x: bool, turn_y: bool) -> Tensor:
    product = (x.mT if turn_x else x) @ (y.mT if turn_y else y)
    return product if bias is None else product + bias


def _finite(x: Tensor) -> Tensor:
    if not x.isfinite().all():
        raise NotImplementedError("a matrix that is not finite")
    return x


def _svd(x: Tensor, *, compute_uv: bool, full_matrices: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    u, values, v_transposed = torch.linalg.svd(_finite(x), full_matrices)
    return (values, u, v_transposed.mH) if compute_uv else (values, None, None)


def _triangular_solve(a: Tensor, b: Tensor, *, lower: bool, adjoint: bool) -> Any:
    return torch.linalg.solve_triangular(a.mH if adjoint else a, b, upper=lower == adjoint)


def _unique(x: Tensor, *, return_inverse: bool, return_counts: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
    return values, inverse if return_inverse else None, counts if return_counts else None


def _runs(x: Tensor, *, return_idx: bool, return_counts: bool, axis: int | None = None) -> tuple[Any, ...]:
    values, inverse, counts = torch.unique_consecutive(x, return_inverse=True, return_counts=True, dim=axis)
    return values, inverse if return_idx else None, counts if return_counts else None


def _top(x: Tensor, k: Tensor, *, dim: int, largest: bool) -> list[Tensor]:
    ordered = torch.sort(x.reshape(x.shape or 1), dim=dim, descending=largest, stable=True)
    return [part.narrow(dim, 0, int(k)) for part in ordered]


KERNELS = [
    Legacy("ReduceSum", _sum),
    Legacy("ReduceMean", _mean),
    Legacy("ReduceMeanD", lambda x, *, axes: _mean(x, axes)),
    Legacy("ReduceProd", _reducing(torch.prod)),
    Legacy("ReduceMax", _reducing(torch.amax)),
    Legacy("ReduceMin", _reducing(torch.amin)),
    Legacy("ReduceAll", _reducing(torch.all)),
    Legacy("ReduceAny", _reducing(torch.any)),
    Legacy("ReduceLogSumExp", _reducing(torch.logsumexp)),
    Legacy("ReduceStdWithMean", _std_with_mean),
    Legacy(
        "ReduceStdV2Update",
        lambda x, mean, *, dim, if_std, unbiased, correction: (
            _variance(x, mean, dim, unbiased, correction) ** (0.5 if if_std else 1)
        ),
    ),
    Legacy("ReduceMeanWithCount", lambda x, counts, total, *, axes: _sum(x * counts / total, axes)),
    Legacy(
        "BiasAddGrad", lambda x, *, data_format: _sum(x.movedim(1 if data_format == "NCHW" else -1, 0).flatten(1), [1])
    ),
    Legacy("LpNormReduceV2", _powers),
    Legacy("LpNormUpdateV2", lambda x, *, p, epsilon: (x ** (1 / p) if _has_root(p) else x).clamp(min=epsilon)),
    Legacy("Renorm", _renorm_factors),
    Legacy("ArgMaxV2", lambda x, axis: x.argmax(int(axis))),
    Legacy("ArgMin", lambda x, axis: x.argmin(int(axis))),
    Legacy("ArgMaxWithValue", lambda x, *, dimension: x.max(dimension)[::-1]),
    Legacy("ArgMinWithValue", lambda x, *, dimension: x.min(dimension)[::-1]),
    Legacy("Cumsum", lambda x, axis: x.cumsum(int(axis))),
    Legacy("Cumprod", lambda x, axis: x.cumprod(int(axis))),
    Legacy("Cummax", lambda x, *, dim: x.cummax(dim)),
    Legacy("Cummin", lambda x, *, axis: x.cummin(axis)),
    Legacy("Sort", lambda x, *, axis, descending: x.sort(dim=axis, descending=descending, stable=True)),
    Legacy("SortV2", lambda x, *, axis, descending: x.sort(axis, descending).values),
    Legacy("TopKV2", _top),
    Legacy("SearchSorted", lambda ordered, x, *, right: torch.searchsorted(ordered, x, right=right)),
    Legacy("UniqueWithCountsAndSorting", _unique, resizes=True),
    Legacy("UniqueConsecutive", _runs, resizes=True),
    Legacy("Histogram", lambda x, *, bins, min, max: torch.histc(x.double(), bins, min, max)),
    Legacy("Bincount", lambda x, size, weights: torch.bincount(x, weights.double(), int(size))),
    Legacy("Trace", lambda x: x.diagonal().sum()),
    Legacy("Dot", lambda x, y: (x * y).sum()),
    Legacy("Cross", lambda x, y, *, dim: torch.linalg.cross(x, y, dim=dim)),
    Legacy("Cdist", _distance),
    Legacy("CdistGrad", _distance_gradient),
    Legacy("Pdist", lambda x, *, p: torch.pdist(x, p)),
    *(
        Legacy(name, lambda x, y, b=None, *, transpose_x1, transpose_x2: _product(x, y, b, transpose_x1, transpose_x2))
        for name in ("MatMul", "MatMulV2")
    ),
    *(
        Legacy(name, lambda x, y, b=None, *, adj_x1, adj_x2: _product(x, y, b, adj_x1, adj_x2))
        for name in ("BatchMatMul", "BatchMatMulV2")
    ),
    Legacy("Svd", _svd),
    Legacy("Qr", lambda x, *, full_matrices: torch.linalg.qr(_finite(x), "complete" if full_matrices else "reduced")),
    Legacy("MatrixInverse", lambda x, *, adjoint: torch.linalg.inv(x.mH if adjoint else x)),
    Legacy("LogMatrixDeterminant", torch.linalg.slogdet),
    Legacy("MatrixTriangularSolve", _triangular_solve),
]
