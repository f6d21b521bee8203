"""The grid as text."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from npucompat.report.grid import PARTIAL, STATES, SYMBOLS, Cell, Grid, Row
from npucompat.results.records import BROKEN, Route

_STYLES = {"pass": "green", "dispatched": "cyan", PARTIAL: "yellow", **dict.fromkeys(map(str, BROKEN), "bold red")}
_ROUTE_MARKS = {Route.ACLOP: "L", Route.CPU_FALLBACK: "C"}
_FEWEST_ROWS = 8


def printable(text: str) -> str:
    """Error texts must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _fitted(text: str, width: int, style: str = "") -> Text:
    fitted = Text(printable(text), style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def _cell_text(cell: Cell, width: int) -> Text:
    mark = _ROUTE_MARKS.get(cell.route, "") if cell.route else ""
    words = f" {cell.state} " if width >= 16 else ""
    return _fitted(SYMBOLS[cell.state] + words + mark, width, _STYLES.get(cell.state, "dim"))


def _heading(grid: Grid) -> Iterator[Text]:
    for place, column in enumerate(grid.columns):
        totals = " ".join(f"{SYMBOLS[state]}{count}" for state, count in grid.totals(place).items())
        facts = filter(
            None,
            (
                column.evidence if column.loaded else "not-run",
                column.chip,
                totals,
                ("unlisted" if column.asked.unlisted else ""),
            ),
        )
        yield Text.assemble((f"{place + 1} ", "bold"), printable(f"{column.name}  {' '.join(facts)}"))
        if column.not_run:
            yield Text(printable(f"  not-run: {column.not_run[:400]}"), "red")
    for caveat in grid.caveats():
        yield Text(printable(caveat), "yellow")


def _table(grid: Grid, rows: list[Row], width: int) -> Iterator[Text]:
    count = len(grid.columns)
    names = [
        f"{row.op} {row.variant}".removesuffix(" functional") + (f" ×{row.calls}" if row.calls else "") for row in rows
    ]
    name_width = min(max(map(cell_len, names)) + 1, max(width // 4, 18))
    cell_width = 17 if name_width + 17 * count + 60 <= width else 3
    # More columns than fit go into further tables.
    step = max((width - name_width) // cell_width, 1)
    for first in range(0, count, step):
        shown = range(first, min(first + step, count))
        room = width - name_width - cell_width * len(shown)
        labels = [f"{at + 1} {grid.columns[at].short_name}" if cell_width > 3 else str(at + 1) for at in shown]
        yield Text.assemble(
            " " * name_width,
            *(_fitted(label, cell_width, "bold") for label in labels),
            (("first failing case" if room > 20 else ""), "bold"),
        )
        for row, name in zip(rows, names, strict=True):
            case = row.failure
            why = _fitted(f"{case.id}: {case.detail}", room, "dim") if case and room > 20 else Text()
            yield Text.assemble(
                _fitted(name, name_width - 1), " ", *(_cell_text(row.cells[at], cell_width) for at in shown), why
            )


def draw(grid: Grid, console: Console, height: int | None = None, more: str = "") -> None:
    """With `height`, rows are left out until all fits. `more` tells where the rest is."""
    heading = list(_heading(grid))
    leading = grid.leading_rows()
    rows = (
        leading + [row for row in grid.rows if not any(row is other for other in leading)]
        if len(grid.rows) < 200
        else leading
    )
    states = {cell.state for row in grid.rows for cell in row.cells}
    legend = "  ".join(f"{SYMBOLS[state]} {state}" for state in STATES if state in states)
    footer = [Text(f"{legend}  L legacy kernel  C CPU fallback", "dim")] if rows else []
    differing = sum(bool(row.difference) for row in grid.rows)
    summary = f"{differing} of {len(grid.rows)} rows differ. " if len(grid.columns) > 1 else ""
    if height is not None:
        around = sum(
            len(line.wrap(console, console.width))
            for line in (*heading, *footer, Text(f"{summary}0000 rows are not shown. {more}"))
        )
        rows = rows[: max(height - around - 2, _FEWEST_ROWS)]
    hidden = len(grid.rows) - len(rows)
    footer.append(Text(printable(summary + (f"{hidden} rows are not shown. " if hidden else "") + more)))
    for line in (*heading, *(_table(grid, rows, console.width) if rows else ()), *footer):
        line.rstrip()
        console.print(line)
