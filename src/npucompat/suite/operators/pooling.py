"""Pooling. Among equal maxima in a window, any index is right."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    FLOATS,
    NONE,
    OUT,
    POSITIVE,
    Array,
    Operator,
    call,
    exact,
    t,
    unique_index,
)
from npucompat.suite.operators.formulas import NORM_EDGES, SUM_EDGES

_MAX_EDGES = ("nan", "inf", "special", "near-overflow", "ties")
_MEAN_EDGES = (*SUM_EDGES, "sum-overflows")
_SIDES = {1: ("H",), 2: ("H", "H"), 3: ("D", "D", "D")}
_UNEVEN = {1: (2, 3, 9), 2: (2, 3, 9, 7), 3: (1, 2, 5, 7, 6)}


def _windows(
    length: int, kernel_size: int, stride: int = 0, padding: int = 0, dilation: int = 1, ceil_mode: bool = False
) -> Array:
    """Returns a row of indices for each window along one side. Some may lie in the padding, or beyond it."""
    stride = stride or kernel_size
    last = length + padding - dilation * (kernel_size - 1) - 1 + (stride - 1 if ceil_mode else 0)
    return np.arange(-padding, min(last + 1, length), stride)[:, None] + dilation * np.arange(kernel_size)


def _sides(x: Array, output_size: tuple[int, ...] = (), **settings: Any) -> list[Array]:
    """Returns the windows of each side. Adaptive ones differ in length, and are filled up with an index outside."""
    if not output_size:
        return [_windows(length, **settings) for length in x.shape[2:]]
    found = []
    for length, count in zip(x.shape[2:], output_size, strict=True):
        starts, ends = np.arange(count) * length // count, -(-np.arange(1, count + 1) * length // count)
        indices = starts[:, None] + np.arange((ends - starts).max())
        found.append(np.where(indices < ends[:, None], indices, length))
    return found


def _gathered(x: Array, indices: Array, outside: float) -> Any:
    """Turns the first side into two last dimensions: its windows, and their elements."""
    x = np.moveaxis(x, 2, -1)
    return np.where((indices >= 0) & (indices < x.shape[-1]), x.take(indices, -1, mode="clip"), outside)


def _means(x: Array, count_include_pad: bool = True, divisor_override: int = 0, **settings: Any) -> Any:
    margin = settings.get("padding", 0) if count_include_pad else 0
    for length, indices in zip(x.shape[2:], _sides(x, **settings), strict=True):
        counts = 1 if divisor_override else ((indices >= -margin) & (indices < length + margin)).sum(1)[:, None]
        x = (_gathered(x, indices, 0) / counts).sum(-1)
    return x / (divisor_override or 1)


def _maxima(x: Array, return_indices: bool = False, **settings: Any) -> Any:
    indices = np.broadcast_to(np.arange(np.prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    for side in _sides(x, **settings):
        windows = _gathered(x, side, -np.inf)
        x = windows.max(-1)
        if return_indices:
            indices = np.take_along_axis(_gathered(indices, side, 0), windows.argmax(-1)[..., None], -1)[..., 0]
    return (x, indices) if return_indices else x


def _pointed_at(outputs: list[Array], x: Array, **settings: Any) -> Any:
    if len(outputs) == 1:
        return outputs
    planes = x.reshape(x.shape[0] * x.shape[1], int(np.prod(x.shape[2:])))
    indices = outputs[1].reshape(len(planes), int(np.prod(outputs[1].shape[2:])))
    return outputs[0], np.take_along_axis(planes, indices, 1)


def _max_pool(rank: int) -> Operator:
    x = t(*_UNEVEN[rank], of=DISTINCT)
    samples = [
        call(t("B", 3, *_SIDES[rank], of=DISTINCT), kernel_size=2),
        call(t(2, 3, *[8 if rank < 3 else 4] * rank, of=DISTINCT), kernel_size=2, return_indices=True),
        call(x, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        call(x, kernel_size=2, stride=1, dilation=2),
    ]
    return exact(
        f"max_pool{rank}d",
        samples,
        _maxima,
        dtypes=FLOATS,
        edges=_MAX_EDGES,
        canonical=_pointed_at,
        module=f"MaxPool{rank}d",
    )


def _avg_pool(rank: int) -> Operator:
    x = t(*_UNEVEN[rank])
    samples = [
        call(t("B", 3, *_SIDES[rank]), kernel_size=2),
        call(x, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        call(x, kernel_size=3, stride=2, padding=1, count_include_pad=False),
    ]
    if rank > 1:
        samples.append(call(x, kernel_size=2, divisor_override=3))
    return Operator(
        f"avg_pool{rank}d",
        samples,
        _means,
        edges=_MEAN_EDGES,
        variants=BACKWARD | (OUT if rank > 1 else NONE),
        module=f"AvgPool{rank}d",
    )


def _adaptive_avg_pool(rank: int) -> Operator:
    samples = [call(t("B", 3, *_SIDES[rank]), output_size=(size,) * rank) for size in (1, 3)]
    samples.append(call(t(*_UNEVEN[rank]), output_size=(11, 2, 3)[:rank]))
    variants = BACKWARD | (OUT if rank > 1 else NONE)
    return Operator(
        f"adaptive_avg_pool{rank}d",
        samples,
        _means,
        edges=_MEAN_EDGES,
        variants=variants,
        module=f"AdaptiveAvgPool{rank}d",
    )


def _adaptive_max_pool(rank: int) -> Operator:
    samples = [
        call(t("B", 3, *_SIDES[rank], of=DISTINCT), output_size=(3,) * rank),
        call(t(*_UNEVEN[rank], of=DISTINCT), output_size=(4, 2, 3)[:rank], return_indices=True),
    ]
    name = f"adaptive_max_pool{rank}d"
    return exact(
        name, samples, _maxima, dtypes=FLOATS, edges=_MAX_EDGES, canonical=_pointed_at, module=f"AdaptiveMaxPool{rank}d"
    )


def _max_unpool(rank: int) -> Operator:
    shape = (2, 3, *[1] * (rank - 1), 4)
    samples = [call(t(*shape), unique_index(*shape, below=4 * 2**rank), kernel_size=2)]
    return exact(f"max_unpool{rank}d", samples, dtypes=FLOATS, module=f"MaxUnpool{rank}d")


OPERATORS = [
    *(
        make(rank)
        for make in (_max_pool, _avg_pool, _adaptive_avg_pool, _adaptive_max_pool, _max_unpool)
        for rank in (1, 2, 3)
    ),
    Operator(
        "lp_pool2d",
        [call(t("B", 3, "H", "H", of=POSITIVE), norm_type=2, kernel_size=2)],
        lambda x, norm_type, **window: _means(x**norm_type, divisor_override=1, **window) ** (1 / norm_type),
        variants=BACKWARD,
        edges=NORM_EDGES,
        module="LPPool2d",
    ),
]
