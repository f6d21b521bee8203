"""Sums up the cases of one operator, variant and dtype."""

import functools
import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from npucompat.analysis.explain.faults import ColumnWide, column_wide, lapse_of
from npucompat.analysis.explain.features import Aspect, features_of
from npucompat.analysis.ranking import case_rank
from npucompat.model.facts import BROKEN, SEVERITY, WORKS, Route, Status
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult

PARTIAL = "partial"
# These are the states of a cell, from best to worst.
STATES: list[str] = [*Status]
STATES.insert(STATES.index(Status.NOT_RUN), PARTIAL)
# `partial` and `unsupported` are shown as these where all that fails is refused by CANN's published source.
LIMITED, DOCUMENTED = "limited", "documented"
SHOWN_STATES = [*STATES]
SHOWN_STATES.insert(SHOWN_STATES.index(PARTIAL), LIMITED)
SHOWN_STATES.insert(SHOWN_STATES.index(Status.UNSUPPORTED), DOCUMENTED)
_AS_DOCUMENTED: dict[str, str] = {PARTIAL: LIMITED, Status.UNSUPPORTED: DOCUMENTED}
_SIZES = re.compile(r"[\d\s,()\[\]]+|device")
_APART = (Aspect.LAYOUT, Aspect.VALUES, Aspect.TENSOR, Aspect.TENSOR_DTYPE)
_USUAL = ("size-one", "large")
_FACTS = attrgetter("status", "route", "kernels")
_LISTED = BROKEN | {Status.NOT_RUN}
_RANK = {state: rank for rank, state in enumerate(STATES)}


class Summary(NamedTuple):
    """Holds the state of some cells, as `--status` and the files for programs know it."""

    state: str
    # Something is broken that is no documented refusal.
    faulty: bool
    routes: frozenset[Route]
    # This is one of SHOWN_STATES.
    shown: str
    slowest: Route | None


@functools.cache
def _summary(state: str, faulty: bool, routes: frozenset[Route]) -> Summary:
    slowest = next((route for route in reversed(Route) if route in routes), None)
    return Summary(state, faulty, routes, state if faulty else _AS_DOCUMENTED.get(state, state), slowest)


class Cell(Struct, frozen=True, gc=False, eq=False):
    """Columns share a cell if its cases are equal in them."""

    # This is the worst status among its cases.
    status: Status
    # It is the status of the ordinary cases, or PARTIAL if what is broken is only a part.
    state: str
    summary: Summary
    # This counts the ordinary cases that take each route.
    routes: dict[Route, int]
    kernels: tuple[str, ...]
    cases: int
    calls: int
    # These are the broken and the not-run cases. Ordinary ones come first, and documented refusals last.
    failures: tuple[CaseResult, ...] = ()
    results: Sequence[CaseResult] = ()
    # These are the causes of the failures that `failures` leaves out.
    column_wide: frozenset[ColumnWide] = frozenset()
    # These invalid calls were not refused. They have no part in the cell's state.
    unrefused: tuple[CaseResult, ...] = ()
    # So many cases work on a kernel whose constraints are unknown. A real CANN may refuse them.
    unconstrained: int = 0


NOT_MEASURED = Cell(Status.NOT_RUN, Status.NOT_RUN, _summary(Status.NOT_RUN, False, frozenset()), {}, (), 0, 0)


def _worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=SEVERITY.__getitem__)


def _features(case: CaseResult) -> set[tuple[object, ...]]:
    """Returns what can set a case apart. Sizes and dims do not, nor does the way in which `out=` is passed."""
    arguments = [one for one in case.traits.arguments if one.name or not (one.tensors or _SIZES.fullmatch(one.source))]
    found = {(one.name, "" if one.tensors else one.source) for one in arguments}
    features = features_of(case.op, case.traits)
    return found | {one for one in features if one.aspect in _APART and not one.subject and one.value not in _USUAL}


