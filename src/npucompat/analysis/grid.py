"""Arranges runs into the columns and rows of a grid, apart from any output format."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.cells import DOCUMENTED, STATES, Cell
from npucompat.analysis.columns import Column, columns_of
from npucompat.analysis.compare import incomparable
from npucompat.analysis.explain.faults import ColumnWide
from npucompat.analysis.support.answers import Mark
from npucompat.analysis.support.outcomes import OperatorResults
from npucompat.analysis.support.rows import Row
from npucompat.analysis.use import unconstrained_in_ordinary_use, use_of
from npucompat.matrix.model import Expansion, Remark
from npucompat.model.facts import Evidence, Route, Text, Variant
from npucompat.model.names import DTYPES
from npucompat.model.privacy import without_login
from npucompat.model.records import CellKey, Run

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
        self.operators = {
            op: OperatorResults(
                op, sorted(keys_of[op], key=lambda key: _position(key.variant, key.dtype)), self.columns
            )
            for op in sorted(keys_of, key=lambda op: (self.family(op), op.lstrip("_"), op))
        }
        # Each operator has an outcome in each column.
        self.outcomes = {op: operator.outcomes for op, operator in self.operators.items()}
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
        asked, rows = {*self.wanted.statuses, *self.wanted.routes}, []
        for op, keys in itertools.groupby(self.keys, lambda key: key.op):
            operator, taken = self.operators[op], {use_of(key.variant) for key in keys}
            uses = dict.fromkeys(use for index in range(len(self.columns)) for use in operator.support(index).answers)
            rows += [Row(operator, use, asked) for use in uses if use in taken]
        return rows

    def first_rows(self) -> list[Row]:
        return sorted((row for row in self.rows if row.tells_something), key=lambda row: row.rank)

    def marks(self, index: int) -> dict[Mark, int]:
        """Counts one column's operators by their marks."""
        operators = self.operators.values() if self.columns[index].loaded else ()
        counted = Counter(operator.support(index).main.mark for operator in operators)
        return {mark: counted[mark] for mark in Mark if counted[mark]}

    def totals(self, index: int) -> dict[str, int]:
        """Counts one column's operators by their state, for programs."""
        counted = Counter(own[index].summary.state for own in self.outcomes.values() if self.columns[index].loaded)
        return {state: counted[state] for state in STATES if counted[state]}

    def notes_on(self, column: Column, key: CellKey) -> list[Remark]:
        if not self.notes:
            return []
        ids = ["/".join((*key, "")), *(case.id for case in column.cell(key).failures)]
        return [note for note in self.notes if note.covers(column.asked) and any(note.matches(key, one) for one in ids)]

    def note_texts(self, column: Column, key: CellKey) -> tuple[str, ...]:
        return tuple([f"{note.text} {note.link}".strip() for note in self.notes_on(column, key)])

    def _unlike_cases(self) -> int:
        """Counts the cases that have other inputs in some columns."""
        suites = {(column.suite, column.selection): column for column in self.columns if column.cells}
        digests: dict[str, set[str]] = defaultdict(set)
        if len(suites) > 1:
            for case in itertools.chain.from_iterable(column.cases() for column in suites.values()):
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
        known = [column for column in self.columns if column.loaded and column.loaded.cann_constraints]
        counts: Counter[str] = Counter()
        for key, cell in {item for column in known for item in column.cells.items() if item[1].unconstrained}:
            counts[key.op] += len(unconstrained_in_ordinary_use(key, cell.results))
        return sorted(+counts, key=lambda op: (-counts[op], op))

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
