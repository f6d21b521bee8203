"""The page's data. Every summary, cause, condition and comparison is decided here, and the scripts look them up."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from npucompat.analysis import search
from npucompat.analysis.cells import DOCUMENTED, SHOWN_STATES, Cell, Key, Summary
from npucompat.analysis.changes import Kind
from npucompat.analysis.columns import Column
from npucompat.analysis.compare import hosts_of, incomparable
from npucompat.analysis.explain.problems import Part, Problem
from npucompat.analysis.explain.topics import comparable_form, order_of, topics_between
from npucompat.analysis.grid import Grid, Outcome, marks_of
from npucompat.model.facts import BROKEN, Route
from npucompat.model.privacy import for_publishing
from npucompat.model.records import INFINITE, CaseResult
from npucompat.report import phrases, words
from npucompat.report.repro.calls import DTYPE, call_of, other_names
from npucompat.report.repro.snippet import snippet


class _Pool(dict[Any, int]):
    """Numbers the distinct values, since most repeat across cells and columns."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return len(self) - 1


def _column(grid: Grid, place: int, column: Column) -> dict[str, Any]:
    source = column.loaded or column.asked
    return {
        "name": column.name,
        "id": column.asked.id,
        "short": column.short_name,
        "torch": source.torch,
        "torchNpu": source.torch_npu,
        "cann": source.cann,
        "evidence": column.evidence,
        "chip": column.chip,
        "date": column.date,
        "notRun": column.not_run,
        "unlisted": column.asked.unlisted,
        "processor": column.loaded and column.loaded.processor,
        "facts": {**column.loaded.components, **column.loaded.settings} if column.loaded else {},
        "totals": list(grid.totals(place, as_shown=True).items()),
        "previous": grid.previous(place),
    }


def _error_size(case: CaseResult) -> str:
    worst = case.worst if case.status in BROKEN else None
    return "" if not worst else "∞" if worst.error >= INFINITE else f"{worst.error:g} ({worst.ulps:g} ULP)"


def _summary(summary: Summary) -> dict[str, Any]:
    return {"shown": summary.shown, "state": summary.state, "marks": summary.marks, "routes": sorted(summary.routes)}


