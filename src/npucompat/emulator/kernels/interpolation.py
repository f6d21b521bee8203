"""Resampling and padding. A scale that is not positive stands for the ratio of the sizes."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from npucompat.emulator.declare import Formula, Kernel, aten, gradient


def _nearest(centre: float, x: Tensor, size: list[int], *scales: float) -> Tensor:
    for dim, (length, scale) in enumerate(zip(size, scales or [0] * len(size), strict=True), 2):
        # As in the kernels, float32 decides on which side of a border between pixels a point falls.
        step = torch.tensor(1 / scale if scale > 0 else x.shape[dim] / length, dtype=torch.float32)
        sources = (torch.arange(length, dtype=torch.float32) + centre) * step
        x = x.index_select(dim, sources.long().clamp(max=x.shape[dim] - 1))
    return x


def _nearest_backward(centre: float, flowing: Tensor, size: list[int], shape: list[int], *scales: float) -> Any:
    return gradient(lambda x: _nearest(centre, x, size, *scales), flowing, flowing.new_zeros(shape))


def _weighted(resample: Formula) -> Formula:
    return lambda x, size, corners, *scales: resample(x, size, corners, *(one if one > 0 else None for one in scales))


def _weighted_backward(resample: Formula) -> Formula:
    return lambda flowing, size, shape, *settings: gradient(
        lambda x: _weighted(resample)(x, size, *settings), flowing, flowing.new_zeros(shape)
    )


def _if_scales_fit(resample: Formula) -> Formula:
    """Scales that do not give the size are ignored. Older torch_npu relies on that: it passes 1 for none."""

    def formula(x: Tensor, size: list[int], corners: bool, *scales: float | None) -> Any:
        fit = all(scale and int(n * scale) == m for n, scale, m in zip(x.shape[2:], scales, size, strict=True))
        return resample(x, size, corners, *(scale if fit else None for scale in scales))

    return formula


def _grid_backward(backward: Formula) -> Formula:
    def formula(*arguments: Any) -> Any:
        gradients = backward(*arguments[:-1], [True, True])
        return [one if asked else None for one, asked in zip(gradients, arguments[-1], strict=True)]

    return formula


def _pad_backward(mode: str, flowing: Tensor, x: Tensor, widths: list[int]) -> Any:
    return gradient(lambda own: functional.pad(own, widths, mode), flowing, x)


_NEAREST = {"Nearest": 0.0, "NearestExact": 0.5}
# The forward kernel, its formula, and its backward kernels' endings.
_WEIGHTED = (
    ("Linear1d", aten.upsample_linear1d, ()),
    ("Bilinear2d", _if_scales_fit(aten.upsample_bilinear2d), ("Backward", "BackwardV2")),
    ("Bicubic2d", aten.upsample_bicubic2d, ("Backward",)),
    ("Trilinear3d", aten.upsample_trilinear3d, ("Backward",)),
    ("Bilinear2dAA", aten._upsample_bilinear2d_aa, ("Backward",)),
    ("Bicubic2dAA", aten._upsample_bicubic2d_aa, ("Grad",)),
)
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
    *(
        Kernel(f"Upsample{name}{rank}d{ending}", functools.partial(formula, centre))
        for name, centre in _NEAREST.items()
        for rank in (1, 2, 3)
        for ending, formula in (("", _nearest), ("Backward", _nearest_backward))
    ),
    *(Kernel(f"UpsampleNearest{rank}dV2", functools.partial(_nearest, 0.0)) for rank in (1, 2)),
    *(Kernel(f"Upsample{name}", _weighted(resample)) for name, resample, _ in _WEIGHTED),
    *(
        Kernel(f"Upsample{name}{ending}", _weighted_backward(resample))
        for name, resample, endings in _WEIGHTED
        for ending in endings
    ),
    Kernel("UpsampleLinear1dBackward", _weighted_backward(_if_scales_fit(aten.upsample_linear1d))),
    Kernel("GridSampler2D", aten.grid_sampler_2d),
    Kernel("GridSampler3D", aten.grid_sampler_3d),
    Kernel("GridSampler2DBackward", _grid_backward(aten.grid_sampler_2d_backward), outs=2),
    Kernel("GridSampler3DBackward", _grid_backward(aten.grid_sampler_3d_backward), outs=2),
    Kernel("AffineGrid", aten.affine_grid_generator),
    Kernel("ConstantPadNd", aten.constant_pad_nd),
    *(Kernel(name, functools.partial(functional.pad, mode=mode)) for name, mode in _PADS.items()),
    *(Kernel(f"{name}Backward", functools.partial(_pad_backward, mode)) for name, mode in _PADS.items()),
    Kernel("ChannelShuffle", lambda x, groups: x.unflatten(1, (groups, x.shape[1] // groups)).transpose(1, 2)),
]