def _fails_only_apart(cases: Sequence[CaseResult]) -> bool:
    """Tells whether each broken case has an argument, or a kind of tensor, that none of the working ones has."""
    working = [_features(case) for case in cases if case.status in WORKS]
    harmless = set().union(*working)
    return bool(working) and all(_features(case) - harmless for case in cases if case.status in BROKEN)


@functools.cache
def _state(ordinary: frozenset[Status], statuses: frozenset[Status]) -> tuple[Status, str]:
    status, usual = _worst(statuses), _worst(ordinary)
    if usual in BROKEN:
        return status, usual
    if status in BROKEN:
        return status, PARTIAL if ordinary & WORKS else status
    if usual is Status.PASS and status not in (Status.PASS, Status.NOT_RUN):
        return status, Status.EMULATED if Status.EMULATED in statuses else Status.DISPATCHED
    return status, status if status is Status.NOT_RUN else usual


@functools.cache
def _of_ordinary(
    *facts: tuple[Status, Route | None, tuple[str, ...]],
) -> tuple[frozenset[Status], dict[Route, int], tuple[str, ...]]:
    statuses, routes, kernels = zip(*facts, strict=True)
    taken = {route: routes.count(route) for route in dict.fromkeys(routes) if route}
    return frozenset(statuses), taken, tuple(sorted(set().union(*kernels)))


def _published(case: CaseResult) -> CaseResult:
    return case if (detail := for_publishing(case.detail)) == case.detail else replace(case, detail=detail)


def _is_told(invalid: CaseResult) -> bool:
    """Nearly every kernel is left to refuse an `out=` of integers, so that says nothing of an operator."""
    return bool(lapse_of(invalid)) and (invalid.status in BROKEN or invalid.traits.alteration.is_blind)


def cell_of(results: Sequence[CaseResult]) -> Cell:
    cases, statuses = results, frozenset([case.status for case in results])
    shared: frozenset[ColumnWide] = frozenset()
    if statuses & BROKEN and statuses & WORKS:
        causes = [column_wide(case) if case.status in BROKEN else None for case in results]
        if any(causes):
            cases = [case for case, cause in zip(results, causes, strict=True) if not cause]
            statuses, shared = frozenset([case.status for case in cases]), frozenset(filter(None, causes))
    absent, unrefused = Status.ABSENT, []
    if invalid := [case for case in cases if case.invalid]:
        unrefused = [_published(case) for case in invalid if _is_told(case)]
        cases = [case for case in cases if not case.invalid] or [CaseResult(invalid[0].id, absent)]
        statuses = frozenset([case.status for case in cases])
    ordinary = [case for case in cases if not case.edge and case.status is not absent] or cases
    usual, routes, kernels = _of_ordinary(*map(_FACTS, ordinary))
    status, state = _state(usual, statuses)
    failures, faulty = [], False
    if status in _LISTED:
        failures = [_published(case) for case in cases if case.status in _LISTED]
        failures.sort(key=lambda case: (case_rank(case), -SEVERITY[case.status], len(case.id), case.id))
        faulty = any(case.status in BROKEN and not case.documented for case in failures)
        if state in BROKEN and usual & WORKS and _fails_only_apart(ordinary):
            state = PARTIAL
    return Cell(
        status,
        state,
        _summary(state, faulty, frozenset(routes)),
        routes,
        kernels,
        len(results),
        sum([case.calls for case in results]),
        tuple(failures),
        results,
        shared,
        tuple(unrefused),
        sum([case.unconstrained and case.status in WORKS for case in results]),
    )


@functools.cache
def summed(*parts: Summary) -> Summary:
    """Sums up several dtypes or variants. They are partial if some are broken and some were seen to work."""
    present = [part for part in parts if part.state is not Status.ABSENT] or parts
    states = [part.state for part in present]
    state = max(states, key=_RANK.__getitem__)
    if state in BROKEN and {*WORKS, PARTIAL}.intersection(states):
        state = PARTIAL
    elif state is Status.NEEDS_DEVICE and states[0] is not state:
        state = Status.DISPATCHED
    routes = frozenset(route for part in present for route in part.routes)
    return _summary(state, any(part.faulty for part in parts), routes)