class _Payload:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.texts, self.summaries, self.cells, self.looks = _Pool(), _Pool(), _Pool(), _Pool()
        self.clauses, self.faults, self.remedies, self.topics, self.hosts = _Pool(), _Pool(), _Pool(), _Pool(), _Pool()
        self.ranks = _Pool()
        self.pairs = [[self._pair(old, new) for new in grid.columns] for old in grid.columns]

    def _pair(self, old: Column, new: Column) -> int | str:
        """Which of the tables of changes is for these two, or why there is none."""
        if not (old.loaded and new.loaded):
            return "NOT_RUN"
        doubt = next(incomparable(old.run, new.run), None)
        return doubt.reason.name if doubt else self.hosts[hosts_of(old.loaded, new.loaded)]

    def _part(self, place: int, key: Key, part: Part, problem: Problem, device: str) -> list[Any]:
        case, texts = part.example, self.texts
        name, call, code, way_out = case.id.split("/", 3)[3], call_of(case), "", None
        if call and (case.status in BROKEN or problem.mark is Route.CPU_FALLBACK):
            code = snippet(call, case, device)
        if part.workaround:
            remedy, subject, other = part.workaround
            _, variant, dtype = other.cell
            own = call_of(other, case.function if variant == key[1] else "")
            way_out = self.remedies[remedy, subject], texts[own and own.line], dtype, other.status
        clauses = [self.clauses[clause] for clause in part.condition]
        told = name, call.line if call else name, for_publishing(case.detail), _error_size(case), code
        return [place, part.cases, clauses, way_out, case.flaky, *[texts[text] for text in told]]

    def _cell(self, cell: Cell) -> int:
        look = cell.look and self.looks[cell.look] + 1
        summary, routes = self.summaries[cell.summary], tuple(cell.routes.items())
        return self.cells[summary, routes, cell.kernels, cell.cases, cell.calls, look]

    def _outcome(
        self, outcome: Outcome, scopes: dict[str, list[Key]], numbers: dict[Cell, int], device: str
    ) -> list[Any]:
        places = {key: place for place, key in enumerate(outcome.cells)}
        problems = [
            [
                self.faults[problem.fault],
                marks_of(problem),
                [self._part(places[key], key, part, problem, device) for key, part in problem.parts.items()],
                self.ranks[problem.rank[:-1]],
            ]
            for problem in outcome.problems
        ]
        sums = {name: self.summaries[outcome.summary_of(keys)] for name, keys in scopes.items()}
        return [[numbers[cell] for cell in outcome.cells.values()], sums, problems]

    def _changes(self, cells: list[Cell]) -> tuple[list[int], dict[str, Any]] | None:
        """For one key: the form that each outcome has, and what changes from each form to each other."""
        forms: list[Sequence[CaseResult]] = []
        form_of = {}
        for cell in dict.fromkeys(cells):
            if (form := comparable_form(cell)) not in forms:
                forms.append(form)
            form_of[cell] = forms.index(form)
        table = {}
        for ((old, before), (new, after)), hosts in itertools.product(
            itertools.permutations(enumerate(forms), 2), self.hosts
        ):
            if found := topics_between(before, after, hosts):
                table[f"{old} {new} {self.hosts[hosts]}"] = [
                    # The page adds up the cases, whose number is the last part of a rank.
                    (self.topics[topic], len(pairs), self.ranks[order_of(topic, pairs)[:-1]])
                    for topic, pairs in found.items()
                ]
        return ([form_of[cell] for cell in cells], table) if table else None

    def operator(self, op: str) -> dict[str, Any]:
        grid, outcomes = self.grid, _Pool()
        of_columns = [outcomes[outcome] for outcome in grid.outcomes[op]]
        devices = {
            outcome: column.asked.device if column.asked.device in ("cpu", "cuda") else "npu"
            for outcome, column in zip(grid.outcomes[op], grid.columns, strict=True)
        }
        keys = list(grid.outcomes[op][0].cells)
        scopes: dict[str, list[Key]] = defaultdict(list, {"/": keys})
        for key in keys:
            scopes[f"{key[1]}/"].append(key)
            scopes[f"/{key[2]}"].append(key)
        across = list(zip(*(outcome.cells.values() for outcome in outcomes), strict=True))
        numbers = {cell: self._cell(cell) for cell in dict.fromkeys(itertools.chain(*across))}
        return {
            "name": op,
            "family": grid.family(op),
            "keys": [key[1:] for key in keys],
            "columns": of_columns,
            "outcomes": [self._outcome(outcome, scopes, numbers, devices[outcome]) for outcome in outcomes],
            "changes": [self._changes(list(cells)) if len(set(cells)) > 1 else None for cells in across],
            "notes": [
                (at, place, grid.notes.index(note))
                for (at, column), (place, key) in itertools.product(
                    enumerate(grid.columns if grid.notes else ()), enumerate(keys)
                )
                for note in grid.notes_on(column, key)
            ],
        }


def payload(grid: Grid) -> dict[str, Any]:
    made = _Payload(grid)
    operators = [made.operator(op) for op in dict.fromkeys(key[0] for key in grid.keys)]
    order = {rank: place for place, rank in enumerate(sorted(made.ranks))}
    return {
        "states": [(state, words.SYMBOLS[state], phrases.STATE_MEANS[state]) for state in SHOWN_STATES],
        "broken": sorted({*BROKEN, DOCUMENTED}),
        "caveats": words.caveat_phrases(grid),
        "columns": [_column(grid, *item) for item in enumerate(grid.columns)],
        "pairs": made.pairs,
        "kinds": list(Kind),
        "ranks": [order[rank] for rank in made.ranks],
        "operators": operators,
        "cells": list(made.cells),
        "summaries": list(map(_summary, made.summaries)),
        "texts": list(made.texts),
        "dtypeGap": DTYPE,
        "faults": [(phrases.fault(fault), bool(fault.sign)) for fault in made.faults],
        "clauses": list(map(phrases.clause, made.clauses)),
        "remedies": [phrases.remedy(*remedy) for remedy in made.remedies],
        "topics": [(one.change.kind, words.topic(one), made.faults.get(one.fault)) for one in made.topics],
        "search": {"telling": search.TELLING, "noise": search.NOISE, "index": search.search_index(grid, other_names())},
        "notes": [(note.text, note.link) for note in grid.notes],
    }
