"""Legacy operators behind torch_npu's own functions."""

from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Legacy
from npucompat.emulator.kernels.validation import axis_of


def _adam(x: Tensor, m: Tensor, v: Tensor, *others: Tensor, use_nesterov: bool = False) -> list[Tensor]:
    power1, power2, rate, beta1, beta2, epsilon, grad = others
    m, v = m.lerp(grad, 1 - beta1), v.lerp(grad * grad, 1 - beta2)
    step = m * beta1 + (1 - beta1) * grad if use_nesterov else m
    return [x - rate * (1 - power2).sqrt() / (1 - power1) * step / (epsilon + v.sqrt()), m, v]


def _fill_ranges(x: Tensor, starts: Tensor, ends: Tensor, values: Tensor, *, axis: int) -> Any:
    """Each row of `starts` has a place for each item of the batch."""
    places = torch.arange(x.shape[axis], dtype=torch.int64).reshape([-1] + [1] * (x.dim() - 1 - axis_of(axis, x.dim())))
    by_item = [-1] + [1] * (x.dim() - 1)
    for start, end, value in zip(starts, ends, values, strict=True):
        x = torch.where((places >= start.reshape(by_item)) & (places < end.reshape(by_item)), value, x)
    return x


KERNELS = [
    Legacy("ApplyAdamD", _adam),
    Legacy("MaskedFillRange", _fill_ranges, exact=True),
]
