"""Writes the grid for programs, as CSV, JSON and JUnit XML."""

import csv
import functools
import io
import tempfile
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Any
from xml.etree import ElementTree

import msgspec

from npucompat.analysis.cells import NOT_MEASURED, Cell, cell_of
from npucompat.analysis.columns import Column
from npucompat.analysis.explain.faults import ColumnWide, column_wide
from npucompat.analysis.grid import Grid
from npucompat.matrix.model import Expansion
from npucompat.model.facts import BROKEN, Route, Status
from npucompat.model.records import Asked, CaseResult, CellKey, Loaded, Selection
from npucompat.report import phrases, words
from npucompat.report.plain import printable_json, printable_lines

_CSV_COLUMNS = (
    "combination", "op", "variant", "dtype", "status", "route", "evidence", "cases", "state", "failing", "calls",
    "kernels", "chip", "versions", "unlisted", "case", "detail", "note", "routes", "documented",
    "unconstrained",
)  # fmt: skip
_PIECE = 2**20
_COLUMN_FIELDS = ("evidence", "asked", "loaded", "date", "suite", "selection", "not_run", "not_replayed")
# These cells hold the cases that are told once for their column, and not for their operators.
_COLUMN_WIDE = {
    ColumnWide.OVERLAP: CellKey("*", "inplace", "overlap"),
    ColumnWide.RANK: CellKey("*", "functional", "rank"),
}


def _cells(grid: Grid, column: Column) -> Iterator[tuple[CellKey, Cell]]:
    """A column that could not be set up still has a row, even if no other column has any."""
    yield from ((key, column.cell(key)) for key in grid.keys)
    if not grid.outcomes:
        yield CellKey("", "", ""), NOT_MEASURED
    for cause, key in _COLUMN_WIDE.items():
        cells = [cell for cell in column.cells.values() if cause in cell.column_wide]
        cases = [case for cell in cells for case in cell.results if column_wide(case) is cause]
        if cases and grid.wanted.takes(cell := cell_of(cases)):
            yield key, cell


def _reason(column: Column, cell: Cell) -> str:
    if cell.failures:
        return cell.failures[0].detail
    return (column.not_run or "not in this run") if cell.status is Status.NOT_RUN else ""


