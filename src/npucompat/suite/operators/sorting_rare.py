"""Rare forms of sorting."""

from npucompat.suite.declare import BACKWARD, DISTINCT, OUT, call, literal, t
from npucompat.suite.operators.rare import moving, rare

_VALUES = t(4, 19, of=DISTINCT)
_SHARES = (0.375, literal(0.125, 0.8125, dtype="", grad=False))

OPERATORS = [
    moving("msort", call(_VALUES), variants=OUT | BACKWARD),
    rare(
        "nanquantile",
        *(call(_VALUES, q) for q in _SHARES),
        *(call(_VALUES, q, dim=1, keepdim=True, interpolation="lower") for q in _SHARES),
        *(call(_VALUES, 0.375, dim=1, interpolation=how) for how in ("higher", "midpoint", "nearest")),
        variants=OUT | BACKWARD,
        edges=("nan",),
        needs_elements=True,
    ),
]
