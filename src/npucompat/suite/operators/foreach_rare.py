"""The list operators that optimisers seldom call."""

from npucompat.suite.declare import DISTINCT, INPLACE, NONE, POSITIVE, RELATIVE, Constant, Dtype, call, t
from npucompat.suite.operators.rare import SINGLE, moving, rare

_POSITIVE = t(4, 5, of=POSITIVE), t(67, of=POSITIVE), t(of=POSITIVE)
_DISTINCT = t(4, 5, of=DISTINCT), t(67, of=DISTINCT), t()
_MODELS = ("float32", "bfloat16")

OPERATORS = [
    rare("_foreach_rsqrt", call(_POSITIVE), dtypes=_MODELS, variants=INPLACE, accuracy=RELATIVE),
    rare("_foreach_lgamma", call(_POSITIVE), variants=INPLACE, slack=1.0),
    moving("_foreach_max", call(_DISTINCT), dtypes=_MODELS, variants=NONE, edges=("nan",), needs_elements=True),
    moving(
        "_foreach_clone",
        call(_DISTINCT),
        call((t(2, 3, 4, 5),), memory_format=Constant("channels_last")),
        dtypes=SINGLE,
        variants=NONE,
    ),
    rare("_foreach_powsum", call(_DISTINCT), call(_DISTINCT, 3, Dtype("float64")), variants=NONE),
    rare("_foreach_mm", call((t(3, 19), t(4, 5)), (t(19, 5), t(5, 2))), variants=NONE, cube="matmul"),
]
