"""Groups the changes between two runs by their cause. `check`, `show` and the page all use this grouping."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from npucompat.analysis.changes import OPEN, Cause, Change, Kind, Pair, changes, held_to
from npucompat.analysis.explain.faults import Fault, fault_of, lapse_of
from npucompat.analysis.ranking import Rank, rank
from npucompat.analysis.use import Usage
from npucompat.matrix.model import Remark
from npucompat.model.facts import BROKEN, Check, Evidence, Loss, Route, Status
from npucompat.model.records import MIXED, CaseResult, Loaded

_AS_BAD_AS: dict[Cause, Status | Route] = {
    Cause.GONE: Status.ABSENT,
    Cause.ON_THE_CPU: Route.CPU_FALLBACK,
    Cause.OFF_THE_CPU: Route.CPU_FALLBACK,
}
# The fault that these tell of is the old side's.
_OF_OLD_SIDE = (Cause.FIXED, Cause.LESS_WRONG)
_KINDS = {kind: index for index, kind in enumerate(Kind)}


class Topic(NamedTuple):
    """Holds what the changes of one cause have in common."""

    change: Change
    # This fault came or, for a fix, went.
    fault: Fault | None = None
    # These are the kernels that went, and those that came.
    kernels: tuple[tuple[str, ...], ...] = ()
    # None of the cases is one of ordinary use.
    is_rare: bool = False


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
    def with_fault(self) -> list[CaseResult]:
        """Returns the results of the side that has the fault."""
        return [pair[self.change.cause not in _OF_OLD_SIDE] for pair in self.pairs]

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


class Sides(NamedTuple):
    old: Loaded | None
    new: Loaded | None


def hosts_of(old: Loaded, new: Loaded) -> Hosts:
    return Hosts(old.processor != new.processor or MIXED in old.cpu_capability, old.evidence is Evidence.CPU)


def paired(old: Sequence[CaseResult], new: Sequence[CaseResult]) -> list[Pair]:
    earlier = {(case.id, case.digest): case for case in old}
    return [
        (before, case) if before is case else (held_to(case, before), held_to(before, case))
        for case in new
        if (before := earlier.get((case.id, case.digest)))
    ]


def changes_between(
    old: Sequence[CaseResult], new: Sequence[CaseResult], pairs: list[Pair], hosts: Hosts
) -> Iterator[tuple[Change, Pair]]:
    for before, after in pairs:
        if before == after:
            continue
        # The other processor may be the cause, for the worse or for the better.
        in_doubt = hosts.differ and (hosts.cpu_only or before.route is after.route is Route.CPU_FALLBACK)
        for change in changes(before, after):
            if in_doubt and change.kind is Kind.REGRESSION and after.status in BROKEN:
                yield Change(Kind.UNJUDGED, Cause.BROKE_ON_OTHER_PROCESSOR, change.failure), (before, after)
            elif not (in_doubt and change.cause in _OF_OLD_SIDE):
                yield change, (before, after)
    shared = {case.id for case, _ in pairs}
    if not len(old) == len(new) == len(shared):
        for case in {case.id: case for case in (*old, *new) if case.id not in shared}.values():
            if case.status is not Status.NOT_RUN:
                yield Change(Kind.UNJUDGED, Cause.NOT_COMPARED, Loss.NOT_COMPARED), (case, case)


def _topic_of(change: Change, pair: Pair, sides: Sides, usage: Usage) -> Topic:
    old, new = pair
    # What the user asked about, and got no answer to, is never left to `--all`.
    is_rare = not (usage.is_ordinary(old) or usage.is_ordinary(new) or change.cause in OPEN)
    if change.cause is Cause.OTHER_KERNELS:
        went, came = set(old.kernels) - set(new.kernels), set(new.kernels) - set(old.kernels)
        return Topic(change, kernels=(tuple(sorted(went)), tuple(sorted(came))), is_rare=is_rare)
    case, loaded = (old, sides.old) if change.cause in _OF_OLD_SIDE else (new, sides.new)
    if not (case.status in BROKEN or lapse_of(case)) or change.cause in OPEN:
        return Topic(change, is_rare=is_rare)
    # A fault is one cause, whether its cases are `unsupported` or `error`, and whichever parameter CANN refuses.
    fault = fault_of(case, loaded)
    was = change.was if change.cause is Cause.BROKE_OTHERWISE else None
    fault = fault._replace(sign="") if fault.is_documented else fault
    return Topic(Change(change.kind, change.cause, was=was), fault, is_rare=is_rare)


def findings_of(
    changed: Iterable[tuple[Change, Pair, Remark | None]], sides: Sides, usage_of: Callable[[str], Usage]
) -> list[Finding]:
    """Each change comes with the entry that accepts it, if there is one."""
    groups: dict[tuple[str, Topic, Change, Remark | None], list[Pair]] = defaultdict(list)
    for change, pair, remark in changed:
        op = pair[1].op
        groups[op, _topic_of(change, pair, sides, usage_of(op)), change, remark].append(pair)
    return [Finding(op, topic, change, pairs, remark) for (op, topic, change, remark), pairs in groups.items()]


def rank_of(findings: Sequence[Finding]) -> tuple[int, Rank]:
    """Ranks findings that have one kind and one topic."""
    topic, cases = findings[0].topic, [case for finding in findings for case in finding.with_fault]
    fault = topic.fault or Fault(_AS_BAD_AS.get(topic.change.cause, Check.NONE))
    return _KINDS[findings[0].kind], rank(fault, cases, topic.is_rare)


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Returns the findings of each cause. The worst cause is first, and so is its worst finding."""
    groups: dict[tuple[Kind, Topic], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (rank_of([finding])[1], finding.op)):
        groups[finding.kind, finding.topic].append(finding)
    return sorted(groups.values(), key=rank_of)
