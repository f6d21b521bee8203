"""Writes the answer of `npucompat show`: one operator across the columns, in words."""

import itertools
import textwrap
from collections.abc import Iterator

from npucompat.analysis.columns import Column
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Answer, Support
from npucompat.analysis.support.history import History
from npucompat.analysis.support.outcomes import OperatorResults
from npucompat.report import conditions, phrases, statements, words
from npucompat.report.phrases import phrase
from npucompat.report.plain import printable
from npucompat.report.repro.calls import call_text

Dtypes = tuple[str, ...]


class _Telling:
    """Tells of one column. A cause and its workaround are spelt out only where they first come."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._told: set[str] = set()

    def _once(self, line: str) -> Iterator[str]:
        if line not in self._told:
            self._told.add(line)
            yield line

    def _problem(self, problem: Problem, is_brief: bool) -> Iterator[str]:
        yield f"    {statements.of_problem(problem).en}"
        if cause := statements.cause(problem.fault):
            yield from self._once(f"      {cause.en}")
        if problem.condition.share or not is_brief:
            yield f"      {phrase('operator', 'example').en}{call_text(problem.example)}"
        if (message := statements.message(problem)) and not (is_brief and problem.fault.known):
            yield from self._once(f"      {message}")
        if way := problem.workaround(self._column.loaded):
            told = statements.of_workaround(way, problem.example, self._column.loaded)
            yield from self._once(f"      {phrase('operator', 'workaround').en}{told.line}")

    def _answer(self, answer: Answer, subject: str) -> Iterator[str]:
        facts = [f"{subject}{words.marked(answer.mark, self._column.evidence)}."]
        facts += [phrase("gap", answer.gap).en] if answer.gap else []
        facts += [phrase("operator", "counts").of(answer.working, answer.cases).en] if answer.cases else []
        yield f"  {' '.join(facts)}"
        yield from (line for problem in answer.problems for line in self._problem(problem, bool(subject)))

    def lines(self, support: Support, untried: list[Problem], everything: bool) -> Iterator[str]:
        for use, answer in support.answers.items():
            yield from self._answer(answer, "" if answer is support.main else f"{phrase('use', use).en}: ")
        asides = {"untried": untried, "rare": support.rare_problems, "invalid": support.invalid_problems}
        for key, problems in asides.items():
            if problems and (everything or problems is untried):
                yield f"  {phrase('operator', key).en}:"
                yield from (line for problem in problems for line in self._problem(problem, True))
            elif problems:
                yield f"  {phrase('operator', key).en}: {words.counted(len(problems), 'cause')}, see --all."
        if count := support.unconstrained:
            yield f"  {phrase('operator', 'unconstrained').of(count).en}"


def _changes(grid: Grid, operator: OperatorResults, dtypes: Dtypes, everything: bool) -> Iterator[str]:
    history = History(operator)
    for index, new in enumerate(grid.columns):
        if (earlier := grid.previous(index)) is None:
            continue
        for entry in history.entries(earlier, index, dtypes):
            ((finding, condition),) = entry.shares
            if condition and (everything or not finding.topic.is_rare):
                step, kind = f"{grid.columns[earlier].short_name} → {new.short_name}", phrase("kind", finding.kind)
                example = f" Example: {call_text(finding.cases[0])}" if condition.share else ""
                yield f"  {step}. {kind.en}. {conditions.sentence(condition, phrases.topic(finding.topic)).en}{example}"


def _column(grid: Grid, column: Column, support: Support) -> Iterator[str]:
    yield words.stack(column)
    if column.not_run:
        yield f"  not-run: {column.not_run}"
    yield from dict.fromkeys(f"  Note: {note}" for key in support.cells for note in grid.note_texts(column, key))


def _operator(grid: Grid, op: str, asked: Dtypes, everything: bool) -> Iterator[str]:
    operator = grid.operators[op]
    dtypes = tuple(dtype for dtype in asked if dtype in operator.dtypes)
    if missing := [dtype for dtype in asked if dtype not in dtypes]:
        yield f"{op} was not tested in {' or '.join(missing)}, only in {', '.join(operator.dtypes)}."
        if not dtypes:
            return
    supports = [operator.support(index, dtypes) for index in range(len(grid.columns))]
    yield f"{op}, in {', '.join(dtype for dtype in operator.dtypes if dtype in supports[0].dtypes)}"
    told = [
        (column, support, list(_Telling(column).lines(support, operator.untried(index, dtypes), everything)))
        for index, (column, support) in enumerate(zip(grid.columns, supports, strict=True))
    ]
    for lines, alike in itertools.groupby(told, lambda entry: entry[2]):
        yield from ("", *(line for column, support, _ in alike for line in _column(grid, column, support)), *lines)
    if changes := list(_changes(grid, operator, dtypes, everything)):
        yield from ("", "What changed:", *changes)


def _wrapped(line: str, width: int) -> str:
    margin = " " * (len(line) - len(line.lstrip()) + 2) if line[:1] == " " else ""
    return textwrap.fill(line, width, subsequent_indent=margin, break_on_hyphens=False)


def as_text(grid: Grid, ops: list[str], dtypes: list[str], width: int, everything: bool = False) -> str:
    """With `everything`, rare cases and invalid calls are told too."""
    told = (line for op in ops for line in (*_operator(grid, op, tuple(dtypes), everything), ""))
    caveats = [caveat.en for caveat in phrases.caveats(grid, notes=everything)]
    return "".join(f"{_wrapped(printable(line), width)}\n" for line in (*told, *caveats))
