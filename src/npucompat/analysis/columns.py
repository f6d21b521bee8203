"""Turns runs into columns of cells. Most cells are the same in most releases, and are worked out once."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from npucompat.analysis.cells import NOT_MEASURED, Cell, cell_of
from npucompat.analysis.explain.faults import ColumnWide
from npucompat.model.facts import DeviceName
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, CellKey, Run


class Column:
    """Holds one merged run, whose cases are in its cells. A list of them for each column would take much memory."""

    def __init__(self, run: Run, cells: dict[CellKey, Cell]) -> None:
        self.run, self.cells = replace(run, cases=[]), cells
        self.asked, self.loaded, self.suite, self.selection = run.asked, run.loaded, run.suite, run.selection
        self.name, self.judging_version = run.asked.id, run.judging_version
        self.date = run.date[:10]
        self.not_run = " ".join(for_publishing(run.not_run).split())
        self.families, self.not_replayed = run.families, run.not_replayed
        self.evidence = str(run.loaded.evidence) if run.loaded else "none"
        self.device = run.asked.device or DeviceName.NPU
        self.chip = run.loaded.chip if run.loaded else ""
        # These are the operators that each such cause affects.
        self.column_wide: dict[ColumnWide, set[str]] = {}
        for key, cell in cells.items():
            for cause in cell.column_wide:
                self.column_wide.setdefault(cause, set()).add(key.op)

    @property
    def short_name(self) -> str:
        return (self.loaded or self.asked).torch_npu or self.asked.torch

    def cases(self) -> Iterator[CaseResult]:
        return itertools.chain.from_iterable(cell.results for cell in self.cells.values())

    def cell(self, key: CellKey) -> Cell:
        return self.cells.get(key, NOT_MEASURED)


def _name_apart(columns: Sequence[Column]) -> None:
    """Adds to equal names what tells their columns apart, or else a number."""
    for mark in ("evidence", "chip", "judging_version", ""):
        groups: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            groups[column.name].append(column)
        for group in groups.values():
            marks = [getattr(column, mark) if mark else str(number) for number, column in enumerate(group, 1)]
            for column, text in zip(group, marks, strict=True):
                if text and len(set(marks)) > 1:
                    column.name += f"@{text}"


def _shared_cell(cases: list[CaseResult], known: list[Cell]) -> Cell:
    for cell in reversed(known):
        if cell.results == cases:
            return cell
    known.append(cell_of(cases))
    return known[-1]


def columns_of(runs: Iterable[Run]) -> list[Column]:
    columns, earlier_ids = [], None
    known: dict[CellKey, list[Cell]] = defaultdict(list)
    for run in runs:
        # Most runs have the same cases, in the same order, as the run before.
        if (ids := [case.id for case in run.cases]) != earlier_ids:
            earlier_ids, indices = ids, defaultdict(list)
            for index, case in enumerate(run.cases):
                indices[case.cell].append(index)
        cells = {key: _shared_cell([run.cases[index] for index in own], known[key]) for key, own in indices.items()}
        columns.append(Column(run, cells))
    _name_apart(columns)
    return columns
