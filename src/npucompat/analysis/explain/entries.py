"""Gives each cause of a comparison the conditions and the workarounds of its operators."""

from collections import defaultdict
from typing import NamedTuple

from npucompat.analysis.changes import OPEN, Cause, Kind
from npucompat.analysis.compare import Comparison
from npucompat.analysis.explain.conditions import Clause, Condition, Extent, without_dtypes
from npucompat.analysis.explain.problems import Explainer
from npucompat.analysis.explain.traits import Aspect
from npucompat.analysis.explain.workarounds import Workaround
from npucompat.analysis.findings import Finding, by_cause
from npucompat.model.facts import BROKEN, Route
from npucompat.model.records import CaseResult, by_operator

_MOST_DTYPES = 3


class Share(NamedTuple):
    """One operator's part in an entry."""

    finding: Finding
    condition: Condition
    workaround: Workaround | None


class Entry(NamedTuple):
    """One cause, with the operators that it affects."""

    shares: list[Share]

    @property
    def findings(self) -> list[Finding]:
        return [share.finding for share in self.shares]

    @property
    def cases(self) -> list[CaseResult]:
        return [case for finding in self.findings for case in finding.cases]

    def by_condition(self, most: int | None = None) -> dict[Condition, list[Share]]:
        """Groups the operators. To come down to `most` groups, it widens conditions and joins the smallest groups."""
        groups: dict[Condition, list[Share]] = defaultdict(list)
        for share in self.shares:
            groups[share.condition].append(share)
        if most is None or len(groups) <= most:
            return groups
        groups = defaultdict(list)
        for share in self.shares:
            groups[without_dtypes(share.condition)].append(share)
        largest = sorted(filter(None, groups), key=lambda condition: -len(groups[condition]))
        kept = {condition: groups.pop(condition) for condition in largest[: most if len(groups) <= most else most - 1]}
        if rest := [share for shares in groups.values() for share in shares]:
            kept = {(Clause((), Extent.SOME),): rest, **kept}
        return {_in_dtypes_of(shares, condition): shares for condition, shares in kept.items()}


def _in_dtypes_of(shares: list[Share], condition: Condition) -> Condition:
    """Adds the dtypes in which these operators are affected, if they are few."""
    dtypes = tuple(dict.fromkeys(dtype for share in shares for dtype in share.finding.dtypes))
    terms = (term for share in shares for clause in share.condition for term in clause.terms)
    if len(dtypes) > _MOST_DTYPES or all(aspect is not Aspect.DTYPE for aspect, _ in terms):
        return condition
    return tuple(clause._replace(terms=(*clause.terms, (Aspect.DTYPE, dtypes))) for clause in condition)


def _share(finding: Finding, explainer: Explainer) -> Share:
    cases = finding.cases
    if cases[0].status in BROKEN:
        condition = explainer.of_failure(cases)
        return Share(finding, condition, explainer.workarounds.of(cases[0], condition))
    if finding.change.cause is Cause.ON_THE_CPU:
        condition = explainer.of_route(cases)
        return Share(finding, condition, explainer.workarounds.of(cases[0], condition, Route.CPU_FALLBACK))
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
    explainers: dict[str, Explainer] = {}
    entries: dict[Kind, list[Entry]] = {}
    for findings in by_cause(comparison.of_kind(*kinds)):
        shares = []
        for finding in _one_for_each_operator(findings):
            if finding.change.cause in OPEN:
                shares.append(Share(finding, (), None))
                continue
            if finding.op not in explainers:
                explainers[finding.op] = Explainer(cases[finding.op])
            shares.append(_share(finding, explainers[finding.op]))
        entries.setdefault(findings[0].kind, []).append(Entry(shares))
    return entries
