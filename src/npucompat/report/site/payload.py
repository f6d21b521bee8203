"""Builds the page's data. Every summary, cause and comparison is decided here, and the scripts look them up."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from npucompat.analysis.cells import DOCUMENTED, SHOWN_STATES, Cell
from npucompat.analysis.changes import Kind
from npucompat.analysis.columns import Column
from npucompat.analysis.compare import incomparable
from npucompat.analysis.explain.problems import Part, Problem
from npucompat.analysis.findings import causes_in_grid, hosts_of, rank_of
from npucompat.analysis.grid import Grid, Outcome, marks_of
from npucompat.analysis.search.index import for_the_page
from npucompat.model.facts import BROKEN, DeviceName, Route
from npucompat.model.privacy import for_publishing
from npucompat.model.records import INFINITE, CaseResult, CellKey
from npucompat.model.traits import DTYPE_GAP
from npucompat.report import phrases, words
from npucompat.report.phrases import phrase
from npucompat.report.repro.calls import call_line, function_of
from npucompat.report.repro.script import snippet


class _Pool(dict[Any, int]):
    """Numbers the distinct values, since most repeat across cells and columns."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return len(self) - 1


def _column(grid: Grid, index: int, column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "short": column.short_name,
        "versions": [f"{versions}, {column.chip}".strip(", ") for versions in phrases.versions(column)],
        "cann": (column.loaded or column.asked).cann,
        "evidence": column.evidence,
        "chip": column.chip,
        "date": column.date,
        "notRun": column.not_run,
        "unlisted": column.asked.unlisted,
        "processor": column.loaded and column.loaded.processor,
        "facts": {**column.loaded.components, **column.loaded.settings} if column.loaded else {},
        "totals": list(grid.totals(index, as_shown=True).items()),
        "previous": grid.previous(index),
    }


def _error_size(case: CaseResult) -> str:
    worst = case.worst if case.status in BROKEN else None
    if not worst:
        return ""
    return "∞" if worst.error >= INFINITE else f"{worst.error:g} ({worst.ulps:g} ULP)"


def _comparable_form(cell: Cell) -> Sequence[CaseResult]:
    """Returns the cases without the CANN release that each documented refusal names, so that far fewer cells differ."""
    if not cell.failures:
        return cell.results
    return [replace(case, detail="") if case.documented else case for case in cell.results]


