"""Fills page.html with the styles, the scripts, the data, and a plain table for readers without JavaScript."""

import base64
import gzip
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from npucompat.analysis.grid import Grid, Outcome
from npucompat.report import phrases, words
from npucompat.report.site.payload import payload
from npucompat.report.terminal import printable

_SITE = Path(__file__).parent
_SCRIPTS = ("model.js", "search.js", "elements.js", "table.js", "details.js", "main.js")


def _plain_cell(outcome: Outcome) -> tuple[str, str]:
    shown = outcome.summary.shown
    problems = "".join(f". {words.problem(problem)}" for problem in outcome.problems[:2])
    return shown, f"{words.SYMBOLS[shown]} {shown}{problems}"


def _plain_rows(grid: Grid) -> Iterator[tuple[str, list[Any]]]:
    """Yields the operators that differ or have a fault. Neighbours that read the same are one cell."""
    for op in dict.fromkeys(key[0] for key in grid.keys):
        cells = {outcome: _plain_cell(outcome) for outcome in set(grid.outcomes[op])}
        spans = [(*cell, len(list(run))) for cell, run in itertools.groupby(map(cells.__getitem__, grid.outcomes[op]))]
        if len(spans) > 1 or grid.outcomes[op][0].summary.faulty:
            yield op, spans


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


def render(grid: Grid) -> str:
    script = "\n".join((_SITE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_SITE), autoescape=True, keep_trailing_newline=True, finalize=_shown
    )
    return templates.get_template("page.html").render(
        data=base64.b64encode(gzip.compress(msgspec.json.encode(payload(grid)), 4, mtime=0)).decode(),
        style=Markup((_SITE / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        caveats=words.caveats(grid),
        ranges=[(phrases.expansion(one), one.releases) for one in grid.ranges],
        columns=[(column, phrases.versions(column).en) for column in grid.columns],
        rows=_plain_rows(grid),
        legend=[(symbol, state, phrases.phrase("state", state).en) for state, symbol in words.SYMBOLS.items()],
    )
