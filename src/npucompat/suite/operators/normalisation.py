"""Normalisation layers."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    EVERY_DIM,
    EVERY_VARIANT,
    NONE,
    OUT,
    POSITIVE,
    Array,
    Operator,
    call,
    literal,
    only,
    t,
)
from npucompat.suite.operators.formulas import NORM_EDGES

_IMAGE = t("B", 4, "H", "H")
_CHANNEL = t(4)
_MEAN, _VARIANCE = t(4, fixed=True, grad=False), t(4, of=POSITIVE, fixed=True, grad=False)
_RUNNING = t(4, fixed=True, grad=False, updated=True), t(4, of=POSITIVE, fixed=True, grad=False, updated=True)


def _standardised(x: Array, over: Any, eps: float) -> Any:
    return (x - x.mean(over, keepdims=True)) / np.sqrt(x.var(over, keepdims=True) + eps)


def _per_channel(x: Array, values: Array) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Any:
    x = x if weight is None else x * _per_channel(x, weight)
    return x if bias is None else x + _per_channel(x, bias)


def _layer_norm(x: Array, shape: tuple[int, ...], weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Any:
    return _standardised(x, tuple(range(-len(shape), 0)), eps) * weight + bias


def _rms_norm(x: Array, shape: tuple[int, ...], weight: Any = 1, *, eps: float) -> Any:
    return x / np.sqrt((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def _group_norm(x: Array, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    grouped = x.reshape(len(x), groups, int(np.prod(x.shape[1:])) // groups)
    return _affine(_standardised(grouped, 2, eps).reshape(x.shape), weight, bias)


def _batch_norm(
    x: Array,
    mean: Any,
    variance: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not training:
        return _affine((x - _per_channel(x, mean)) / np.sqrt(_per_channel(x, variance) + eps), weight, bias)
    over = (0, *range(2, x.ndim))
    result = _affine(_standardised(x, over, eps), weight, bias)
    if mean is None:
        return result
    return result, mean + momentum * (x.mean(over) - mean), variance + momentum * (x.var(over, ddof=1) - variance)


def _normalize(x: Array, p: float = 2.0, dim: int = 1) -> Any:
    return x / np.maximum(np.sum(np.abs(x) ** p, dim, keepdims=True) ** (1 / p), 1e-12)


def _local_response_norm(x: Array, size: int, alpha: float) -> Any:
    near = [x[:, max(channel - size // 2, 0) : channel + (size + 1) // 2] for channel in range(x.shape[1])]
    return x / (1 + alpha / size * np.stack([(part * part).sum(1) for part in near], 1)) ** 0.75


def _renorm(x: Array, p: float, dim: int, limit: float) -> Any:
    others = tuple(axis for axis in range(x.ndim) if axis != dim % x.ndim)
    norms = np.sum(np.abs(x) ** p, others, keepdims=True) ** (1 / p)
    return np.where(norms > limit, x * limit / (norms + 1e-7), x)


# The three steps of SyncBatchNorm, which the CPU lacks, in plain torch.
def _stats(x: Any, eps: float) -> Any:
    return x.mean((0, 2, 3)), (x.var((0, 2, 3), correction=0) + eps).rsqrt()


def _gathered(
    x: Any, means: Any, scales: Any, mean: Any, variance: Any, momentum: float, eps: float, counts: Any
) -> Any:
    shares = (counts / counts.sum())[:, None]
    centre = (shares * means).sum(0)
    spread = (shares * (scales**-2 - eps + (means - centre) ** 2)).sum(0)
    if mean is not None:
        mean.lerp_(centre, momentum)
        variance.lerp_(spread * counts.sum() / (counts.sum() - 1), momentum)
    return centre, (spread + eps).rsqrt()


def _normalised(x: Any, weight: Any, bias: Any, mean: Any, scale: Any, eps: float) -> Any:
    return _affine((x - _per_channel(x, mean)) * _per_channel(x, scale), weight, bias)


_SYNCED: dict[str, Any] = {"dtypes": ("float32",), "needs_elements": True}
_SCALES = t(3, 4, of=POSITIVE, fixed=True)

OPERATORS = [
    Operator("batch_norm_stats", [call(_IMAGE, 1e-5)], reference=_stats, **_SYNCED),
    Operator(
        "batch_norm_gather_stats_with_counts",
        [
            call(t(2, 4, 3, 3, fixed=True), t(3, 4), _SCALES, *running, 0.1, 1e-5, literal(18, 9, 27, dtype=""))
            for running in ((None, None), _RUNNING)
        ],
        reference=_gathered,
        **_SYNCED,
    ),
    Operator(
        "batch_norm_elemt",
        [
            call(_IMAGE, _CHANNEL, _CHANNEL, _MEAN, _VARIANCE, 1e-5),
            call(t(3, 4, 7), None, None, _MEAN, _VARIANCE, 1e-5),
        ],
        reference=_normalised,
        variants=OUT,
        **_SYNCED,
    ),
    Operator(
        "layer_norm",
        [
            call(t("N", "K"), ("K",), t("K"), t("K")),
            call(t(2, 3, 4, 5), (4, 5)),
            call(t(3, 35), (35,), t(35), eps=0.25),
        ],
        _layer_norm,
        edges=NORM_EDGES,
        batched=True,
        variants=BACKWARD,
    ),
    Operator(
        "rms_norm",
        [call(t("N", "K"), ("K",), t("K"), eps=1e-6), call(t(2, 3, 4), (3, 4), eps=0.25)],
        _rms_norm,
        edges=NORM_EDGES,
        batched=True,
        variants=BACKWARD,
    ),
    Operator(
        "group_norm",
        [call(_IMAGE, 2, _CHANNEL, _CHANNEL), call(t(3, 6, 7), 3, eps=0.25), call(t(2, 4, 5, 5), 1)],
        _group_norm,
        edges=NORM_EDGES,
        variants=BACKWARD,
    ),
    Operator(
        "batch_norm",
        [
            call(_IMAGE, None, None, _CHANNEL, _CHANNEL, training=True),
            call(_IMAGE, _MEAN, _VARIANCE, _CHANNEL, _CHANNEL),
            only(call(t(3, 4, 7), *_RUNNING, training=True, momentum=0.25, eps=0.125), variants=NONE),
            call(t(9, 4), _MEAN, _VARIANCE),
            call(t(2, 4, 3, 4, 5), None, None, training=True),
        ],
        _batch_norm,
        edges=NORM_EDGES,
        variants=BACKWARD,
    ),
    Operator(
        "instance_norm",
        [call(_IMAGE, weight=_CHANNEL, bias=_CHANNEL), call(t(3, 4, 9), eps=0.25)],
        lambda x, **rest: _group_norm(x, x.shape[1], **rest),
        edges=NORM_EDGES,
        variants=BACKWARD,
        needs_elements=True,
    ),
    Operator(
        "normalize",
        [call(t("N", "J")), call(t(3, 4, 5), p=1.0, dim=EVERY_DIM)],
        _normalize,
        variants=OUT | BACKWARD,
        edges=NORM_EDGES,
    ),
    Operator(
        "local_response_norm",
        [call(t("B", 6, 5, 5), size=3, alpha=0.5)],
        _local_response_norm,
        variants=BACKWARD,
        module="LocalResponseNorm",
    ),
    Operator(
        "renorm",
        [call(t("N", "J"), 2, 0, 1.5), call(t(3, 4, 5), 1, EVERY_DIM, 12.0)],
        _renorm,
        variants=EVERY_VARIANT,
        edges=NORM_EDGES,
    ),
    Operator(
        "_weight_norm",
        [call(t("M", "J"), t("M", 1), 0)],
        lambda v, g, dim: g * v / np.linalg.norm(v, axis=1, keepdims=True),
        variants=BACKWARD,
        # A row of zeros has no direction.
        edges=tuple(name for name in NORM_EDGES if name != "zeros"),
    ),
]
