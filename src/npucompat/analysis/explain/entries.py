"""Gives each cause of a comparison the conditions and the workarounds of its operators."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from npucompat.analysis.changes import OPEN, Cause, Kind
from npucompat.analysis.compare import Comparison
from npucompat.analysis.explain.conditions import Condition
from npucompat.analysis.explain.problems import Explainer
from npucompat.analysis.explain.workarounds import Workaround
from npucompat.analysis.findings import Finding, by_cause
from npucompat.model.facts import BROKEN, Route
from npucompat.model.records import CaseResult, by_operator


class Share(NamedTuple):
    """Holds one operator's part in an entry."""

    finding: Finding
    condition: Condition
    workaround: Workaround | None


class Entry(NamedTuple):
    """Holds one cause, with the operators that it affects."""

    shares: list[Share]
    findings: list[Finding]
    cases: list[CaseResult]


def _share(finding: Finding, explainer_of: Callable[[str], Explainer]) -> Share:
    if finding.change.cause in OPEN:
        return Share(finding, (), None)
    cases, explainer = finding.cases, explainer_of(finding.op)
    if cases[0].status in BROKEN:
        condition = explainer.of_failure(cases)
        return Share(finding, condition, explainer.workarounds.of(cases))
    if finding.change.cause is Cause.ON_THE_CPU:
        condition = explainer.of_route(cases)
        return Share(finding, condition, explainer.workarounds.of(cases, Route.CPU_FALLBACK))
    return Share(finding, explainer.of_change(cases), None)


def _one_for_each_operator(findings: list[Finding]) -> list[Finding]:
    """An operator's cases may have come to one fault from different results."""
    joined: dict[object, Finding] = {}
    for finding in findings:
        joined.setdefault((finding.op, finding.accepted_by), finding._replace(pairs=[])).pairs.extend(finding.pairs)
    return list(joined.values())


def entries_of(comparison: Comparison, *kinds: Kind) -> dict[Kind, list[Entry]]:
    """Returns the entries of these kinds, the worst first."""
    cases = by_operator(comparison.new.cases)
    explainer_of = functools.cache(lambda op: Explainer(cases[op]))
    entries: dict[Kind, list[Entry]] = {}
    for group in by_cause(comparison.of_kind(*kinds)):
        findings = _one_for_each_operator(group)
        shares = [_share(finding, explainer_of) for finding in findings]
        affected = [case for finding in findings for case in finding.cases]
        entries.setdefault(group[0].kind, []).append(Entry(shares, findings, affected))
    return entries
