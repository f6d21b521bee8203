"""Kernels that make sequences of numbers."""

import math
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.launches import KernelLaunch


def _steps(start: Any, end: Any, step: Any, launch: KernelLaunch) -> Any:
    """CANN takes the length from the output, and counts in float64 unless that is int64."""
    count = math.prod(launch.out.shape)
    if launch.out.dtype == "int64":
        return int(start) + int(step) * torch.arange(count, dtype=torch.int64)
    return start + step * torch.arange(count, dtype=torch.float64)


def _linspace(start: Any, end: Any, steps: int) -> Tensor:
    return torch.linspace(start, end, steps, dtype=torch.complex128 if type(start + end) is complex else torch.float64)


def _linspace_in_output_dtype(start: Any, end: Any, steps: int, launch: KernelLaunch) -> Tensor:
    """The kernel converts the ends to an integer output's dtype. For int64, it keeps them as floats."""
    if launch.out.dtype in ("int32", "int16", "int8", "uint8"):
        start, end = int(start), int(end)
    return _linspace(start, end, steps)


def _counted(launch: KernelLaunch) -> Tensor:
    return torch.arange(launch.out.shape[0], dtype=torch.int64)


KERNELS = [
    Kernel("Arange", _steps),
    Kernel("Range", _steps),
    Kernel("Linspace", _linspace_in_output_dtype),
    Kernel("LogSpace", lambda start, end, steps, base: base ** _linspace(start, end, steps)),
    Kernel("Eye", lambda rows, columns: torch.eye(rows, columns, dtype=torch.uint8)),
    Legacy("Fill", lambda shape, value: value.reshape(()), exact=True),
    Legacy("ZerosLike", lambda x: 0, exact=True),
    Legacy("OnesLike", lambda x: 1, exact=True),
    Legacy("Eye", lambda *, num_rows, num_columns: torch.eye(num_rows, num_columns, dtype=torch.int8), exact=True),
    Legacy("Range", lambda start, end, step, launch: start + step * _counted(launch)),
    Legacy("RangeD", lambda steps, *, start, delta: start + delta * steps),
    Legacy("LinSpace", lambda start, end, n: torch.linspace(start.item(), end.item(), int(n), dtype=torch.float64)),
    Legacy(
        "LogSpaceD", lambda at, *, start, end, steps, base: base ** (start + at * (end - start) / max(steps - 1, 1))
    ),
]
