"""Draws the grid as text."""

import io
import shutil
import sys
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from npucompat.analysis.columns import Column
from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Answer, Mark
from npucompat.analysis.support.rows import Row
from npucompat.analysis.use import Use
from npucompat.model.facts import Evidence, Route
from npucompat.report import phrases, statements, words
from npucompat.report.plain import SIZE_IN_A_LOG, printable

_STYLES = {Mark.WORKS: "green", Mark.EXCEPTIONS: "yellow", Mark.FAILS: "bold red", Mark.UNKNOWN: "dim"}
_ROUTE_MARKS = {Route.ACLOP: "L", Route.CPU_FALLBACK: "C"}
_FEWEST_LINES = 8
# A grid with fewer rows shows them all, not just those that tell something.
_FEW_ROWS = 200
# A column that is headed by its release has this width.
_WIDE = 15


def _fitted(text: str, width: int, style: str = "") -> Text:
    fitted = Text(printable(text), style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def _cell_text(answer: Answer, column: Column, width: int) -> Text:
    routes = "".join(
        _ROUTE_MARKS[route] if whole else _ROUTE_MARKS[route].lower() for route, whole in answer.slow_routes
    )
    is_measured = answer.mark is not Mark.WORKS or column.evidence == Evidence.NPU
    style = _STYLES[answer.mark] if is_measured else "cyan"
    return _fitted(words.symbol(answer.mark, column.evidence) + routes, width, style)


def _heading(grid: Grid) -> Iterator[Text]:
    for index, column in enumerate(grid.columns):
        facts = [column.evidence if column.loaded else "not-run", column.chip]
        facts += [f"{words.symbol(mark, column.evidence)}{count}" for mark, count in grid.marks(index).items()]
        if column.asked.unlisted:
            facts.append("unlisted")
        yield Text.assemble((f"{index + 1} ", "bold"), printable(f"{column.name}  {' '.join(filter(None, facts))}"))
        if column.not_run:
            yield Text(printable(f"  not-run: {column.not_run[:400]}"), "red")
    for caveat in words.caveats(grid):
        yield Text(printable(caveat), "yellow")


def _folded(rows: list[Row]) -> list[list[Row]]:
    """Rows that look alike and fail alike share a line, so that one cause cannot fill the screen."""
    lines: dict[object, list[Row]] = {}
    for row in rows:
        cause = row.problem and (row.problem.fault, row.problem.condition)
        looks = tuple((answer.mark, *answer.slow_routes) for answer in row.answers)
        lines.setdefault((row.use, looks, cause, row.difference, row.calls), []).append(row)
    return list(lines.values())


def _name(rows: list[Row], width: int) -> str:
    first = rows[0]
    names = [first.op if first.use is Use.CALL else f"{first.op} {phrases.phrase('use', first.use).en}"]
    names += dict.fromkeys(row.op for row in rows if row.op != first.op)
    calls = f" ×{first.calls}" if first.calls else ""
    return words.listed(names, width - len(calls), measure=cell_len) + calls


def _table(grid: Grid, lines: list[list[Row]], width: int) -> Iterator[Text]:
    count = len(grid.columns)
    names = [_name(rows, max(width // 3, 18) - 1) for rows in lines]
    name_width = min(max(map(cell_len, names)) + 1, max(width // 3, 18))
    cell_width = _WIDE if name_width + _WIDE * count + 90 <= width else 3
    # More columns than fit go into further tables.
    step = max((width - name_width) // cell_width, 1)
    for first in range(0, count, step):
        shown = range(first, min(first + step, count))
        room = width - name_width - cell_width * len(shown)
        labels = [f"{at + 1} {grid.columns[at].short_name}" if cell_width == _WIDE else str(at + 1) for at in shown]
        heads = "".join(_fitted(label, cell_width).plain for label in labels)
        yield Text(" " * name_width + heads + ("why" if room > 20 else ""), "bold")
        for (row, *_), name in zip(lines, names, strict=True):
            why = _fitted(statements.with_case(row.problem), room, "dim") if room > 20 and row.problem else Text()
            cells = [_cell_text(row.answers[at], grid.columns[at], cell_width) for at in shown]
            yield Text.assemble(_fitted(name, name_width - 1), " ", *cells, why)


def _draw(grid: Grid, console: Console, height: int | None = None, more: str = "") -> None:
    """With `height`, rows are folded and left out until all fits. `more` tells where the rest is."""
    heading, rows = list(_heading(grid)), grid.first_rows()
    if len(grid.rows) < _FEW_ROWS:
        first = set(rows)
        rows += [row for row in grid.rows if row not in first]
    legend = [*words.legend(grid.evidence), "L legacy path", "C on the CPU", "l, c partly"]
    footer = [Text("  ".join(legend), "dim")] if rows else []
    differing = sum(bool(row.difference) for row in grid.rows)
    summary = f"{differing} of {len(grid.rows)} rows differ in ordinary use. " if len(grid.columns) > 1 and rows else ""
    lines = [[row] for row in rows]
    if height is not None:
        around = (*heading, *footer, Text(f"{summary}0000 rows are not shown. {more}"))
        room = max(height - sum(len(text.wrap(console, console.width)) for text in around) - 2, _FEWEST_LINES)
        lines = lines if len(lines) <= room else _folded(rows)[:room]
    if hidden := len(grid.rows) - sum(map(len, lines)):
        summary += f"{hidden} rows are not shown. "
    table = _table(grid, lines, console.width) if lines else ()
    for text in (*heading, *table, *footer, Text(printable(summary + more))):
        text.rstrip()
        console.print(text)


def render(grid: Grid, limit: int | None = None) -> str:
    stream = io.StringIO()
    _draw(grid, Console(file=stream, width=SIZE_IN_A_LOG[0], color_system=None), limit)
    return stream.getvalue()


def show(grid: Grid, more: str) -> None:
    """Prints the grid on standard output, in no more than a screen."""
    width, height = shutil.get_terminal_size(SIZE_IN_A_LOG)
    _draw(grid, Console(file=sys.stdout, width=width, highlight=False), height, more)
