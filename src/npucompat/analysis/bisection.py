"""Searches the releases between two runs for one with which a finding begins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import compare
from npucompat.analysis.findings import Finding
from npucompat.analysis.program.compare import compare as compare_program
from npucompat.analysis.program.findings import Finding as ProgramFinding
from npucompat.analysis.program.findings import Side
from npucompat.model.facts import Status
from npucompat.model.records import Run

_Run = TypeVar("_Run")
_Finding = TypeVar("_Finding")


@dataclass(frozen=True)
class Boundary(Generic[_Run, _Finding]):
    # `before` does not have the finding, and `after` has.
    before: _Run
    after: _Run
    finding: _Finding
    # These releases lie between those two, and could not tell.
    undecided: list[str]
    # Nothing is known of these releases before `before`. The finding may have come and gone in them.
    skipped: list[str]


def _same_finding(good: Run, run: Run, sought: Finding) -> Finding | bool:
    """Returns the run's finding, False if the run does not have it, and True if the run cannot tell."""
    case_id, comparison = sought.cases[0].id, compare(good, run)
    about_case = [finding for finding in comparison.findings if any(case.id == case_id for case in finding.cases)]
    for finding in about_case:
        if finding.change == sought.change:
            return finding
    measured = any(case.id == case_id and case.status is not Status.NOT_RUN for case in run.cases)
    unclear = any(finding.kind in (Kind.UNJUDGED, Kind.FLAKY) for finding in about_case)
    return unclear or not (measured and comparison.compared_cases)


def _same_in_program(good: Side, side: Side, sought: ProgramFinding) -> ProgramFinding | bool:
    """A run that ends before the finding's line cannot tell."""
    for finding in compare_program(good, side).of_kind(*Kind):
        if (finding.id, finding.failure) == (sought.id, sought.failure):
            return finding if finding.kind is sought.kind else True
    return bool(side.not_run) or side.is_inconclusive or not side.reached(sought.places)


def _narrowed(
    ends: tuple[_Run, _Run],
    sought: _Finding,
    releases: Sequence[str],
    measure: Callable[[str], _Run],
    find: Callable[[_Run, _Run, _Finding], _Finding | bool],
) -> Boundary[_Run, _Finding]:
    good, bad = ends
    low, high, before, after, finding = -1, len(releases), good, bad, sought
    without, unclear = set[int](), set[int]()
    while untried := [index for index in range(low + 1, high) if index not in unclear]:
        index = untried[(len(untried) - 1) // 2]
        run = measure(releases[index])
        found = find(good, run, sought)
        if not isinstance(found, bool):
            high, after, finding = index, run, found
        elif found:
            unclear.add(index)
        else:
            low, before = index, run
            without.add(index)
    skipped = [releases[index] for index in range(max(low, 0)) if index not in without]
    return Boundary(before, after, finding, list(releases[low + 1 : high]), skipped)


def search(
    good: Run, bad: Run, sought: Finding, releases: Sequence[str], measure: Callable[[str], Run]
) -> Boundary[Run, Finding]:
    """Follows the first case of `sought`, and only that very failure of it: another one has another cause."""
    return _narrowed((good, bad), sought, releases, measure, _same_finding)


def search_in_program(
    good: Side, bad: Side, sought: ProgramFinding, releases: Sequence[str], run: Callable[[str], Side]
) -> Boundary[Side, ProgramFinding]:
    return _narrowed((good, bad), sought, releases, run, _same_in_program)
