"""The rarer part of linear algebra: LAPACK's own steps, the `_ex` forms, and the names from before torch.linalg."""

import functools
from typing import Any

import numpy as np

from npucompat.suite import programs
from npucompat.suite.declare import (
    BACKWARD,
    EXACT,
    NONE,
    OUT,
    Array,
    Domain,
    Operator,
    Sample,
    Tensor,
    between,
    call,
    literal,
    only,
    t,
)
from npucompat.suite.operators.rare import rare


def _matrix(*shape: int, kind: str = "dominant") -> Tensor:
    return t(*shape, of=Domain(kind), fixed=True)


_SQUARE, _GENERAL, _TALL = _matrix(2, 4, 4), t(4, 4, fixed=True), _matrix(5, 3)
_DEFINITE, _LOWER = _matrix(2, 4, 4, kind="positive-definite"), _matrix(2, 4, 4, kind="lower")
_SIDES, _SCALES = t(2, 4, 4), t(3, of=between(1, 2), fixed=True)
# LAPACK counts rows from 1.
_PIVOTS, _NO_SWAPS = (literal(*rows, dtype="int32", shape=(2, 4)) for rows in ((3, 2, 4, 4), (1, 2, 3, 4)))
# Its singular values are 3, 1, 0.25 and 0.
_DEFICIENT = literal(*np.diag([1, 3, 0, 0.25]).flatten().tolist(), dtype="", shape=(4, 4))
_HALF = literal(0.5, dtype="", shape=())
_AS_TENSOR = literal(*(np.eye(6) * 3 + np.tri(6) / 4).flatten().tolist(), dtype="", shape=(6, 2, 3))


def _adjoint(x: Array) -> Any:
    return np.swapaxes(x, -1, -2).conj()


def _svd_facts(outputs: list[Array], *arguments: Any, **settings: Any) -> Any:
    u, s, v = outputs
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ _adjoint(v[..., :k]), _adjoint(u) @ u, _adjoint(v) @ v


def _qr_facts(outputs: list[Array], *arguments: Any, **settings: Any) -> Any:
    q, r = outputs
    return q @ r, _adjoint(q) @ q, np.tril(r, -1)


def _eig_facts(outputs: list[Array], x: Array) -> Any:
    """Returns the sorted eigenvalues, the matrix that the factors give back, and the length of each eigenvector."""
    values, vectors = outputs
    product = vectors * values[..., None, :] @ np.linalg.inv(vectors)
    return np.sort(values.real), np.sort(values.imag), product, np.linalg.norm(vectors, axis=-2)


def _linalg(name: str, *samples: Sample, **options: Any) -> Operator:
    return rare(name, *samples, **{"variants": OUT | BACKWARD, "cube": "matmul", **options})


def _factored(name: str, facts: Any, *samples: Sample) -> Operator:
    return _linalg(name, *samples, canonical=facts, variants=OUT, slack=4.0)


def _magnitudes(function: str, x: Tensor) -> Operator:
    """Declares the row in which a factorisation gets its gradient."""
    program = functools.partial(programs.magnitudes, function=function)
    dtypes = ("float32", "complex64")
    return _linalg(f"{function}.magnitudes", call(x), program=program, dtypes=dtypes, variants=BACKWARD)


