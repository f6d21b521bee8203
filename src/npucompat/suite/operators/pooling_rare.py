"""Power-average pooling in one and in three dimensions."""

from npucompat.suite.declare import POSITIVE, call, t
from npucompat.suite.operators.rare import rare

OPERATORS = [
    rare(f"lp_pool{len(sides)}d", call(x, 2, 2), call(x, 3, 3, stride=2, ceil_mode=True))
    for sides in ((8,), (4, 6, 4))
    for x in [t(2, 3, *sides, of=POSITIVE)]
]
