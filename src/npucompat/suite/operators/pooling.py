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

_MAX_EDGES = ("nan", "inf", "near-overflow", "ties")
_SIDES = {1: ("H",), 2: ("H", "H"), 3: ("D", "D", "D")}
_UNEVEN = {1: (2, 3, 9), 2: (2, 3, 9, 7), 3: (1, 2, 5, 7, 6)}


def _pointed_at(outputs: list[Array], x: Array, **settings: Any) -> Any:
    if len(outputs) == 1:
        return outputs
    planes = x.reshape(x.shape[0] * x.shape[1], int(np.prod(x.shape[2:])))
    places = outputs[1].reshape(len(planes), int(np.prod(outputs[1].shape[2:])))
    return outputs[0], np.take_along_axis(planes, places, 1)


def _max_pool(rank: int) -> Operator:
    x = t(*_UNEVEN[rank], of=DISTINCT)
    samples = [
        call(t("B", 3, *_SIDES[rank], of=DISTINCT), kernel_size=2),
        call(t(2, 3, *[8 if rank < 3 else 4] * rank, of=DISTINCT), kernel_size=2, return_indices=True),
        call(x, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        call(x, kernel_size=2, stride=1, dilation=2),
    ]
    return exact(
        f"max_pool{rank}d", samples, dtypes=FLOATS, edges=_MAX_EDGES, canonical=_pointed_at, module=f"MaxPool{rank}d"
    )


def _avg_pool(rank: int) -> Operator:
    x = t(*_UNEVEN[rank])
    samples = [
        call(t("B", 3, *_SIDES[rank]), kernel_size=2),
        call(x, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        call(x, kernel_size=3, stride=2, padding=1, count_include_pad=False),
        *([call(x, kernel_size=2, divisor_override=3)] if rank > 1 else []),
    ]
    return Operator(
        f"avg_pool{rank}d", samples, variants=BACKWARD | (OUT if rank > 1 else NONE), module=f"AvgPool{rank}d"
    )


def _adaptive_avg_pool(rank: int) -> Operator:
    samples = [call(t("B", 3, *_SIDES[rank]), output_size=(size,) * rank) for size in (1, 3)]
    samples.append(call(t(*_UNEVEN[rank]), output_size=(11, 2, 3)[:rank]))
    variants = BACKWARD | (OUT if rank > 1 else NONE)
    return Operator(f"adaptive_avg_pool{rank}d", samples, variants=variants, module=f"AdaptiveAvgPool{rank}d")


def _adaptive_max_pool(rank: int) -> Operator:
    samples = [
        call(t("B", 3, *_SIDES[rank], of=DISTINCT), output_size=(3,) * rank),
        call(t(*_UNEVEN[rank], of=DISTINCT), output_size=(4, 2, 3)[:rank], return_indices=True),
    ]
    name = f"adaptive_max_pool{rank}d"
    return exact(
        name, samples, dtypes=FLOATS, edges=_MAX_EDGES, canonical=_pointed_at, module=f"AdaptiveMaxPool{rank}d"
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
        variants=BACKWARD,
        edges=("nan",),
        module="LPPool2d",
    ),
]
