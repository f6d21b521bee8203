"""Random operators, judged by their distribution. Each test rejects a right generator once in 10^9 runs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npucompat.suite import programs
from npucompat.suite.declare import (
    DEVICE,
    EVERY_VARIANT,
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
    exact,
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
_LEAST_HALF = 2.0**-24


def follows(draws: Array, cdf: Callable[[Array], Any], low: float = -math.inf, high: float = math.inf) -> str:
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
    repeats = half > 1000 and len(values) > 1 and np.array_equal(draws[:half], draws[half:])
    return "the second half repeats the first" if repeats else ""


def _uniform(outputs: list[Array], like: Any, low: float = 0, high: float = 1) -> str:
    return follows(outputs[0], lambda x: (x - low) / (high - low), low, high)


def follows_normal(outputs: list[Array], mean: Any = 0, std: Any = 1, size: Any = None) -> str:
    return follows((outputs[0] - mean) / std, lambda x: erfc(-x / math.sqrt(2)) / 2)


def follows_whole(outputs: list[Array], low: int, high: int, *shape: Any) -> str:
    return follows(outputs[0], lambda x: (np.floor(x) - low + 1) / (high - low), low, high - 1)


def _whole_fill(outputs: list[Array], like: Array, *span: int | None) -> str:
    """Without an upper end, `random_` takes that of the dtype. Only uint8 makes such a call."""
    low, high = span if len(span) == 2 else (0, *span, None)[:2]
    return follows_whole(outputs, low or 0, high or 256)


def follows_coin(draws: Array, p: float) -> str:
    return follows(draws, lambda x: np.where(x < 0, 0, np.where(x < 1, 1 - p, 1)), 0, 1)


def _dropout(outputs: list[Array], x: Array, p: float, train: bool | None) -> str:
    kept = outputs[0] != 0
    train = train is None or train
    scale = 1 / (1 - p) if train and p < 1 else 1
    if not np.allclose(outputs[0][kept], x[kept] * scale, rtol=2.0**-7, atol=0):
        return "the kept values are not the input times 1 / (1 - p)"
    if train:
        return follows_coin(kept, 1 - p)
    return "" if kept.all() else "values were dropped outside training"


def _multinomial(outputs: list[Array], weights: Array, count: int, replacement: bool = False) -> str:
    draws = outputs[0]
    if weights.ndim > 1:
        rows = (_multinomial([own], row, count, replacement) for own, row in zip(draws, weights, strict=True))
        return next(filter(None, rows), "")
    if draws.min() < 0 or draws.max() >= len(weights) or (weights[draws] == 0).any():
        return "a class with no weight was drawn"
    if not replacement:
        return "" if len(np.unique(draws)) == count else "a class was drawn twice"
    steps = np.append(0, np.cumsum(weights) / weights.sum())
    return follows(draws, lambda x: steps[np.floor(x).astype(int) + 1])


def _exponential(outputs: list[Array], like: Array, rate: float) -> str:
    """A zero is rare even in float16. Samplers divide by these draws, so each zero is a wrong token."""
    zeros, likely = int(np.count_nonzero(outputs[0] == 0)), outputs[0].size * rate * _LEAST_HALF
    if zeros and likely**zeros / math.factorial(min(zeros, 99)) < _FALSE_ALARM_RATE:
        return f"{zeros} of {outputs[0].size} draws are 0"
    return follows(outputs[0], lambda x: -np.expm1(-rate * x), 0)


def _randperm(outputs: list[Array], size: int) -> str:
    if not np.array_equal(np.sort(outputs[0]), np.arange(size)):
        return "not a permutation"
    rising = np.mean(np.diff(outputs[0]) > 0)
    return "" if abs(rising - 0.5) < 0.1 else f"{rising:.0%} of the neighbours are in order"


def _random(name: str, samples: list[Sample], verify: Callable[..., str], variants: Any, **options: Any) -> Operator:
    return Operator(name, samples, variants=variants, verify=verify, edges=(), **options)


def _filling(name: str, samples: list[Sample], verify: Callable[..., str], **options: Any) -> Operator:
    return _random(name, samples, verify, INPLACE, inplace_only=True, **options)


def _once(*samples: Sample, dtype: str = "float32", variants: Any = EVERY_VARIANT) -> list[Sample]:
    return [only(sample, (dtype,), variants) for sample in samples]


_SPREADS, _KEPT = t(*_SHAPE, of=POSITIVE, fixed=True), t(*_SHAPE, of=NONZERO, fixed=True)
_CHANCES = literal(0.25, dtype="", shape=_SHAPE)
_HERE = {"dtype": Dtype(), "device": DEVICE}
_WEIGHTS = literal(1, 0, 3, 0.5, 2, dtype="")

# Each is a function, and then its arguments. The name of a method ends in an underscore.
_SEEDED = [
    *(call(name, (64,), **_HERE) for name in ("rand", "randn")),
    *(call("randint", *span, (64,), **_HERE) for span in ((99,), (2, 99))),
    call("randperm", 64, **_HERE),
    *(call("normal", mean, std) for mean, std in ((_MANY, 1.5), (_MANY, _SPREADS), (1.5, _SPREADS))),
    call("normal", 1.5, 2.5, (64,), **_HERE),
    *(call(name, *operands) for name in ("bernoulli", "bernoulli_") for operands in ((_CHANCES,), (_MANY, 0.25))),
    call("bernoulli_", _MANY, _CHANCES),
    call("multinomial", _WEIGHTS, 64, True),
    *(call(name, _MANY) for name in ("normal_", "uniform_", "exponential_")),
    *(call("random_", _MANY, *span) for span in ((), (99,), (2, 99))),
]

OPERATORS = [
    exact(
        "generator",
        [only(sample, variants=NONE) for sample in _SEEDED],
        program=programs.seeded,
        dtypes=("float32",),
        edges=(),
    ),
    _random("rand", [call(_SHAPE, **_HERE)], _uniform, OUT),
    _random("randn", [call(_SHAPE, **_HERE)], lambda outputs, shape: follows_normal(outputs), OUT),
    _random(
        "randint",
        [call(2, 9, _SHAPE, **_HERE), *_once(call(9, _SHAPE, **_HERE), call(-9, -2, _SHAPE, **_HERE), dtype="int32")],
        lambda outputs, *span: follows_whole(outputs, *(0, *span)[-3:]),
        OUT,
        dtypes=("int64", "int32", "uint8", "float32"),
    ),
    _random("randperm", [call(1031, **_HERE)], _randperm, OUT, dtypes=("int64", "int32", "float32")),
    _random("rand_like", [call(_MANY)], _uniform, NONE),
    _random("randn_like", [call(_MANY)], lambda outputs, like: follows_normal(outputs), NONE),
    _random(
        "normal",
        [
            only(call(_MANY, 1.5), variants=OUT),
            only(call(_MANY, _SPREADS), variants=OUT),
            *_once(
                call(-1.0, _SPREADS), call(-1.0, 2.5, _SHAPE, **_HERE), call(_MANY, t(101, of=POSITIVE, fixed=True))
            ),
        ],
        follows_normal,
        OUT,
    ),
    _filling(
        "normal_",
        [call(_MANY, -1.0, 2.5)],
        lambda outputs, like, mean, std: follows_normal(outputs, mean, std),
        path="torch.Tensor.normal_",
    ),
    _random(
        "bernoulli",
        [call(_CHANCES), *_once(call(_MANY, 0.75), variants=NONE)],
        lambda outputs, like, p=0.25: follows_coin(outputs[0], p),
        OUT,
        takes_any_out=True,
    ),
    _filling(
        "bernoulli_",
        [call(_MANY, 0.75), *_once(call(_MANY, _CHANCES), call(_MANY, 0.0), call(_MANY, 1.0))],
        lambda outputs, like, p: follows_coin(outputs[0], np.max(p)),
        path="torch.Tensor.bernoulli_",
    ),
    _random(
        "multinomial",
        [
            call(_WEIGHTS, 4000, replacement=True),
            call(_WEIGHTS, 4),
            *_once(call(literal(1, 0, 3, 0, 2, 1, dtype="", shape=(2, 3)), 2)),
        ],
        _multinomial,
        OUT,
    ),
    _random(
        "dropout",
        [
            *(call(_KEPT, 0.25, train) for train in (True, False)),
            *_once(call(_KEPT, 0.0, True), call(_KEPT, 1.0, True)),
        ],
        _dropout,
        INPLACE,
    ),
    _random(
        "native_dropout",
        [
            call(_KEPT, 0.25, True),
            *_once(*(call(_KEPT, *how) for how in ((0.25, False), (0.25, None), (0.0, True), (1.0, True)))),
        ],
        _dropout,
        NONE,
        outputs=(0,),
    ),
    _filling("uniform", [call(_MANY, -1.0, 3.0)], _uniform),
    _filling(
        "random",
        [
            call(_MANY, 2, 9),
            *_once(call(_MANY, 9), call(_MANY, -9, -2)),
            *_once(call(_MANY), call(_MANY, 200, None), dtype="uint8"),
        ],
        _whole_fill,
        dtypes=(*FLOATS, "int64", "int32", "uint8"),
    ),
    _filling(
        "exponential",
        [call(_MANY, 2.0), only(call(t(2**16, fixed=True), 1.0), ("float16", "bfloat16"))],
        _exponential,
    ),
]
