"""Elementwise kernels of one tensor."""

import math

import numpy as np
import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy

# These functions turn whole numbers into floats. torch has each under the same name.
_ANALYTIC = (
    "Sin", "Cos", "Tan", "Tanh", "Asinh", "Acosh", "Atanh", "Exp", "Exp2", "Expm1", "Log", "Log2", "Log10", "Sqrt",
    "Rsqrt", "Reciprocal", "Erf", "Erfc", "Erfinv", "Lgamma", "Digamma",
)  # fmt: skip


def _by_numpy(function: Formula) -> Formula:
    return lambda x: torch.as_tensor(function(x.numpy()))


# torch's own overflow before their results do, or lose small complex numbers, in some or all of its versions.
_BY_NUMPY: dict[str, Formula] = {
    "Sinh": _by_numpy(np.sinh),
    "Cosh": _by_numpy(np.cosh),
    "Asin": _by_numpy(np.arcsin),
    "Acos": _by_numpy(np.arccos),
    "Atan": _by_numpy(np.arctan),
    # numpy's loses the real part of a small complex number.
    "Log1p": lambda x: x.log1p() if x.is_complex() else torch.as_tensor(np.log1p(x.numpy())),
}


def _whole_stays(rounding: Formula) -> Formula:
    return lambda x, *options: rounding(x, *options) if x.is_floating_point() else x


def _round_decimals(x: Tensor, decimals: int) -> Tensor:
    return torch.round(x.double(), decimals=decimals) if x.is_floating_point() or decimals < 0 else x


def _sinc(x: Tensor) -> Tensor:
    # Whole turns are taken out first, or the product with pi could overflow.
    return torch.where(x == 0, 1, torch.sin(math.pi * torch.fmod(x, 2)) / math.pi / x)


def _logit_gradient(x: Tensor, grad_output: Tensor, eps: float) -> Tensor:
    low = max(eps, 0)
    return torch.where((x < low) | (x > 1 - low), math.nan if eps < 0 else 0, grad_output / (x * (1 - x)))


def log_of(base: float) -> float:
    """-1 stands for e."""
    return 1.0 if base == -1 else math.log(base)


def _nan_to_num(x: Tensor, *, nan: float, posinf: float, neginf: float) -> Tensor:
    return torch.nan_to_num(x, nan, posinf, neginf)


def _sigmoid_gradient(grad_output: Tensor, y: Tensor) -> Tensor:
    return grad_output * (y * (1 - y)).conj()


def _tanh_gradient(grad_output: Tensor, y: Tensor) -> Tensor:
    return grad_output * (1 - y * y).conj()


_LEGACY_LIKE_TORCH = (
    "Abs", "Acosh", "Asinh", "Atanh", "Ceil", "Cos", "Erf", "Erfc", "Erfinv", "Expm1", "Floor", "Neg", "Reciprocal",
    "Rsqrt", "Sigmoid", "Sin", "Sqrt", "Square", "Tan", "Tanh", "Trunc",
)  # fmt: skip


KERNELS = [
    *(Kernel(name, getattr(torch, name.lower()), promotes=True) for name in _ANALYTIC),
    *(Kernel(name, _whole_stays(getattr(torch, name.lower()))) for name in ("Ceil", "Floor", "Trunc", "Round")),
    *(Kernel(name, formula, promotes=True) for name, formula in _BY_NUMPY.items()),
    Kernel("Sigmoid", lambda x: torch.where(x.real < 0, x.exp() / (1 + x.exp()), x.sigmoid()), promotes=True),
    Kernel("RoundDecimals", _round_decimals),
    Kernel("Frac", lambda x: torch.frac(x) if x.is_floating_point() else 0),
    Kernel("Abs", lambda x: x if x.dtype is torch.bool else x.abs()),
    Kernel("Neg", torch.neg),
    Kernel("Sign", torch.sgn),
    Kernel("Square", lambda x: x * x),
    Kernel("Real", torch.real),
    Kernel("AngleV2", torch.angle, promotes=True),
    Kernel("BitwiseNot", torch.bitwise_not),
    Kernel("NanToNum", torch.nan_to_num),
    Kernel("Sinc", _sinc, promotes=True),
    Kernel("Logit", lambda x, eps: torch.logit(x, None if eps < 0 else eps), promotes=True),
    Kernel("LogitGrad", _logit_gradient),
    Kernel("SigmoidBackward", _sigmoid_gradient),
    Kernel("TanhBackward", _tanh_gradient),
    Legacy("Sign", lambda x: torch.sgn(x)),
    Legacy("Exp", lambda x, *, base=-1, scale=1, shift=0: torch.exp((x * scale + shift) * log_of(base))),
    Legacy("Log", lambda x, *, base=-1, scale=1, shift=0: torch.log(x * scale + shift) / log_of(base)),
    Legacy("Round", lambda x, *, decimals=0: torch.round(x, decimals=decimals) if x.is_floating_point() else x),
    Legacy("NanToNum", _nan_to_num),
    *(Legacy(name, getattr(torch, name.lower())) for name in _LEGACY_LIKE_TORCH),
    *(Legacy(name, formula) for name, formula in _BY_NUMPY.items()),
    Legacy("Invert", torch.bitwise_not),
    Legacy("SigmoidGrad", lambda y, dy: _sigmoid_gradient(dy, y)),
    Legacy("TanhGrad", lambda y, dy: _tanh_gradient(dy, y)),
]
