"""Kernels that make sequences of numbers, and those that quantise."""

import math
from typing import Any

import torch

from npucompat.emulator.declare import Call, Kernel
from npucompat.emulator.kernels.validation import axis_of


def _steps(start: Any, end: Any, step: Any, call: Call) -> Any:
    """CANN takes the length from the output, and counts in float64 unless that is int64."""
    count = math.prod(call.out.shape)
    if call.out.dtype == "int64":
        return int(start) + int(step) * torch.arange(count, dtype=torch.int64)
    return start + step * torch.arange(count, dtype=torch.float64)


def _linspace(start: Any, end: Any, steps: int) -> torch.Tensor:
    return torch.linspace(start, end, steps, dtype=torch.complex128 if type(start + end) is complex else torch.float64)


def _along(values: torch.Tensor, axis: int, x: torch.Tensor) -> torch.Tensor:
    return (
        values.reshape(()) if values.numel() == 1 else values.reshape(-1, *[1] * (x.dim() - 1 - axis_of(axis, x.dim())))
    )


def _quantize(x: Any, scales: Any, zeros: Any, dtype: torch.dtype, axis: int) -> Any:
    levels = x / _along(scales, axis, x) + (0 if zeros is None else _along(zeros, axis, x))
    return levels.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _fake_quantize(x: Any, scale: Any, zero: Any, axis: int, low: int, high: int) -> tuple[Any, ...]:
    scale, zero = _along(scale, axis, x), _along(zero, axis, x)
    levels = (x / scale + zero).round() if zero.is_floating_point() else (x / scale).round() + zero
    return (levels.clamp(low, high) - zero) * scale, (levels >= low) & (levels <= high)


def _fake_quantize_whole(x: Any, scale: Any, zero: Any, enabled: float, low: int, high: int) -> tuple[Any, ...]:
    return _fake_quantize(x, scale, zero, 0, low, high) if enabled >= 1 else (x, True)


KERNELS = [
    Kernel("Arange", _steps),
    Kernel("Range", _steps),
    Kernel("Linspace", _linspace),
    Kernel("LogSpace", lambda start, end, steps, base: base ** _linspace(start, end, steps)),
    Kernel("Eye", lambda rows, columns: torch.eye(rows, columns, dtype=torch.uint8)),
    Kernel("Quantize", _quantize),
    Kernel("FakeQuantPerChannelAffineCachemask", _fake_quantize, outs=2),
    Kernel("FakeQuantPerTensorAffineCachemask", _fake_quantize_whole, outs=2),
]
