"""Arranges runs into the columns and rows of a grid, apart from any output format."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.cells import DOCUMENTED, SHOWN_STATES, STATES, Cell, Summary, combined, summed
from npucompat.analysis.columns import Column, columns_of
from npucompat.analysis.compare import incomparable
from npucompat.analysis.explain.faults import ColumnWide, Refusal
from npucompat.analysis.explain.problems import Aside, Problem, problems_of
from npucompat.matrix.model import Expansion, Remark
from npucompat.model.facts import BROKEN, Check, Evidence, Route, Status, Text, Variant
from npucompat.model.names import DTYPES
from npucompat.model.privacy import without_login
from npucompat.model.records import CaseResult, CellKey, Run

_ORDER = {str(name): index for index, name in enumerate((*Variant, *DTYPES))}
_MOST_NAMED = 4


class Caveat(Text):
    """Names what a reader must know to read the cells rightly."""

    NO_CONSTRAINTS = "no-constraints"
    UNCONSTRAINED_KERNELS = "unconstrained-kernels"
    OTHER_JUDGING = "other-judging"
    OTHER_CASES = "other-cases"
    OTHER_PROCESSORS = "other-processors"
    SELECTION = "selection"
    FILTERED = "filtered"
    NOT_REPLAYED = "not-replayed"


def marks_of(problem: Problem) -> tuple[str, ...]:
    """Returns the marks by which a filter finds a problem. It is shown with the first."""
    return (DOCUMENTED, problem.mark) if problem.fault.kind is Refusal.DOCUMENTED else (problem.mark,)


class Filter(NamedTuple):
    """Each part lets through what has any of its values. An empty part lets everything through."""

    statuses: tuple[str, ...] = ()
    routes: tuple[Route, ...] = ()

    def takes(self, cell: Cell) -> bool:
        found = {cell.state, cell.summary.shown, *(case.status for case in cell.failures)}
        found |= {DOCUMENTED for case in cell.failures if case.documented}
        return (not self.statuses or not found.isdisjoint(self.statuses)) and (
            not self.routes or not cell.summary.routes.isdisjoint(self.routes)
        )


class Outcome:
    """Holds what one operator did in a column. Columns that agree in every case share one."""

    def __init__(self, cells: dict[CellKey, Cell]) -> None:
        self.cells = cells
        self.summary = self.summary_of(cells)

    def summary_of(self, keys: Collection[CellKey]) -> Summary:
        """What happens in a graph says nothing of the ordinary use, so it counts only where it stands alone."""
        ordinary = [key for key in keys if key.variant != Variant.GRAPH]
        return summed(*[self.cells[key].summary for key in ordinary or keys])

    @functools.cached_property
    def problems(self) -> list[Problem]:
        return problems_of(self.cells)

    def problems_in(self, keys: Sequence[CellKey]) -> list[Problem]:
        return [problem.within(keys) for problem in self.problems if not problem.parts.keys().isdisjoint(keys)]


class Difference(IntEnum):
    """Tells how the measured columns of a row differ, from the least to the most telling before an upgrade."""

    NONE = 0
    DETAIL = 1
    PART_FIXED = 2
    ROUTE = 3
    PART_BROKE = 4
    BROKEN_IN_SOME = 5


class Row:
    """Sums up one operator's variant over all of its dtypes."""

    def __init__(self, keys: list[CellKey], outcomes: list[Outcome], wanted: Filter) -> None:
        self.op, self.variant, _ = keys[0]
        self.keys, self.outcomes, self.wanted = keys, outcomes, wanted
        parts = [tuple([outcome.cells[key] for key in keys]) for outcome in outcomes]
        self._distinct = {cells: combined(cells) for cells in dict.fromkeys(parts)}
        self.cells = [self._distinct[cells] for cells in parts]
        self.calls = max([cell.calls for cell in self.cells])
        self.difference = self._difference() if len(self._distinct) > 1 else Difference.NONE

    def _difference(self) -> Difference:
        measured = {parts: cell for parts, cell in self._distinct.items() if cell.state is not Status.NOT_RUN}
        damage = [cell.damage for cell in measured.values()]
        if len(set(damage)) > 1 and (2 in damage or not damage[0]):
            return Difference.BROKEN_IN_SOME if 2 in damage else Difference.PART_BROKE
        if len({cell.usual_route for cell in measured.values()} - {None, Route.NATIVE}) > 1:
            return Difference.ROUTE
        if len(set(damage)) > 1:
            return Difference.PART_FIXED
        looks = {(cell.look, *[part.summary for part in parts]) for parts, cell in measured.items()}
        return Difference.DETAIL if len(looks) > 1 else Difference.NONE

    @property
    def faulty(self) -> bool:
        return any(cell.summary.faulty for cell in self._distinct.values())

    def failures(self) -> Iterator[CaseResult]:
        return (case for cell in self._distinct.values() for case in cell.failures)

    @functools.cached_property
    def problem(self) -> Problem | None:
        """Picks what best explains the row: what the filter asks for, and what only some columns have."""
        if not any(cell.failures or cell.summary.marks for cell in self._distinct.values()):
            return None
        measured = dict.fromkeys(one for one, cell in zip(self.outcomes, self.cells, strict=True) if cell.cases)
        found = [problem for outcome in reversed(measured) for problem in outcome.problems]
        found = [problem for problem in found if problem.mark is not Aside.INVALID_CALL]
        found = [problem for problem in found if not problem.parts.keys().isdisjoint(self.keys)]
        having = Counter([problem[:3] for problem in found])
        asked = {*self.wanted.statuses, *self.wanted.routes}

        def rank(problem: Problem) -> tuple[bool, ...]:
            marks = marks_of(problem)
            minor = marks[0] not in BROKEN
            return asked.isdisjoint(marks), minor, having[problem[:3]] >= len(measured)

        return min(found, key=rank).within(self.keys) if found else None


