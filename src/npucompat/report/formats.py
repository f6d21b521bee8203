"""Names the grid's output formats, and writes the files that a matrix run leaves."""

from collections.abc import Callable
from pathlib import Path

from npucompat.analysis.grid import Grid
from npucompat.files import write_atomically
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


def write_files(grid: Grid, folder: Path, stem: str) -> None:
    for name in ("md", "csv", "json", "html"):
        write_atomically(folder / f"{stem}.{name}", FORMATS[name](grid, None).encode())
