"""Pooling. An index counts the elements of one channel's plane."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, aten
from npucompat.emulator.kernels.gradients import gradient, linear_gradient
from npucompat.emulator.kernels.padding import padded
from npucompat.emulator.kernels.validation import in_range
from npucompat.emulator.launches import KernelLaunch

Sizes = Sequence[int]


def _averaging(pool: Formula) -> Formula:
    """The divisor follows five settings, and 0 stands for none."""
    return lambda x, *settings: pool(x, *settings[:5], settings[5] or None)


def _averaging_backward(pool: Formula) -> Formula:
    return lambda grad_output, x, *settings: gradient(lambda own: _averaging(pool)(own, *settings), grad_output, x)


def _adaptive_backward(pool: Formula, rank: int) -> Formula:
    return lambda grad_output, x: gradient(lambda own: pool(own, grad_output.shape[-rank:]), grad_output, x)


def _sent_back(rank: int, grad_output: Tensor, x: Tensor, indices: Tensor, *_: Any) -> Tensor:
    planes = torch.zeros_like(x).flatten(-rank)
    return planes.scatter_add_(-1, indices.flatten(-rank).long(), grad_output.flatten(-rank))


def _max_with_mask(x: Tensor, window: list[int], *settings: Any, launch: KernelLaunch) -> Any:
    """The mask is a buffer of bytes. It starts with the indices, as int32, unless a window has only one element."""
    values, indices = aten.max_pool2d_with_indices(x, window, *settings)
    mask = torch.zeros(math.prod(launch.outputs[1].shape), dtype=torch.int8)
    if math.prod(window) > 1:
        mask[: 4 * indices.numel()] = indices.int().flatten().view(torch.int8)
    return values, mask


def _max_with_mask_backward(grad_output: Tensor, x: Tensor, mask: Tensor, window: list[int], *settings: Any) -> Tensor:
    if math.prod(window) == 1 or not grad_output.numel():
        indices = aten.max_pool2d_with_indices(x, window, *settings)[1]
    else:
        indices = mask.flatten().view(torch.int32)[: grad_output.numel()].reshape(grad_output.shape)
    return _sent_back(2, grad_output, x, indices)


def _unpool(x: Tensor, indices: Tensor, size: list[int], *_: Any) -> Tensor:
    rank = len(size)
    planes = x.new_zeros((*x.shape[:-rank], math.prod(size)))
    return planes.scatter_(-1, in_range(indices.flatten(-rank), planes.shape[-1], "index"), x.flatten(-rank))


def _unpool_backward(grad_output: Tensor, x: Tensor, indices: Tensor, size: list[int], *_: Any) -> Tensor:
    return grad_output.flatten(-len(size)).gather(-1, indices.flatten(-len(size)).long())


def _windows(x: Tensor, sizes: Sizes, ksize: Sizes, strides: Sizes, dilations: Sizes, filling: float) -> Tensor:
    """Returns the windows of a padded input, as (N, C, *sizes, window). The last window may reach beyond it."""
    spans = [(k - 1) * dilation + 1 for k, dilation in zip(ksize, dilations, strict=True)]
    lengths = zip(sizes, strides, spans, x.shape[2:], strict=True)
    x = padded(x, [side for n, step, span, has in lengths for side in (0, (n - 1) * step + span - has)], filling)
    for axis, (span, step, dilation) in enumerate(zip(spans, strides, dilations, strict=True)):
        x = x.unfold(2 + axis, span, step)[..., ::dilation]
    return x.flatten(-len(ksize))


def _average(
    x: Tensor, sizes: Sizes, ksize: Sizes, strides: Sizes, pads: Sizes, exclusive: bool, divisor: int
) -> Tensor:
    def total(values: Tensor) -> Tensor:
        rank = x.dim() - 2
        return _windows(values, sizes[2:], ksize[-rank:], strides[-rank:], [1] * rank, 0).sum(-1)

    counted = padded(x.new_ones(1, 1, *x.shape[2:]), pads, not exclusive)
    return total(padded(x, pads)) / (divisor or total(counted))


def _max_windows(x: Tensor, sizes: Sizes, ksize: Sizes, strides: Sizes, pads: Sizes, dilation: Sizes) -> Tensor:
    """These attributes are in the order NHWC."""
    x = padded(x, [pads[1], pads[1], pads[2], pads[2]], -math.inf)
    return _windows(x, sizes[2:], ksize[1:3], strides[1:3], dilation[1:3], -math.inf)


def _max_pool(
    x: Tensor, *, ksize: Sizes, strides: Sizes, pads: Sizes, dilation: Sizes, launch: KernelLaunch
) -> tuple[Tensor, Tensor]:
    """The mask has a row for each position in the window, with a bit for each output."""
    values, indices = _max_windows(x, launch.out.shape, ksize, strides, pads, dilation).max(-1)
    *_, rows, words = launch.outputs[1].shape
    indices = indices.flatten(2)
    at = torch.arange(indices.shape[-1], dtype=torch.int64)
    mask = torch.zeros(*x.shape[:2], rows * words, dtype=torch.int64)
    return values, mask.scatter_add_(2, indices * words + at // 16, (1 << at % 16).expand(*x.shape[:2], -1))


def _max_pool_gradient(
    x: Tensor, dy: Tensor, mask: Tensor, *, ksize: Sizes, strides: Sizes, pads: Sizes, dilations: Sizes
) -> Any:
    """The maxima are found anew: what another kernel left as the mask may have another layout."""
    return gradient(lambda x: _max_windows(x, dy.shape, ksize, strides, pads, dilations).max(-1).values, dy, x)


def _max_pool_3d(x: Tensor, sizes: Sizes, ksize: Sizes, strides: Sizes, pads: Sizes, dilation: Sizes) -> Tensor:
    return _windows(padded(x, pads, -math.inf), sizes[2:], ksize[2:], strides[2:], dilation[2:], -math.inf).max(-1)[0]


KERNELS = [
    Kernel("AvgPool2d", _averaging(aten.avg_pool2d)),
    Kernel("AvgPool3d", _averaging(aten.avg_pool3d)),
    Kernel("AvgPool2dBackward", _averaging_backward(aten.avg_pool2d)),
    Kernel("AvgPool3dBackward", _averaging_backward(aten.avg_pool3d)),
    Kernel("AdaptiveAvgPool2d", aten.adaptive_avg_pool2d),
    Kernel("AdaptiveAvgPool3d", aten.adaptive_avg_pool3d),
    Kernel("AdaptiveAvgPool2dBackward", _adaptive_backward(aten.adaptive_avg_pool2d, 2)),
    Kernel("AdaptiveAvgPool3dBackward", _adaptive_backward(aten.adaptive_avg_pool3d, 3)),
    Kernel("MaxPool2dWithMask", _max_with_mask, outs=2),
    Kernel("MaxPool2dWithMaskBackward", _max_with_mask_backward),
    Kernel("MaxPool2dWithIndices", aten.max_pool2d_with_indices, outs=2),
    Kernel("MaxPool3dWithArgmax", aten.max_pool3d_with_indices, outs=2),
    Kernel("AdaptiveMaxPool2d", aten.adaptive_max_pool2d, outs=2),
    Kernel("AdaptiveMaxPool3d", aten.adaptive_max_pool3d, outs=2),
    Kernel("MaxPool2dWithIndicesBackward", functools.partial(_sent_back, 2)),
    Kernel("MaxPool3dWithArgmaxBackward", functools.partial(_sent_back, 3)),
    Kernel("AdaptiveMaxPool2dBackward", functools.partial(_sent_back, 2)),
    Kernel("AdaptiveMaxPool3dBackward", functools.partial(_sent_back, 3)),
    *(Kernel(f"MaxUnpool{rank}d", _unpool, exact=True) for rank in (2, 3)),
    *(Kernel(f"MaxUnpool{rank}dBackward", _unpool_backward, exact=True) for rank in (2, 3)),
    Legacy("AdaptiveAvgPool2d", lambda x, *, output_size: F.adaptive_avg_pool2d(x, output_size)),
    Legacy(
        "AdaptiveAvgPool2dGrad",
        lambda dy, *, orig_input_shape: linear_gradient(
            lambda x: F.adaptive_avg_pool2d(x, dy.shape[-2:]), dy, orig_input_shape
        ),
    ),
    Legacy(
        "AvgPoolV2",
        lambda x, *, ksize, strides, pads, exclusive, launch, divisor_override=0: _average(
            x, launch.out.shape, ksize, strides, pads, exclusive, divisor_override
        ),
    ),
    Legacy(
        "AvgPoolV2Grad",
        lambda shape, dy, *, ksize, strides, pads, exclusive, divisor_override=0: linear_gradient(
            lambda x: _average(x, dy.shape, ksize, strides, pads, exclusive, divisor_override), dy, shape.tolist()
        ),
    ),
    Legacy(
        "AvgPool3D",
        lambda x, *, ksize, strides, pads, count_include_pad, launch, divisor_override=0: _average(
            x, launch.out.shape, ksize, strides, pads, not count_include_pad, divisor_override
        ),
    ),
    Legacy(
        "AvgPool3DGrad",
        lambda shape, dy, *, ksize, strides, pads, count_include_pad, divisor_override=0: linear_gradient(
            lambda x: _average(x, dy.shape, ksize, strides, pads, not count_include_pad, divisor_override),
            dy,
            shape.tolist(),
        ),
    ),
    Legacy("MaxPoolWithArgmaxV1", _max_pool),
    Legacy("MaxPoolGradWithArgmaxV1", _max_pool_gradient),
    Legacy(
        "MaxPool3D",
        lambda x, *, ksize, strides, pads, dilation, launch: _max_pool_3d(
            x, launch.out.shape, ksize, strides, pads, dilation
        ),
    ),
    Legacy(
        "MaxPool3DGrad",
        lambda x, y, dy, *, ksize, strides, pads: gradient(
            lambda x: _max_pool_3d(x, dy.shape, ksize, strides, pads, [1] * 5), dy, x
        ),
    ),
]
