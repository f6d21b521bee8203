"""Resampling. A scale that is not positive stands for the ratio of the sizes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, aten
from npucompat.emulator.kernels.gradients import gradient, linear_gradient, only_wanted

Sizes = Sequence[int]


def _nearest(centre: float, x: Tensor, size: list[int], *scales: float) -> Tensor:
    for dim, (length, scale) in enumerate(zip(size, scales or [0] * len(size), strict=True), 2):
        # As in the kernels, float32 decides on which side of a border between pixels a point falls.
        step = torch.tensor(1 / scale if scale > 0 else x.shape[dim] / length, dtype=torch.float32)
        sources = (torch.arange(length, dtype=torch.float32) + centre) * step
        x = x.index_select(dim, sources.long().clamp(max=x.shape[dim] - 1))
    return x


def _nearest_backward(centre: float, grad_output: Tensor, size: list[int], shape: list[int], *scales: float) -> Any:
    return linear_gradient(lambda x: _nearest(centre, x, size, *scales), grad_output, shape)


def _weighted(resample: Formula) -> Formula:
    return lambda x, size, corners, *scales: resample(x, size, corners, *(one if one > 0 else None for one in scales))


def _weighted_backward(resample: Formula) -> Formula:
    return lambda grad_output, size, shape, *settings: linear_gradient(
        lambda x: _weighted(resample)(x, size, *settings), grad_output, shape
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
        return only_wanted(gradients, arguments[-1])

    return formula


_NEAREST = {"Nearest": 0.0, "NearestExact": 0.5}
# Each row has a forward kernel, its formula, and its backward kernels' endings.
_WEIGHTED = (
    ("Linear1d", aten.upsample_linear1d, ()),
    ("Bilinear2d", _if_scales_fit(aten.upsample_bilinear2d), ("Backward", "BackwardV2")),
    ("Bicubic2d", aten.upsample_bicubic2d, ("Backward",)),
    ("Trilinear3d", aten.upsample_trilinear3d, ("Backward",)),
    ("Bilinear2dAA", aten._upsample_bilinear2d_aa, ("Backward",)),
    ("Bicubic2dAA", aten._upsample_bicubic2d_aa, ("Grad",)),
)


def _bilinear(x: Tensor, sizes: Sizes, align_corners: bool, half_pixel_centers: bool) -> Any:
    if align_corners == half_pixel_centers:
        raise NotImplementedError("neither corners nor centres are aligned")
    return F.interpolate(x, tuple(sizes), mode="bilinear", align_corners=align_corners)


def _resize(x: Tensor, sizes: Sizes, scales: Sequence[float], coordinates: str, mode: str) -> Any:
    corners = coordinates == "align_corners"
    if mode == "linear":
        return aten.upsample_linear1d(x.flatten(2), sizes[-1:], corners, scales[0] or None)
    return aten.upsample_bicubic2d(x, sizes[-2:], corners, *(scale or None for scale in scales))


def _resize_gradient(
    dy: Tensor,
    *,
    original_size: Sizes,
    scales: Sequence[float],
    coordinate_transformation_mode: str,
    mode: str,
    data_format: str = "NCHW",
) -> Any:
    if data_format != "NCHW":
        raise NotImplementedError(f"the layout {data_format}")
    return linear_gradient(
        lambda x: _resize(x, dy.shape, scales, coordinate_transformation_mode, mode), dy, original_size
    )


def _sample(x: Tensor, grid: Tensor, *, interpolation_mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    if not grid.isfinite().all():
        raise NotImplementedError("a grid that is not finite")
    return F.grid_sample(x, grid, interpolation_mode, padding_mode, align_corners)


def _sample_gradient(
    dy: Tensor, *inputs: Tensor, interpolation_mode: str, padding_mode: str, align_corners: bool
) -> Any:
    def forward(x: Tensor, grid: Tensor) -> Tensor:
        return _sample(
            x, grid, interpolation_mode=interpolation_mode, padding_mode=padding_mode, align_corners=align_corners
        )

    return gradient(forward, dy, *inputs)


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
    Legacy("ResizeNearestNeighborV2", lambda x, sizes: F.interpolate(x, sizes.tolist())),
    Legacy(
        "ResizeNearestNeighborV2Grad",
        lambda dy, sizes: linear_gradient(
            lambda x: F.interpolate(x, dy.shape[2:]), dy, [*dy.shape[:2], *sizes.tolist()]
        ),
    ),
    Legacy(
        "ResizeBilinearV2",
        lambda x, sizes, *, align_corners, half_pixel_centers: _bilinear(
            x, sizes.tolist(), align_corners, half_pixel_centers
        ),
    ),
    Legacy(
        "ResizeBilinearV2Grad",
        lambda dy, image, *, align_corners, half_pixel_centers: linear_gradient(
            lambda x: _bilinear(x, dy.shape[2:], align_corners, half_pixel_centers), dy, image.shape
        ),
    ),
    Legacy(
        "ResizeD",
        lambda x, *, sizes, scales, coordinate_transformation_mode, mode: _resize(
            x, sizes, scales, coordinate_transformation_mode, mode
        ),
    ),
    Legacy("ResizeGradD", _resize_gradient),
    Legacy("UpsampleNearest3d", lambda x, *, output_size: F.interpolate(x, output_size)),
    Legacy(
        "UpsampleNearest3dGrad",
        lambda dy, *, input_size, output_size: aten.upsample_nearest3d_backward(dy, output_size, input_size),
    ),
    Legacy(
        "UpsampleTrilinear3d",
        lambda x, *, output_size, align_corners: aten.upsample_trilinear3d(x, output_size, align_corners),
    ),
    Legacy(
        "UpsampleTrilinear3dGrad",
        lambda dy, *, input_size, output_size, align_corners: aten.upsample_trilinear3d_backward(
            dy, output_size, input_size, align_corners
        ),
    ),
    *(Legacy(f"GridSampler{rank}D", _sample) for rank in (2, 3)),
    *(Legacy(f"GridSampler{rank}DGrad", _sample_gradient) for rank in (2, 3)),
    Legacy("AffineGrid", lambda theta, sizes, *, align_corners: F.affine_grid(theta, sizes.tolist(), align_corners)),
]
