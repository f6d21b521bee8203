"""Turns runs into columns of cells. Most cells are the same in most releases, and are worked out once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from npucompat.analysis.cells import NOT_MEASURED, Cell, cell_of
from npucompat.analysis.explain.faults import ColumnWide
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, CellKey, Run


class _CellCache:
    """Works out each distinct cell once."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._indices: dict[CellKey, list[int]] = {}
        self._known: dict[CellKey, list[Cell]] = defaultdict(list)

    def cells_of(self, cases: Sequence[CaseResult]) -> dict[CellKey, Cell]:
        # Most runs have the same cases, in the same order, as the run before.
        if (ids := [case.id for case in cases]) != self._ids:
            self._ids, self._indices = ids, defaultdict(list)
            for index, case in enumerate(cases):
                self._indices[case.cell].append(index)
        cells = {}
        for key, indices in self._indices.items():
            own, known = [cases[index] for index in indices], self._known[key]
            for cell in reversed(known):
                if cell.results == own:
                    break
            else:
                known.append(cell := cell_of(own))
            cells[key] = cell
        return cells


class Column:
    """One merged run."""

    def __init__(self, run: Run, cells: dict[CellKey, Cell]) -> None:
        self.run, self.cells = run, cells
        self.asked, self.loaded, self.suite, self.selection = run.asked, run.loaded, run.suite, run.selection
        self.name, self.rules = run.asked.id, run.rules
        self.date = run.date[:10]
        self.not_run = " ".join(for_publishing(run.not_run).split())
        self.families, self.not_replayed = run.families, run.not_replayed
        self.evidence = str(run.loaded.evidence) if run.loaded else "none"
        self.chip = run.loaded.chip if run.loaded else ""
        # The operators that each such cause affects.
        self.column_wide: dict[ColumnWide, set[str]] = {}
        for key, cell in cells.items():
            for cause in cell.column_wide:
                self.column_wide.setdefault(cause, set()).add(key.op)

    @property
    def short_name(self) -> str:
        return (self.loaded or self.asked).torch_npu or self.asked.torch

    @property
    def case_totals(self) -> dict[str, int]:
        return {str(status): count for status, count in Counter(self.run.statuses()).items()}

    def cell(self, key: CellKey) -> Cell:
        return self.cells.get(key, NOT_MEASURED)


def _name_apart(columns: Sequence[Column]) -> None:
    for mark in ("evidence", "chip", "rules", ""):
        groups: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            groups[column.name].append(column)
        for group in (group for group in groups.values() if len(group) > 1):
            marks = [getattr(column, mark) if mark else str(number) for number, column in enumerate(group, 1)]
            for column, text in zip(group, marks, strict=True):
                column.name += f"@{text}" if text and len(set(marks)) > 1 else ""


def columns_of(runs: Iterable[Run]) -> list[Column]:
    cache = _CellCache()
    columns = [Column(run, cache.cells_of(run.cases)) for run in runs]
    _name_apart(columns)
    return columns
