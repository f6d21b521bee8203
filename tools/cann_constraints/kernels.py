"""Finds the constraints of one kernel."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from . import refusals, sizes
from .declared import Operator
from .evaluation import diagrams
from .evaluation.calls import CHIPS, Call
from .evaluation.diagrams import Value, both, combine, either
from .evaluation.expressions import Evaluator
from .evaluation.functions import Given
from .evaluation.terms import TESTS
from .evaluation.vague import UNKNOWN
from .evaluation.values import may_be_false
from .narrowing import Narrowing
from .parsing.program import Function

# How many calls to follow, and how many tests of sizes, on each try. Checks come first, so later ones tell least.
_TRIES = ((400, 60), (100, 30), (30, 12), (0, 0))
# With more tensors than this, the first tries take long and nearly always overgrow.
_MANY_TENSORS = 12
ByChip = dict[str, list[str]]


class Definition(NamedTuple):
    """A kernel in one state of a release's branch. A generated kernel has no function."""

    function: Function | None
    operator: Operator | None


class KernelConstraints(NamedTuple):
    parameters: tuple[str, ...]
    constraints: ByChip


def _accepted(call: Call, function: Function | None, most_calls: int) -> Value:
    if function is None:
        return True
    given = [Given(call.argument(position)) for position in range(len(call.names))]
    status = Evaluator(call, function.file, most_calls).caller.follow(function, [*given, *[Given(UNKNOWN)] * 2])
    return combine(may_be_false, status)


def _accepted_by_any(call: Call, definitions: Sequence[Definition], most_calls: int) -> Value:
    return reduce(either, (_accepted(call, one.function, most_calls) for one in definitions))


def _within_limits(call: Call, find: Callable[[int], ByChip]) -> ByChip:
    for most_calls, most_tests in _TRIES[2 if len(call.typed) > _MANY_TENSORS else 0 :]:
        diagrams.forget()
        TESTS.begin(most_tests)
        with suppress(diagrams.Overgrown):
            return find(most_calls)
    return {chip: [] for chip in CHIPS}


def _call_of(definitions: Sequence[Definition], kind: type[Call]) -> Call | None:
    """Returns None if the definitions differ in their parameters."""
    first, *others = (
        kind(function.parameters[:-2] if function else operator.parameters() if operator else [])
        for function, operator in definitions
    )
    return first if all(first.names) and all(other.types == first.types for other in others) else None


def of_dtypes(definitions: Sequence[Definition]) -> KernelConstraints | None:
    """The result refuses what every definition refuses. A parameter that has no dtype is called "_"."""
    call = _call_of(definitions, Call)
    if call is None:
        return None

    def refused(most_calls: int) -> ByChip:
        each = (
            both(_accepted(call, function, most_calls), operator.accepted(call) if operator else True)
            for function, operator in definitions
        )
        return refusals.constraints_by_chip(call, reduce(either, each))

    found, functions = _within_limits(call, refused), [one.function for one in definitions]
    if all(function and "l0op::Cast" in function.file.content for function in functions) and functions[0]:
        watching = Narrowing(functions[0].parameters[:-2])
        casts = _within_limits(call, lambda most: watching.lines_by_chip(_accepted_by_any(watching, definitions, most)))
        found = {chip: [*found[chip], *casts[chip]] for chip in CHIPS}
    names = tuple(name if position in call.typed else "_" for position, name in enumerate(call.names))
    return KernelConstraints(names, found)


def of_sizes(definitions: Sequence[Definition]) -> KernelConstraints | None:
    call = _call_of(definitions, sizes.SizedCall)
    if call is None:
        return None
    found = _within_limits(call, lambda most: sizes.constraints_by_chip(_accepted_by_any(call, definitions, most)))
    return KernelConstraints(tuple(call.names), found)
