"""Reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    COMPLEX,
    DISTINCT,
    EVERY_DIM,
    EVERY_VARIANT,
    FLOATS,
    INTEGERS,
    NONE,
    NUMBERS,
    OUT,
    REAL,
    SINGLE_AND_DOUBLE,
    Array,
    Domain,
    Dtype,
    Operator,
    Sample,
    call,
    exact,
    only,
    t,
)
from npucompat.suite.operators.formulas import NORM_EDGES, SUM_EDGES, axes

_SUM_EDGES = (*SUM_EDGES, "ties")
_ORDER_EDGES = ("special", "nan", "inf", "near-overflow", "ties", "extremes")
_NEAR_ONE = Domain("nonzero", 0.96875, 1.03125)
_BITS = Domain("whole", 0, 2)
_LOW_PRECISION = ("float16", "bfloat16")


def _calls(of: Domain | None = None, *, whole: Any = ~OUT, several: bool = True, long: str = "K") -> list[Sample]:
    """Reduces the inner, the outer and every dimension. `whole` has the variants of the form without `dim`."""
    calls = [
        call(t("N", long, of=of), dim=-1),
        call(t(long, "M", of=of), dim=0),
        call(t(2, 3, 4, 5, of=of), dim=EVERY_DIM),
        call(t(3, 4, 5, of=of), dim=1, keepdim=True),
        only(call(t(4, 5, of=of)), variants=whole),
        only(call(t(3, 1037, of=of)), variants=whole & ~BACKWARD),
    ]
    return [*calls, call(t(2, 3, 4, 5, of=of), dim=(0, 2))] if several else calls


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, axis=axes(x, dim), keepdims=keepdim)


def _variance(x: Array, dim: Any = None, keepdim: bool = False, correction: float = 1) -> Any:
    return np.var(x, axes(x, dim), ddof=correction, keepdims=keepdim)


def _deviation(x: Array, **options: Any) -> Any:
    return np.sqrt(_variance(x, **options))


def _with_mean(spread: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, correction=1, **where: (spread(x, correction=correction, **where), _along(np.mean)(x, **where))


def _extreme(value: Callable[..., Any], index: Callable[..., Any]) -> Callable[..., Any]:
    # torch promises the first of several equal extremes, as numpy does.
    return lambda x, **where: (_along(value)(x, **where), _along(index)(x, **where)) if where else value(x)


def _norm(x: Array, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    sizes = np.abs(x)
    if ord in (np.inf, -np.inf, 0):
        limiting: dict[float, Any] = {np.inf: np.max, -np.inf: np.min, 0: np.count_nonzero}
        return _along(limiting[ord])(sizes, dim, keepdim)
    return _along(np.sum)(sizes**ord, dim, keepdim) ** (1 / ord)


_SPREAD = [*_calls(), call(t(3, 35), dim=1, correction=0), call(t(3, 35), dim=0, correction=1.5)]

OPERATORS = [
    Operator(
        "sum",
        [
            *_calls(),
            only(call(t(...)), variants=~OUT),
            only(call(t(3, 35), dim=1, dtype=Dtype("float32")), _LOW_PRECISION),
        ],
        _along(np.sum),
        ALL,
        OUT | BACKWARD,
        edges=(*_SUM_EDGES, "extremes"),
        takes_any_out=True,
    ),
    Operator(
        "mean",
        [*_calls(), only(call(t(...)), variants=~OUT)],
        _along(np.mean),
        FLOATS + COMPLEX,
        OUT | BACKWARD,
        edges=(*_SUM_EDGES, "sum-overflows"),
    ),
    Operator("nansum", _calls(), _along(np.nansum), (*FLOATS, "int32"), OUT | BACKWARD, edges=_SUM_EDGES),
    Operator("nanmean", _calls(), _along(np.nanmean), FLOATS, OUT | BACKWARD, edges=_SUM_EDGES),
    Operator(
        "prod",
        _calls(_NEAR_ONE, several=False, long="S"),
        _along(np.prod),
        ALL,
        OUT | BACKWARD,
        edges=("nan", "inf", "zeros", "ties"),
        takes_any_out=True,
    ),
    Operator("var", _SPREAD, _variance, FLOATS + COMPLEX, OUT | BACKWARD),
    Operator("std", _SPREAD, _deviation, FLOATS + COMPLEX, OUT | BACKWARD, edges=NORM_EDGES),
    Operator("var_mean", _SPREAD, _with_mean(_variance), FLOATS + COMPLEX, BACKWARD),
    Operator("std_mean", _SPREAD, _with_mean(_deviation), FLOATS + COMPLEX, BACKWARD, edges=NORM_EDGES),
    Operator(
        "linalg.vector_norm",
        [*_calls(whole=EVERY_VARIANT), *(call(t(3, 35), ord=p, dim=1) for p in (0, 1, 2.5, np.inf, -np.inf))],
        _norm,
        FLOATS + COMPLEX,
        OUT | BACKWARD,
        edges=(*_SUM_EDGES, "squares-overflow"),
    ),
    Operator(
        "norm",
        [call(t("N", "K"), p=2, dim=-1), call(t(4, 5)), call(t(3, 4, 5), p=1, dim=(0, 2), keepdim=True)],
        lambda x, p=2, **where: _norm(x, p, **where),
        FLOATS,
        OUT | BACKWARD,
        edges=NORM_EDGES,
        batched=True,
    ),
    *(
        exact(name, calls, formula, dtypes=REAL, variants=variants, edges=_ORDER_EDGES, needs_elements=True)
        for name, calls, formula, variants in (
            ("amax", _calls(DISTINCT), _along(np.max), OUT | BACKWARD),
            ("amin", _calls(DISTINCT), _along(np.min), OUT | BACKWARD),
            ("max", _calls(DISTINCT, several=False), _extreme(np.max, np.argmax), OUT | BACKWARD),
            ("min", _calls(DISTINCT, several=False), _extreme(np.min, np.argmin), OUT | BACKWARD),
            ("aminmax", _calls(several=False), lambda x, **w: (_along(np.min)(x, **w), _along(np.max)(x, **w)), OUT),
        )
    ),
    exact("argmax", _calls(several=False), _along(np.argmax), dtypes=NUMBERS, variants=OUT, edges=_ORDER_EDGES),
    exact("argmin", _calls(several=False), _along(np.argmin), dtypes=NUMBERS, variants=OUT, edges=_ORDER_EDGES),
    exact("all", [*_calls(several=False), call(t(9, 2, of=_BITS), dim=1)], _along(np.all), dtypes=REAL, variants=OUT),
    exact(
        "any",
        [*_calls(_BITS, several=False), call(t(9, 2, of=_BITS), dim=1)],
        _along(np.any),
        dtypes=REAL,
        variants=OUT,
        edges=("zeros", "special"),
    ),
    exact(
        "count_nonzero",
        [call(t("N", "K", of=_BITS), dim=-1), call(t(..., of=_BITS)), call(t(2, 3, 4, of=_BITS), dim=EVERY_DIM)],
        _along(np.count_nonzero),
        variants=NONE,
    ),
    Operator("trace", [call(t("S", "S")), call(t(3, 5))], np.trace, NUMBERS, BACKWARD, edges=SUM_EDGES),
    Operator(
        "cdist",
        [
            call(t("B", "M", "J"), t("B", 4, "J")),
            call(t(30, 6), t(27, 6)),
            call(t(5, 6), t(4, 6), p=1.0),
            call(t(5, 6), t(4, 6), p=np.inf),
        ],
        lambda x, y, p=2: _norm(x[..., :, None, :] - y[..., None, :, :], p, -1),
        SINGLE_AND_DOUBLE,
        BACKWARD,
        edges=NORM_EDGES,
        batched=True,
    ),
    Operator(
        "pdist",
        [call(t("M", "J")), call(t(5, 6), p=1.0)],
        lambda x, p=2: _norm(x[:, None] - x, p, -1)[np.triu_indices(len(x), 1)],
        SINGLE_AND_DOUBLE,
        BACKWARD,
        edges=NORM_EDGES,
    ),
    Operator(
        "cosine_similarity",
        [call(t("N", "J"), t("N", "J"))],
        lambda x, y: (x * y).sum(1) / np.maximum(_norm(x, dim=1), 1e-8) / np.maximum(_norm(y, dim=1), 1e-8),
        variants=BACKWARD,
        edges=NORM_EDGES,
        module="CosineSimilarity",
    ),
    exact(
        "histc",
        [call(t("K", of=Domain("quarters", 0, 3)), bins=8, min=-4, max=4)],
        lambda x, bins, min, max: np.histogram(x, bins, (min, max))[0],
        dtypes=SINGLE_AND_DOUBLE,
        variants=OUT,
        edges=("ties", "nan", "inf"),
    ),
    Operator(
        "bincount",
        [call(t("K", of=Domain("whole", 0, 9), fixed=True)), call(t(35, of=Domain("whole", 0, 9)), minlength=20)],
        np.bincount,
        INTEGERS,
        edges=(),
    ),
]
