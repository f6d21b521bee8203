"""Linear algebra. Factors that are unique only up to signs or pivots are judged by their product and their form."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    FLOATS,
    OUT,
    SINGLE_AND_DOUBLE,
    Array,
    Domain,
    Operator,
    Sample,
    Tensor,
    between,
    call,
    t,
)
from npucompat.suite.operators.formulas import NORM_EDGES

_DTYPES = (*SINGLE_AND_DOUBLE, "complex64")


def _matrix(*shape: Any, kind: str = "dominant") -> Tensor:
    return t(*shape, of=Domain(kind), fixed=True)


_SQUARE = _matrix("B", "S", "S")
_GENERAL = t(5, 5, fixed=True)
_DEFINITE = _matrix("B", "S", "S", kind="positive-definite")
_LOWER = _matrix("B", "S", "S", kind="lower")
_SIDES = t("B", "S", 3)
_RECTANGLES = [call(t("B", "S", 4, fixed=True)), call(t(3, 6, fixed=True))]


def _adjoint(x: Array) -> Any:
    return np.swapaxes(x, -1, -2).conj()


def _svd_facts(outputs: list[Array], x: Array, **settings: Any) -> Any:
    u, s, vh = outputs
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], _adjoint(u) @ u, vh @ _adjoint(vh)


def _eigh_facts(outputs: list[Array], x: Array, **settings: Any) -> Any:
    values, vectors = outputs
    return values, vectors * values[..., None, :] @ _adjoint(vectors), _adjoint(vectors) @ vectors


def _qr_facts(outputs: list[Array], x: Array, **settings: Any) -> Any:
    q, r = outputs
    if settings.get("mode") == "r":
        return q, _adjoint(r) @ r, np.tril(r, -1)
    return q @ r, _adjoint(q) @ q, np.tril(r, -1)


def _lu_facts(outputs: list[Array], x: Array) -> Any:
    p, lower, upper = outputs
    return p @ lower @ upper, np.triu(lower), np.tril(upper, -1), p @ _adjoint(p)


def _linalg(name: str, samples: list[Sample], formula: Any = None, **options: Any) -> Operator:
    usual: dict[str, Any] = {"dtypes": _DTYPES, "variants": OUT | BACKWARD, "cube": "matmul"}
    # LAPACK has no defined result for NaN.
    usual |= {"edges": ("tiny", "large", "large-mean", "zeros"), "batched": True}
    return Operator(name, samples, formula, **(usual | options))


def _factored(name: str, samples: list[Sample], formula: Any, facts: Any) -> Operator:
    return _linalg(name, samples, formula, canonical=facts, variants=OUT, slack=4.0)


OPERATORS = [
    _linalg("linalg.inv", [call(_SQUARE), call(_GENERAL)], np.linalg.inv),
    _linalg("inverse", [call(_SQUARE)], np.linalg.inv),
    _linalg("linalg.pinv", [call(_matrix("B", "S", 4))], np.linalg.pinv),
    _linalg("linalg.det", [call(_SQUARE), call(_GENERAL)], np.linalg.det),
    _linalg("linalg.slogdet", [call(_SQUARE), call(_GENERAL)], lambda x: tuple(np.linalg.slogdet(x))),
    _linalg("slogdet", [call(_SQUARE), call(_GENERAL)], lambda x: tuple(np.linalg.slogdet(x))),
    _linalg("linalg.solve", [call(_SQUARE, _SIDES), call(_GENERAL, t(5))], np.linalg.solve),
    _linalg(
        "linalg.solve_triangular",
        [call(_LOWER, _SIDES, upper=False)],
        lambda a, b, upper: np.linalg.solve(np.tril(a), b),
    ),
    _linalg(
        "triangular_solve", [call(_SIDES, _LOWER, upper=False)], lambda b, a, upper: (np.linalg.solve(np.tril(a), b), a)
    ),
    _linalg("linalg.cholesky", [call(_DEFINITE)], np.linalg.cholesky),
    _linalg(
        "cholesky_solve", [call(_SIDES, _LOWER)], lambda b, a: np.linalg.solve(np.tril(a) @ _adjoint(np.tril(a)), b)
    ),
    _linalg(
        "linalg.matrix_power", [call(_SQUARE, 3), call(_matrix(4, 4), -2), call(_GENERAL, 0)], np.linalg.matrix_power
    ),
    _linalg("linalg.matrix_exp", [call(t("B", "S", "S", of=between(-0.5, 0.5), fixed=True))], variants=BACKWARD),
    _linalg("linalg.svdvals", _RECTANGLES, lambda x: np.linalg.svd(x, compute_uv=False)),
    _linalg("linalg.eigvalsh", [call(_DEFINITE)], np.linalg.eigvalsh),
    _linalg(
        "linalg.matrix_norm",
        [call(t("B", "S", 5)), *(call(t(4, 5), ord=order) for order in (1, 2, "nuc"))],
        lambda x, ord="fro": np.linalg.norm(x, ord, (-2, -1)),
        edges=("tiny", "large", "large-mean", "zeros", "squares-overflow"),
    ),
    _linalg(
        "linalg.norm",
        [call(t("N", "M")), call(t(4, 5), ord=1, dim=1)],
        lambda x, ord=None, dim=None: np.linalg.norm(x, ord, dim),
        dtypes=FLOATS,
        edges=NORM_EDGES,
    ),
    _linalg(
        "linalg.cross",
        [call(t("N", 3), t("N", 3)), call(t(3, 4), t(3, 1), dim=0)],
        lambda x, y, dim=-1: np.cross(x, y, axis=dim),
        dtypes=(*FLOATS, "int32", "complex64"),
        cube="",
        edges=None,
    ),
    _factored(
        "linalg.svd",
        [*_RECTANGLES, call(t(6, 3, fixed=True), full_matrices=False)],
        lambda x, **how: tuple(np.linalg.svd(x, **how)),
        _svd_facts,
    ),
    _factored("linalg.eigh", [call(_DEFINITE)], lambda x: tuple(np.linalg.eigh(x)), _eigh_facts),
    _factored("linalg.qr", [*_RECTANGLES, call(t(6, 3, fixed=True), mode="complete")], None, _qr_facts),
    _factored("linalg.lu", _RECTANGLES, None, _lu_facts),
    _linalg(
        "linalg.eigvals",
        [call(_SQUARE)],
        np.linalg.eigvals,
        variants=OUT,
        canonical=lambda outputs, x: np.sort_complex(outputs[0] + 0j),
    ),
]
