"""Groups the changes between two runs by cause, for `check` and for the page alike."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.cells import Cell
from npucompat.analysis.changes import OPEN, Cause, Change, Kind, Pair
from npucompat.analysis.compare import Comparison, Finding, Hosts, changes_between, paired
from npucompat.analysis.explain.conditions import Clause, Condition, Extent, without_dtypes
from npucompat.analysis.explain.faults import Fault, fault_of, worst_first
from npucompat.analysis.explain.problems import Explainer
from npucompat.analysis.explain.traits import Aspect
from npucompat.analysis.explain.workarounds import Workaround, workaround
from npucompat.model.facts import BROKEN, Check, Route, Status
from npucompat.model.records import CaseResult

# A grid keeps too little of the cases that work to tell these.
_ONLY_IN_CHECK = (Kind.BEHAVIOUR, Kind.ERROR_GROWTH, Kind.KERNELS)
_MOST_DTYPES = 3
_AS_BAD_AS: dict[Cause, Status | Route] = {Cause.GONE: Status.ABSENT, Cause.ON_THE_CPU: Route.CPU_FALLBACK}


class Topic(NamedTuple):
    """What the changes of one cause have in common."""

    change: Change
    # The fault that came or, for a fix, that went.
    fault: Fault | None = None
    # The kernels that went, and those that came.
    kernels: tuple[tuple[str, ...], ...] = ()
    # Of a changed route, which matters far less in edge cases.
    edge: bool = False


def topic_of(change: Change, pair: Pair) -> Topic:
    old, new = pair
    if change.cause is Cause.OTHER_KERNELS:
        went, came = set(old.kernels) - set(new.kernels), set(new.kernels) - set(old.kernels)
        return Topic(change, kernels=(tuple(sorted(went)), tuple(sorted(came))))
    case = old if change.cause is Cause.FIXED else new
    if case.status not in BROKEN or change.cause in OPEN:
        return Topic(change, edge=change.cause is Cause.OTHER_ROUTE and new.edge)
    # A fault is one cause, whatever its cases did before, and whether they are `unsupported` or `error`.
    cause = Cause.BROKE if change.cause is Cause.BROKE_OTHERWISE else change.cause
    return Topic(Change(change.kind, cause), fault_of(case))


def comparable_form(cell: Cell) -> Sequence[CaseResult]:
    """Its cases, without the CANN release that each documented refusal names. So far fewer cells differ."""
    if not cell.failures:
        return cell.results
    return [replace(case, detail="") if case.documented else case for case in cell.results]


def topics_between(old: Sequence[CaseResult], new: Sequence[CaseResult], hosts: Hosts) -> dict[Topic, list[Pair]]:
    found = defaultdict(list)
    if len(old) == len(new):
        unequal = [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
        old, new = [pair[0] for pair in unequal], [pair[1] for pair in unequal]
    for change, pair in changes_between(old, new, paired(old, new), hosts):
        if change.kind not in _ONLY_IN_CHECK:
            found[topic_of(change, pair)].append(pair)
    return found


class Share(NamedTuple):
    """One operator's part in an entry."""

    finding: Finding
    condition: Condition
    workaround: Workaround | None


class Entry(NamedTuple):
    topic: Topic
    shares: list[Share]

    @property
    def pairs(self) -> list[Pair]:
        return [pair for share in self.shares for pair in share.finding.pairs]

    @property
    def cases(self) -> list[CaseResult]:
        return [case for _, case in self.pairs]

    def by_condition(self, most: int | None = None) -> dict[Condition, list[Share]]:
        """To come down to `most` groups, conditions are widened. The last group may then be of several."""
        groups: dict[Condition, list[Share]] = defaultdict(list)
        for share in self.shares:
            groups[share.condition].append(share)
        if most is None or len(groups) <= most:
            return groups
        groups = defaultdict(list)
        for share in self.shares:
            groups[without_dtypes(share.condition)].append(share)
        largest = sorted(filter(None, groups), key=lambda condition: -len(groups[condition]))
        kept = {one: groups.pop(one) for one in largest[: most if len(groups) <= most else most - 1]}
        if rest := [share for shares in groups.values() for share in shares]:
            kept = {(Clause((), Extent.SOME),): rest, **kept}
        return {_in_dtypes_of(shares, condition): shares for condition, shares in kept.items()}


def _in_dtypes_of(shares: list[Share], condition: Condition) -> Condition:
    """With the dtypes that these operators have between them, if each is affected in a few only."""
    dtypes = tuple(dict.fromkeys(dtype for share in shares for dtype in share.finding.distinct(2)))
    terms = (term for share in shares for clause in share.condition for term in clause.terms)
    if len(dtypes) > _MOST_DTYPES or all(aspect is not Aspect.DTYPE for aspect, _ in terms):
        return condition
    return tuple(clause._replace(terms=(*clause.terms, (Aspect.DTYPE, dtypes))) for clause in condition)


class Entries:
    """A comparison's findings, with one entry for each cause."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._explainers: dict[str, Explainer] = {}

    @functools.cached_property
    def _cases_of(self) -> dict[str, list[CaseResult]]:
        found = defaultdict(list)
        for case in self._comparison.new.cases:
            found[case.id.partition("/")[0]].append(case)
        return found

    def _share(self, finding: Finding) -> Share:
        cases, cause = [case for _, case in finding.pairs], finding.change.cause
        if cause in OPEN:
            return Share(finding, (), None)
        if finding.op not in self._explainers:
            self._explainers[finding.op] = Explainer(self._cases_of[finding.op])
        explainer, broken = self._explainers[finding.op], cases[0].status in BROKEN
        avoiding = Route.CPU_FALLBACK if cause is Cause.ON_THE_CPU else None
        condition = (explainer.of_failure if broken else explainer.of_route if avoiding else explainer.of_change)(cases)
        found = workaround(cases[0], condition, explainer.by_id, avoiding) if broken or avoiding else None
        return Share(finding, condition, found)

    def _parts(self, kind: Kind) -> Iterator[tuple[Topic, Finding]]:
        merged: dict[tuple[Topic, str, object], Finding] = {}
        for finding in self._comparison.of_kind(kind):
            for pair in finding.pairs:
                key = topic_of(finding.change, pair), finding.op, finding.accepted_by
                merged.setdefault(key, finding._replace(pairs=[])).pairs.append(pair)
        return ((key[0], finding) for key, finding in merged.items())

    def of_kind(self, kind: Kind) -> list[Entry]:
        """The worst first."""
        shares: dict[Topic, list[Share]] = defaultdict(list)
        for topic, finding in self._parts(kind):
            shares[topic].append(self._share(finding))
        entries = [Entry(*item) for item in shares.items()]
        return sorted(entries, key=lambda entry: order_of(entry.topic, entry.pairs))


def was_broken(topic: Topic, pairs: Sequence[Pair]) -> bool:
    """Whether a regression touches only calls that failed before, and so no working code."""
    return topic.change.kind is Kind.REGRESSION and all(old.status in BROKEN for old, _ in pairs)


def order_of(topic: Topic, pairs: Sequence[Pair]) -> tuple[int, ...]:
    cause = topic.change.cause
    fault = topic.fault or Fault(_AS_BAD_AS.get(cause, Check.NONE))
    calls, *rest = worst_first(fault, [old if cause is Cause.FIXED else new for old, new in pairs])
    return calls, was_broken(topic, pairs), *rest
