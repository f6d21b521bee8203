"""Writes the grid as Markdown, on its own or between two markers in an existing file."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from markdown_it import MarkdownIt

from npucompat.analysis.columns import Column
from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Answer
from npucompat.analysis.support.rows import Row
from npucompat.errors import InputError
from npucompat.model.facts import Status
from npucompat.report import phrases, statements, words
from npucompat.report.phrases import phrase
from npucompat.report.plain import printable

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


def _cell(grid: Grid, column: Column, row: Row, answer: Answer) -> str:
    facts = [words.marked(answer.mark, column.evidence)]
    facts += [f"{one.route} in {len(one.cases)} of {answer.cases}" for one in answer.problems if one.route]
    if unconstrained := sum(column.cell(key).unconstrained for key in row.keys):
        facts.append(f"no known constraints in {unconstrained}")
    notes = dict.fromkeys(note for key in row.keys for note in grid.note_texts(column, key))
    return "; ".join([*facts, *map(text, notes)])


def _why(row: Row) -> str:
    if not (problem := row.problem):
        return ""
    case = problem.example
    # Only an exception that is no known refusal needs its own words.
    detail = f": {text(case.detail[:120])}" if problem.fault.sign or case.status is Status.NOT_RUN else ""
    return f"{text(statements.of_problem(problem).en)} {code(case.id)}{detail}"


def _rows(grid: Grid, rows: Iterable[Row]) -> Iterator[str]:
    heads = [f"{index + 1}: {text(column.short_name)} ({column.evidence})" for index, column in enumerate(grid.columns)]
    lines = (
        [
            code(row.op),
            phrase("use", row.use).en + (f" ×{row.calls}" if row.calls else ""),
            *(_cell(grid, column, row, answer) for column, answer in zip(grid.columns, row.answers, strict=True)),
            _why(row),
        ]
        for row in rows
    )
    return table(["Operator", "Use", *heads, "Why, and a case"], lines)


def _combination(grid: Grid, index: int, column: Column) -> list[str]:
    unlisted = f"; unlisted: {column.asked.unlisted}" if column.asked.unlisted else ""
    totals = "; ".join(f"{words.marked(mark, column.evidence)}: {count}" for mark, count in grid.marks(index).items())
    summary = "; ".join(filter(None, [totals, column.not_run and f"not-run: {text(column.not_run)}"]))
    facts = text(phrases.versions(column).en + unlisted), f"**{column.evidence}**", text(column.chip), text(column.date)
    return [str(index + 1), code(column.name), *facts, summary]


def render(grid: Grid, limit: int | None = None) -> str:
    """With `limit`, only that many of the first rows are shown."""
    notes = [phrase("page", "intro").en, *words.caveats(grid), *map(words.expansion, grid.ranges)]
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
        lines += [
            "`npucompat show OPERATOR` tells of rare cases too. `npucompat repro CASE` writes a script for a case.",
            "",
        ]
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