@functools.cache
def _position(variant: str, dtype: str) -> tuple[int, str, int, str]:
    return _ORDER.get(variant, len(_ORDER)), variant, _ORDER.get(dtype, len(_ORDER)), dtype


class Grid:
    def __init__(
        self,
        runs: Iterable[Run],
        notes: Sequence[Remark] = (),
        wanted: Filter = Filter(),  # noqa: B008
        ranges: Sequence[Expansion] = (),
    ) -> None:
        self.columns, self.wanted = columns_of(runs), wanted
        self.ranges = [one for one in ranges if any(column.asked.id in one.combinations for column in self.columns)]
        self.evidence = list(dict.fromkeys(column.loaded.evidence for column in self.columns if column.loaded))
        self.notes = [replace(note, text=without_login(note.text), link=without_login(note.link)) for note in notes]
        self.families = {op: family for column in self.columns for op, family in column.families.items()}
        keys_of: dict[str, list[CellKey]] = defaultdict(list)
        for key in set().union(*(column.cells for column in self.columns)):
            keys_of[key.op].append(key)
        # Each operator has an outcome in each column.
        self.outcomes: dict[str, list[Outcome]] = {}
        for op in sorted(keys_of, key=lambda op: (self.family(op), op.lstrip("_"), op)):
            keys = sorted(keys_of[op], key=lambda key: _position(key.variant, key.dtype))
            found = [tuple(map(column.cell, keys)) for column in self.columns]
            distinct = {cells: Outcome(dict(zip(keys, cells, strict=True))) for cells in dict.fromkeys(found)}
            self.outcomes[op] = [distinct[cells] for cells in found]
        # These are the keys of the cells that the filter takes.
        self.keys = [key for outcomes in self.outcomes.values() for key in outcomes[0].cells]
        if wanted != Filter():
            self.keys = [key for key in self.keys if any(wanted.takes(column.cell(key)) for column in self.columns)]

    def family(self, op: str) -> str:
        return self.families.get(op, "other")

    def previous(self, index: int) -> int | None:
        """Returns the nearest earlier column that can be compared with this one."""
        new = self.columns[index]
        earlier = (at for at in reversed(range(index)) if new.loaded and self.columns[at].loaded)
        return next((at for at in earlier if not incomparable(self.columns[at].run, new.run)), None)

    @functools.cached_property
    def rows(self) -> list[Row]:
        """A filter chooses rows, and never changes what they sum up."""
        return [
            Row([key for key in self.outcomes[op][0].cells if key.variant == variant], self.outcomes[op], self.wanted)
            for (op, variant), _ in itertools.groupby(self.keys, lambda key: key[:2])
        ]

    def first_rows(self) -> list[Row]:
        """Returns the rows that differ, then those that fail or fall back everywhere. The most called come first."""

        def rank(row: Row) -> tuple[int, ...]:
            damage = [cell.damage for cell in row.cells if cell.state is not Status.NOT_RUN] or [0]
            harm = damage[-1] - damage[0] if row.difference else max(damage)
            most = max(cell.cases for cell in row.cells)
            return not row.difference, -row.calls, not row.faulty, -row.difference, -harm, -most

        def tells(row: Row) -> bool:
            # Nearly every operator has a documented limit, which matters only if a workload meets it.
            troubled = (Route.CPU_FALLBACK in cell.routes or (cell.calls and cell.damage) for cell in row.cells)
            # Many operators cannot be captured in any release.
            is_faulty = row.faulty and any(case.check is not Check.NOT_CAPTURED for case in row.failures())
            return bool(row.difference) or is_faulty or any(troubled) or self.wanted != Filter()

        return sorted(filter(tells, self.rows), key=rank)

    def totals(self, index: int, as_shown: bool = False) -> dict[str, int]:
        """Counts one column's operators by their state."""
        summaries = (outcomes[index].summary for outcomes in self.outcomes.values() if self.columns[index].loaded)
        counted = Counter(summary.shown if as_shown else summary.state for summary in summaries)
        return {state: counted[state] for state in (SHOWN_STATES if as_shown else STATES) if counted[state]}

    def notes_on(self, column: Column, key: CellKey) -> list[Remark]:
        if not self.notes:
            return []
        ids = ["/".join((*key, "")), *(case.id for case in column.cell(key).failures)]
        return [note for note in self.notes if note.covers(column.asked) and any(note.matches(key, one) for one in ids)]

    def note_texts(self, column: Column, key: CellKey) -> tuple[str, ...]:
        return tuple([f"{note.text} {note.link}".strip() for note in self.notes_on(column, key)])

    def _unlike_cases(self) -> int:
        """Counts the cases that have other inputs in some columns."""
        suites = {(column.suite, column.selection): column.run for column in self.columns if column.cells}
        digests: dict[str, set[str]] = defaultdict(set)
        if len(suites) > 1:
            for case in itertools.chain.from_iterable(run.cases for run in suites.values()):
                if case.digest:
                    digests[case.id].add(case.digest)
        return sum(len(found) > 1 for found in digests.values())

    def _named(self, chosen: Sequence[Column]) -> str:
        """Names these columns. Many neighbours are named by the first and the last."""
        names = []
        for is_chosen, neighbours in itertools.groupby(self.columns, chosen.__contains__):
            if is_chosen:
                own = list(dict.fromkeys(column.short_name for column in neighbours))
                names += own if len(own) <= _MOST_NAMED else [f"{own[0]} – {own[-1]}"]
        return ", ".join(dict.fromkeys(names))

    def _unconstrained_operators(self) -> list[str]:
        """Returns first those that have the most such cases."""
        counts: Counter[str] = Counter()
        for column in self.columns:
            if column.loaded and column.loaded.cann_constraints:
                for key, cell in column.cells.items():
                    counts[key.op] += cell.unconstrained
        return [op for op, count in counts.most_common() if count]

    def caveats(self) -> Iterator[tuple[Caveat | ColumnWide, tuple[object, ...]]]:
        measured = {column: column.loaded for column in self.columns if column.loaded}
        unconstrained = [one for one in measured.values() if one.evidence is Evidence.DRY and not one.cann_constraints]
        if unconstrained:
            stacks = dict.fromkeys(f"{one.cann} / {one.chip}" for one in unconstrained)
            yield Caveat.NO_CONSTRAINTS, (", ".join(stacks),)
        if ops := self._unconstrained_operators():
            yield Caveat.UNCONSTRAINED_KERNELS, (len(ops), ", ".join(ops[:3]))
        if len({(column.evidence, column.judging_version) for column in measured}) > len(self.evidence):
            yield Caveat.OTHER_JUDGING, (", ".join(sorted({column.judging_version for column in measured})),)
        if unlike := self._unlike_cases():
            yield Caveat.OTHER_CASES, (unlike,)
        if len(processors := sorted({loaded.processor for loaded in measured.values()})) > 1:
            yield Caveat.OTHER_PROCESSORS, (", ".join(processors),)
        if any(column.selection.ops or column.selection.dtypes for column in measured):
            yield Caveat.SELECTION, ()
        if self.wanted != Filter():
            yield Caveat.FILTERED, (", ".join((*self.wanted.statuses, *self.wanted.routes)),)
        for cause in ColumnWide:
            if affected := [column for column in measured if cause in column.column_wide]:
                ops = sorted({op for column in affected for op in column.column_wide[cause]})
                yield cause, (self._named(affected), len(ops), ", ".join(ops[:3]))
        if skipped := max((Counter(column.not_replayed) for column in measured), key=Counter.total, default=None):
            most = ", ".join(f"{reason} ({count})" for reason, count in skipped.most_common(5))
            yield Caveat.NOT_REPLAYED, (skipped.total(), most)