class _Payload:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.texts, self.summaries, self.cells, self.looks = _Pool(), _Pool(), _Pool(), _Pool()
        self.clauses, self.faults, self.topics, self.hosts, self.ranks = _Pool(), _Pool(), _Pool(), _Pool(), _Pool()
        self.snippets: dict[object, int] = {}
        self.pairs = [[self._pair(old, new) for new in grid.columns] for old in grid.columns]

    def _pair(self, old: Column, new: Column) -> int | str:
        """Returns which of the tables of changes is for these two columns, or why there is none."""
        if not (old.loaded and new.loaded):
            return "NOT_RUN"
        doubt = incomparable(old.run, new.run)
        return doubt.reason.name if doubt else self.hosts[hosts_of(old.loaded, new.loaded)]

    def _snippet(self, problem: Problem, device: DeviceName) -> int:
        case = problem.example
        # The call itself tells all about a documented refusal.
        if case.documented or not (case.status in BROKEN or problem.mark is Route.CPU_FALLBACK):
            return self.texts[""]
        key = case.id, case.status, case.check, case.expected, case.worst, device
        if key not in self.snippets:
            self.snippets[key] = self.texts[snippet(case, device)]
        return self.snippets[key]

    def _part(self, index: int, part: Part) -> list[Any]:
        case, texts, way_out = part.example, self.texts, None
        if part.workaround:
            remedy, subject, other = part.workaround
            line = call_line(other, function_of(case) if other.cell.variant == case.cell.variant else "")
            way_out = phrase("remedy", remedy).of(subject), texts[line], other.cell.dtype, other.status
        clauses = [self.clauses[clause] for clause in part.condition]
        told = case.label, call_line(case), for_publishing(case.detail), _error_size(case)
        return [index, part.cases, clauses, way_out, case.flaky, *[texts[text] for text in told]]

    def _cell(self, cell: Cell) -> int:
        look = cell.look and self.looks[cell.look] + 1
        summary, routes = self.summaries[cell.summary], tuple(cell.routes.items())
        return self.cells[summary, routes, cell.kernels, cell.cases, cell.calls, look, cell.unconstrained]

    def _outcome(
        self, outcome: Outcome, scopes: dict[str, list[CellKey]], numbers: dict[Cell, int], device: DeviceName
    ) -> list[Any]:
        indices = {key: index for index, key in enumerate(outcome.cells)}
        problems = [
            [
                self.faults[problem.fault],
                marks_of(problem),
                [self._part(indices[key], part) for key, part in problem.parts.items()],
                self._snippet(problem, device),
            ]
            for problem in outcome.problems
        ]
        sums = {name: self.summaries[outcome.summary_of(keys)] for name, keys in scopes.items()}
        return [[numbers[cell] for cell in outcome.cells.values()], sums, problems]

    def _changes(self, cells: list[Cell]) -> tuple[list[int], dict[str, Any]] | None:
        """Returns the form that each of one key's cells has, and what changes from each form to each other."""
        forms: list[Sequence[CaseResult]] = []
        form_of = {}
        for cell in dict.fromkeys(cells):
            if (form := _comparable_form(cell)) not in forms:
                forms.append(form)
            form_of[cell] = forms.index(form)
        table = defaultdict(list)
        for ((old, before), (new, after)), hosts in itertools.product(
            itertools.permutations(enumerate(forms), 2), self.hosts
        ):
            for findings in causes_in_grid(before, after, hosts):
                kind, rank = list(Kind).index(findings[0].kind), rank_of(findings)
                # The page adds up the cases, whose number is the last part of a rank.
                change = self.topics[findings[0].topic], -rank.cases, self.ranks[kind, rank[:-1]]
                table[f"{old} {new} {self.hosts[hosts]}"].append(change)
        return ([form_of[cell] for cell in cells], table) if table else None

    def _notes(self, keys: list[CellKey]) -> Iterator[tuple[int, int, int]]:
        for at, column in enumerate(self.grid.columns):
            for index, key in enumerate(keys):
                yield from ((at, index, self.grid.notes.index(note)) for note in self.grid.notes_on(column, key))

    def operator(self, op: str) -> dict[str, Any]:
        grid, outcomes = self.grid, _Pool()
        of_columns = [outcomes[outcome] for outcome in grid.outcomes[op]]
        devices = dict(zip(grid.outcomes[op], (column.device for column in grid.columns), strict=True))
        keys = list(grid.outcomes[op][0].cells)
        scopes: dict[str, list[CellKey]] = defaultdict(list, {"/": keys})
        for key in keys:
            scopes[f"{key.variant}/"].append(key)
            scopes[f"/{key.dtype}"].append(key)
        across = list(zip(*(outcome.cells.values() for outcome in outcomes), strict=True))
        numbers = {cell: self._cell(cell) for cell in dict.fromkeys(itertools.chain(*across))}
        return {
            "name": op,
            "family": grid.family(op),
            "keys": [key[1:] for key in keys],
            "columns": of_columns,
            "outcomes": [self._outcome(outcome, scopes, numbers, devices[outcome]) for outcome in outcomes],
            "changes": [self._changes(list(cells)) if len(set(cells)) > 1 else None for cells in across],
            "notes": list(self._notes(keys)) if grid.notes else [],
        }


def payload(grid: Grid) -> dict[str, Any]:
    made = _Payload(grid)
    operators = [made.operator(op) for op in dict.fromkeys(key.op for key in grid.keys)]
    order = {rank: index for index, rank in enumerate(sorted(made.ranks))}
    labels = {f"{part}:{key}": text for part in ("kind", "evidence") for key, text in phrases.TABLE[part].items()}
    return {
        "labels": phrases.TABLE["page"] | labels,
        "chineseFamilies": phrases.TABLE["family"],
        "states": [(state, words.SYMBOLS[state], phrase("state", state)) for state in SHOWN_STATES],
        "broken": sorted({*BROKEN, DOCUMENTED}),
        "caveats": phrases.caveats(grid),
        "columns": [_column(grid, *item) for item in enumerate(grid.columns)],
        "pairs": made.pairs,
        "ranks": [order[rank] for rank in made.ranks],
        "operators": operators,
        "cells": list(made.cells),
        "summaries": [one._asdict() | {"routes": sorted(one.routes)} for one in made.summaries],
        "texts": list(made.texts),
        "dtypeGap": DTYPE_GAP,
        "faults": list(map(phrases.fault, made.faults)),
        "clauses": list(map(phrases.clause, made.clauses)),
        "topics": [(one.change.kind, phrases.topic(one), made.faults.get(one.fault)) for one in made.topics],
        "search": for_the_page(grid, phrases.TABLE["family"]),
        "notes": [(note.text, note.link) for note in grid.notes],
    }
