"""Kernels that pad a tensor, and their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy, aten
from npucompat.emulator.kernels.gradients import gradient
from npucompat.emulator.kernels.validation import ints_of


def padded(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    """CANN lists a pair of widths for each axis from the first on, and torch from the last."""
    return F.pad(x, [side for start in range(len(pads) - 2, -1, -2) for side in pads[start : start + 2]], value=value)


def _pad(x: Tensor, paddings: Tensor, value: Tensor | None = None, *, mode: str = "constant") -> Tensor:
    """The paddings are pairs, from the first axis on."""
    pairs = paddings.reshape(-1, 2).tolist()
    if len(pairs) != x.dim():
        raise NotImplementedError(f"{len(pairs)} pairs of paddings at rank {x.dim()}")
    if mode == "constant":
        fill = 0 if value is None else value.item()
        # torch takes no complex number here, not even 0.
        return padded(x, ints_of(paddings), fill.real if isinstance(fill, complex) and not fill.imag else fill)
    for axis, (before, after) in enumerate(pairs):
        last = x.shape[axis] - 1
        indices = torch.arange(-before, last + 1 + after, dtype=torch.int64)
        x = x.index_select(axis, indices.clamp(0, last) if mode == "edge" else last - (last - indices.abs()).abs())
    return x


def _pad_gradient(dy: Tensor, paddings: Tensor, *, mode: str) -> Any:
    shape = [size - sum(pair) for size, pair in zip(dy.shape, paddings.reshape(-1, 2).tolist(), strict=True)]
    return gradient(lambda x: _pad(x, paddings, mode=mode), dy, dy.new_zeros(shape))


def _pad_backward(mode: str, grad_output: Tensor, x: Tensor, widths: list[int]) -> Any:
    return gradient(lambda own: F.pad(own, widths, mode), grad_output, x)


_PADS = {
    f"{name}Pad{rank}d": mode
    for name, mode, ranks in (
        ("Reflection", "reflect", (1, 2, 3)),
        ("Replication", "replicate", (1, 2, 3)),
        ("Circular", "circular", (2, 3)),
    )
    for rank in ranks
}


KERNELS = [
    Kernel("ConstantPadNd", aten.constant_pad_nd),
    *(Kernel(name, functools.partial(F.pad, mode=mode)) for name, mode in _PADS.items()),
    *(Kernel(f"{name}Backward", functools.partial(_pad_backward, mode)) for name, mode in _PADS.items()),
    Legacy("Pad", _pad, exact=True),
    Legacy("PadV3", _pad, exact=True),
    Legacy("MirrorPad", lambda x, paddings, *, mode: _pad(x, paddings, mode={"REFLECT": "reflect"}[mode]), exact=True),
    Legacy("PadV3Grad", _pad_gradient),
]
