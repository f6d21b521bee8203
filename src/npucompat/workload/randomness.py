"""Judges a recorded random call by the distribution that its own arguments ask for.

Each judge takes the result and its dtype, then the call's arguments as torch names them. It returns what is wrong.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npucompat.suite import values
from npucompat.suite.cases import Tensor
from npucompat.suite.dtypes import FORMATS, Array, rounded
from npucompat.suite.operators.formulas import erfc

_FALSE_ALARM_RATE = 1e-9
# A generator that computes in bfloat16 moves the distribution function by less than this.
_ROUNDING = 2.0**-7
_MOST_DRAWS = 2**16
Judge = Callable[..., str]


def _spacing(x: Array, dtype: str) -> Any:
    bits, lowest, _ = FORMATS[dtype]
    return np.maximum(np.abs(x), 2.0**lowest) * 2.0**-bits


def _evenly_spread(below: Array, above: Array, slack: float = 0) -> str:
    """Takes the distribution function on either side of each draw. The bound is Dvoretzky, Kiefer and Wolfowitz's."""
    if not np.all((above > 0) & (below < 1)):
        return "a value was drawn that the distribution does not have"
    count = below.size
    ranks = np.arange(count) / count
    gap = max((np.sort(below, None) - ranks).max(), (ranks + 1 / count - np.sort(above, None)).max())
    limit = math.sqrt(math.log(2 / _FALSE_ALARM_RATE) / (2 * count)) + _ROUNDING + slack
    return f"the distribution function is off by {gap:.3f}; chance explains {limit:.3f}" if gap > limit else ""


def _follows(draws: Array, dtype: str, cdf: Callable[..., Any], *parameters: Any, slack: float = 0) -> str:
    """Judges a sample of the draws, which holds their extremes. An empty dtype stands for whole numbers."""
    if not draws.size:
        return ""
    # An odd step visits every lane of a vector.
    step = draws.size // _MOST_DRAWS | 1
    indices = np.union1d(np.arange(0, draws.size, step), [draws.argmin(), draws.argmax()])
    x, *own = (np.broadcast_to(one, draws.shape).flat[indices].astype(np.float64) for one in (draws, *parameters))
    if dtype:
        return _evenly_spread(cdf(x - _spacing(x, dtype), *own), cdf(x + _spacing(x, dtype), *own), slack)
    return _evenly_spread(cdf(x - 1, *own), np.where(x % 1 == 0, cdf(x, *own), 0))


def _uniform(draws: Array, dtype: str, low: float = 0, high: float = 1) -> str:
    # torch turns a draw that rounds to the upper end into the lower one.
    slack = _spacing(np.array(high), dtype) / np.float64(high - low)
    return _follows(draws, dtype, lambda x: (x - low) / (high - low), slack=slack)


def _uniform_(draws: Array, dtype: str, tensor: Any, a: float = 0, b: float = 1, **named: Any) -> str:
    return _uniform(draws, dtype, named.get("from", a), named.get("to", b))


def _kaiming(
    draws: Array,
    dtype: str,
    tensor: Any,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    **_: Any,
) -> str:
    gains = {"tanh": 5 / 3, "relu": 2**0.5, "leaky_relu": (2 / (1 + a * a)) ** 0.5, "selu": 0.75}
    fan = math.prod(draws.shape[2:]) * draws.shape[mode == "fan_in"]
    bound = gains.get(nonlinearity, 1) * math.sqrt(3 / max(fan, 1))
    return _uniform(draws, dtype, -bound, bound)


def _normal(draws: Array, dtype: str, mean: Any = 0, std: Any = 1, *size: Any, **_: Any) -> str:
    return _follows(draws, dtype, lambda x, mean, std: erfc((mean - x) / std / 2**0.5) / 2, mean, std)


def _exponential(draws: Array, dtype: str, tensor: Any, lambd: float = 1, **_: Any) -> str:
    return _follows(draws, dtype, lambda x: -np.expm1(-lambd * x))


