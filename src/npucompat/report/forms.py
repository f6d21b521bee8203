"""The grid's forms by name, and the files that a matrix run leaves."""

import io
import shutil
import sys
from pathlib import Path

from rich.console import Console

from npucompat.files import write_atomically
from npucompat.report import data, markdown, terminal
from npucompat.report.grid import Grid

FORMS = ("text", "md", "html", "csv", "json", "junit")
_WIDTH_IN_A_FILE = 160
_LINES_IN_A_LOG = 50


def render(grid: Grid, form: str, limit: int | None = None) -> str:
    if form == "text":
        stream = io.StringIO()
        terminal.draw(grid, Console(file=stream, width=_WIDTH_IN_A_FILE, color_system=None), limit)
        return stream.getvalue()
    if form == "html":
        # Jinja2 is slow to import.
        from npucompat.report import page

        return page.render(grid)
    if form == "md":
        return markdown.render(grid, limit)
    return {"csv": data.as_csv, "json": data.as_json, "junit": data.as_junit}[form](grid)


def show(grid: Grid, more: str) -> None:
    """On standard output, in no more than a screen."""
    width, height = shutil.get_terminal_size((_WIDTH_IN_A_FILE, _LINES_IN_A_LOG))
    terminal.draw(grid, Console(file=sys.stdout, width=width, highlight=False), height, more)


def write_files(grid: Grid, folder: Path, stem: str) -> None:
    for form in ("md", "csv", "json", "html"):
        write_atomically(folder / f"{stem}.{form}", render(grid, form).encode())
