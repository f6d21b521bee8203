"""Writing by index or by mask. Indices repeat only where the result does not depend on their order."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    EVERY_DIM,
    EVERY_VARIANT,
    FLOATS,
    INPLACE,
    NONZERO,
    OUT,
    Array,
    Operator,
    Scalar,
    call,
    exact,
    index,
    literal,
    mask,
    t,
    unique_index,
)

_SUMS = (*FLOATS, "int64", "int32", "complex64")
_NO_OUT = INPLACE | BACKWARD


def _indices(x: Array, dim: int, chosen: Array) -> tuple[Any, ...]:
    indices: list[Any] = list(np.indices(chosen.shape))
    indices[dim] = chosen
    return tuple(indices)


def _slices(x: Array, dim: int, chosen: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.ndim), chosen)


def _put(x: Array, key: Any, values: Any, accumulate: bool = False) -> Any:
    x = x.copy()
    if accumulate:
        np.add.at(x, key, values)
    else:
        x[key] = values
    return x


def _scatter_reduce(x: Array, dim: int, chosen: Array, values: Array, how: str, include_self: bool = True) -> Any:
    key, combine = (
        _indices(x, dim, chosen),
        {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}.get(how, np.add),
    )
    # Without its own value, an element starts from a neutral one, or from any of those that it is to compare.
    x = x.copy() if include_self else _put(x, key, values if combine.identity is None else combine.identity)
    combine.at(x, key, values)
    counts = np.maximum(_put(np.full(x.shape, int(include_self)), key, 1, True), 1) if how == "mean" else 1
    return x / counts if x.dtype.kind == "f" else x // counts


def _masked_scatter(x: Array, kept: Array, source: Array) -> Any:
    kept = np.broadcast_to(kept, x.shape)
    return _put(x, kept, source.reshape(-1)[: kept.sum()])


OPERATORS = [
    exact(
        "scatter",
        [
            call(t("N", 7), 1, unique_index("N", 4, below=7), t("N", 4)),
            call(t(4, 7), -1, unique_index(4, 3, below=7), Scalar(1.5)),
            call(t(3, 4, 5), EVERY_DIM, index(1, 1, 1, below=3), t(1, 1, 1)),
        ],
        lambda x, dim, chosen, values: _put(x, _indices(x, dim, chosen), values),
        variants=EVERY_VARIANT,
    ),
    Operator(
        "scatter_add",
        [
            call(t("N", 7), 1, index("N", "J", below=7), t("N", "J")),
            call(t(3, 4, 5), EVERY_DIM, index(3, 4, 5, below=3), t(3, 4, 5)),
        ],
        lambda x, dim, chosen, values: _put(x, _indices(x, dim, chosen), values, True),
        _SUMS,
        EVERY_VARIANT,
    ),
    Operator(
        "scatter_reduce",
        [
            call(t("N", 7), 1, index("N", 9, below=7), t("N", 9), "sum"),
            *(
                call(t(4, 5, of=NONZERO), 0, index(6, 5, below=4), t(6, 5, of=DISTINCT), how, include_self=own)
                for how in ("prod", "mean", "amax", "amin")
                for own in (True, False)
            ),
        ],
        _scatter_reduce,
        (*FLOATS, "int32"),
        EVERY_VARIANT,
    ),
    Operator(
        "index_add",
        [
            call(t(7, "M"), 0, index("N", below=7), t("N", "M")),
            call(t(4, 4, 4), EVERY_DIM, index(4, below=4), t(4, 4, 4), alpha=2),
        ],
        lambda x, dim, chosen, values, alpha=1: _put(x, _slices(x, dim, chosen), alpha * values, True),
        _SUMS,
        EVERY_VARIANT,
    ),
    exact(
        "index_copy",
        [
            call(t(7, "M"), 0, unique_index(3, below=7), t(3, "M")),
            call(t(4, 4, 4), EVERY_DIM, unique_index(4, below=4), t(4, 4, 4)),
        ],
        lambda x, dim, chosen, values: _put(x, _slices(x, dim, chosen), values),
        variants=EVERY_VARIANT,
    ),
    exact(
        "index_fill",
        [call(t(7, "M"), 0, unique_index(3, below=7), Scalar(1.5)), call(t(3, 4, 5), EVERY_DIM, literal(0, -1), 2)],
        lambda x, dim, chosen, value: _put(x, _slices(x, dim, chosen), value),
        variants=_NO_OUT,
    ),
    Operator(
        "index_put",
        [
            call(t(7, "M"), (unique_index(3, below=7),), t(3, "M")),
            call(t(4, 5), (mask(4, 5),), t()),
            call(t(4, 5), (index(19, below=4), index(19, low=-5, below=5)), t(19), accumulate=True),
        ],
        _put,
        _SUMS,
        _NO_OUT,
    ),
    Operator(
        "put",
        [call(t(4, 5), unique_index(6, below=20), t(6)), call(t(4, 5), index(30, below=20), t(30), accumulate=True)],
        lambda x, chosen, values, accumulate=False: _put(x.reshape(-1), chosen, values, accumulate).reshape(x.shape),
        _SUMS,
        _NO_OUT,
    ),
    exact(
        "masked_fill",
        [call(t(...), mask(...), Scalar(1.5)), call(t(4, 5), mask(5), t())],
        lambda x, kept, value: np.where(kept, value, x),
        variants=_NO_OUT,
    ),
    exact(
        "masked_scatter",
        [call(t("N", "M"), mask("N", "M"), t("N", "M")), call(t(4, 5), mask(5), t(30))],
        _masked_scatter,
        variants=_NO_OUT,
    ),
    exact(
        "slice_scatter",
        [call(t(7, "M"), t(3, "M"), 0, 1, 7, 2)],
        lambda x, values, dim, *span: _put(x, slice(*span), values),
        variants=OUT | BACKWARD,
    ),
    exact("select_scatter", [call(t(7, "M"), t("M"), 0, 2)], lambda x, values, dim, row: _put(x, row, values)),
    exact(
        "setitem",
        [
            call(t(7, "M"), slice(1, None, 2), t(3, "M")),
            call(t(4, 5), (slice(None), 2), Scalar(1.5)),
            call(t(4, 5), mask(4, 5), 2),
        ],
        _put,
        variants=INPLACE,
        inplace_only=True,
        path="torch.Tensor.__setitem__",
    ),
    exact("fill", [call(t(...), Scalar(1.5)), call(t(4, 5), t())], np.full_like, variants=INPLACE, inplace_only=True),
    exact("zero", [call(t(...))], np.zeros_like, variants=INPLACE, inplace_only=True),
    exact(
        "fill_diagonal",
        [call(t("S", "S"), Scalar(1.5)), call(t(3, 5), 2)],
        lambda x, value: np.where(np.eye(*x.shape), value, x),
        variants=INPLACE,
        inplace_only=True,
    ),
]
