"""Rare tests of values."""

from npucompat.suite.declare import COMPLEX, NONE, between, call, literal, t
from npucompat.suite.operators.rare import SINGLE, moving

_NEAR = t(4, 5, of=between(1, 1.125))
_WITH_NAN = literal(1, float("nan"), dtype="")

OPERATORS = [
    moving(
        "allclose",
        call(_NEAR, _NEAR),
        call(_NEAR, _NEAR, rtol=0.25),
        call(_NEAR, _NEAR, atol=0.25),
        call(_WITH_NAN, _WITH_NAN, equal_nan=True),
        dtypes=SINGLE,
        variants=NONE,
    ),
    moving("isreal", call(t(4, 5)), dtypes=SINGLE + COMPLEX, variants=NONE, edges=("special",)),
]
