"""Draws an SVG badge for each combination."""

import re
from xml.sax.saxutils import escape, quoteattr

from rich.cells import cell_len

from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Mark
from npucompat.model.facts import Evidence
from npucompat.report.plain import printable

_CHARACTER, _PADDING = 6.6, 12
_GREEN, _AMBER, _RED, _GREY, _PALE = "#1a7f37", "#9a6700", "#cf222e", "#57606a", "#6e7781"


def _message(grid: Grid, index: int) -> tuple[str, str]:
    """Only hardware earns a traffic-light colour."""
    column, marks = grid.columns[index], grid.marks(index)
    if not column.loaded:
        return "not-run", _PALE
    working, tested = marks.get(Mark.WORKS, 0), sum(marks.values())
    if column.evidence == Evidence.DRY:
        return f"dry run: {working}/{tested} emulated", _GREY
    share = working / max(tested, 1)
    light = _GREEN if share >= 0.9 else _AMBER if share >= 0.5 else _RED
    return f"{column.evidence}: {working}/{tested} work", light if column.evidence == Evidence.NPU else _GREY


def badges(grid: Grid) -> dict[str, str]:
    """Returns the badges by the names of their files."""
    drawn = {}
    for index, column in enumerate(grid.columns):
        label, (message, colour) = printable(column.name), _message(grid, index)
        left, right = (round(cell_len(text) * _CHARACTER + _PADDING) for text in (label, message))
        drawn[re.sub(r"^\.|[^\w.+@-]", "_", column.name) + ".svg"] = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
            f"aria-label={quoteattr(f'{label}: {message}')}>"
            f'<rect width="{left}" height="20" fill="#24292f"/><rect x="{left}" width="{right}" height="20" '
            f'fill="{colour}"/>'
            '<g fill="#fff" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11" '
            'text-anchor="middle">'
            f'<text x="{left / 2}" y="14">{escape(label)}</text><text x="{left + right / 2}" '
            f'y="14">{message}</text></g></svg>\n'
        )
    return drawn
