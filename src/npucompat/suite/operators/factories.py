"""Operators that make a tensor from numbers."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    DEVICE,
    FLOATS,
    NONE,
    NUMBERS,
    OUT,
    RELATIVE,
    SINGLE_AND_DOUBLE,
    Constant,
    Dtype,
    Operator,
    Sample,
    Scalar,
    call,
    exact,
    only,
    t,
)

_SHAPES = ((4, 5), (), (0, 3), (17,), (3, 1031))
_CHANNELS_LAST = {"memory_format": Constant("channels_last")}


def _made(*args: Any, **kwargs: Any) -> Sample:
    return call(*args, **kwargs, dtype=Dtype(), device=DEVICE)


def _window(name: str, formula: Any) -> Operator:
    return Operator(name, [_made(size) for size in (16, 2, 401)], lambda size: formula(size + 1)[:-1], slack=1.0)


def _uninitialised(name: str, samples: list[Sample], **options: Any) -> Operator:
    """Declares an operator whose values are free. Its shape and dtype are judged, and its strides are recorded."""
    usual: dict[str, Any] = {"variants": NONE, "edges": (), "verify": lambda *arguments, **keywords: ""}
    return exact(name, samples, **(usual | options))


OPERATORS = [
    exact("zeros", [_made(shape) for shape in _SHAPES], np.zeros, variants=OUT),
    exact("ones", [_made(shape) for shape in _SHAPES], np.ones, variants=OUT),
    exact("full", [_made((4, 5), Scalar(1.5)), *(_made(shape, 1) for shape in _SHAPES)], np.full, variants=OUT),
    exact("eye", [_made(4), _made(3, 17), _made(33, 2), _made(0)], np.eye, variants=OUT),
    _uninitialised("empty", [*map(_made, _SHAPES), _made((2, 3, 4, 5), **_CHANNELS_LAST)]),
    _uninitialised("empty_strided", [_made((4, 5), (1, 4)), _made((4, 5), (12, 2))]),
    _uninitialised("empty_like", [call(t(...)), call(t(2, 3, 4, 5), **_CHANNELS_LAST)]),
    exact("zeros_like", [call(t(...))], np.zeros_like, variants=NONE, edges=("special",)),
    exact("ones_like", [call(t(...))], np.ones_like, variants=NONE, edges=("special",)),
    exact("full_like", [call(t(...), Scalar(1.5))], np.full_like, variants=NONE, edges=()),
    Operator(
        "arange",
        [
            _made(17),
            _made(3, 100, 7),
            _made(9, 2, -2),
            _made(0),
            only(_made(-1, 2.5, 0.25), FLOATS),
            only(_made(70_001), (*SINGLE_AND_DOUBLE, "int32", "bfloat16")),
        ],
        np.arange,
        NUMBERS,
        OUT,
        RELATIVE,
    ),
    Operator(
        "range",
        [_made(1, 9, 2), _made(0, 64)],
        lambda start, end, step=1: np.arange(start, end + 1, step),
        (*FLOATS, "int32"),
        OUT,
        RELATIVE,
    ),
    Operator(
        "linspace", [_made(-1, 3, 17), _made(2, -5, 1), _made(0, 1, 0), _made(0.5, 9, 1031)], np.linspace, variants=OUT
    ),
    Operator("logspace", [_made(-1, 2, 13), _made(0, 8, 33, base=2.0)], np.logspace, variants=OUT),
    exact(
        "tril_indices",
        [_made(4, 5), _made(5, 3, -1)],
        lambda n, m, k=0: np.array(np.tril_indices(n, k, m)),
        dtypes=("int64", "int32"),
        variants=NONE,
    ),
    exact(
        "triu_indices",
        [_made(4, 5), _made(5, 3, 1)],
        lambda n, m, k=0: np.array(np.triu_indices(n, k, m)),
        dtypes=("int64", "int32"),
        variants=NONE,
    ),
    _window("hann_window", np.hanning),
    _window("hamming_window", np.hamming),
    _window("bartlett_window", np.bartlett),
    _window("blackman_window", np.blackman),
]
