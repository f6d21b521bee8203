"""Sorting, selection by rank, searching and distinct values. Among equal values, any index is right."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    EVERY_DIM,
    NONE,
    NUMBERS,
    OUT,
    REAL,
    SINGLE_AND_DOUBLE,
    Array,
    Domain,
    Operator,
    Sample,
    call,
    exact,
    literal,
    only,
    t,
)

_EDGES = ("special", "near-overflow", "ties", "extremes")
_FEW = Domain("whole", 0, 6)
_SORTED = Domain("sorted", 0, 2)


def _order(x: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


def _sort(x: Array, dim: int = -1, **how: Any) -> Any:
    indices = _order(x, dim, **how)
    return np.take_along_axis(x, indices, dim), indices


def _topk(x: Array, k: int, dim: int = -1, largest: bool = True) -> Any:
    return [np.take(part, range(k), dim) for part in _sort(x, dim, descending=largest)]


def _kthvalue(x: Array, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return [np.take(part, [k - 1] if keepdim else k - 1, dim) for part in _sort(x, dim)]


def _median(x: Array, dim: int | None = None, keepdim: bool = False, skip_nan: bool = False) -> Any:
    if dim is None:
        return _median(x.reshape(-1), 0, skip_nan=skip_nan)[0]
    numbers = np.sum(x == x, dim, keepdims=True)
    # NaN sorts last.
    rank = np.where(skip_nan | (numbers == x.shape[dim]), np.maximum(numbers - 1, 0) // 2, x.shape[dim] - 1)
    found = [np.take_along_axis(part, rank, dim) for part in _sort(x, dim)]
    return found if keepdim else [np.squeeze(part, dim) for part in found]


def _picked(outputs: list[Array], x: Array, *_: Any, dim: int | None = -1, stable: bool = False, **rest: Any) -> Any:
    """Returns the values, the elements that the indices point at, and whether each index is used once."""
    if rest.get("sorted") is False:
        outputs = [np.take_along_axis(part, np.argsort(outputs[0], dim), dim) for part in outputs]
    indices = outputs[-1]
    if stable or indices.dtype != np.int64 or (len(outputs) == 1 and indices.shape != x.shape):
        return outputs
    assert dim is not None
    indices = indices if indices.ndim == x.ndim else np.expand_dims(indices, dim)
    once = np.diff(np.sort(indices, dim), axis=dim) > 0
    return [*outputs[:-1], np.take_along_axis(x, indices, dim), once, indices >= 0]


def _ranked(name: str, samples: list[Sample], formula: Any, variants: Any = OUT | BACKWARD) -> Operator:
    return exact(name, samples, formula, dtypes=NUMBERS, variants=variants, edges=_EDGES, canonical=_picked)


def _calls(*args: Any, long: str = "J", **kwargs: Any) -> list[Sample]:
    return [
        call(t("N", long, of=DISTINCT), *args, dim=-1, **kwargs),
        call(t(3, 4, 5, of=DISTINCT), *args, dim=EVERY_DIM, **kwargs),
    ]


def _searchsorted(steps: Array, x: Array, right: bool = False, out_int32: bool = False) -> Any:
    return np.searchsorted(steps, x, "right" if right else "left")


def _unique(x: Array, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim)
    outputs = [values]
    if return_inverse:
        outputs.append(inverse.reshape(x.shape if dim is None else -1))
    if return_counts:
        outputs.append(counts)
    return outputs


def _runs(x: Array, **wanted: bool) -> Any:
    starts = np.append(True, x[1:] != x[:-1])
    inverse = np.cumsum(starts) - 1
    return x[starts], inverse, np.bincount(inverse)


_ORDERS = [*_calls(), call(t(4, 19, of=DISTINCT), descending=True)]
_STABLE = [only(call(t(3, 67, of=_FEW), stable=True, descending=down), variants=OUT) for down in (False, True)]
# argsort takes `out=` only together with `stable`.
_ARGSORTS = [*(only(sample, variants=NONE) for sample in _ORDERS), call(t("N", 19, of=_FEW), stable=True)]
_MEDIANS = [
    *_calls(),
    call(t(4, 6, of=DISTINCT), dim=1, keepdim=True),
    only(call(t(4, 6, of=DISTINCT)), variants=BACKWARD),
]

OPERATORS = [
    _ranked("sort", [*_ORDERS, *_STABLE], _sort),
    exact("argsort", [*_ARGSORTS, *_STABLE], _order, dtypes=REAL, variants=OUT, edges=_EDGES, canonical=_picked),
    _ranked(
        "topk",
        [*_calls(1, long="K"), call(t("N", 35, of=DISTINCT), 7), call(t(35, 4, of=DISTINCT), 5, dim=0, largest=False)],
        _topk,
    ),
    _ranked("kthvalue", [*_calls(1), call(t("N", 35, of=DISTINCT), 30, keepdim=True)], _kthvalue),
    _ranked("median", _MEDIANS, _median),
    _ranked("nanmedian", _MEDIANS, lambda x, **where: _median(x, skip_nan=True, **where)),
    # Which of several equally frequent values it gives is not defined.
    exact(
        "mode", [call(t("N", "J", of=_FEW))], dtypes=NUMBERS, variants=OUT, edges=(), canonical=_picked, batched=True
    ),
    Operator(
        "quantile",
        [call(t("N", "J", of=DISTINCT), 0.375, dim=1), call(t(4, 5, of=DISTINCT), 0.5)],
        lambda x, q, dim=None: np.quantile(x, q, dim),
        SINGLE_AND_DOUBLE,
        OUT | BACKWARD,
        needs_elements=True,
    ),
    exact(
        "searchsorted",
        [
            call(t(9, of=_SORTED, fixed=True), t(...)),
            call(literal(0, 1, 1, 3, dtype=""), t(4, 5, of=_FEW), right=True, out_int32=True),
        ],
        _searchsorted,
        dtypes=NUMBERS,
        variants=OUT,
    ),
    exact(
        "bucketize",
        [call(t(...), t(9, of=_SORTED, fixed=True)), call(t(4, 5, of=_FEW), literal(0, 1, 3, dtype=""), right=True)],
        lambda x, steps, **how: _searchsorted(steps, x, **how),
        dtypes=NUMBERS,
        variants=OUT,
    ),
    exact(
        "unique",
        [
            call(t(..., of=_FEW)),
            call(t(4, 5, of=_FEW), return_inverse=True, return_counts=True),
            call(t(19, 2, of=_FEW), dim=0),
        ],
        _unique,
        dtypes=REAL,
        variants=NONE,
        edges=("near-overflow", "extremes"),
    ),
    exact(
        "unique_consecutive",
        [call(t("J", of=Domain("whole", 0, 2)), return_inverse=True, return_counts=True)],
        _runs,
        dtypes=REAL,
        variants=NONE,
        edges=("ties", "near-overflow", "extremes"),
    ),
]
