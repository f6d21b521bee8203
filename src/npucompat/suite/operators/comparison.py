"""Comparisons, logic and tests of a value's kind."""

import numpy as np

from npucompat.suite.declare import (
    ALL,
    BACKWARD,
    EXACT,
    FLOATS,
    INPLACE,
    NONE,
    NUMBERS,
    OUT,
    REAL,
    Domain,
    Operator,
    Scalar,
    binary,
    call,
    exact,
    literal,
    mask,
    only,
    t,
    unary,
)

_FEW = Domain("whole", 0, 4)
_KINDS = ("special", "near-overflow", "near-underflow", "extremes")

OPERATORS = [
    *(
        binary(name, formula, of=_FEW, scalar=2, dtypes=dtypes, variants=OUT | INPLACE, accuracy=EXACT)
        for name, formula, dtypes in (
            ("eq", np.equal, ALL),
            ("ne", np.not_equal, ALL),
            ("lt", np.less, REAL),
            ("le", np.less_equal, REAL),
            ("gt", np.greater, REAL),
            ("ge", np.greater_equal, REAL),
        )
    ),
    *(
        binary(name, formula, of=_FEW, dtypes=REAL, variants=OUT | INPLACE, accuracy=EXACT, edges=_KINDS)
        for name, formula in (
            ("logical_and", np.logical_and),
            ("logical_or", np.logical_or),
            ("logical_xor", np.logical_xor),
        )
    ),
    *(
        unary(name, formula, dtypes=REAL, variants=variants, accuracy=EXACT, edges=_KINDS)
        for name, formula, variants in (
            ("logical_not", np.logical_not, OUT | INPLACE),
            ("isnan", np.isnan, NONE),
            ("isinf", np.isinf, NONE),
            ("isfinite", np.isfinite, NONE),
            ("isposinf", np.isposinf, OUT),
            ("isneginf", np.isneginf, OUT),
            ("signbit", lambda x: np.signbit(x) if x.dtype.kind == "f" else x < 0, OUT),
        )
    ),
    binary(
        "isclose",
        np.isclose,
        call(t(255, of=_FEW), t(255, of=_FEW), rtol=0.25, atol=0.5, equal_nan=True),
        of=_FEW,
        dtypes=(*FLOATS, "int32"),
        variants=NONE,
        accuracy=EXACT,
        edges=("special",),
        mixes=False,
    ),
    exact(
        "equal",
        [call(t(...), t(...)), call(literal(1, 2, dtype=""), literal(1, 2, dtype="")), call(t(2), t(3))],
        np.array_equal,
        variants=NONE,
    ),
    exact(
        "isin",
        [call(t(..., of=_FEW), t(2, of=_FEW)), call(t(4, 5, of=_FEW), t(40, of=_FEW), invert=True)],
        np.isin,
        dtypes=NUMBERS,
        variants=OUT,
    ),
    Operator(
        "where",
        [
            call(mask(...), t(...), t(...)),
            call(mask(4, 1), t(5), t()),
            only(call(mask(127), t(127), Scalar(1.5)), variants=BACKWARD),
        ],
        np.where,
        ALL,
        OUT | BACKWARD,
        EXACT,
        elementwise=True,
        signed_zeros=True,
    ),
]
