"""Writes the grid as Markdown, on its own or between two markers in an existing file."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from markdown_it import MarkdownIt

from npucompat.analysis.cells import DOCUMENTED, LIMITED, SHOWN_STATES, Cell
from npucompat.analysis.columns import Column
from npucompat.analysis.grid import Grid, Row
from npucompat.errors import InputError
from npucompat.model.facts import Route, Status
from npucompat.report import phrases, words
from npucompat.report.phrases import phrase
from npucompat.report.terminal import printable
from npucompat.report.words import SYMBOLS

START, END = "<!-- npucompat:start -->", "<!-- npucompat:end -->"
# An underscore inside a word is plain. An entity keeps @names, :emoji: and Liquid's braces from being read.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "{": "&#123;", "@": "&#64;"})


def text(plain: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(plain).split())).translate(_ENTITIES)


def code(plain: str) -> str:
    return f"`{plain}`" if re.fullmatch(r"[\w.,:=@/+-]+", plain) else text(plain)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(cells)} |"
    yield ""


def _cell(grid: Grid, column: Column, row: Row, cell: Cell) -> str:
    usual, shown = cell.usual_route, cell.summary.shown
    routes = [str(usual)] if usual in (Route.ACLNN, Route.ACLOP, Route.CPU_FALLBACK) else []
    routes += [f"{route} in {cell.routes[route]}" for route, _ in cell.summary.marks if route is not usual]
    routes += [f"no known constraints in {cell.unconstrained}"] if cell.unconstrained else []
    route = f" ({', '.join(routes)})" if routes else ""
    notes = dict.fromkeys(note for key in row.keys for note in grid.notes_on(column, key))
    return f"{SYMBOLS[shown]} {shown}{route}" + "".join(f"; {text(f'{note.text} {note.link}')}" for note in notes)


def _why(row: Row) -> str:
    if not (problem := row.problem):
        return ""
    case = problem.example
    # Only an exception that is no known refusal needs its own words.
    detail = f": {text(case.detail[:120])}" if problem.fault.sign or case.status is Status.NOT_RUN else ""
    return f"{text(words.problem(problem))}. {code(case.id)}{detail}"


def _rows(grid: Grid, rows: Iterable[Row]) -> Iterator[str]:
    heads = [f"{index + 1}: {text(column.short_name)} ({column.evidence})" for index, column in enumerate(grid.columns)]
    lines = (
        [
            code(row.op),
            text(row.variant) + (f" ×{row.calls}" if row.calls else ""),
            *(_cell(grid, column, row, cell) for column, cell in zip(grid.columns, row.cells, strict=True)),
            _why(row),
        ]
        for row in rows
    )
    return table(["Operator", "Variant", *heads, "Why, and a case"], lines)


def _combination(grid: Grid, index: int, column: Column) -> list[str]:
    unlisted = f"; unlisted: {column.asked.unlisted}" if column.asked.unlisted else ""
    totals = ", ".join(f"{count} {state}" for state, count in grid.totals(index, as_shown=True).items())
    summary = "; ".join(filter(None, [totals, column.not_run and f"not-run: {text(column.not_run)}"]))
    facts = text(phrases.versions(column).en + unlisted), f"**{column.evidence}**", text(column.chip), text(column.date)
    return [str(index + 1), code(column.name), *facts, summary]


def render(grid: Grid, limit: int | None = None) -> str:
    """With `limit`, only that many of the first rows are shown."""
    notes = [*words.caveats(grid), *map(words.expansion, grid.ranges)]
    if any(column.loaded and column.loaded.cann_constraints for column in grid.columns):
        notes += [f"{SYMBOLS[state]} {state}: {phrase('state', state).en}" for state in (LIMITED, DOCUMENTED)]
    header = ["", "Combination", "Versions", "Evidence", "Chip", "Date", "Operators"]
    combinations = table(header, (_combination(grid, *entry) for entry in enumerate(grid.columns)))
    lines = [*combinations, *(f"- {text(caveat)}" for caveat in notes), ""]
    if limit is not None:
        first = grid.first_rows() or grid.rows
        lines += [*_rows(grid, first[:limit]), f"{min(limit, len(first))} of {len(grid.rows)} rows are shown.", ""]
    else:
        if first := [row for row in grid.first_rows() if row.difference or row.calls]:
            heading = "Rows that differ" if first[0].difference else "Findings, most called first"
            lines += [f"### {heading}", "", *_rows(grid, first)]
        for family, rows in itertools.groupby(grid.rows, lambda row: grid.family(row.op)):
            lines += [f"### {text(family.capitalize())}", "", *_rows(grid, rows)]
        legend = ", ".join(f"{SYMBOLS[state]} {state}" for state in SHOWN_STATES)
        lines += [f"{legend}. `npucompat repro CASE` writes a script for a case.", ""]
    return "\n".join(lines)


def spliced(document: bytes, content: str, name: str) -> bytes:
    """Returns `document` with `content` between its markers. All other bytes stay as they are."""
    try:
        source = document.decode()
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8, and was left as it is. Save it as UTF-8.") from None
    blocks = MarkdownIt().disable("inline").parse(source.removeprefix("\ufeff"))
    quoted = {n for block in blocks if block.type in ("fence", "code_block") and block.map for n in range(*block.map)}
    lines = io.StringIO(source, newline="").readlines()
    bare = [line.removeprefix("\ufeff").strip() for line in lines]
    markers = [n for n, line in enumerate(bare) if line in (START, END) and n not in quoted]
    if [bare[n] for n in markers] != [START, END]:
        raise InputError(
            f"{name} needs {START} and, after it, {END}, once each, on lines of their own outside code blocks."
        )
    start, end = markers
    between = f"\n{content}\n".replace("\n", "\r\n" if lines[start].endswith("\r\n") else "\n")
    return "".join([*lines[: start + 1], between, *lines[end:]]).encode()
