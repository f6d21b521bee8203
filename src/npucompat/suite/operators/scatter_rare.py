"""Rare ways of reading and writing by index."""

from npucompat.suite.declare import (
    DISTINCT,
    EVERY_VARIANT,
    NONE,
    NONZERO,
    OUT,
    Domain,
    call,
    index,
    mask,
    t,
)
from npucompat.suite.operators.rare import SINGLE, moving, rare

_ROWS = index(6, below=4)
_SPARSE = t(4, 5, of=Domain("whole", 0, 2))

OPERATORS = [
    rare(
        "index_reduce",
        *(
            call(t(4, 5, of=NONZERO), 0, _ROWS, t(6, 5, of=DISTINCT), how, include_self=own)
            for how, own in (("prod", True), ("mean", True), ("mean", False), ("amax", False), ("amin", True))
        ),
        variants=EVERY_VARIANT,
    ),
    moving("nonzero_static", call(_SPARSE, size=4), call(_SPARSE, size=24, fill_value=7), variants=OUT),
    moving("unravel_index", call(t(7, of=Domain("whole", 0, 60)), (3, 4, 5)), dtypes=("int64",), variants=NONE),
    moving(
        "_unsafe_masked_index",
        call(t(4, 5), mask(6, 5), [_ROWS], 1.5),
        dtypes=SINGLE,
        path="torch.ops.aten._unsafe_masked_index",
    ),
    rare(
        "_unsafe_masked_index_put_accumulate",
        call(t(4, 5), mask(6, 5), [_ROWS], t(6, 5)),
        path="torch.ops.aten._unsafe_masked_index_put_accumulate",
    ),
]