OPERATORS = [
    _linalg("cholesky", call(_DEFINITE), call(_DEFINITE, upper=True)),
    _linalg("cholesky_inverse", call(_LOWER), call(_SQUARE, upper=True)),
    _linalg("linalg.cholesky_ex", call(_DEFINITE), call(_DEFINITE, upper=True, check_errors=True)),
    _linalg("linalg.inv_ex", call(_SQUARE), call(_GENERAL, check_errors=True)),
    _linalg("linalg.solve_ex", call(_SQUARE, _SIDES), call(_SQUARE, _SIDES, left=False, check_errors=True)),
    _linalg("linalg.lu_factor", call(_GENERAL), call(_TALL)),
    _linalg("linalg.lu_factor_ex", call(_GENERAL), call(_TALL, check_errors=True)),
    _linalg("lu", call(_GENERAL), call(_SQUARE, get_infos=True), variants=BACKWARD),
    _linalg(
        "lu_unpack",
        call(_SQUARE, _PIVOTS),
        *(only(call(_SQUARE, _PIVOTS, **{part: False}), variants=NONE) for part in ("unpack_data", "unpack_pivots")),
    ),
    _linalg(
        "linalg.lu_solve", call(_SQUARE, _PIVOTS, _SIDES), call(_SQUARE, _PIVOTS, _SIDES, left=False, adjoint=True)
    ),
    _linalg("lu_solve", call(_SIDES, _SQUARE, _PIVOTS)),
    _linalg("linalg.ldl_factor", call(_DEFINITE), call(_DEFINITE, hermitian=True), variants=OUT),
    _linalg("linalg.ldl_factor_ex", call(_DEFINITE), call(_DEFINITE, hermitian=True, check_errors=True), variants=OUT),
    _linalg(
        "linalg.ldl_solve",
        *(call(_LOWER, _NO_SWAPS, _SIDES, hermitian=hermitian) for hermitian in (False, True)),
        variants=OUT,
    ),
    _linalg("geqrf", call(_TALL), variants=OUT),
    _linalg("linalg.householder_product", call(_TALL, _SCALES)),
    _linalg("ormqr", call(_TALL, _SCALES, t(5, 2)), call(_TALL, _SCALES, t(2, 5), left=False, transpose=True)),
    # Which of the other outputs it fills depends on the device's default driver.
    _linalg(
        "linalg.lstsq",
        call(_TALL, t(5, 2)),
        call(_TALL, t(5, 2), rcond=2.0**-10, driver="gels"),
        outputs=(0,),
        variants=BACKWARD,
        path="torch.linalg.lstsq",
    ),
    # torch has no gradient on the CPU for the norms that it computes from the inverse.
    _linalg(
        "linalg.cond", call(_SQUARE), call(_SQUARE, "nuc"), *(only(call(_SQUARE, p), variants=OUT) for p in (1, "fro"))
    ),
    _linalg(
        "linalg.matrix_rank",
        call(_DEFICIENT),
        call(_DEFICIENT, atol=0.5, rtol=0.125, hermitian=True),
        call(_DEFICIENT, atol=_HALF, rtol=_HALF, hermitian=True),
        *(call(_DEFICIENT, tolerance, True) for tolerance in (0.5, _HALF)),
        variants=OUT,
        accuracy=EXACT,
    ),
    _linalg("linalg.multi_dot", call((t(3, 4), t(4, 19), t(19, 2))), call((t(4), t(4, 5), t(5)))),
    _linalg("linalg.tensorinv", call(_AS_TENSOR, ind=1)),
    _linalg("linalg.tensorsolve", call(_AS_TENSOR, t(6)), call(_matrix(6, 6), t(6), dims=(0,))),
    _linalg("linalg.vander", call(t(2, 4)), call(t(4), N=3), variants=BACKWARD, cube=""),
    _linalg(
        "linalg.vecdot",
        call(t(3, 19), t(19)),
        call(t(3, 4), t(3, 4), dim=0),
        call(t(19), t(19)),
        dtypes=("float32", "complex64"),
    ),
    _linalg("cross", call(t(4, 3), t(4, 3)), call(t(3, 3), t(3, 3), dim=1), cube=""),
    _linalg("logdet", call(_SQUARE), variants=BACKWARD),
    _linalg("pinverse", call(_TALL), call(_TALL, rcond=2.0**-10), variants=BACKWARD),
    _factored("svd", _svd_facts, call(_TALL), call(_TALL, some=False), call(_TALL, compute_uv=False)),
    _factored("qr", _qr_facts, call(_TALL), call(_TALL, some=False)),
    _factored("linalg.eig", _eig_facts, call(_SQUARE)),
    *(_magnitudes(name, _SQUARE) for name in ("linalg.eig", "linalg.lu", "linalg.qr", "linalg.svd", "qr", "svd")),
    _magnitudes("linalg.eigh", _DEFINITE),
]
