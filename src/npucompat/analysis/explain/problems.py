"""Groups what is wrong with some of an operator's cases by cause, and finds the condition of each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from npucompat.analysis.explain.conditions import CaseSets, Condition
from npucompat.analysis.explain.faults import Fault
from npucompat.analysis.explain.workarounds import Workaround, Workarounds
from npucompat.analysis.ranking import Rank, case_rank, rank
from npucompat.known import KnownWorkaround
from npucompat.model.facts import BROKEN, Route
from npucompat.model.records import CaseResult, Loaded


class Problem(NamedTuple):
    """Holds the cases that have one fault, lack a verdict for one reason, or take one slow route."""

    fault: Fault
    # The most telling case is first.
    cases: list[CaseResult]
    condition: Condition
    rank: Rank
    # This is the workaround that other cases of the operator show.
    derived_workaround: Workaround | None

    @property
    def example(self) -> CaseResult:
        return self.cases[0]

    @property
    def route(self) -> Route | None:
        return self.fault.kind if isinstance(self.fault.kind, Route) else None

    @property
    def is_broken(self) -> bool:
        return not self.route and self.example.status in BROKEN

    def workaround(self, loaded: Loaded | None) -> KnownWorkaround | Workaround | None:
        known = self.fault.known
        return (known and loaded and known.workaround_for(self.cases, loaded)) or self.derived_workaround


def _by_fault(troubles: Iterable[tuple[Fault, CaseResult]]) -> dict[Fault, list[CaseResult]]:
    groups = defaultdict(list)
    for fault, case in troubles:
        groups[fault].append(case)
    return groups


class Explainer(NamedTuple):
    """Explains the cases of one operator in one run. Most operators need neither part, so both come on request."""

    sets: Callable[[], CaseSets]
    workarounds: Callable[[], Workarounds]

    def problem(self, fault: Fault, cases: Iterable[CaseResult], among: int) -> Problem:
        sets = self.sets()
        # An operator's first cases are its plainest.
        own = sorted(cases, key=lambda case: (case_rank(case), bool(case.traits.alteration), sets.bits[case.id]))
        route = fault.kind if isinstance(fault.kind, Route) else None
        way = self.workarounds().of(own, route) if route or own[0].status in BROKEN else None
        return Problem(fault, own, sets.condition(own, among, by_variations=not route), rank(fault, own), way)

    def problems(self, troubles: Iterable[tuple[Fault, CaseResult]], among: Sequence[CaseResult]) -> list[Problem]:
        """Returns the worst problem first."""
        groups = _by_fault(troubles)
        everything = self.sets().of(among) if groups else 0
        return sorted((self.problem(*group, everything) for group in groups.items()), key=lambda one: one.rank)

    def counted(self, troubles: Iterable[tuple[Fault, CaseResult]], among: int) -> list[Problem]:
        """What makes a call invalid is in none of its features, so such calls are only counted."""
        problems = [
            Problem(fault, cases, Condition(share=(len(cases), among)), rank(fault, cases), None)
            for fault, cases in _by_fault(troubles).items()
        ]
        return sorted(problems, key=lambda one: one.rank)
