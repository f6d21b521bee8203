"""Names the grid's output formats."""

from collections.abc import Callable

from npucompat.analysis.grid import Grid
from npucompat.report import data, markdown, terminal
from npucompat.report.site import page

# Each takes the grid and `--limit`.
FORMATS: dict[str, Callable[[Grid, int | None], str]] = {
    "text": terminal.render,
    "md": markdown.render,
    "html": lambda grid, _: page.render(grid),
    "csv": lambda grid, _: data.as_csv(grid),
    "json": lambda grid, _: data.as_json(grid),
    "junit": lambda grid, _: data.as_junit(grid),
}
