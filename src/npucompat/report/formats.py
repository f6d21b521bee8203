"""Names the grid's output formats."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from npucompat.analysis.grid import Grid
from npucompat.report import data, markdown, terminal


class Format(NamedTuple):
    # It takes the grid and `--limit`. The text comes in pieces, since all of it can be larger than the grid.
    pieces: Callable[[Grid, int | None], Iterable[str]]

    def __call__(self, grid: Grid, limit: int | None) -> str:
        return "".join(self.pieces(grid, limit))


def _page(grid: Grid, _: int | None) -> list[str]:
    # It loads the catalogue and numpy, which no other format needs.
    from npucompat.report.site import page

    return [page.render(grid)]


FORMATS = {
    "text": Format(lambda grid, limit: [terminal.render(grid, limit)]),
    "md": Format(lambda grid, limit: [markdown.render(grid, limit)]),
    "html": Format(_page),
    "csv": Format(lambda grid, _: data.as_csv(grid)),
    "json": Format(lambda grid, _: data.as_json(grid)),
    "junit": Format(lambda grid, _: data.as_junit(grid)),
}
