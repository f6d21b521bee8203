"""Finds the constraints of one kernel."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from . import diagrams
from .calls import Call
from .diagrams import Value, combine, either
from .expressions import Evaluator
from .functions import Given
from .parsing.program import Function, Program
from .refusals import constraints_by_chip
from .values import UNKNOWN, may_be_false

# How many calls to follow, on each try. Checks come first, so the later calls tell the least.
_MOST_CALLS = (400, 100, 30)


class KernelConstraints(NamedTuple):
    parameters: tuple[str, ...]  # "_" for those that have no dtype
    constraints: dict[str, list[str]]


def _accepted(call: Call, function: Function, most_calls: int) -> Value:
    given = [Given(call.argument(position)) for position in range(len(call.names))]
    status = Evaluator(call, function.file, most_calls).caller.follow(function, [*given, *[Given(UNKNOWN)] * 2])
    return combine(may_be_false, status)


def derive(name: str, programs: Sequence[Program]) -> KernelConstraints | None:
    """The result refuses what every definition in these programs refuses."""
    entry = f"{name}GetWorkspaceSize"
    functions = [f for p in programs for file in p.entries.get(name, ()) for f in file.definitions.functions[entry]]
    calls = [Call(function.parameters[:-2]) for function in functions]
    if not calls or any(call.types != calls[0].types for call in calls) or not all(calls[0].names):
        return None
    names = tuple(name if position in calls[0].typed else "_" for position, name in enumerate(calls[0].names))
    for most_calls in _MOST_CALLS:
        diagrams.forget()
        with suppress(diagrams.Overgrown):
            accepted = reduce(either, (_accepted(calls[0], function, most_calls) for function in functions))
            return KernelConstraints(names, constraints_by_chip(calls[0], accepted))
    return None
