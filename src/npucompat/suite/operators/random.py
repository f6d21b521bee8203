"""Random operators, judged by their distribution. Each test rejects a right generator once in 10^9 runs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npucompat.suite.declare import (
    DEVICE,
    FLOATS,
    INPLACE,
    NONE,
    NONZERO,
    OUT,
    POSITIVE,
    Array,
    Dtype,
    Operator,
    Sample,
    call,
    literal,
    only,
    t,
)
from npucompat.suite.operators.formulas import erfc

_SHAPE = (40, 101)
_MANY = t(*_SHAPE, fixed=True)
_FALSE_ALARM_RATE = 1e-9
# Rounding to bfloat16 moves a sample's distribution function by less than this.
_ROUNDING = 2.0**-7


def _follows(draws: Array, cdf: Callable[[Array], Any], low: float = -math.inf, high: float = math.inf) -> str:
    """Tests draws by the Dvoretzky-Kiefer-Wolfowitz bound, which also holds for discrete distributions."""
    draws = draws.reshape(-1).astype(np.float64)
    if not draws.size:
        return ""
    if not np.all((draws >= low) & (draws <= high) & np.isfinite(draws)):
        return f"a value lies outside [{low}, {high}]"
    values, counts = np.unique(draws, return_counts=True)
    shares = np.cumsum(counts) / len(draws)
    below = cdf(values - 2.0**-20) - (shares - counts / len(draws))
    gap = max(np.abs(shares - cdf(values)).max(), np.abs(below).max())
    limit = math.sqrt(math.log(2 / _FALSE_ALARM_RATE) / (2 * len(draws))) + _ROUNDING
    if gap > limit:
        return f"the distribution function is off by {gap:.3f}; chance explains {limit:.3f}"
    half = len(draws) // 2
    return "the second half repeats the first" if half > 1000 and np.array_equal(draws[:half], draws[half:]) else ""


def _uniform(outputs: list[Array], like: Any, low: float = 0, high: float = 1) -> str:
    return _follows(outputs[0], lambda x: (x - low) / (high - low), low, high)


def _normal(outputs: list[Array], mean: Any = 0, std: Any = 1) -> str:
    return _follows((outputs[0] - mean) / std, lambda x: erfc(-x / math.sqrt(2)) / 2)


def _whole(outputs: list[Array], low: int, high: int, *shape: Any) -> str:
    return _follows(outputs[0], lambda x: (np.floor(x) - low + 1) / (high - low), low, high - 1)


def _coin(draws: Array, p: float) -> str:
    return _follows(draws, lambda x: np.where(x < 0, 0, np.where(x < 1, 1 - p, 1)), 0, 1)


def _dropout(outputs: list[Array], x: Array, p: float, train: bool) -> str:
    kept = outputs[0] != 0
    scale = 1 / (1 - p) if train else 1
    if not np.allclose(outputs[0][kept], x[kept] * scale, rtol=2.0**-7, atol=0):
        return "the kept values are not the input times 1 / (1 - p)"
    if train:
        return _coin(kept, 1 - p)
    return "" if kept.all() else "values were dropped outside training"


def _multinomial(outputs: list[Array], weights: Array, count: int, replacement: bool = False) -> str:
    draws = outputs[0]
    if draws.min() < 0 or draws.max() >= len(weights) or (weights[draws] == 0).any():
        return "a class with no weight was drawn"
    if not replacement:
        return "" if len(np.unique(draws)) == count else "a class was drawn twice"
    steps = np.append(0, np.cumsum(weights) / weights.sum())
    return _follows(draws, lambda x: steps[np.floor(x).astype(int) + 1])


def _randperm(outputs: list[Array], size: int) -> str:
    if not np.array_equal(np.sort(outputs[0]), np.arange(size)):
        return "not a permutation"
    rising = np.mean(np.diff(outputs[0]) > 0)
    return "" if abs(rising - 0.5) < 0.1 else f"{rising:.0%} of the neighbours are in order"


def _random(name: str, samples: list[Sample], verify: Callable[..., str], variants: Any, **options: Any) -> Operator:
    return Operator(name, samples, variants=variants, verify=verify, edges=(), **options)


def _filling(name: str, samples: list[Sample], verify: Callable[..., str], **options: Any) -> Operator:
    return _random(name, samples, verify, INPLACE, inplace_only=True, **options)


_HERE = {"dtype": Dtype(), "device": DEVICE}
_WEIGHTS = literal(1, 0, 3, 0.5, 2, dtype="")

OPERATORS = [
    _random("rand", [call(_SHAPE, **_HERE)], _uniform, OUT),
    _random("randn", [call(_SHAPE, **_HERE)], lambda outputs, shape: _normal(outputs), OUT),
    _random("randint", [call(2, 9, _SHAPE, **_HERE)], _whole, OUT, dtypes=("int64", "int32", "uint8", "float32")),
    _random("randperm", [call(1031, **_HERE)], _randperm, OUT, dtypes=("int64", "int32", "float32")),
    _random("rand_like", [call(_MANY)], _uniform, NONE),
    _random("randn_like", [call(_MANY)], lambda outputs, like: _normal(outputs), NONE),
    _random(
        "normal",
        [only(call(_MANY, 1.5), variants=OUT), only(call(_MANY, t(*_SHAPE, of=POSITIVE, fixed=True)), variants=OUT)],
        _normal,
        OUT,
    ),
    _filling(
        "normal_",
        [call(_MANY, -1.0, 2.5)],
        lambda outputs, like, mean, std: _normal(outputs, mean, std),
        path="torch.Tensor.normal_",
    ),
    _random(
        "bernoulli",
        [call(literal(0.25, dtype="", shape=_SHAPE))],
        lambda outputs, p: _coin(outputs[0], 0.25),
        OUT,
        takes_any_out=True,
    ),
    _filling(
        "bernoulli_", [call(_MANY, 0.75)], lambda outputs, like, p: _coin(outputs[0], p), path="torch.Tensor.bernoulli_"
    ),
    _random("multinomial", [call(_WEIGHTS, 4000, replacement=True), call(_WEIGHTS, 4)], _multinomial, OUT),
    _random(
        "dropout", [call(t(*_SHAPE, of=NONZERO, fixed=True), 0.25, train) for train in (True, False)], _dropout, INPLACE
    ),
    _random(
        "native_dropout",
        [call(t(*_SHAPE, of=NONZERO, fixed=True), 0.25, True)],
        _dropout,
        NONE,
        outputs=(0,),
    ),
    _filling("uniform", [call(_MANY, -1.0, 3.0)], _uniform),
    _filling(
        "random",
        [call(_MANY, 2, 9)],
        lambda outputs, like, *span: _whole(outputs, *span),
        dtypes=(*FLOATS, "int64", "int32"),
    ),
    _filling(
        "exponential",
        [call(_MANY, 2.0)],
        lambda outputs, like, rate: _follows(outputs[0], lambda x: -np.expm1(-rate * x), 0),
    ),
]
