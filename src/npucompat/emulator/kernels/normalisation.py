"""Normalisation. A backward kernel uses the statistics that it is given, and does not compute them again."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.kernels.gradients import only_wanted
from npucompat.emulator.kernels.validation import axis_of


def last_dims(count: int) -> list[int]:
    return list(range(-count, 0))


def centred_with_moments(x: Tensor, over: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(over, keepdim=True)
    centred = x - mean
    return centred, mean, centred.square().mean(over, keepdim=True)


def moments(x: Tensor, over: list[int]) -> tuple[Tensor, Tensor]:
    return centred_with_moments(x, over)[1:]


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def through_statistics(grad_output: Tensor, standard: Tensor, rstd: Tensor, over: list[int]) -> Tensor:
    """Returns the gradient by the input, given that of its standardised values."""
    return rstd * (
        grad_output - grad_output.mean(over, keepdim=True) - standard * (grad_output * standard).mean(over, True)
    )


def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: int) -> Any:
    centred, mean, variance = centred_with_moments(x, last_dims(len(shape)))
    rstd = (variance + eps).rsqrt()
    # The kernel gives 0 as the mean of no elements.
    return affine(centred * rstd, weight, bias), mean if x.numel() else torch.zeros_like(mean), rstd


def layer_norm_gradients(
    grad_output: Tensor, x: Tensor, shape: Sequence[int], mean: Any, rstd: Any, weight: Any
) -> Any:
    """Returns the gradients by the input, the weight and the bias."""
    rows = math.prod(x.shape[: x.dim() - len(shape)]), math.prod(shape)
    rstd, grad_output = rstd.reshape(rows[0], 1), grad_output.reshape(rows)
    standard = (x.reshape(rows) - mean.reshape(rows[0], 1)) * rstd
    by_input = through_statistics(
        grad_output if weight is None else grad_output * weight.flatten(), standard, rstd, [1]
    )
    return by_input.reshape(x.shape), (grad_output * standard).sum(0), grad_output.sum(0)


def by_channel(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def column(values: Any) -> Any:
    return None if values is None else values.reshape(-1, 1)


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


def group_norm(x: Tensor, weight: Any, bias: Any, groups: int, eps: float) -> Any:
    standard, mean, rstd = layer_norm(_by_group(x, groups), [0], None, None, eps)
    return affine(by_channel(standard.reshape(x.shape)), column(weight), column(bias)), mean, rstd


def _group_norm_backward(
    grad_output: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *settings: Any
) -> Any:
    *_, groups, wanted = settings
    grad_output, rstd = by_channel(grad_output), rstd.reshape(len(x), groups, 1)
    standard = (_by_group(x, groups) - mean.reshape(rstd.shape)) * rstd
    by_input = through_statistics(_by_group(affine(grad_output, column(weight), None), groups), standard, rstd, [2])
    return only_wanted(
        (by_input, (grad_output * standard.reshape(grad_output.shape)).sum((0, 2)), grad_output.sum((0, 2))), wanted
    )


def _renorm(x: Tensor, p: float, dim: int, most: float) -> Tensor:
    norms = torch.linalg.vector_norm(
        x, p, [one for one in range(x.dim()) if one != axis_of(dim, x.dim())], keepdim=True
    )
    return torch.where(norms > most, x * (most / norms), x)


_SAVED = ("out", "meanOutOptional", "rstdOutOptional")


def _legacy_layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, begin_norm_axis: int, epsilon: float) -> Any:
    return layer_norm(x, x.shape[axis_of(begin_norm_axis, x.dim()) :], gamma, beta, epsilon)


def _layer_norm_with_variance(x: Tensor, gamma: Tensor, beta: Tensor, *, begin_norm_axis: int, epsilon: float) -> Any:
    y, mean, _ = _legacy_layer_norm(x, gamma, beta, begin_norm_axis=begin_norm_axis, epsilon=epsilon)
    return y, mean, moments(x, list(range(axis_of(begin_norm_axis, x.dim()), x.dim())))[1]


def _group_norm_with_variance(x: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int, eps: float) -> Any:
    y, mean, rstd = group_norm(x, gamma, beta, num_groups, eps)
    return y, mean, rstd**-2 - eps


def _renorm_factors(x: Tensor, *, p: float, dim: int, maxnorm: float) -> Tensor:
    norms = torch.linalg.vector_norm(x.movedim(dim, 0).reshape(x.shape[dim], -1), p, 1)
    return torch.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)


KERNELS = [
    *(Kernel(name, layer_norm, outs=3) for name in ("LayerNorm", "FastLayerNorm")),
    Kernel("LayerNormWithImplMode", layer_norm, outs=_SAVED),
    Kernel("LayerNormBackward", lambda *given: only_wanted(layer_norm_gradients(*given[:6]), given[7]), outs=3),
    Kernel("GroupNorm", lambda x, weight, bias, n, c, size, *rest: group_norm(x, weight, bias, *rest), outs=3),
    Kernel("GroupNormBackward", _group_norm_backward, outs=3),
    Kernel("Renorm", _renorm),
    Legacy("GroupNorm", _group_norm_with_variance),
    Legacy("LayerNorm", _layer_norm_with_variance),
    Legacy("LayerNormV3", _legacy_layer_norm),
    # The prototype has no epsilon: it is too small to matter.
    Legacy(
        "LayerNormGrad",
        lambda dy, x, variance, mean, gamma: layer_norm_gradients(
            dy, x, gamma.shape, mean, (variance + 1e-12).rsqrt(), gamma
        ),
    ),
    Legacy("Renorm", _renorm_factors),
]
