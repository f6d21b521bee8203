"""Rare arithmetic on each element."""

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    EVERY_VARIANT,
    INPLACE,
    NONZERO,
    OUT,
    POSITIVE,
    RELATIVE,
    call,
    only,
    t,
)
from npucompat.suite.operators.rare import SINGLE, SINGLE_AND_LONG, moving, rare

_BASES = t(4, 5, of=POSITIVE)

OPERATORS = [
    rare(
        "true_divide",
        call(t(4, 5), t(5, of=NONZERO)),
        call(t(4, 5), 1.5),
        dtypes=SINGLE_AND_LONG,
        variants=EVERY_VARIANT,
        accuracy=RELATIVE,
        elementwise=True,
    ),
    # Its result is always a float64.
    rare(
        "float_power",
        *(only(call(_BASES, exponent), ("float64",)) for exponent in (t(5), 1.5)),
        only(call(_BASES, t(5)), SINGLE, ~INPLACE),
        only(call(1.5, t(4, 5)), SINGLE, ~INPLACE),
        dtypes=("float32", "float64"),
        variants=EVERY_VARIANT,
        accuracy=RELATIVE,
        elementwise=True,
    ),
    moving(
        "nextafter",
        call(t(4, 5), t(5)),
        formula=lambda x, towards: np.nextafter(np.float32(x), np.float32(towards)).astype(np.float64),
        dtypes=SINGLE,
        variants=OUT | INPLACE,
        elementwise=True,
    ),
    moving("frexp", call(t(4, 5)), dtypes=SINGLE, variants=OUT | BACKWARD, edges=("near-overflow",)),
]
