"""Gives each cause of a comparison the conditions and the workarounds of its operators."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from npucompat.analysis.changes import OF_INVALID_CALLS, OPEN, Cause, Kind
from npucompat.analysis.explain.conditions import CaseSets, Condition
from npucompat.analysis.explain.workarounds import Workaround, Workarounds
from npucompat.analysis.findings import Finding, by_cause
from npucompat.analysis.use import Usage
from npucompat.known import KnownWorkaround
from npucompat.model.facts import BROKEN, Route, Status
from npucompat.model.records import CaseResult, CellKey, Run, by_operator


class Share(NamedTuple):
    """Holds one operator's part in an entry."""

    finding: Finding
    # The changed cases meet it, and the others do not. Cases that are open have none.
    condition: Condition | None


class Entry(NamedTuple):
    """Holds one cause, with the operators that it affects."""

    shares: list[Share]

    @property
    def findings(self) -> list[Finding]:
        return [share.finding for share in self.shares]

    @property
    def cases(self) -> list[CaseResult]:
        return [case for share in self.shares for case in share.finding.cases]


class Among(NamedTuple):
    """Holds the sets of one operator's cases, on one side or on both, from which a change is told apart."""

    ordinary: int
    valid: int
    invalid: int

    def joined(self, other: "Among") -> "Among":
        return Among(*(own | more for own, more in zip(self, other, strict=True)))


def among_of(cells: Sequence[tuple[CellKey, Sequence[CaseResult]]], sets: CaseSets, usage: Usage) -> Among:
    invalid = [case for _, cases in cells for case in cases if case.invalid]
    valid = [case for _, cases in cells for case in cases if case.status is not Status.ABSENT and not case.invalid]
    ordinary = [case for cell in cells for case in usage.ordinary(*cell) if case.status is not Status.ABSENT]
    return Among(sets.of(ordinary), sets.of(valid), sets.of(invalid))


def _condition(finding: Finding, ordinary: Finding | None, sets: CaseSets, among: Among) -> Condition:
    """The condition of a rare finding also covers the `ordinary` one, which has the same operator and cause."""
    if finding.change.kind in OF_INVALID_CALLS:
        own = sets.of(finding.cases)
        return Condition(share=(own.bit_count(), (among.invalid | own).bit_count()))
    cases = [*finding.with_fault, *(ordinary.with_fault if ordinary and finding.topic.is_rare else ())]
    return sets.condition(cases, among.valid if finding.topic.is_rare else among.ordinary, bool(finding.topic.fault))


def _one_for_each_operator(findings: list[Finding]) -> list[Finding]:
    """An operator's cases may have come to one fault from different results."""
    joined: dict[object, Finding] = {}
    for finding in findings:
        joined.setdefault((finding.op, finding.accepted_by), finding._replace(pairs=[])).pairs.extend(finding.pairs)
    return list(joined.values())


def entries_of(findings: Iterable[Finding], cases_of: Callable[[str], tuple[CaseSets, Among]]) -> list[Entry]:
    """Returns the worst entry first."""
    groups = [_one_for_each_operator(group) for group in by_cause(findings)]
    known = {(one.op, one.topic, one.accepted_by): one for group in groups for one in group}

    def share(finding: Finding) -> Share:
        if finding.change.cause in OPEN:
            return Share(finding, None)
        ordinary = known.get((finding.op, finding.topic._replace(is_rare=False), finding.accepted_by))
        return Share(finding, _condition(finding, ordinary, *cases_of(finding.op)))

    return [Entry(list(map(share, group))) for group in groups]


class BothSides:
    """Holds the cases of two runs by operator. Few operators change, so the rest is worked out on request."""

    def __init__(self, old: Run, new: Run) -> None:
        self._runs, self.loaded = (old, new), new.loaded
        self._cells, self._among = functools.cache(self._cells_of), functools.cache(self._among_of)
        self.usage = functools.cache(self._usage)

    @functools.cached_property
    def _cases(self) -> list[dict[str, list[CaseResult]]]:
        return [by_operator(run.cases) for run in self._runs]

    def _cells_of(self, op: str) -> list[tuple[CellKey, list[CaseResult]]]:
        cells = defaultdict(list)
        for case in (case for side in self._cases for case in side[op]):
            cells[case.cell].append(case)
        return list(cells.items())

    def _usage(self, op: str) -> Usage:
        return Usage(self._cells(op), self._runs[1].selection.dtypes)

    def _among_of(self, op: str) -> tuple[CaseSets, Among]:
        sets = CaseSets(op, self._cells(op))
        return sets, among_of(self._cells(op), sets, self.usage(op))

    def entries(self, findings: Iterable[Finding]) -> list[Entry]:
        return entries_of(findings, self._among)

    def workaround(self, finding: Finding) -> KnownWorkaround | Workaround | None:
        """Returns a way around what the new side does."""
        fault, own, loaded = finding.topic.fault, finding.cases, self.loaded
        if finding.change.cause is Cause.ON_THE_CPU:
            return Workarounds(self._cases[1][finding.op]).of(own, Route.CPU_FALLBACK)
        if finding.change.cause in OPEN or own[0].status not in BROKEN or finding.kind is Kind.FIX:
            return None
        known = fault and fault.known and loaded and fault.known.workaround_for(own, loaded)
        return known or Workarounds(self._cases[1][finding.op]).of(own)
