"""Normalisation. A backward kernel uses the statistics that it is given, and does not compute them again."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel
from npucompat.emulator.kernels.validation import axis_of

# On the other chips, batch normalisation's `saveInvstd` holds the variance.
_SAVES_RSTD = os.environ.get("NPUCOMPAT_EMULATOR_SOC", "").startswith("Ascend950")


def last_dims(count: int) -> list[int]:
    return list(range(-count, 0))


def _moments(x: Tensor, over: list[int]) -> tuple[Tensor, Tensor]:
    mean = x.mean(over, keepdim=True)
    return mean, (x - mean).square().mean(over, keepdim=True)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _through_statistics(flowing: Tensor, standard: Tensor, rstd: Tensor, over: list[int]) -> Tensor:
    """The gradient by the input, given the one that flows into its standardised values."""
    return rstd * (flowing - flowing.mean(over, keepdim=True) - standard * (flowing * standard).mean(over, True))


def _asked(results: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    return [one if asked else None for one, asked in zip(results, wanted, strict=True)]


def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: int) -> Any:
    mean, variance = _moments(x, last_dims(len(shape)))
    rstd = (variance + eps).rsqrt()
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


def layer_norm_gradients(flowing: Tensor, x: Tensor, shape: Sequence[int], mean: Any, rstd: Any, weight: Any) -> Any:
    """By the input, the weight and the bias."""
    rows = math.prod(x.shape[: x.dim() - len(shape)]), math.prod(shape)
    rstd, flowing = rstd.reshape(rows[0], 1), flowing.reshape(rows)
    standard = (x.reshape(rows) - mean.reshape(rows[0], 1)) * rstd
    by_input = _through_statistics(flowing if weight is None else flowing * weight.flatten(), standard, rstd, [1])
    return by_input.reshape(x.shape), (flowing * standard).sum(0), flowing.sum(0)


def _by_channel(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _column(values: Any) -> Any:
    return None if values is None else values.reshape(-1, 1)


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


def group_norm(x: Tensor, weight: Any, bias: Any, groups: int, eps: float) -> Any:
    standard, mean, rstd = layer_norm(_by_group(x, groups), [0], None, None, eps)
    return _affine(_by_channel(standard.reshape(x.shape)), _column(weight), _column(bias)), mean, rstd


def _group_norm_backward(flowing: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *settings: Any) -> Any:
    *_, groups, wanted = settings
    flowing, rstd = _by_channel(flowing), rstd.reshape(len(x), groups, 1)
    standard = (_by_group(x, groups) - mean.reshape(rstd.shape)) * rstd
    by_input = _through_statistics(_by_group(_affine(flowing, _column(weight), None), groups), standard, rstd, [2])
    return _asked((by_input, (flowing * standard.reshape(flowing.shape)).sum((0, 2)), flowing.sum((0, 2))), wanted)


def _scaled(x: Tensor, weight: Any, bias: Any, mean: Tensor, rstd: Tensor, *_: float) -> Tensor:
    return _affine((_by_channel(x) - _column(mean)) * _column(rstd), _column(weight), _column(bias))


def _moved(running: Tensor | None, latest: Tensor, momentum: float) -> Tensor | None:
    return None if running is None else running * (1 - momentum) + latest.reshape(running.shape) * momentum


def _or_filled(running: Tensor | None, x: Tensor, value: float) -> Tensor:
    return x.new_full((x.shape[1],), value) if running is None else running


def _batch_norm(x: Tensor, weight: Any, bias: Any, running_mean: Any, running_variance: Any, *settings: Any) -> Any:
    training, momentum, eps = settings
    if not x.numel():
        return [None] * 5
    if not training:
        rstd = (_or_filled(running_variance, x, 1) + eps).rsqrt()
        return _scaled(x, weight, bias, _or_filled(running_mean, x, 0), rstd), None, None, None, None
    mean, variance = _moments(_by_channel(x), [0, 2])
    rstd, count = (variance + eps).rsqrt(), x.numel() // x.shape[1]
    return (
        _scaled(x, weight, bias, mean, rstd),
        mean,
        rstd if _SAVES_RSTD else variance,
        _moved(running_mean, mean, momentum),
        _moved(running_variance, variance * count / (count - 1), momentum),
    )


def _batch_norm_backward(flowing: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, saved, training, eps, wanted = rest[:7]
    if not x.numel():
        return [0 if asked else None for asked in wanted]
    if training:
        rstd = saved if _SAVES_RSTD else (saved + eps).rsqrt()
    else:
        mean, rstd = _or_filled(running_mean, x, 0), (_or_filled(running_variance, x, 1) + eps).rsqrt()
    flowing, standard = _by_channel(flowing), _scaled(x, None, None, mean, rstd)
    scale = _column(_affine(rstd, weight, None))
    by_input = _through_statistics(flowing, standard, scale, [0, 2]) if training else flowing * scale
    return _asked((by_input, (flowing * standard).sum((0, 2)), flowing.sum((0, 2))), wanted)


def _statistics(x: Tensor, eps: float) -> Any:
    mean, variance = _moments(_by_channel(x), [0, 2])
    return mean, (variance + eps).rsqrt()


def _gathered(x: Tensor, means: Tensor, rstds: Tensor, running_mean: Any, running_variance: Any, *rest: Any) -> Any:
    momentum, eps, counts = rest
    counts = _column(counts).double()
    total = counts.sum()
    mean = (counts * means).sum(0) / total
    squares = (counts * (rstds**-2 - eps + (means - mean).square())).sum(0)
    moved = _moved(running_mean, mean, momentum), _moved(running_variance, squares / (total - 1), momentum)
    return mean, (squares / total + eps).rsqrt(), *moved


def _reduce_backward(flowing: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *wanted: bool) -> Any:
    flowing = _by_channel(flowing)
    total, moment = flowing.sum((0, 2)), (flowing * (_by_channel(x) - _column(mean))).sum((0, 2))
    return _asked((total, moment, moment * rstd, total), (wanted[0], *wanted))


def _element_backward(flowing: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *sums: Tensor) -> Any:
    total, moment, counts = sums
    through = _column(total) + (_by_channel(x) - _column(mean)) * _column(rstd.square() * moment)
    return (_by_channel(flowing) - through / counts.sum()) * _column(_affine(rstd, weight, None))


def _renorm(x: Tensor, p: float, dim: int, most: float) -> Tensor:
    norms = torch.linalg.vector_norm(
        x, p, [one for one in range(x.dim()) if one != axis_of(dim, x.dim())], keepdim=True
    )
    return torch.where(norms > most, x * (most / norms), x)


_SAVED = ("out", "meanOutOptional", "rstdOutOptional")

KERNELS = [
    *(Kernel(name, layer_norm, outs=3) for name in ("LayerNorm", "FastLayerNorm")),
    Kernel("LayerNormWithImplMode", layer_norm, outs=_SAVED),
    Kernel("LayerNormBackward", lambda *given: _asked(layer_norm_gradients(*given[:6]), given[7]), outs=3),
    Kernel("GroupNorm", lambda x, weight, bias, n, c, size, *rest: group_norm(x, weight, bias, *rest), outs=3),
    Kernel("GroupNormBackward", _group_norm_backward, outs=3),
    Kernel("BatchNorm", _batch_norm, outs=3, updates=(3, 4)),
    *(Kernel(name, _batch_norm_backward, outs=3) for name in ("BatchNormBackward", "FastBatchNormBackward")),
    Kernel("BatchNormStats", _statistics, outs=2),
    Kernel("BatchNormReduce", lambda x: (_by_channel(x).sum((0, 2)), _by_channel(x).square().sum((0, 2))), outs=2),
    Kernel("BatchNormGatherStatsWithCounts", _gathered, outs=2, updates=(3, 4)),
    Kernel("BatchNormElemt", _scaled),
    Kernel("BatchNormReduceBackward", _reduce_backward, outs=4),
    Kernel("BatchNormElemtBackward", _element_backward),
    Kernel("Renorm", _renorm),
]
