"""Batch normalisation. A backward kernel uses the statistics that it is given."""

from typing import Any

from torch import Tensor

from npucompat.emulator import IS_950
from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.kernels.gradients import only_wanted
from npucompat.emulator.kernels.normalisation import affine, by_channel, column, moments, through_statistics

# On the other chips, batch normalisation's `saveInvstd` holds the variance.
_SAVES_RSTD = IS_950


def _scaled(x: Tensor, weight: Any, bias: Any, mean: Tensor, rstd: Tensor, *_: float) -> Tensor:
    return affine((by_channel(x) - column(mean)) * column(rstd), column(weight), column(bias))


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
    mean, variance = moments(by_channel(x), [0, 2])
    rstd, count = (variance + eps).rsqrt(), x.numel() // x.shape[1]
    return (
        _scaled(x, weight, bias, mean, rstd),
        mean,
        rstd if _SAVES_RSTD else variance,
        _moved(running_mean, mean, momentum),
        _moved(running_variance, variance * count / (count - 1), momentum),
    )


def _batch_norm_backward(grad_output: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, saved, training, eps, wanted = rest[:7]
    if not x.numel():
        return [0 if asked else None for asked in wanted]
    if training:
        rstd = saved if _SAVES_RSTD else (saved + eps).rsqrt()
    else:
        mean, rstd = _or_filled(running_mean, x, 0), (_or_filled(running_variance, x, 1) + eps).rsqrt()
    grad_output, standard = by_channel(grad_output), _scaled(x, None, None, mean, rstd)
    scale = column(affine(rstd, weight, None))
    by_input = through_statistics(grad_output, standard, scale, [0, 2]) if training else grad_output * scale
    return only_wanted((by_input, (grad_output * standard).sum((0, 2)), grad_output.sum((0, 2))), wanted)


def _statistics(x: Tensor, eps: float) -> Any:
    mean, variance = moments(by_channel(x), [0, 2])
    return mean, (variance + eps).rsqrt()


def _gathered(x: Tensor, means: Tensor, rstds: Tensor, running_mean: Any, running_variance: Any, *rest: Any) -> Any:
    momentum, eps, counts = rest
    counts = column(counts).double()
    total = counts.sum()
    mean = (counts * means).sum(0) / total
    squares = (counts * (rstds**-2 - eps + (means - mean).square())).sum(0)
    moved = _moved(running_mean, mean, momentum), _moved(running_variance, squares / (total - 1), momentum)
    return mean, (squares / total + eps).rsqrt(), *moved


def _reduce_backward(grad_output: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *wanted: bool) -> Any:
    grad_output = by_channel(grad_output)
    total, moment = grad_output.sum((0, 2)), (grad_output * (by_channel(x) - column(mean))).sum((0, 2))
    return only_wanted((total, moment, moment * rstd, total), (wanted[0], *wanted))


def _element_backward(grad_output: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *sums: Tensor) -> Any:
    total, moment, counts = sums
    through = column(total) + (by_channel(x) - column(mean)) * column(rstd.square() * moment)
    return (by_channel(grad_output) - through / counts.sum()) * column(affine(rstd, weight, None))


def _sums(x: Tensor) -> tuple[Tensor, Tensor]:
    return by_channel(x).sum((0, 2)), by_channel(x).square().sum((0, 2))


def _channels(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [vector.reshape([-1] + [1] * (x.dim() - 2)) for vector in vectors]


def _channel_sums(x: Tensor) -> Tensor:
    return x.sum([0, *range(2, x.dim())])


def _with_variance(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Tensor:
    return _scaled(x, scale, offset, mean, (variance + epsilon).rsqrt())


def _batch_norm_update(
    x: Tensor, total: Tensor, squares: Tensor, *state: Tensor, epsilon: float, factor: float
) -> list[Tensor]:
    scale, offset, running_mean, running_variance = state
    count = x.numel() // x.shape[1]
    mean = total / count
    variance = (squares / count - mean * mean).clamp(min=0)
    unbiased = variance * (count / (count - 1) if count > 1 else 0)
    y = _with_variance(x, scale, offset, mean, variance, epsilon=epsilon)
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


KERNELS = [
    Kernel("BatchNorm", _batch_norm, outs=3, updates=(3, 4)),
    *(Kernel(name, _batch_norm_backward, outs=3) for name in ("BatchNormBackward", "FastBatchNormBackward")),
    Kernel("BatchNormStats", _statistics, outs=2),
    Kernel("BatchNormReduce", _sums, outs=2),
    Kernel("BatchNormGatherStatsWithCounts", _gathered, outs=2, updates=(3, 4)),
    Kernel("BatchNormElemt", _scaled),
    Kernel("BatchNormReduceBackward", _reduce_backward, outs=4),
    Kernel("BatchNormElemtBackward", _element_backward),
    Legacy("BNInfer", _with_variance),
    Legacy(
        "BNInferGrad",
        lambda dy, scale, variance, *, epsilon: dy * _channels(dy, scale * (variance + epsilon).rsqrt())[0],
    ),
    *(
        kernel
        for prefix in ("BNTraining", "BN3DTraining")
        for kernel in (
            Legacy(f"{prefix}Reduce", _sums),
            Legacy(f"{prefix}Update", _batch_norm_update),
            Legacy(f"{prefix}UpdateGrad", _batch_norm_by_parameters),
            Legacy(f"{prefix}ReduceGrad", _batch_norm_by_input),
        )
    ),
    Legacy("SyncBatchNormGatherStatsWithCounts", _gather_stats),
    Legacy("SyncBNTrainingUpdate", lambda mean, running, *, momentum: _moved(running, mean, momentum)),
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
]