def _whole(draws: Array, dtype: str, *args: Any, **named: Any) -> str:
    """The numbers among the arguments are the ends, or only the upper one."""
    ends = [one for one in (*args, *map(named.get, ("low", "from", "high", "to"))) if isinstance(one, int)]
    open_ended = not ends or named.get("to", 0) is None or any(one is None for one in args)
    if open_ended and dtype in FORMATS:
        ends.append(2 ** (FORMATS[dtype][0] + 1) + 1)
    elif open_ended:
        ends.append(2 if dtype == "bool" else int(np.iinfo(dtype).max) + 1)
    low, high = (0, *ends)[-2:]
    return _follows(draws, "", lambda x: (x - low + 1) / (high - low))


def _coin(draws: Array, p: Any) -> str:
    return _follows(draws, "", lambda x, p: np.where(x < 0, 0, np.where(x < 1, 1 - p, 1)), p)


def _permutation(draws: Array, dtype: str, n: int, **_: Any) -> str:
    if not np.array_equal(np.sort(draws), np.arange(n)):
        return "not a permutation"
    # Drawing without replacement keeps closer to the distribution than the bound assumes.
    return _whole(draws[: n // 2], "int64", n)


def _multinomial(draws: Array, dtype: str, input: Array, num_samples: int, replacement: bool = False, **_: Any) -> str:
    if draws.min() < 0 or draws.max() >= input.shape[-1] or not np.take_along_axis(input, draws, -1).all():
        return "a class with no weight was drawn"
    if not replacement:
        if not np.diff(np.sort(draws)).all():
            return "a class was drawn twice"
        draws = draws[..., :1]
    shares = input / input.sum(-1, keepdims=True)
    above = np.take_along_axis(shares.cumsum(-1), draws, -1)
    return _evenly_spread(above - np.take_along_axis(shares, draws, -1), above)


def _dropout(result: Array, dtype: str, input: Array, p: float = 0.5, *flags: Any, together: int = 0, **_: Any) -> str:
    """The last `together` dimensions are kept or dropped as one."""
    dims = tuple(range(-together, 0))
    kept = (result != 0).any(dims, keepdims=True)
    expected = input * kept / (1 - p) if p < 1 else input * 0
    if not np.all(np.abs(result - expected) <= 2 * _spacing(expected, dtype) + np.abs(expected) * 2.0**-20):
        return "the kept values are not the input times 1 / (1 - p)"
    # A zero of the input does not show whether it was dropped.
    return _coin(kept[(input != 0).any(dims, keepdims=True)], 1 - p)


DROPOUTS: dict[str, Judge] = {
    "dropout": _dropout,
    "native_dropout": _dropout,
    **{f"dropout{rank}d": partial(_dropout, together=rank) for rank in (1, 2, 3)},
}
# Each judge stands under the function's own name.
JUDGES: dict[str, Judge] = {
    **dict.fromkeys(("rand", "rand_like"), lambda draws, dtype, *_, **__: _uniform(draws, dtype)),
    **dict.fromkeys(("randn", "randn_like"), lambda draws, dtype, *_, **__: _normal(draws, dtype)),
    **dict.fromkeys(("randint", "randint_like", "random_"), _whole),
    "uniform_": _uniform_,
    "kaiming_uniform_": _kaiming,
    "normal": _normal,
    "normal_": lambda draws, dtype, tensor, *args, **named: _normal(draws, dtype, *args, **named),
    "exponential_": _exponential,
    "bernoulli": lambda draws, dtype, input, p=None, **_: _coin(draws, input if p is None else p),
    "bernoulli_": lambda draws, dtype, tensor, p=0.5, **_: _coin(draws, p),
    "randperm": _permutation,
    "multinomial": _multinomial,
    **DROPOUTS,
}


def judge_result(judge: Judge, dtype: str, outputs: list[Array], *args: Any, **kwargs: Any) -> str:
    return judge(outputs[0], dtype, *args, **kwargs)


def judge_gradient(
    judge: Judge, dtype: str, seed: str, grads: list[Array], input: Array, *args: Any, **kwargs: Any
) -> str:
    """Dropout does to `grad_output` what it does to its input."""
    grad_output = values.ordinary(values.generator(seed + values.GRAD_OUTPUT_SEED), Tensor(input.shape), dtype)
    return judge(grads[0], dtype, rounded(grad_output, dtype), *args, **kwargs)
