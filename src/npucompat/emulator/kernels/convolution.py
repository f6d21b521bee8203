"""Convolutions, and the kernels that gather their windows. How the cube unit rounds is CANN's own, and is left out."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy, aten
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels.gradients import gradient, only_wanted
from npucompat.emulator.kernels.padding import padded
from npucompat.emulator.kernels.validation import fitting
from npucompat.emulator.launches import KernelLaunch

Sizes = Sequence[int]


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *_: int,
) -> Any:
    rank = x.dim() - 2
    if len(padding) == 2 * rank and not transposed:
        x, padding = padded(x, padding), [0]
    extra = output_padding if transposed else [0] * rank
    return torch.convolution(x, weight, bias, stride, padding, dilation, transposed, extra, groups)


def _convolution_backward(grad_output: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups, wanted, _ = settings
    extra = output_padding if transposed else [0] * (x.dim() - 2)
    by_input, by_weight, _ = aten.convolution_backward(
        grad_output, x, weight, None, stride, padding, dilation, transposed, extra, groups, [*wanted[:2], False]
    )
    by_bias = grad_output.sum([0, *range(2, grad_output.dim())]) if wanted[2] else None
    return only_wanted((by_input, by_weight, by_bias), wanted)


def _depthwise(x: Tensor, weight: Tensor, window: list[int], bias: Tensor | None, *settings: Any) -> Any:
    stride, padding, dilation, _ = settings
    return _convolution(x, weight, bias, stride, padding, dilation, False, [], x.shape[1])


def _time_first(x: Tensor, weight: Tensor, bias: Tensor, pad: int, *_: int) -> Tensor:
    """This is a sum over the taps, since torch's convolutions take no empty tensor and no negative padding."""
    zeros, cut = x.new_zeros(max(pad, 0), *x.shape[1:]), max(-pad, 0)
    x, steps = torch.cat([zeros, x[cut : len(x) - cut], zeros]), len(x) + 2 * pad - len(weight) + 1
    start = bias.expand(steps, x.shape[1], -1)
    return sum((x[tap : tap + steps] @ weight[tap] for tap in range(len(weight))), start)


def _time_first_backward(grad_output: Tensor, x: Tensor, weight: Tensor, bias: Tensor, pad: int, _: int) -> Any:
    return gradient(functools.partial(_time_first, pad=pad), grad_output, x, weight, bias)


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    groups: int = 1,
    launch: KernelLaunch,
) -> Any:
    if not (x.shape[1] and weight.numel()):
        raise NotImplementedError("no channels, or an empty filter")
    if x.dtype is torch.int64:
        raise WrongArguments("its prototype has no int64")
    convolve, bias = F.conv2d if x.dim() == 4 else F.conv3d, None if bias is None else bias.to(x.dtype)
    return fitting(convolve(padded(x, pads), weight, bias, strides[2:], 0, dilations[2:], groups), launch)


def _by_input(
    shape: Tensor,
    weight: Tensor,
    dy: Tensor,
    *,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    groups: int = 1,
) -> Any:
    convolve = F.conv_transpose2d if dy.dim() == 4 else F.conv_transpose3d
    full = convolve(dy, weight, None, strides[2:], 0, 0, groups, dilations[2:])
    sides = zip(shape.tolist()[2:], full.shape[2:], pads[::2], strict=True)
    return padded(full, [side for size, reached, before in sides for side in (-before, size + before - reached)])


def _by_filter(
    x: Tensor,
    shape: Tensor,
    dy: Tensor,
    *,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    groups: int = 1,
    launch: KernelLaunch,
) -> Any:
    # torch_npu asks for a float32 result, whose rounding would hide the real cause.
    if launch.inputs[0].dtype == "float64":
        raise WrongArguments("CANN has none for float64")
    zeros, weight = [0] * (x.dim() - 2), x.new_zeros(shape.tolist())
    return aten.convolution_backward(
        dy,
        padded(x, pads),
        weight,
        None,
        strides[2:],
        zeros,
        dilations[2:],
        False,
        zeros,
        groups,
        [False, True, False],
    )[1]


def _transposed(
    shape: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    groups: int,
) -> Any:
    y = _by_input(shape, weight, x, strides=strides, pads=pads, dilations=dilations, groups=groups)
    return y if bias is None else y + bias.reshape([-1] + [1] * (x.dim() - 2))


def _depthwise_weight(weight: Tensor) -> Tensor:
    """The weight arrives as (multiplier, channels, H, W)."""
    return weight.transpose(0, 1).flatten(0, 1)[:, None]


KERNELS = [
    Kernel("Convolution", _convolution, outs=("output",)),
    Kernel("ConvolutionBackward", _convolution_backward, outs=3),
    Kernel("ConvDepthwise2d", _depthwise, outs=("out",)),
    Kernel("ConvTbc", _time_first, outs=("output",)),
    Kernel("ConvTbcBackward", _time_first_backward, outs=3),
    Kernel("Im2col", F.unfold),
    Kernel("Im2colBackward", F.fold),
    *(Legacy(f"Conv{rank}D", _convolve) for rank in (2, 3)),
    *(Legacy(f"Conv{rank}DTranspose", _transposed) for rank in (2, 3)),
    *(Legacy(f"Conv{rank}DBackpropInput", _by_input) for rank in (2, 3)),
    *(Legacy(f"Conv{rank}DBackpropFilter", _by_filter) for rank in (2, 3)),
    Legacy(
        "DepthwiseConv2D",
        lambda x, weight, bias=None, *, strides, pads, dilations, launch: _convolve(
            x,
            _depthwise_weight(weight),
            bias,
            strides=strides,
            pads=pads,
            dilations=dilations,
            groups=x.shape[1],
            launch=launch,
        ),
    ),
    Legacy(
        "DepthwiseConv2DBackpropInput",
        lambda shape, weight, dy, *, strides, pads, dilations: _by_input(
            shape,
            _depthwise_weight(weight),
            dy,
            strides=strides,
            pads=pads,
            dilations=dilations,
            groups=weight.shape[1],
        ),
    ),
    Legacy(
        "Im2col",
        lambda x, *, ksizes, strides, dilations, pads: F.unfold(padded(x, pads), ksizes, dilations, 0, strides),
    ),
    Legacy(
        "Col2im",
        lambda x, sizes, *, kernel_size, dilation, padding, stride: F.fold(
            x.flatten(1, 2), sizes.tolist(), kernel_size, dilation, padding, stride
        ),
    ),
]
