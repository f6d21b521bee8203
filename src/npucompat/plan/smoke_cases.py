"""The cases that prove a set-up. Each route has several, so that one broken operator does not stop a run."""

from npucompat.model.facts import Route
from npucompat.suite import catalogue
from npucompat.suite.cases import Case
from npucompat.suite.declare import NONE, call, exact, t
from npucompat.suite.derive import derive

# These reach CANN's compiler in every release, and only move values. The catalogue has no such operator.
_LEGACY = (
    exact("npu_slice", [call(t(4, 6), [1, 2], [2, 3])], reference=lambda x, *_: x[1:3, 2:5], variants=NONE),
    exact("npu_transpose", [call(t(4, 6), [1, 0])], reference=lambda x, *_: x.t().contiguous(), variants=NONE),
)


def by_route() -> dict[Route, list[Case]]:
    known = catalogue.operators()
    operators = {
        Route.HOST: (known["transpose"], known["narrow"]),
        Route.ACLNN: (known["abs"], known["add"], known["mm"]),
        Route.ACLOP: _LEGACY,
        Route.CPU_FALLBACK: (known["special.erfcx"], known["special.bessel_j0"]),
    }
    # Every chip has float32, and its cube unit float16.
    return {
        route: [next(iter(derive(one, "float16" if one.cube else "float32"))) for one in some]
        for route, some in operators.items()
    }
