"""Searches the releases between two runs for one with which a finding begins."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import compare
from npucompat.analysis.findings import Finding
from npucompat.model.facts import Status
from npucompat.model.records import Run


class Boundary(NamedTuple):
    # `before` does not have the finding, and `after` has.
    before: Run
    after: Run
    finding: Finding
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


def search(good: Run, bad: Run, sought: Finding, releases: Sequence[str], measure: Callable[[str], Run]) -> Boundary:
    """Follows the first case of `sought`, and only that very failure of it: another one has another cause."""
    low, high, before, after, finding = -1, len(releases), good, bad, sought
    without, unclear = set[int](), set[int]()
    while untried := [index for index in range(low + 1, high) if index not in unclear]:
        index = untried[(len(untried) - 1) // 2]
        run = measure(releases[index])
        found = _same_finding(good, run, sought)
        if isinstance(found, Finding):
            high, after, finding = index, run, found
        elif found:
            unclear.add(index)
        else:
            low, before = index, run
            without.add(index)
    skipped = [releases[index] for index in range(max(low, 0)) if index not in without]
    return Boundary(before, after, finding, list(releases[low + 1 : high]), skipped)
