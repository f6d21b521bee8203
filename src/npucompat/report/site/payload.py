"""Builds the page's data. Every mark, sentence and comparison is decided here, and the scripts look them up."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from npucompat.analysis.columns import Column
from npucompat.analysis.compare import incomparable
from npucompat.analysis.explain.entries import Entry
from npucompat.analysis.explain.faults import Fault
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.findings import rank_of
from npucompat.analysis.grid import Grid
from npucompat.analysis.search.index import for_the_page
from npucompat.analysis.support.answers import Answer, Mark, Support
from npucompat.analysis.support.history import History
from npucompat.analysis.support.outcomes import OperatorResults
from npucompat.analysis.use import Use, use_of
from npucompat.model.facts import BROKEN, FATAL, RAISES, Evidence, Route, Status
from npucompat.model.records import INFINITE, CaseResult
from npucompat.report import conditions, phrases, statements, words
from npucompat.report.phrases import table
from npucompat.report.repro.calls import call_text
from npucompat.report.repro.script import snippet

# The Status filter finds a problem by these.
_HARMS = {Status.FAIL: "wrong"} | dict.fromkeys(RAISES, "raises") | dict.fromkeys(FATAL, "fatal")
_LABELLED = ("kind", "evidence", "mark", "reservation", "gap", "use", "route", "operator")
# One script stands for an operator's fault in all of its dtypes.
_Scripts = dict[tuple[Fault, Use], str]


class _Pool(dict[Any, int]):
    """Numbers the distinct values, since most repeat across cells and columns."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return len(self) - 1


def _column(grid: Grid, index: int, column: Column) -> dict[str, Any]:
    stack = column.loaded or column.asked
    return {
        "name": column.name,
        "short": column.short_name,
        "versions": [f"{versions}, {column.chip}".strip(", ") for versions in phrases.versions(column)],
        "library": "torch_npu" if stack.torch_npu else "torch",
        "cann": stack.cann,
        "evidence": column.evidence,
        "symbols": {mark: words.symbol(mark, column.evidence) for mark in Mark},
        "chip": column.chip,
        "date": column.date,
        "notRun": column.not_run,
        "unlisted": column.asked.unlisted,
        "processor": column.loaded and column.loaded.processor,
        "facts": {**column.loaded.components, **column.loaded.settings} if column.loaded else {},
        "previous": grid.previous(index),
    }


def _obstacle(old: Column, new: Column) -> str:
    """Tells why two columns cannot be compared, if they cannot."""
    if not (old.loaded and new.loaded):
        return "NOT_RUN"
    doubt = incomparable(old.run, new.run)
    return doubt.reason.name if doubt else ""


def _error_size(case: CaseResult) -> str:
    worst = case.worst if case.status in BROKEN else None
    if not worst:
        return ""
    return "∞" if worst.error >= INFINITE else f"{worst.error:g} ({worst.ulps:g} ULP)"


def _uses(cases: list[CaseResult]) -> tuple[Use, ...]:
    return tuple(dict.fromkeys([use_of(case.cell.variant) for case in cases]))


def _facts(support: Support) -> tuple[Any, ...]:
    cells = support.cells.values()
    counts = [sum([getattr(cell, name) for cell in cells]) for name in ("cases", "calls")]
    return *counts, support.unconstrained, ", ".join(sorted({name for cell in cells for name in cell.kernels}))


