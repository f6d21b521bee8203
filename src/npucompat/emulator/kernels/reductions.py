"""Reductions, scans, norms and distances. An empty list of dimensions means all of them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy
from npucompat.emulator.kernels.gradients import gradient
from npucompat.emulator.kernels.validation import axis_of, fitting
from npucompat.emulator.launches import KernelLaunch

Dims = list[int] | None


def _through(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts to `dtype`, as the kernel first does, and widens again. Integers wrap when the result is written."""
    return x.to(dtype).to(
        torch.complex128 if dtype.is_complex else torch.double if dtype.is_floating_point else torch.long
    )


def _count(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in dims) if dims and x.dim() else x.numel()


def _mean(x: Tensor, dims: Dims, keep: bool = True) -> Tensor:
    if x.is_complex():
        return torch.complex(_mean(x.real, dims, keep), _mean(x.imag, dims, keep))
    return x.double().sum(dims or None, keep) / _count(x, dims)


def _variance(x: Tensor, dims: Dims, correction: int, keep: bool) -> Tensor:
    return (x - _mean(x, dims)).abs().square().sum(dims or None, keep) / max(_count(x, dims) - correction, 0)


def _with_mean(spread: Callable[[Tensor], Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda x, dims, correction, keep: (spread(_variance(x, dims, correction, keep)), _mean(x, dims, keep))


def _nansum(x: Tensor, dims: Dims, keep: bool, dtype: torch.dtype) -> Tensor:
    return _through(x.masked_fill(x.isnan(), 0), dtype).sum(dims or None, keep)


def _ordered(x: Tensor) -> Tensor:
    return x.byte() if x.dtype is torch.bool else x


def _extremes(x: Tensor, dims: Dims = None, keep: bool = False) -> tuple[Tensor, Tensor]:
    return x.amin(dims or (), keep), x.amax(dims or (), keep)


def _norm(x: Tensor, p: float, dims: Dims, keep: bool = False) -> Tensor:
    found: Tensor = torch.linalg.vector_norm(x, p, dims or None, keep)
    return found


def _distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    """torch_npu passes an infinite `p` as -1."""
    if p in (-1, math.inf):
        # torch's own loses NaN.
        return (a.unsqueeze(-2) - b.unsqueeze(-3)).abs().amax(-1)
    return torch.cdist(a, b, p, compute_mode="donot_use_mm_for_euclid_dist")


def _histogram(x: Tensor, bins: int, low: float, high: float, launch: KernelLaunch) -> Tensor:
    bounds = torch.tensor([low, high], dtype=torch.double).to(launch.inputs[0].torch_dtype)
    return torch.histc(x.double(), bins, *bounds.tolist())


def _axes(x: Tensor, axes: Tensor | list[int]) -> list[int]:
    """An empty list stands for every axis."""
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


_sum_over, _mean_over = _reducing(torch.sum), _reducing(torch.mean)


def _variance_about(x: Tensor, mean: Tensor, axes: list[int], unbiased: bool, correction: int) -> Any:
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
    variance = _variance_about(x, mean, dim, unbiased, correction)
    return (variance + epsilon).rsqrt() if invert else variance.sqrt()


def _has_root(p: float) -> bool:
    """The limits of int32 stand for the infinities."""
    return p != 0 and abs(p) < 2**31 - 1


def _powers(x: Tensor, *, p: float, axes: list[int]) -> Any:
    if _has_root(p):
        return _sum_over(x.abs() ** p, axes)
    return _reducing(lambda rows, last: torch.linalg.vector_norm(rows, p and p * math.inf, last))(x, axes)


def _distance(x: Tensor, y: Tensor, *, p: float) -> Any:
    return torch.linalg.vector_norm(x - y, math.inf if p == -1 else p, -1)


def _distance_gradient(dy: Tensor, x: Tensor, y: Tensor, distances: Tensor, *, p: float, launch: KernelLaunch) -> Any:
    """Every input has been broadcast to one shape."""
    apart = x - y
    if p == 0:
        return 0
    # The distances were rounded, so the largest difference is found anew.
    size = apart.abs()
    share = size == size.amax(-1, keepdim=True) if p == -1 else (size / distances) ** (p - 1)
    return fitting(torch.where((apart == 0) | (distances == 0), 0.0, dy * apart.sign() * share).sum(-2), launch)


KERNELS = [
    Kernel("ReduceSum", lambda x, dims, keep, dtype: _through(x, dtype).sum(dims or None, keep)),
    Kernel("ReduceNansum", _nansum),
    Kernel("Mean", lambda x, dims, keep, dtype: _mean(_through(x, dtype), dims, keep)),
    Kernel("Prod", lambda x, dtype: _through(x, dtype).prod()),
    Kernel("ProdDim", lambda x, dim, keep, dtype: _through(x, dtype).prod(dim, keep)),
    Kernel("All", lambda x, dims, keep: (x == 0).sum(dims or None, keep) == 0),
    Kernel("Any", lambda x, dims, keep: (x != 0).sum(dims or None, keep) != 0),
    Kernel("Max", lambda x: x.amax()),
    Kernel("Min", lambda x: x.amin()),
    Kernel("Amax", lambda x, dims, keep: x.amax(dims or (), keep)),
    Kernel("Amin", lambda x, dims, keep: x.amin(dims or (), keep)),
    Kernel("Aminmax", _extremes, outs=2),
    Kernel("AminmaxAll", _extremes, outs=2),
    Kernel("AminmaxDim", lambda x, dim, keep: _extremes(x, [dim], keep), outs=2),
    Kernel("MaxDim", torch.max, outs=2),
    Kernel("MinDim", torch.min, outs=2),
    Kernel("ArgMax", lambda x, dim, keep: _ordered(x).argmax(dim, keep)),
    Kernel("ArgMin", lambda x, dim, keep: _ordered(x).argmin(dim, keep)),
    Kernel("VarCorrection", _variance),
    Kernel("Std", lambda *arguments: _variance(*arguments).sqrt()),
    Kernel("VarMean", _with_mean(torch.positive), outs=2),
    Kernel("StdMeanCorrection", _with_mean(torch.sqrt), outs=2),
    Kernel("Norm", _norm, promotes=True),
    Kernel("LinalgVectorNorm", lambda x, p, dims, keep, dtype: _norm(x, p, dims, keep), promotes=True),
    Kernel("Cdist", lambda a, b, p, mode: _distances(a, b, p)),
    Kernel(
        "CdistBackward", lambda grad_output, a, b, distances, p: gradient(lambda a: _distances(a, b, p), grad_output, a)
    ),
    Kernel("Pdist", torch.pdist),
    Kernel("Histc", _histogram),
    Kernel("Bincount", lambda x, weights, length: torch.bincount(x.long(), weights, length)),
    Kernel("Cumsum", lambda x, dim, dtype: _through(x, dtype).cumsum(dim)),
    Kernel("Cumprod", lambda x, dim, dtype, launch: _through(x, dtype or launch.out.torch_dtype).cumprod(dim)),
    Kernel("InplaceCumprod", torch.cumprod),
    Kernel("Cummax", torch.cummax, outs=2),
    Kernel("Cummin", torch.cummin, outs=2),
    *(path("Trace", lambda x: x.diagonal().sum()) for path in (Kernel, Legacy)),
    Legacy("ReduceSum", _sum_over),
    Legacy("ReduceMean", _mean_over),
    Legacy("ReduceMeanD", lambda x, *, axes: _mean_over(x, axes)),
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
            _variance_about(x, mean, dim, unbiased, correction) ** (0.5 if if_std else 1)
        ),
    ),
    Legacy("ReduceMeanWithCount", lambda x, counts, total, *, axes: _sum_over(x * counts / total, axes)),
    Legacy(
        "BiasAddGrad",
        lambda x, *, data_format: _sum_over(x.movedim(1 if data_format == "NCHW" else -1, 0).flatten(1), [1]),
    ),
    Legacy("LpNormReduceV2", _powers),
    Legacy("LpNormUpdateV2", lambda x, *, p, epsilon: (x ** (1 / p) if _has_root(p) else x).clamp(min=epsilon)),
    Legacy("ArgMaxV2", lambda x, axis: x.argmax(int(axis))),
    Legacy("ArgMin", lambda x, axis: x.argmin(int(axis))),
    Legacy("ArgMaxWithValue", lambda x, *, dimension: x.max(dimension)[::-1]),
    Legacy("ArgMinWithValue", lambda x, *, dimension: x.min(dimension)[::-1]),
    Legacy("Cumsum", lambda x, axis: x.cumsum(int(axis))),
    Legacy("Cumprod", lambda x, axis: x.cumprod(int(axis))),
    Legacy("Cummax", lambda x, *, dim: x.cummax(dim)),
    Legacy("Cummin", lambda x, *, axis: x.cummin(axis)),
    Legacy("Histogram", lambda x, *, bins, min, max: torch.histc(x.double(), bins, min, max)),
    Legacy("Bincount", lambda x, size, weights: torch.bincount(x, weights.double(), int(size))),
    Legacy("Cdist", _distance),
    Legacy("CdistGrad", _distance_gradient),
    Legacy("Pdist", lambda x, *, p: torch.pdist(x, p)),
]
