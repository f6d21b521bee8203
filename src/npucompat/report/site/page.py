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

from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Answer, Mark
from npucompat.report import phrases, statements, words
from npucompat.report.plain import printable
from npucompat.report.site.payload import payload

_SITE = Path(__file__).parent
_SCRIPTS = (
    "model.js",
    "search.js",
    "elements.js",
    "releases.js",
    "table.js",
    "details.js",
    "causes.js",
    "comparison.js",
    "main.js",
)


def _plain_cell(answer: Answer, evidence: str) -> tuple[Mark, str, str]:
    told = [words.marked(answer.mark, evidence) + ".", *(statements.of_problem(one).en for one in answer.reasons[:2])]
    return answer.mark, evidence, " ".join(told)


def _plain_rows(grid: Grid) -> Iterator[tuple[str, list[Any]]]:
    """Yields the operators that do not plainly work everywhere. Neighbours that read the same are one cell."""
    for op in dict.fromkeys(key[0] for key in grid.keys):
        support = grid.operators[op].support
        answers = [(support(index).main, column.evidence) for index, column in enumerate(grid.columns)]
        if any(answer.is_measured and answer.mark is not Mark.WORKS for answer, _ in answers):
            cells = itertools.starmap(_plain_cell, answers)
            yield op, [(*cell, len(list(run))) for cell, run in itertools.groupby(cells)]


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
        intro=phrases.phrase("page", "intro").en,
        kinds=[(one, phrases.phrase("page", f"tag:{one}"), phrases.phrase("evidence", one)) for one in grid.evidence],
        warnings=phrases.caveats(grid, notes=False)[len(grid.evidence) :],
        notes=phrases.caveats(grid, warnings=False),
        ranges=[(phrases.expansion(one), one.releases) for one in grid.ranges],
        columns=[(column, phrases.versions(column).en) for column in grid.columns],
        rows=_plain_rows(grid),
    )
