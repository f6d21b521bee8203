"""Statistics, numerical integration, and the reductions of torch.masked."""

from typing import Any

from npucompat.suite.declare import (
    DISTINCT,
    EXACT,
    NONE,
    NONZERO,
    OUT,
    POSITIVE,
    Domain,
    Dtype,
    Operator,
    call,
    index,
    literal,
    t,
)
from npucompat.suite.operators.rare import moving, rare

_VALUES = t(4, 5, of=DISTINCT)
# Each row and each column keeps at least two elements.
_KEPT = literal(1, 1, 0, dtype="bool", shape=(4, 5))
_STEPS = literal(0, 0.5, 1.5, 2, 4, dtype="")
_ROWS = literal(0, 1, 3, 3.5, dtype="")
# No quarter lies on the edge of a bin.
_QUARTERS = Domain("quarters", 0, 3)
_EDGES = literal(-3.125, -1.125, 0.125, 3.125, dtype="", grad=False)
_POINTS, _WEIGHTS = t(35, 2, of=_QUARTERS), t(35, of=POSITIVE)
_HALF: dict[str, Any] = {"dtype": Dtype("float16")}
_KEEPING: dict[str, Any] = {"keepdim": True}


def _masked(name: str, *args: Any, of: Domain = DISTINCT, more: dict[str, Any], **options: Any) -> Operator:
    """`args` stand between the input and the dimension. `more` are the settings of a second call."""
    x = t(4, 5, of=of)
    return rare(f"masked.{name}", call(x, *args, 1, mask=_KEPT), call(x, *args, 0, mask=_KEPT, **more), **options)


def _integral(name: str) -> Operator:
    return rare(name, call(t(4, 5)), call(t(4, 5), dx=0.5, dim=0), call(t(4, 5), _STEPS), call(t(4, 5), _ROWS, dim=0))


def _histogram(name: str, points: Any, binnings: list[tuple[Any, Any]], **options: Any) -> Operator:
    samples = [
        call(points, bins, **({"range": span} if span else {}), **settings)
        for bins, span in binnings
        for settings in ({}, {"weight": _WEIGHTS, "density": True})
    ]
    return rare(name, *samples, **options)


def _count_in_floats(input: Any, bins: int = 100, min: int = 0, max: int = 0) -> Any:
    return input.double().histc(bins, min, max).to(input.dtype)


OPERATORS = [
    # Mixtures of experts count their tokens in this way. The CPU has no `histc` for integers.
    moving(
        "histc.integer",
        call(t("K", of=Domain("whole", 0, 8)), bins=8, min=0, max=7),
        call(t(4, 35, of=Domain("whole", 0, 12)), bins=8, min=0, max=8),
        path="torch.histc",
        reference=_count_in_floats,
        dtypes=("int32", "int64"),
        variants=NONE,
    ),
    _histogram("histogram", t(35, of=_QUARTERS), [(5, (-3.125, 3.125)), (_EDGES, None)], variants=OUT),
    _histogram(
        "histogramdd",
        _POINTS,
        [((5, 1), (-3.125, 3.125) * 2), (5, (-3.125, 3.125) * 2), ((_EDGES, _EDGES), None)],
        variants=NONE,
    ),
    rare("corrcoef", call(t(3, 19)), cube="matmul"),
    rare(
        "cov",
        call(t(3, 19)),
        call(t(3, 19), correction=0, fweights=index(19, low=1, below=4), aweights=t(19, of=POSITIVE, grad=False)),
        cube="matmul",
    ),
    rare("dist", call(t(4, 5), t(5)), call(t(4, 5), t(4, 5), 3)),
    rare("pairwise_distance", call(t(4, 19), t(4, 19)), call(t(4, 5), t(5), p=1.5, eps=0.125, keepdim=True)),
    _integral("trapezoid"),
    _integral("trapz"),
    _integral("cumulative_trapezoid"),
    rare(
        "gradient",
        call(t(4, 5)),
        call(t(4, 5), spacing=0.5, dim=1, edge_order=2),
        call(t(4, 5), dim=(1,), edge_order=2),
        *(call(t(4, 5), spacing=spacing, dim=(1, 0), edge_order=2) for spacing in (0.5, (0.5, 2.0), (_STEPS, _ROWS))),
        *(call(t(4, 5), spacing=spacing, dim=1, edge_order=2) for spacing in ((0.5,), (_STEPS,))),
    ),
    rare(
        "segment_reduce",
        *(call(t(6, 3, of=NONZERO), how, lengths=literal(2, 1, 3)) for how in ("sum", "mean", "max", "min", "prod")),
        call(t(6, 3), "sum", offsets=literal(0, 2, 2, 6), initial=1.5, unsafe=True),
        call(t(2, 6), "sum", lengths=literal(2, 4, 5, 1, shape=(2, 2)), axis=1),
        path="torch._segment_reduce",
    ),
    moving("_aminmax", call(_VALUES), call(_VALUES, 1), call(_VALUES, 0, True), variants=NONE, needs_elements=True),
    *(_masked(name, more=_KEEPING | _HALF) for name in ("sum", "mean", "logsumexp")),
    _masked("prod", of=NONZERO, more=_KEEPING | _HALF),
    *(_masked(name, more=_KEEPING, accuracy=EXACT) for name in ("amax", "amin", "median")),
    *(_masked(name, more=_KEEPING, accuracy=EXACT, variants=NONE) for name in ("argmax", "argmin")),
    *(_masked(name, more=_KEEPING | {"correction": 0}) for name in ("std", "var")),
    *(_masked(name, more=_HALF) for name in ("cumsum", "softmax", "softmin", "log_softmax")),
    _masked("cumprod", of=NONZERO, more=_HALF),
    _masked("norm", 2.0, more=_KEEPING),
    _masked("normalize", 2.0, more={"eps": 0.125}),
    rare("masked.logaddexp", call(_VALUES, _VALUES, input_mask=_KEPT), call(_VALUES, _VALUES, other_mask=_KEPT)),
]