class _Payload:
    """model.js names the parts of each pooled tuple."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.texts, self.problems, self.answers, self.supports, self.looks = _Pool(), _Pool(), _Pool(), _Pool(), _Pool()
        self.topics, self.changes, self.ranks = _Pool(), _Pool(), _Pool()
        self._snippets: dict[object, str] = {}

    def _snippet(self, problem: Problem, column: Column) -> str:
        case = problem.example
        # The call itself tells all about a documented refusal.
        if case.documented or not (problem.is_broken or problem.route is Route.CPU_FALLBACK):
            return ""
        key = case.id, case.status, case.check, case.expected, case.worst, column.device
        if key not in self._snippets:
            self._snippets[key] = snippet(case, column.device)
        return self._snippets[key]

    def _problem(self, problem: Problem, column: Column, scripts: _Scripts) -> int:
        case, way = problem.example, problem.workaround(column.loaded)
        if (key := (problem.fault, use_of(case.cell.variant))) not in scripts:
            scripts[key] = self._snippet(problem, column)
        harm = problem.route or _HARMS.get(case.status, case.status)
        told = (
            statements.of_problem(problem),
            phrases.fault(problem.fault),
            statements.cause(problem.fault),
            call_text(case),
        )
        more = (
            statements.message(problem),
            _error_size(case),
            way and statements.of_workaround(way, case, column.loaded),
            scripts[key],
        )
        flags = bool(problem.condition.share), case.flaky
        return self.problems[
            (harm, _uses(problem.cases), case.id, *flags, *[self.texts[one] for one in (*told, *more)])
        ]

    def _answer(self, use: Use, answer: Answer, problems: dict[int, int]) -> int:
        look = self.looks[answer.look] + 1 if answer.is_measured else 0
        own, reasons = ([problems[id(one)] for one in some] for some in (answer.problems, answer.reasons))
        counts = answer.working, answer.cases
        return self.answers[
            (use, answer.mark, answer.gap, *counts, look, (*own,), (*reasons,), (*answer.slow_routes,), answer.routes)
        ]

    def _support(self, operator: OperatorResults, index: int, dtypes: tuple[str, ...], scripts: _Scripts) -> int:
        support, column = operator.support(index, dtypes), self.grid.columns[index]
        ordinary = [problem for answer in support.answers.values() for problem in answer.problems]
        others = support.rare_problems, support.invalid_problems, operator.untried(index, dtypes)
        numbers = {id(one): self._problem(one, column, scripts) for one in itertools.chain(ordinary, *others)}
        answers = tuple([self._answer(use, answer, numbers) for use, answer in support.answers.items()])
        *counts, kernels = _facts(support)
        rest = [tuple([numbers[id(one)] for one in some]) for some in others]
        return self.supports[(answers, *rest, *counts, self.texts[kernels])]

    def _supports(self, operator: OperatorResults, scopes: dict[str, tuple[str, ...]]) -> dict[str, list[int]]:
        """Returns what each column says in each scope. Only a known fault's workaround depends on the release."""
        found: dict[str, list[int]] = {name: [] for name in scopes}
        made: dict[object, list[int]] = {}
        for index, column in enumerate(self.grid.columns):
            key = operator.support(index), column.device, bool(operator.known_causes(index)) and column.short_name
            if key not in made:
                scripts: _Scripts = {}
                made[key] = [self._support(operator, index, own, scripts) for own in scopes.values()]
            for name, number in zip(scopes, made[key], strict=True):
                found[name].append(number)
        return found

    def _change(self, entry: Entry) -> int:
        ((finding, condition),) = entry.shares
        topic, (kind, rank) = finding.topic, rank_of([finding])
        title = phrases.topic(topic)
        cause = topic.fault and statements.cause(topic.fault)
        said = condition and (conditions.condition(condition), conditions.sentence(condition, title))
        example = call_text(finding.with_fault[0]) if condition and condition.share else ""
        # The page adds up the cases, whose number is the last part of a rank.
        numbers = self.topics[finding.kind, topic.is_rare, title, cause], self.ranks[kind, rank[:-1]], -rank.cases
        return self.changes[(*numbers, _uses(finding.cases), self.texts[said], self.texts[example])]

    def _history(self, history: History, dtypes: tuple[str, ...]) -> tuple[list[int], dict[str, list[int]]] | None:
        """Returns the form of each column, and what changes from each form to each other."""
        forms, columns, found = history.forms(dtypes), self.grid.columns, {}
        for old, new in itertools.permutations(sorted(set(forms)), 2):
            if columns[old].evidence == columns[new].evidence and (entries := history.entries(old, new, dtypes)):
                found[f"{old} {new}"] = list(map(self._change, entries))
        return (forms, found) if found else None

    def _notes(self, operator: OperatorResults) -> Iterator[tuple[int, Use, str, int]]:
        for index, column in enumerate(self.grid.columns):
            for key in operator.keys:
                for note in self.grid.notes_on(column, key):
                    yield index, use_of(key.variant), key.dtype, self.grid.notes.index(note)

    def operator(self, operator: OperatorResults) -> dict[str, Any]:
        scopes: dict[str, tuple[str, ...]] = {"": (), **{dtype: (dtype,) for dtype in operator.dtypes}}
        history = functools.partial(self._history, History(operator))
        return {
            "name": operator.op,
            "family": self.grid.family(operator.op),
            "usualDtypes": sorted(operator.support(0).dtypes),
            "supports": self._supports(operator, scopes),
            "changes": {name: found for name, dtypes in scopes.items() if (found := history(dtypes))},
            "notes": list(self._notes(operator)) if self.grid.notes else [],
        }


def payload(grid: Grid) -> dict[str, Any]:
    made = _Payload(grid)
    operators = [made.operator(grid.operators[op]) for op in dict.fromkeys(key.op for key in grid.keys)]
    order = {rank: index for index, rank in enumerate(sorted(made.ranks))}
    return {
        "labels": table("page") | {f"{part}:{key}": text for part in _LABELLED for key, text in table(part).items()},
        "chineseFamilies": table("family"),
        "symbols": {mark: words.symbol(mark, Evidence.NPU) for mark in Mark},
        "emulatedSymbol": words.symbol(Mark.WORKS, Evidence.DRY),
        "uses": list(Use),
        "columns": [_column(grid, *item) for item in enumerate(grid.columns)],
        "obstacles": [[_obstacle(old, new) for new in grid.columns] for old in grid.columns],
        "operators": operators,
        "ranks": [order[rank] for rank in made.ranks],
        **{
            name: list(getattr(made, name))
            for name in ("texts", "problems", "answers", "supports", "topics", "changes")
        },
        "search": for_the_page(grid, table("family")),
        "notes": [(note.text, note.link) for note in grid.notes],
    }
