"""Rarer random operators, judged by their distribution as those of random.py are."""

import math
from typing import Any

import numpy as np

from npucompat.suite.declare import (
    DISTINCT,
    INPLACE,
    NONE,
    NONZERO,
    PROBABILITY,
    Array,
    Operator,
    call,
    literal,
    only,
    t,
)
from npucompat.suite.operators.random import follows, follows_coin, follows_normal, follows_whole
from npucompat.suite.operators.rare import SINGLE_AND_LONG, rare

_SHAPE = (40, 101)
_MANY = t(*_SHAPE, fixed=True)
# SELU tends to this value from above, and alpha dropout puts it in place of what it drops.
_SELU_LIMIT = -1.7580993408473766


def _all(value: float) -> Any:
    return literal(value, dtype="", shape=_SHAPE)


def _counts(draws: Array, shares: list[float]) -> str:
    """`shares` are the probabilities of 0, 1, 2 and so on."""
    steps = np.cumsum([0, *shares])
    return follows(draws, lambda x: steps[np.floor(x).astype(int) + 1], 0, len(shares) - 1)


def _dropped(kept: Any, dropped: Any, p: float, training: bool, by_channel: bool) -> str:
    """`kept` and `dropped` mark the elements that have the value of a kept or of a dropped one."""
    if by_channel:
        kept, dropped = (marks.reshape(*marks.shape[:2], -1).all(-1) for marks in (kept, dropped))
    if not (kept | dropped).all():
        return "a value is neither dropped nor rightly scaled, or only a part of its channel is dropped"
    return follows_coin(kept, 1 - p) if training else "" if kept.all() else "values were dropped outside training"


def _dropout(name: str, *sides: int, is_alpha: bool = False) -> Operator:
    def verify(outputs: list[Array], x: Array, p: float, training: bool) -> str:
        scale, shift, floor = 1.0, 0.0, 0.0
        if training and is_alpha:
            scale, floor = ((1 - p) * (1 + p * _SELU_LIMIT**2)) ** -0.5, _SELU_LIMIT
            shift = -scale * p * floor
        elif training:
            scale = 1 / (1 - p)
        kept, dropped = (np.isclose(outputs[0], one * scale + shift, 2.0**-10, 2.0**-16) for one in (x, floor))
        return _dropped(kept, dropped, p, training, by_channel=bool(sides))

    x = t(*_SHAPE, *sides, of=NONZERO, fixed=True)
    variants = INPLACE if is_alpha else NONE
    return rare(name, call(x, 0.25, True), call(x, 0.25, False), verify=verify, variants=variants)


def _gumbel_softmax(outputs: list[Array], logits: Array, tau: float = 1, hard: bool = False, dim: int = -1) -> str:
    """Whatever the temperature, each class is the largest as often as the softmax of the logits says."""
    if not np.allclose(outputs[0].sum(dim), 1, 2.0**-10) or (hard and not np.allclose(outputs[0].max(dim), 1)):
        return "the classes do not sum to 1, or the result is not one-hot"
    weights = np.exp(np.moveaxis(logits, dim, -1)[0])
    return _counts(outputs[0].argmax(dim), list(weights / weights.sum()))


def _low_rank(name: str, is_centred: bool) -> Operator:
    """With as many components as columns, the factors give the matrix back, whatever was drawn."""

    def verify(outputs: list[Array], x: Array, q: int) -> str:
        u, s, v = outputs
        # The bound leaves room for chips that multiply in float16.
        is_right = np.allclose(u * s @ v.T, x - x.mean(0) * is_centred, 0, 2.0**-4)
        return "" if is_right else "the factors do not give the matrix back"

    return rare(name, call(t(9, 3, fixed=True), q=3), verify=verify, variants=NONE)


def _fractional_max_pool(rank: int) -> Operator:
    """The call brings its own random numbers, so that it has one right result."""
    x, draws = t(2, 3, *[7] * rank, of=DISTINCT), t(2, 3, rank, of=PROBABILITY, fixed=True, grad=False)
    return rare(
        f"fractional_max_pool{rank}d",
        call(x, 2, output_size=3, _random_samples=draws),
        call(x, 3, output_ratio=(0.5,) * rank, return_indices=True, _random_samples=draws),
    )


def _drawing(name: str, verify: Any, *args: Any, **options: Any) -> Operator:
    return rare(name, call(*args), verify=lambda outputs, *_: verify(outputs[0]), **{"variants": NONE, **options})


def _filling(name: str, verify: Any, *args: Any) -> Operator:
    return _drawing(name, verify, _MANY, *args, variants=INPLACE, inplace_only=True)


_POISSON = [math.exp(-2.5) * 2.5**k / math.factorial(k) for k in range(40)]
_BINOMIAL = [math.comb(6, k) * 0.25**k * 0.75 ** (6 - k) for k in range(7)]

OPERATORS = [
    _filling("cauchy", lambda draws: follows(draws, lambda x: np.arctan((x + 1) / 2.5) / np.pi + 0.5), -1.0, 2.5),
    _filling("geometric", lambda draws: follows(draws, lambda x: 1 - 0.75 ** np.floor(x), 1), 0.25),
    _filling("log_normal", lambda draws: follows_normal([np.log(draws)], -1, 0.5), -1.0, 0.5),
    _drawing("poisson", lambda draws: _counts(draws, _POISSON), _all(2.5)),
    _drawing("binomial", lambda draws: _counts(draws, _BINOMIAL), _all(6), _all(0.25)),
    _drawing("_standard_gamma", lambda draws: follows(draws, lambda x: 1 - (1 + x) * np.exp(-x), 0), _all(2)),
    rare(
        "randint_like",
        call(_MANY, 2, 9),
        call(_MANY, 9),
        only(call(_MANY, literal(9, shape=(), host=True)), edge=True),
        verify=lambda outputs, like, *ends: follows_whole(outputs, *(0, *ends)[-2:]),
        dtypes=SINGLE_AND_LONG,
        variants=NONE,
    ),
    rare(
        "gumbel_softmax",
        call(literal(0, 1, -1, dtype="", shape=(4000, 3))),
        call(literal(*[0] * 1000, *[1] * 1000, dtype="", shape=(2, 1000)), tau=0.5, hard=True, dim=0),
        verify=_gumbel_softmax,
        variants=NONE,
    ),
    *(_dropout(f"dropout{rank}d", *(2, 1, 2)[:rank]) for rank in (1, 2, 3)),
    _dropout("alpha_dropout", is_alpha=True),
    _dropout("feature_alpha_dropout", 2, is_alpha=True),
    _low_rank("svd_lowrank", is_centred=False),
    _low_rank("pca_lowrank", is_centred=True),
    _fractional_max_pool(2),
    _fractional_max_pool(3),
]