def _as_text(value: str) -> str:
    """A spreadsheet runs a cell that begins like a formula."""
    value = printable_lines(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


@functools.lru_cache(maxsize=2**14)
def _fields(*values: object) -> str:
    stream = io.StringIO()
    csv.writer(stream).writerow([_as_text(value) if isinstance(value, str) else value for value in values])
    return stream.getvalue().removesuffix("\r\n")


def _csv_parts(key: CellKey, cell: Cell) -> tuple[str, str, str]:
    """Returns what comes before, between and after the fields that tell of the column."""
    failing = sum([case.status in BROKEN for case in cell.failures])
    routes = " ".join([f"{route.value}={count}" for route, count in cell.routes.items()])
    return (
        f"{_fields(*key)},{cell.status.value},{cell.summary.slowest or ''}",
        _fields(cell.cases, cell.state, failing, cell.calls, " ".join(cell.kernels)),
        f"{routes},{sum([case.documented for case in cell.failures])},{cell.unconstrained}",
    )


def _csv_rows(grid: Grid) -> Iterator[str]:
    # Quoting is most of the work, and most of a row repeats: in the column before, or in its own.
    parts_of = functools.lru_cache(maxsize=2 * len(grid.keys))(_csv_parts)
    for column in grid.columns:
        name, facts = _fields(column.name, ""), _fields(column.chip, phrases.versions(column).en, column.asked.unlisted)
        for key, cell in _cells(grid, column):
            first, counts, last = parts_of(key, cell)
            notes = "; ".join(grid.note_texts(column, key))
            why = _fields(cell.failures[0].id if cell.failures else "", _reason(column, cell), notes)
            yield f"{name}{first},{column.evidence},{counts},{facts},{why},{last}\r\n"


def as_csv(grid: Grid) -> Iterator[str]:
    # The first character depends on all the others, so a large table waits on disk.
    with tempfile.SpooledTemporaryFile(_PIECE, "w+", encoding="utf-8", errors="replace", newline="") as table:
        is_ascii = True
        for row in _csv_rows(grid):
            is_ascii = is_ascii and row.isascii()
            table.write(row)
        # Excel takes a file for UTF-8 only if it has this mark; plain ASCII stays free of it, for other readers' sake.
        yield ("" if is_ascii else "\ufeff") + ",".join(_CSV_COLUMNS) + "\r\n"
        table.seek(0)
        yield from iter(lambda: table.read(_PIECE), "")


class GridCell(msgspec.Struct, omit_defaults=True):
    op: str
    variant: str
    dtype: str
    status: Status
    state: str
    route: Route | None
    cases: int
    kernels: tuple[str, ...] = ()
    calls: int = 0
    failures: tuple[CaseResult, ...] = ()
    notes: tuple[str, ...] = ()
    routes: dict[Route, int] = {}
    unconstrained: int = 0


class GridColumn(msgspec.Struct):
    combination: str
    evidence: str
    asked: Asked
    loaded: Loaded | None
    date: str
    suite: str
    selection: Selection
    not_run: str
    not_replayed: dict[str, int]
    operator_totals: dict[str, int]
    case_totals: dict[str, int]
    cells: list[GridCell]


class GridDocument(msgspec.Struct):
    """An npucompat grid."""

    grid_format: int
    caveats: list[str]
    families: dict[str, str]
    columns: list[GridColumn]
    ranges: list[Expansion] = []


def _json_cell(key: CellKey, cell: Cell, notes: tuple[str, ...]) -> GridCell:
    counts = cell.cases, cell.kernels, cell.calls
    states = cell.status, cell.state, cell.summary.slowest
    return GridCell(*key, *states, *counts, cell.failures, notes, cell.routes, cell.unconstrained)


def _json_column(grid: Grid, index: int) -> GridColumn:
    column = grid.columns[index]
    statuses = Counter(map(attrgetter("status"), column.cases()))
    return GridColumn(
        combination=column.name,
        **{name: getattr(column, name) for name in _COLUMN_FIELDS},
        operator_totals=grid.totals(index),
        case_totals={str(status): count for status, count in sorted(statuses.items())},
        cells=[_json_cell(key, cell, grid.note_texts(column, key)) for key, cell in _cells(grid, column) if key.op],
    )


def _json(value: object) -> str:
    return printable_json(msgspec.json.encode(value).decode())


def as_json(grid: Grid) -> Iterator[str]:
    document = GridDocument(1, words.caveats(grid), dict(sorted(grid.families.items())), [], grid.ranges)
    # No text can hold these quotes without escaping them.
    before, opening, after = _json(document).partition('"columns":[')
    yield before + opening
    for index in range(len(grid.columns)):
        yield from ("," if index else "", _json(_json_column(grid, index)))
    yield after + "\n"


def column_facts(column: Column) -> dict[str, Any]:
    return {"combination": column.asked.id, "evidence": column.evidence, "asked": column.asked, "loaded": column.loaded}


def pretty_json(**document: object) -> str:
    return printable_json(msgspec.json.format(msgspec.json.encode(document)).decode()) + "\n"


def _junit_outcome(status: Status) -> str:
    if status in (Status.FAIL, Status.UNSUPPORTED):
        return "failure"
    if status in BROKEN or status is Status.NOT_RUN:
        return "error"
    # A dry run's `emulated` is no pass: CANN's kernels were not measured.
    return "" if status is Status.PASS else "skipped"


def _junit_suite(grid: Grid, column: Column) -> ElementTree.Element:
    title = printable_lines(f"{column.name} [{column.evidence}]")
    suite = ElementTree.Element("testsuite", name=title)
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("evidence", "versions", "chip", "date", "suite"):
        value = phrases.versions(column).en if name == "versions" else getattr(column, name)
        ElementTree.SubElement(properties, "property", name=name, value=printable_lines(value))
    outcomes: Counter[str] = Counter()
    cells = _cells(grid, column) if column.loaded else [(CellKey("set-up", "", ""), NOT_MEASURED)]
    for key, cell in cells:
        test = ElementTree.SubElement(
            suite, "testcase", classname=title, name=printable_lines("/".join(filter(None, key)))
        )
        outcomes[outcome := _junit_outcome(cell.status)] += 1
        if outcome:
            message = printable_lines(": ".join(filter(None, (str(cell.status), _reason(column, cell)))))
            element = ElementTree.SubElement(test, outcome, message=message)
            element.text = printable_lines(
                "\n".join(f"{case.id}: {case.status}: {case.detail}" for case in cell.failures)
            )
    suite.set("tests", str(outcomes.total()))
    for name, outcome in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(outcomes[outcome]))
    return suite


def as_junit(grid: Grid) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="npucompat">\n'
    for column in grid.columns:
        ElementTree.indent(suite := _junit_suite(grid, column), level=1)
        yield f"  {ElementTree.tostring(suite, encoding='unicode')}\n"
    yield "</testsuites>\n"
