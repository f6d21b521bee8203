"""Finds all that is wrong with one operator in one column, by cause."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from npucompat.analysis.cells import Cell
from npucompat.analysis.explain.conditions import Clause, Condition, Extent, sets_of
from npucompat.analysis.explain.faults import SLOW_ROUTES, Fault, fault_of
from npucompat.analysis.explain.traits import Aspect
from npucompat.analysis.explain.workarounds import Workaround, Workarounds
from npucompat.analysis.ranking import Rank, case_rank, rank
from npucompat.model.facts import BROKEN, WORKS, Route, Status, Text, Variant
from npucompat.model.records import CaseResult, CellKey


class Aside(Text):
    """This marks the problems that have no part in an operator's state."""

    INVALID_CALL = "invalid-call"


Mark = Status | Route | Aside


class Part(NamedTuple):
    """Sums up a problem's cases in one cell."""

    cases: int
    # They meet these clauses.
    condition: Condition
    example: CaseResult
    workaround: Workaround | None


class Problem(NamedTuple):
    fault: Fault
    # A filter finds it by this: its cases' status, or their slow route.
    mark: Mark
    condition: Condition
    parts: dict[CellKey, Part]
    rank: Rank

    @property
    def example(self) -> CaseResult:
        return next(iter(self.parts.values())).example

    def within(self, keys: Sequence[CellKey]) -> "Problem":
        parts = {key: part for key, part in self.parts.items() if key in keys}
        clauses = tuple(one for one in self.condition if any(one in part.condition for part in parts.values()))
        return self._replace(condition=clauses, parts=parts)


def _is_backward(case: CaseResult) -> bool:
    return case.cell.variant == Variant.BACKWARD


class Explainer:
    """Finds the conditions under which some of one operator's cases in one run fail, or take a route."""

    def __init__(self, cases: Sequence[CaseResult]) -> None:
        self._cases, self._sets = cases, sets_of(cases)
        self.workarounds = Workarounds(cases)
        absent, host = Status.ABSENT, Route.HOST
        valid = [case for case in cases if not case.invalid]
        self._unbroken = [case for case in valid if case.status not in BROKEN and case.status is not absent]
        self._not_failing = self._sets.of(self._unbroken)
        # An empty tensor gets through where no kernel would take its dtype.
        self._trivial = self._sets.of([case for case in self._unbroken if case.edge and case.route is host])

    def of_failure(self, chosen: Sequence[CaseResult]) -> Condition:
        """Cases that fail for another cause might have failed for this one too, so they count only if none works."""
        if all(case.invalid and case.traits.alteration for case in chosen):
            # What makes a call invalid is in none of its features. The alteration comes nearest.
            kinds = tuple(dict.fromkeys(case.traits.alteration.value for case in chosen))
            return (Clause(((Aspect.ALTERATION, kinds),), Extent.SOME),)
        own = self._sets.of(chosen)
        others = self._not_failing & ~own & ~(0 if all(case.edge for case in chosen) else self._trivial)
        if not others:
            others = self._sets.of([case for case in self._cases if case.status in BROKEN]) & ~own
        return self._sets.condition(own, others)

    def most_telling(self, cases: Sequence[CaseResult]) -> CaseResult:
        """An operator's first cases are its plainest."""
        bits = self._sets.bits
        return min(cases, key=lambda case: (case_rank(case), bits[case.id]))

    def met_by(self, cases: Sequence[CaseResult], condition: Condition) -> Condition:
        if len(condition) == 1:
            return condition
        left, met = self._sets.of(cases), []
        for clause in condition:
            if found := left & self._sets.meeting(clause):
                met.append(clause)
                left &= ~found
        return tuple(met)

    def of_route(self, chosen: Sequence[CaseResult]) -> Condition:
        own, with_edges = self._sets.of(chosen), any(case.edge for case in chosen)
        idle = None, Route.HOST, chosen[0].route
        others = [case for case in self._cases if case.status in WORKS and case.route not in idle]
        others = [case for case in others if not case.invalid and (with_edges or not case.edge)]
        # A backward case's route is that of its gradient alone, and says nothing of the call before it.
        if not any(map(_is_backward, chosen)):
            others = [case for case in others if not _is_backward(case)] or others
        return self._sets.condition(own, self._sets.of(others) & ~own)

    def of_change(self, chosen: Sequence[CaseResult]) -> Condition:
        own = self._sets.of(chosen)
        return self._sets.condition(own, self._not_failing & ~own & ~self._trivial)


def _troubles(cell: Cell) -> Iterator[tuple[Fault, Mark, CaseResult]]:
    for case in cell.failures:
        yield fault_of(case), case.status, case
    for case in cell.unrefused:
        yield fault_of(case), Aside.INVALID_CALL, case
    if cell.state is Status.NEEDS_DEVICE:
        open_cases = (case for case in cell.results if case.status is Status.NEEDS_DEVICE and not case.invalid)
        yield from ((fault_of(case), case.status, case) for case in open_cases)
    for route in SLOW_ROUTES:
        if route in cell.routes:
            fault, slow = Fault(route), [case for case in cell.results if case.route is route]
            yield from ((fault, route, case) for case in [case for case in slow if not case.edge] or slow)


def problems_of(cells: Mapping[CellKey, Cell]) -> list[Problem]:
    """Returns the problems of one operator's cells, the worst first."""
    groups: dict[tuple[Fault, Mark], dict[CellKey, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for key, cell in cells.items():
        if cell.failures or cell.unrefused or cell.summary.marks or cell.state is Status.NEEDS_DEVICE:
            for fault, mark, case in _troubles(cell):
                groups[fault, mark][key].append(case)
    if not groups:
        return []
    explainer = Explainer([case for cell in cells.values() for case in cell.results])
    problems = []
    for (fault, mark), by_cell in groups.items():
        cases = [case for own in by_cell.values() for case in own]
        route = mark if isinstance(mark, Route) else None
        condition = explainer.of_route(cases) if route else explainer.of_failure(cases)
        parts = {}
        for key, own in by_cell.items():
            example = explainer.most_telling(own)
            way = explainer.workarounds.of(own, route) if route or mark in BROKEN else None
            parts[key] = Part(len(own), explainer.met_by(own, condition), example, way)
        problems.append(Problem(fault, mark, condition, parts, rank(fault, cases)))
    return sorted(problems, key=lambda problem: problem.rank)
