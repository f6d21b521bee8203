"""Products of matrices, and linear algebra. `cube` lets the hardware round more, which is not emulated."""

import functools
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy, cast, widened

# `cube` comes after the output.
_OUT = ("out",)
# A weight is widened in parts of this many elements, if the other operand has no more rows than this.
_PART, _FEW_ROWS = 2**20, 32


def _by_parts(a: Tensor, weight: Tensor) -> Tensor:
    """Widens a weight in parts that stay in the processor's cache. In decoding, a whole copy takes most of the time."""
    if weight.numel() <= _PART:
        return a @ cast(weight, a.dtype)
    is_transposed = weight.stride(0) < weight.stride(1)
    stored = weight.T if is_transposed else weight
    buffer = a.new_empty(_PART // stored.shape[1] + 1, stored.shape[1])
    parts = (buffer[: len(part)].copy_(part) for part in torch.split(stored, len(buffer)))
    if is_transposed:
        return torch.cat([a @ part.T for part in parts], -1)
    return functools.reduce(Tensor.add_, map(torch.matmul, torch.split(a, len(buffer), -1), parts))


def _product(a: Tensor, b: Tensor, cube: int = 0) -> Tensor:
    wide = widened(torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.long))
    a = cast(a, wide)
    if b.dtype is not wide and b.dim() == 2 and a.shape[-1:] == b.shape[:1] and a.numel() <= _FEW_ROWS * len(b):
        return _by_parts(a, b)
    return a @ cast(b, wide)


def _scaled(x: Tensor, factor: Any) -> Tensor:
    return x if factor is None or factor == 1 else x * factor


def _added(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """A beta of 0 hides what `x` holds, even NaN."""
    return (torch.zeros_like(x) if beta == 0 else _scaled(cast(x, widened(x.dtype)), beta)) + _scaled(product, alpha)


def _addmm(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any, cube: int = 0) -> Tensor:
    return _added(x, _product(torch.zeros_like(a), torch.zeros_like(b)) if alpha == 0 else _product(a, b), beta, alpha)


def _addbmm(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any, cube: int) -> Tensor:
    products = _product(a, b).sum(0)
    return _added(x, torch.zeros_like(products) if alpha == 0 else products, beta, alpha)


def _transposed_product(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    order_a: list[int],
    order_b: list[int],
    order: list[int],
    cube: int,
    parts: int,
) -> Tensor:
    if bias is not None or scale is not None:
        raise NotImplementedError("a bias or a scale")
    product = _product(a.permute(order_a), b.permute(order_b)).permute(order)
    return product.reshape(len(product), parts, -1).transpose(0, 1)


def _svd(x: Tensor, full: bool, with_vectors: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The manual has the transpose of V in its formula, for complex inputs too."""
    u, values, vh = torch.linalg.svd(x, full)
    return (values, u, vh.mT) if with_vectors else (values, None, None)


def _qr(x: Tensor, mode: int) -> tuple[Tensor | None, Tensor]:
    q, r = torch.linalg.qr(x, ("reduced", "complete", "r")[mode])
    return None if mode == 2 else q, r


def _triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> tuple[Tensor, Tensor]:
    x = torch.linalg.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], -1, -1)


def _cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    a, b = a + torch.zeros_like(b), b + torch.zeros_like(a)
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


def _legacy_product(x: Tensor, y: Tensor, bias: Tensor | None, turn_x: bool, turn_y: bool) -> Tensor:
    product = _product(x.mT if turn_x else x, y.mT if turn_y else y)
    return product if bias is None else product + bias


def _finite(x: Tensor) -> Tensor:
    if not x.isfinite().all():
        raise NotImplementedError("a matrix that is not finite")
    return x


def _legacy_svd(x: Tensor, *, compute_uv: bool, full_matrices: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    u, values, v_transposed = torch.linalg.svd(_finite(x), full_matrices)
    return (values, u, v_transposed.mH) if compute_uv else (values, None, None)


def _legacy_triangular_solve(a: Tensor, b: Tensor, *, lower: bool, adjoint: bool) -> Any:
    return torch.linalg.solve_triangular(a.mH if adjoint else a, b, upper=lower == adjoint)


KERNELS = [
    *(
        Kernel(name, _product, outs=_OUT)
        for name in ("Mm", "Mv", "Dot", "Matmul", "MatmulWeightNz", "BatchMatMul", "BatchMatMulWeightNz")
    ),
    *(Kernel(name, _addmm, outs=_OUT) for name in ("Addmm", "AddmmWeightNz", "Baddbmm")),
    Kernel("Addmv", lambda x, a, b, alpha, beta, cube: _addmm(x, a, b, beta, alpha), outs=_OUT),
    Kernel("Addbmm", _addbmm, outs=_OUT),
    *(
        Kernel(f"Inplace{name}", formula)
        for name, formula in (("Addmm", _addmm), ("Baddbmm", _addmm), ("Addbmm", _addbmm))
    ),
    Kernel("Addr", lambda x, a, b, beta, alpha: _added(x, a[:, None] * b, beta, alpha)),
    *(Kernel(name, _transposed_product) for name in ("TransposeBatchMatMul", "TransposeBatchMatMulWeightNz")),
    Kernel("LinalgCross", _cross),
    Kernel("Inverse", torch.linalg.inv),
    Kernel("Slogdet", torch.linalg.slogdet, outs=2),
    Kernel("LinalgCholesky", lambda x, upper: torch.linalg.cholesky(x, upper=upper)),
    Kernel("LinalgQr", _qr, outs=2),
    Kernel("Svd", _svd, outs=3),
    Kernel("TriangularSolve", _triangular_solve, outs=2),
    Legacy("Dot", lambda x, y: (x * y).sum()),
    Legacy("Cross", lambda x, y, *, dim: torch.linalg.cross(x, y, dim=dim)),
    *(
        Legacy(
            name,
            lambda x, y, b=None, *, transpose_x1, transpose_x2: _legacy_product(x, y, b, transpose_x1, transpose_x2),
        )
        for name in ("MatMul", "MatMulV2")
    ),
    *(
        Legacy(name, lambda x, y, b=None, *, adj_x1, adj_x2: _legacy_product(x, y, b, adj_x1, adj_x2))
        for name in ("BatchMatMul", "BatchMatMulV2")
    ),
    Legacy("Svd", _legacy_svd),
    Legacy("Qr", lambda x, *, full_matrices: torch.linalg.qr(_finite(x), "complete" if full_matrices else "reduced")),
    Legacy("MatrixInverse", lambda x, *, adjoint: torch.linalg.inv(x.mH if adjoint else x)),
    Legacy("LogMatrixDeterminant", torch.linalg.slogdet),
    Legacy("MatrixTriangularSolve", _legacy_triangular_solve),
]
