"""Groups the changes between two runs by their cause. `check`, `show` and the page all use this grouping."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from npucompat.analysis.changes import OPEN, Cause, Change, Kind, Pair, changes, held_to
from npucompat.analysis.explain.faults import Fault, fault_of, lapse_of
from npucompat.analysis.ranking import Rank, rank
from npucompat.matrix.model import Remark
from npucompat.model.facts import BROKEN, Check, Evidence, Loss, Route, Status
from npucompat.model.records import MIXED, CaseResult, Loaded

# A grid keeps too little of the cases that work to tell these.
_ONLY_IN_CHECK = (Kind.BEHAVIOUR, Kind.ERROR_GROWTH, Kind.KERNELS)
_AS_BAD_AS: dict[Cause, Status | Route] = {Cause.GONE: Status.ABSENT, Cause.ON_THE_CPU: Route.CPU_FALLBACK}


class Topic(NamedTuple):
    """Holds what the changes of one cause have in common."""

    change: Change
    # This fault came or, for a fix, went.
    fault: Fault | None = None
    # These are the kernels that went, and those that came.
    kernels: tuple[tuple[str, ...], ...] = ()
    # A changed route matters far less in edge cases.
    edge: bool = False


class Finding(NamedTuple):
    """Holds the cases of one operator that changed in one way. The most telling case is first."""

    op: str
    topic: Topic
    change: Change
    pairs: list[Pair]
    accepted_by: Remark | None = None

    @property
    def kind(self) -> Kind:
        return Kind.ACCEPTED if self.accepted_by else self.change.kind

    @property
    def cases(self) -> list[CaseResult]:
        """Returns the new side's results."""
        return [case for _, case in self.pairs]

    @property
    def calls(self) -> int:
        return sum(case.calls for case in self.cases)

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(case.cell.variant for case in self.cases))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(case.cell.dtype for case in self.cases))


class Hosts(NamedTuple):
    """Tells what the two sides' hosts mean for the cases that ran on their processors."""

    differ: bool
    cpu_only: bool


def hosts_of(old: Loaded, new: Loaded) -> Hosts:
    return Hosts(old.processor != new.processor or MIXED in old.cpu_capability, old.evidence is Evidence.CPU)


def paired(old: Sequence[CaseResult], new: Sequence[CaseResult]) -> list[Pair]:
    earlier = {(case.id, case.digest): case for case in old}
    return [(before, held_to(before, case)) for case in new if (before := earlier.get((case.id, case.digest)))]


def changes_between(
    old: Sequence[CaseResult], new: Sequence[CaseResult], pairs: list[Pair], hosts: Hosts
) -> Iterator[tuple[Change, Pair]]:
    for before, after in pairs:
        if before == after:
            continue
        for change in changes(before, after):
            on_host = hosts.cpu_only or before.route is after.route is Route.CPU_FALLBACK
            if hosts.differ and on_host and change.kind is Kind.REGRESSION and after.status in BROKEN:
                change = Change(Kind.UNJUDGED, Cause.BROKE_ON_OTHER_PROCESSOR, change.failure)
            yield change, (before, after)
    shared = {case.id for case, _ in pairs}
    if not len(old) == len(new) == len(shared):
        for case in {case.id: case for case in (*old, *new) if case.id not in shared}.values():
            if case.status is not Status.NOT_RUN:
                yield Change(Kind.UNJUDGED, Cause.NOT_COMPARED, Loss.NOT_COMPARED), (case, case)


def _topic_of(change: Change, pair: Pair) -> Topic:
    old, new = pair
    if change.cause is Cause.OTHER_KERNELS:
        went, came = set(old.kernels) - set(new.kernels), set(new.kernels) - set(old.kernels)
        return Topic(change, kernels=(tuple(sorted(went)), tuple(sorted(came))))
    case = old if change.cause is Cause.FIXED else new
    if not (case.status in BROKEN or lapse_of(case)) or change.cause in OPEN:
        return Topic(change, edge=change.cause is Cause.OTHER_ROUTE and new.edge)
    # A fault is one cause, whatever its cases did before, and whether they are `unsupported` or `error`.
    cause = Cause.BROKE if change.cause is Cause.BROKE_OTHERWISE else change.cause
    return Topic(Change(change.kind, cause), fault_of(case))


def findings_of(changed: Iterable[tuple[Change, Pair, Remark | None]]) -> list[Finding]:
    """Each change comes with the entry that accepts it, if there is one."""
    groups: dict[tuple[str, Topic, Change, Remark | None], list[Pair]] = defaultdict(list)
    for change, pair, remark in changed:
        groups[pair[1].op, _topic_of(change, pair), change, remark].append(pair)
    return [Finding(op, topic, change, pairs, remark) for (op, topic, change, remark), pairs in groups.items()]


def rank_of(findings: Sequence[Finding]) -> Rank:
    """Ranks findings that have one topic."""
    change, fault = findings[0].topic[:2]
    pairs = [pair for finding in findings for pair in finding.pairs]
    was_broken = change.kind is Kind.REGRESSION and all(old.status in BROKEN for old, _ in pairs)
    cases = [old if change.cause is Cause.FIXED else new for old, new in pairs]
    return rank(fault or Fault(_AS_BAD_AS.get(change.cause, Check.NONE)), cases, was_broken)


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Returns the findings of each cause. The worst cause is first, and so is its worst finding."""
    groups: dict[tuple[Kind, Topic], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (rank_of([finding]), finding.op)):
        groups[finding.kind, finding.topic].append(finding)
    return sorted(groups.values(), key=lambda group: (list(Kind).index(group[0].kind), rank_of(group)))


def causes_in_grid(old: Sequence[CaseResult], new: Sequence[CaseResult], hosts: Hosts) -> list[list[Finding]]:
    """Returns what changed between two columns of a grid, by cause."""
    if len(old) == len(new):
        unequal = [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
        old, new = [pair[0] for pair in unequal], [pair[1] for pair in unequal]
    changed = changes_between(old, new, paired(old, new), hosts)
    return by_cause(findings_of((change, pair, None) for change, pair in changed if change.kind not in _ONLY_IN_CHECK))
