"""Legacy operators that normalise."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Legacy, aten
from npucompat.emulator.kernels.validation import axis_of


def _channels(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [vector.reshape([-1] + [1] * (x.dim() - 2)) for vector in vectors]


def _channel_sums(x: Tensor) -> Tensor:
    return x.sum([0, *range(2, x.dim())])


def _batch_norm(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float) -> Tensor:
    scale, offset, mean, variance = _channels(x, scale, offset, mean, variance)
    return (x - mean) * (variance + epsilon).rsqrt() * scale + offset


def _batch_norm_update(
    x: Tensor, total: Tensor, squares: Tensor, *state: Tensor, epsilon: float, factor: float
) -> list[Tensor]:
    scale, offset, running_mean, running_variance = state
    count = x.numel() // x.shape[1]
    mean = total / count
    variance = (squares / count - mean * mean).clamp(min=0)
    unbiased = variance * (count / (count - 1) if count > 1 else 0)
    y = _batch_norm(x, scale, offset, mean, variance, epsilon=epsilon)
    return [y, running_mean.lerp(mean, factor), running_variance.lerp(unbiased, factor), mean, variance]


def _batch_norm_by_parameters(dy: Tensor, x: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float) -> list[Tensor]:
    mean, variance = _channels(x, mean, variance)
    return [_channel_sums(dy * (x - mean) * (variance + epsilon).rsqrt()), _channel_sums(dy)]


def _batch_norm_by_input(dy: Tensor, x: Tensor, *vectors: Tensor, epsilon: float) -> Tensor:
    by_scale, by_offset, scale, mean, variance = _channels(x, *vectors)
    rstd, count = (variance + epsilon).rsqrt(), x.numel() // x.shape[1]
    return (dy - (by_offset + by_scale * (x - mean) * rstd) / count) * scale * rstd


def _gather_stats(
    means: Tensor,
    rstds: Tensor,
    counts: Tensor,
    mean: Tensor,
    total: Tensor,
    running: Tensor,
    *,
    momentum: float,
    epsilon: float,
) -> list[Tensor]:
    squares = ((rstds**-2 - epsilon + (means - mean) ** 2) * counts).sum(0, keepdim=True)
    return [(squares / total + epsilon).rsqrt(), running * (1 - momentum) + momentum * squares / (total - 1)]


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, first: int, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(axis_of(first, x.dim()), x.dim()))
    mean = x.mean(axes, keepdim=True)
    variance = ((x - mean) ** 2).mean(axes, keepdim=True)
    return (x - mean) * (variance + epsilon).rsqrt() * gamma + beta, mean, variance


def _layer_norm_with_rstd(
    x: Tensor, gamma: Tensor, beta: Tensor, first: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, variance = _layer_norm(x, gamma, beta, first, epsilon)
    return y, mean, (variance + epsilon).rsqrt()


def _layer_norm_gradient(dy: Tensor, x: Tensor, rstd: Tensor, mean: Tensor, gamma: Tensor) -> Any:
    return aten.native_layer_norm_backward(dy, x, gamma.shape, mean, rstd, gamma, gamma, [True] * 3)


def _deep_norm(x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, *, alpha: float, epsilon: float) -> list[Tensor]:
    y, mean, rstd = _layer_norm_with_rstd(alpha * x + gx, gamma, beta, -gamma.dim(), epsilon)
    return [mean, rstd, y]


def _rms_norm(x: Tensor, gamma: Tensor, *, epsilon: float) -> tuple[Tensor, Tensor]:
    rstd = ((x * x).mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


def _rms_norm_gradient(dy: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor) -> list[Tensor]:
    normed, scaled = x * rstd, dy * gamma
    along = (scaled * normed).mean(list(range(-gamma.dim(), 0)), keepdim=True)
    return [(scaled - normed * along) * rstd, (dy * normed).sum_to_size(gamma.shape)]


def _group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int, eps: float, activate_swish: bool
) -> list[Tensor]:
    one = x.new_ones(())
    normed, mean, rstd = _layer_norm_with_rstd(x.reshape(len(x), num_groups, -1), one, one - 1, -1, eps)
    gamma, beta = _channels(x, gamma, beta)
    y = normed.reshape(x.shape) * gamma + beta
    return [F.silu(y) if activate_swish else y, mean, rstd]


def _hidden(x: Tensor, mask: Tensor | None, fixed_triu_mask: bool) -> Tensor:
    if fixed_triu_mask:
        return torch.ones(x.shape[-2:], dtype=torch.bool).triu(1)
    return torch.zeros((), dtype=torch.bool) if mask is None else mask.bool()


def _masked_softmax(x: Tensor, mask: Tensor | None, *, scale: float, fixed_triu_mask: bool) -> Tensor:
    return (x * scale).masked_fill(_hidden(x, mask, fixed_triu_mask), -10000).softmax(-1)


def _softmax_gradient(y: Tensor, dy: Tensor, axis: int) -> Tensor:
    return y * (dy - (dy * y).sum(axis, keepdim=True))


KERNELS = [
    Legacy("BNInfer", _batch_norm),
    Legacy(
        "BNInferGrad",
        lambda dy, scale, variance, *, epsilon: dy * _channels(dy, scale * (variance + epsilon).rsqrt())[0],
    ),
    *(
        kernel
        for prefix in ("BNTraining", "BN3DTraining")
        for kernel in (
            Legacy(f"{prefix}Reduce", lambda x: (_channel_sums(x), _channel_sums(x * x))),
            Legacy(f"{prefix}Update", _batch_norm_update),
            Legacy(f"{prefix}UpdateGrad", _batch_norm_by_parameters),
            Legacy(f"{prefix}ReduceGrad", _batch_norm_by_input),
        )
    ),
    Legacy("SyncBatchNormGatherStatsWithCounts", _gather_stats),
    Legacy("SyncBNTrainingUpdate", lambda mean, running, *, momentum: running * (1 - momentum) + mean * momentum),
    Legacy(
        "SyncBatchNormBackwardReduce",
        lambda sum_dy, sum_dy_x, mean, rstd: (centred := sum_dy_x - mean * sum_dy, centred * rstd),
    ),
    Legacy(
        "SyncBatchNormBackwardElemt",
        lambda dy, x, mean, rstd, weight, mean_dy, mean_dy_x: (
            (dy - mean_dy - (x - mean) * rstd**2 * mean_dy_x) * rstd * weight
        ),
    ),
    Legacy(
        "LayerNorm",
        lambda x, gamma, beta, *, begin_norm_axis, epsilon: _layer_norm(x, gamma, beta, begin_norm_axis, epsilon),
    ),
    Legacy(
        "LayerNormV3",
        lambda x, gamma, beta, *, begin_norm_axis, epsilon: _layer_norm_with_rstd(
            x, gamma, beta, begin_norm_axis, epsilon
        ),
    ),
    Legacy(
        "AddLayerNorm",
        lambda x, y, gamma, beta, *, epsilon, additional_output: (
            *_layer_norm_with_rstd(x + y, gamma, beta, -gamma.dim(), epsilon),
            x + y,
        ),
    ),
    # The prototype has no epsilon: it is too small to matter.
    Legacy(
        "LayerNormGrad",
        lambda dy, x, variance, mean, gamma: _layer_norm_gradient(dy, x, (variance + 1e-12).rsqrt(), mean, gamma),
    ),
    Legacy("DeepNorm", _deep_norm),
    Legacy("RmsNorm", _rms_norm),
    Legacy("RmsNormGrad", _rms_norm_gradient),
    Legacy("AddRmsNorm", lambda x, y, gamma, *, epsilon: (*_rms_norm(x + y, gamma, epsilon=epsilon), x + y)),
    Legacy("GroupNormSwish", _group_norm),
    Legacy("SoftmaxV2", lambda x, *, axes: x.softmax(*axes)),
    Legacy("SoftmaxGrad", lambda y, dy, *, axes: _softmax_gradient(y, dy, *axes)),
    Legacy("LogSoftmaxV2", lambda x, *, axes: x.log_softmax(*axes)),
    Legacy("LogSoftmaxGrad", lambda dy, y, *, axis: dy - y.exp() * dy.sum(axis, keepdim=True)),
    Legacy("ScaledMaskedSoftmax", _masked_softmax),
    Legacy(
        "ScaledMaskedSoftmaxGrad",
        lambda dy, y, mask, *, scale, fixed_triu_mask: (_softmax_gradient(y, dy, -1) * scale).masked_fill(
            _hidden(y, mask, fixed_triu_mask), 0
        ),
    ),
]
