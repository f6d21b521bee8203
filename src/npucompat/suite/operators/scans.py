"""Running sums, products and extremes."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    DISTINCT,
    EVERY_DIM,
    EVERY_VARIANT,
    NONZERO,
    OUT,
    REAL,
    Array,
    Domain,
    Operator,
    Sample,
    call,
    exact,
    t,
)


def _calls(of: Domain | None = None, long: str = "K") -> list[Sample]:
    return [
        call(t("N", long, of=of), dim=-1),
        call(t("J", "M", of=of), dim=0),
        call(t(2, 3, 4, 5, of=of), dim=EVERY_DIM),
    ]


def _running(name: str, function: Any) -> Operator:
    def formula(x: Array, dim: int) -> Any:
        best = function.accumulate(x, dim)
        indices = np.indices(x.shape)[dim]
        return best, np.maximum.accumulate(np.where((x == best) | (x != x), indices, 0), dim)

    def chosen(outputs: list[Array], x: Array, dim: int) -> Any:
        return outputs[0], np.take_along_axis(x, outputs[1], dim), outputs[1] <= np.indices(x.shape)[dim]

    return exact(name, _calls(DISTINCT, "J"), formula, dtypes=REAL, variants=OUT | BACKWARD, canonical=chosen)


OPERATORS = [
    Operator(
        "cumsum",
        _calls(),
        lambda x, dim: np.cumsum(x, dim),
        ALL,
        EVERY_VARIANT,
        edges=("tiny", "large", "large-mean", "nan", "inf", "extremes"),
        takes_any_out=True,
    ),
    Operator(
        "cumprod",
        [call(t("N", "S", of=NONZERO), dim=-1), call(t(2, 3, 4, of=NONZERO), dim=EVERY_DIM)],
        lambda x, dim: np.cumprod(x, dim),
        ALL,
        EVERY_VARIANT,
        edges=("nan", "inf", "zeros", "ties"),
        takes_any_out=True,
    ),
    Operator(
        "logcumsumexp",
        _calls(long="J"),
        lambda x, dim: np.logaddexp.accumulate(x, dim),
        variants=OUT | BACKWARD,
        edges=("large", "large-mean", "zeros", "nan", "masked", "inf", "near-overflow"),
        slack=1.0,
    ),
    _running("cummax", np.maximum),
    _running("cummin", np.minimum),
    Operator(
        "diff",
        [call(t("N", "M")), call(t(3, 4, 5), n=2, dim=EVERY_DIM)],
        lambda x, n=1, dim=-1: np.diff(x, n, dim),
        REAL,
        OUT | BACKWARD,
    ),
]
