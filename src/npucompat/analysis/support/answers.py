"""Answers whether an operator works in a column: first as models call it, and then in rare and in invalid calls."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npucompat.analysis.cells import Cell
from npucompat.analysis.explain.faults import SLOW_ROUTES, Fault, fault_of
from npucompat.analysis.explain.problems import Explainer, Problem
from npucompat.analysis.use import Usage, Use, use_of
from npucompat.model.chips import FOR_OTHER_CHIPS
from npucompat.model.facts import BROKEN, RIGHT, Check, Route, Status, Text
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult, CellKey


class Mark(Text):
    WORKS = "works"
    EXCEPTIONS = "exceptions"
    FAILS = "fails"
    UNKNOWN = "unknown"


class Gap(Text):
    """Tells why an answer has no case to rest on, or lacks some."""

    NONE = ""
    NOT_MEASURED = "not-measured"
    # This version has no such function.
    ABSENT = "absent"
    OTHER_CHIP = "other-chip"
    NO_REFERENCE = "no-reference"


class Answer(NamedTuple):
    """Sums up the ordinary cases of one use."""

    mark: Mark
    working: int = 0
    # This counts the broken cases and those with no verdict too.
    cases: int = 0
    gap: Gap = Gap.NONE
    problems: Sequence[Problem] = ()
    # This counts the cases that take each route.
    routes: tuple[tuple[Route, int], ...] = ()

    @property
    def reasons(self) -> list[Problem]:
        """Returns the problems that the mark is due to, the worst first."""
        return [one for one in self.problems if not one.route and (one.is_broken or self.mark is Mark.UNKNOWN)]

    @property
    def slow_routes(self) -> list[tuple[Route, bool]]:
        """Returns each slow route that is taken, and whether every working case takes it."""
        return [(one.route, len(one.cases) >= self.working) for one in self.problems if one.route]

    @property
    def is_measured(self) -> bool:
        not_run = sum(len(one.cases) for one in self.problems if one.example.status is Status.NOT_RUN)
        return self.cases > not_run or self.gap not in (Gap.NONE, Gap.NOT_MEASURED)

    @property
    def look(self) -> object:
        """Returns what must be equal for two answers to look alike."""
        return self.mark, frozenset((one.route, case.id) for one in self.problems for case in one.cases)


NOT_MEASURED = Answer(Mark.UNKNOWN, gap=Gap.NOT_MEASURED)


def _why_absent(cases: Sequence[CaseResult]) -> Gap:
    if all(case.detail.startswith(FOR_OTHER_CHIPS) for case in cases):
        return Gap.OTHER_CHIP
    return Gap.ABSENT if any(case.check is Check.NONE for case in cases) else Gap.NO_REFERENCE


def _mark(working: int, broken: int, unknown: int, gap: Gap) -> Mark:
    if broken:
        return Mark.EXCEPTIONS if working else Mark.FAILS
    if working and not (unknown or gap):
        return Mark.WORKS
    return Mark.FAILS if gap in (Gap.ABSENT, Gap.OTHER_CHIP) else Mark.UNKNOWN


class Support:
    """Holds what one operator does in a column, in some of its cells."""

    def __init__(
        self,
        cells: Mapping[CellKey, Cell],
        explainer: Explainer,
        faults: Mapping[str, Fault],
        asked_dtypes: Sequence[str],
    ) -> None:
        self.cells, self._explainer, self._faults = cells, explainer, faults
        self._usage = Usage([(key, cell.results) for key, cell in cells.items()], asked_dtypes)
        # These are the dtypes that count as ordinary.
        self.dtypes = self._usage.dtypes
        # A cell has masked copies of its failures, and leaves out those that are told once for the column.
        self._failures = {case.id: case for cell in cells.values() for case in cell.failures}

    @functools.cached_property
    def _ordinary(self) -> dict[CellKey, list[CaseResult]]:
        return {key: self._usage.ordinary(key, cell.results) for key, cell in self.cells.items()}

    def _calls(self, cases: Sequence[CaseResult]) -> list[CaseResult]:
        """Returns the cases that are valid calls in this version."""
        failures, absent = self._failures, Status.ABSENT
        made = [case for case in cases if case.status is not absent and not case.invalid]
        if not (failures or any(cell.column_wide for cell in self.cells.values())):
            return made
        return [failures.get(case.id, case) for case in made if case.status not in BROKEN or case.id in failures]

    def _troubles(self, cases: Sequence[CaseResult]) -> list[tuple[Fault, CaseResult]]:
        faults = [(self._faults.get(case.id) or fault_of(case), case) for case in cases if case.status not in RIGHT]
        return faults + [(Fault(case.route), case) for case in cases if case.route in SLOW_ROUTES]

    def _answer(self, keys: list[CellKey]) -> Answer:
        ordinary = [case for key in keys for case in self._ordinary[key]]
        calls = self._calls(ordinary)
        # Another column's stand-in for a missing shard is no cell that this one lacks.
        is_lacking = any(not self.cells[key].cases and key.dtype != NO_DTYPE for key in keys)
        gap = Gap.NOT_MEASURED if is_lacking or not ordinary else Gap.NONE
        if ordinary and not calls:
            gap = _why_absent(ordinary)
        statuses, routes = Counter([case.status for case in calls]), Counter([case.route for case in calls])
        working, broken = (sum([statuses[one] for one in own]) for own in (RIGHT, BROKEN))
        mark = _mark(working, broken, len(calls) - working - broken, gap)
        taken = tuple([(route, count) for route, count in routes.most_common() if route])
        return Answer(mark, working, len(calls), gap, self._explainer.problems(self._troubles(calls), calls), taken)

    def _is_offered(self, use: Use, keys: list[CellKey]) -> bool:
        """In place, `sin` of integers is rightly refused, and a device without graphs has none to capture."""
        ordinary = (case for key in keys for case in self._ordinary[key])
        is_a_call = (case.status is not Status.ABSENT or not (case.check or use is Use.GRAPH) for case in ordinary)
        return any(is_a_call) or not any(self.cells[key].cases for key in keys)

    @functools.cached_property
    def answers(self) -> dict[Use, Answer]:
        """The first is the operator's own mark. That is the plain call's, unless it can only be called in place."""
        by_use: dict[Use, list[CellKey]] = defaultdict(list)
        for key, cell in self.cells.items():
            if key.dtype in self.dtypes or cell.calls:
                by_use[use_of(key.variant)].append(key)
        main = min(by_use, key=(Use.CALL, Use.INPLACE, *Use).index)
        others = [use for use in Use if use in by_use and use is not main and self._is_offered(use, by_use[use])]
        return {use: self._answer(by_use[use]) for use in (main, *others)}

    @property
    def main(self) -> Answer:
        return next(iter(self.answers.values()))

    @property
    def unconstrained(self) -> int:
        """Counts the ordinary cases that work on a kernel whose limits are not known."""
        own = [self._ordinary[key] for key, cell in self.cells.items() if cell.unconstrained]
        return sum([case.unconstrained and case.status in RIGHT for cases in own for case in cases])

    @functools.cached_property
    def rare_problems(self) -> list[Problem]:
        """Returns the faults that only rare cases have, or that rare cases have too. Each counts all of its cases."""
        calls = self._calls([case for cell in self.cells.values() for case in cell.results])
        if not (troubles := self._troubles(calls)):
            return []
        ordinary = {case.id for cases in self._ordinary.values() for case in cases}
        rare = {fault for fault, case in troubles if case.id not in ordinary}
        return self._explainer.problems((one for one in troubles if one[0] in rare), calls)

    @functools.cached_property
    def invalid_problems(self) -> list[Problem]:
        unrefused = [case for cell in self.cells.values() for case in cell.unrefused]
        invalid = [case for cell in self.cells.values() for case in cell.results if case.invalid] if unrefused else []
        troubles = [(self._faults[case.id], case) for case in unrefused]
        return self._explainer.counted(troubles, len(invalid))
