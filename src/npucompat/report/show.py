"""Writes the answer of `npucompat show`: one operator across the columns, in words."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from npucompat.analysis.columns import Column
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.findings import causes_in_grid, hosts_of
from npucompat.analysis.grid import Grid, Outcome, marks_of
from npucompat.model.facts import Route
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CellKey
from npucompat.report import phrases, words
from npucompat.report.repro.calls import call_text
from npucompat.report.terminal import printable


def _problem(problem: Problem) -> Iterator[str]:
    first, cases = next(iter(problem.parts.values())), sum(part.cases for part in problem.parts.values())
    symbol = words.SYMBOLS.get(marks_of(problem)[0], "·")
    yield f"  {symbol} {words.problem(problem)} ({words.counted(cases, 'case')})"
    yield f"      {call_text(first.example)}"
    if first.example.detail and not isinstance(problem.mark, Route):
        yield f"      {for_publishing(first.example.detail)}"
    if first.workaround:
        yield f"      {words.workaround(first.workaround)}."


def _outcome(outcome: Outcome, keys: Sequence[CellKey]) -> tuple[str, ...]:
    shown = outcome.summary_of(keys).shown
    routes = sum((Counter(outcome.cells[key].routes) for key in keys), Counter[Route]())
    lines = [f"  {words.SYMBOLS[shown]} {shown}. {phrases.phrase('state', shown).en}"]
    if routes:
        lines.append(f"  Route: {words.routes(routes)}.")
    if count := sum(outcome.cells[key].unconstrained for key in keys):
        told = phrases.phrase("page", "unconstrained").en, phrases.phrase("page", "mayRefuse").of(count).en
        lines.append(f"  {': '.join(told)}")
    return *lines, *(line for problem in outcome.problems_in(keys) for line in _problem(problem))


def _changes(grid: Grid, keys: Sequence[CellKey]) -> Iterator[str]:
    for index, new in enumerate(grid.columns):
        old = None if (earlier := grid.previous(index)) is None else grid.columns[earlier]
        if not (old and old.loaded and new.loaded):
            continue
        before, after = ([case for key in keys for case in column.cell(key).results] for column in (old, new))
        for findings in causes_in_grid(before, after, hosts_of(old.loaded, new.loaded)):
            cases = [case for finding in findings for case in finding.cases]
            where = (
                f"{words.counted(len(cases), 'case')}: {', '.join(dict.fromkeys(one.cell.variant for one in cases))}"
            )
            kind, topic = phrases.phrase("kind", findings[0].kind), phrases.topic(findings[0].topic)
            yield f"  {old.short_name} → {new.short_name}: {kind.en}: {topic.en} ({where})"


def _column(grid: Grid, column: Column, keys: Sequence[CellKey]) -> Iterator[str]:
    yield words.stack(column)
    if column.not_run:
        yield f"  not-run: {column.not_run}"
    yield from dict.fromkeys(f"  Note: {note}" for key in keys for note in grid.note_texts(column, key))


def _operator(grid: Grid, op: str, dtypes: Sequence[str]) -> Iterator[str]:
    keys = [key for key in grid.outcomes[op][0].cells if not dtypes or key.dtype in dtypes]
    if not keys:
        tested = dict.fromkeys(key.dtype for key in grid.outcomes[op][0].cells)
        yield f"{op} was not tested in {' or '.join(dtypes)}, only in {', '.join(tested)}."
        return
    yield f"{op}, in {', '.join(dict.fromkeys(key.dtype for key in keys))}"
    told = [(column, _outcome(outcome, keys)) for column, outcome in zip(grid.columns, grid.outcomes[op], strict=True)]
    for lines, alike in itertools.groupby(told, lambda entry: entry[1]):
        yield from ("", *(line for column, _ in alike for line in _column(grid, column, keys)), *lines)
    if changes := list(_changes(grid, keys)):
        yield from ("", "What changed:", *changes)


def as_text(grid: Grid, ops: Sequence[str], dtypes: Sequence[str], width: int) -> str:
    lines = [*(line for op in ops for line in (*_operator(grid, op, dtypes), "")), *words.caveats(grid)]
    return "".join(
        textwrap.fill(line, width, subsequent_indent=" " * 6 if line[:1] == " " else "", break_on_hyphens=False) + "\n"
        for line in map(printable, lines)
    )
