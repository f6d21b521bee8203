"""Proves a set-up with a few cases of each route, and times a sample of the run that is to follow."""

import random
import tempfile
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.environment.launching import runner
from npucompat.environment.launching.stack import Stack
from npucompat.model.facts import Route, Status
from npucompat.model.job import SMOKE_TEST, Job, Measured
from npucompat.model.names import DISTRIBUTED
from npucompat.model.records import CaseResult

_TIMED_OPERATORS, _TIMED_CASES = 24, 6


class RouteOutcome(Enum):
    PASSED = auto()
    # Its cases passed on another route, or this chip or release does not offer it.
    NOT_TAKEN = auto()
    FAILED = auto()


class RouteResult(NamedTuple):
    route: Route
    outcome: RouteOutcome
    # This case shows the outcome.
    case: CaseResult


class SmokeTest(NamedTuple):
    measured: Measured
    routes: list[RouteResult]
    # These give the size of the run that is to follow.
    operators: int
    cases: int
    cards: int

    @property
    def passed(self) -> bool:
        return bool(self.routes) and all(one.outcome is not RouteOutcome.FAILED for one in self.routes)

    @property
    def timed_cases(self) -> int:
        return sum(1 + one.other_cases for one in self.measured.timings)

    @property
    def expected_seconds(self) -> float:
        """Estimates the time of the run. At least one case must have been timed."""
        timings = self.measured.timings
        first = sum(one.first for one in timings) / len(timings)
        others = sum(one.other_cases for one in timings)
        other = sum(one.others for one in timings) / others if others else first
        return (self.operators * first + (self.cases - self.operators) * other) / min(self.cards, self.operators)


def route_result(route: Route, results: Sequence[CaseResult]) -> RouteResult:
    passed = [one for one in results if one.status is Status.PASS]
    if on_route := [one for one in passed if one.route is route]:
        return RouteResult(route, RouteOutcome.PASSED, on_route[0])
    not_offered = (Status.ABSENT, Status.UNSUPPORTED) if route in (Route.ACLOP, Route.CPU_FALLBACK) else ()
    failed = [one for one in results if one.status not in not_offered]
    if failed and not passed:
        return RouteResult(route, RouteOutcome.FAILED, failed[0])
    return RouteResult(route, RouteOutcome.NOT_TAKEN, (passed or results)[0])


def _sample(planned: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Draws the same sample on every run. Its order is random too, because time may run out."""
    draw = random.Random(0)
    # The time of a collective would be that of connecting the cards.
    timed = [name for name in planned if not name.startswith(f"{DISTRIBUTED}.")]
    names = draw.sample(timed, min(len(timed), _TIMED_OPERATORS))
    return {name: draw.sample(planned[name], min(len(planned[name]), _TIMED_CASES)) for name in names}


def run(job: Job, stack: Stack, planned: Mapping[str, Sequence[str]]) -> SmokeTest:
    """Runs the smoke test, and stores nothing. `planned` has the case ids of the run that is to follow, by operator."""
    from npucompat.plan.smoke_cases import by_route

    planned = {name: ids for name, ids in planned.items() if ids}
    with tempfile.TemporaryDirectory(prefix="npucompat-") as folder:
        only: dict[str, list[str] | None] = {SMOKE_TEST: None, **_sample(planned)}
        measured = runner.measure(replace(job, folder=folder, only=only, smoke_test=True), stack)
    found = {case.id: case for case in measured.cases}
    expected = {} if measured.not_run else by_route()
    routes = [route_result(route, [found[case.id] for case in cases]) for route, cases in expected.items()]
    return SmokeTest(measured, routes, len(planned), sum(map(len, planned.values())), job.workers)
