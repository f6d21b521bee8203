"""Compares two runs on the cases that they share, and decides whether the upgrade from one to the other is safe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from npucompat.analysis.account import is_test, lacks_verdict, open_cases
from npucompat.analysis.api_changes import ApiChange, api_changes
from npucompat.analysis.changes import BLOCKING, Cause, Change, Kind, Pair, changes
from npucompat.analysis.explain.faults import Fault, fault_of, worst_first
from npucompat.matrix.model import Remark
from npucompat.model.facts import BROKEN, WORKS, Evidence, Loss, Route, Status
from npucompat.model.records import MIXED, CaseResult, Loaded, Run

SAFE, REGRESSED, CANNOT_TELL = 0, 1, 3


class Reason(Enum):
    """Why an upgrade with no regression still cannot be called safe."""

    NOT_RUN = auto()
    INCOMPLETE = auto()
    OTHER_EVIDENCE = auto()
    OTHER_CHIP = auto()
    OTHER_RULES = auto()
    DRY = auto()
    NOTHING_WORKED = auto()
    NOT_THE_SUITE = auto()
    NEVER_MEASURED = auto()
    LACKS_USERS_ROWS = auto()
    OTHER_DEVICE = auto()


class Doubt(NamedTuple):
    reason: Reason
    facts: tuple[object, ...] = ()


class Finding(NamedTuple):
    """The cases of one operator that changed in one way, the most telling first."""

    op: str
    change: Change
    pairs: list[Pair]
    accepted_by: Remark | None = None

    @property
    def kind(self) -> Kind:
        return Kind.ACCEPTED if self.accepted_by else self.change.kind

    @property
    def cases(self) -> list[str]:
        return [case.id for _, case in self.pairs]

    @property
    def calls(self) -> int:
        return sum(case.calls for _, case in self.pairs)

    def distinct(self, part: int) -> list[str]:
        """Its variants (1) or its dtypes (2)."""
        return list(dict.fromkeys(case.cell[part] for _, case in self.pairs))


class Comparison(NamedTuple):
    old: Run
    new: Run
    doubts: list[Doubt]
    findings: list[Finding]
    compared_cases: int
    # The new side's results of the cases that are broken on both sides.
    existing_failures: list[CaseResult]
    # The cases that lack a verdict on a side, so that no regression in them could be seen.
    without_verdict: list[CaseResult]
    # The new side calls these and the old one never did: its CANN must have them.
    new_kernels: list[str]
    api_changes: list[ApiChange]
    unused_acceptances: list[Remark]

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    @property
    def exit_code(self) -> int:
        return (
            REGRESSED
            if self.of_kind(Kind.REGRESSION)
            else CANNOT_TELL
            if self.doubts or self.of_kind(*BLOCKING)
            else SAFE
        )


class Hosts(NamedTuple):
    """What the two sides' hosts mean for the cases that ran on them."""

    unlike: bool
    cpu_only: bool


def hosts_of(old: Loaded, new: Loaded) -> Hosts:
    return Hosts(old.processor != new.processor or MIXED in old.cpu_capability, old.evidence is Evidence.CPU)


def paired(old: Sequence[CaseResult], new: Sequence[CaseResult]) -> list[Pair]:
    earlier = {(case.id, case.digest): case for case in old}
    return [(before, case) for case in new if (before := earlier.get((case.id, case.digest)))]


def changes_between(
    old: Sequence[CaseResult], new: Sequence[CaseResult], pairs: list[Pair], hosts: Hosts
) -> Iterator[tuple[Change, Pair]]:
    for before, after in pairs:
        for change in changes(before, after) if before != after else ():
            on_host = hosts.cpu_only or before.route is after.route is Route.CPU_FALLBACK
            if hosts.unlike and on_host and change.kind is Kind.REGRESSION and after.status in BROKEN:
                change = Change(Kind.UNJUDGED, Cause.BROKE_ON_OTHER_PROCESSOR, change.failure)
            yield change, (before, after)
    shared = {case.id for case, _ in pairs}
    if not len(old) == len(new) == len(shared):
        for case in {case.id: case for case in (*old, *new) if case.id not in shared}.values():
            if case.status is not Status.NOT_RUN:
                yield Change(Kind.UNJUDGED, Cause.NOT_COMPARED, Loss.NOT_COMPARED), (case, case)


def _changes_and_open_cases(old: Run, new: Run, pairs: list[Pair], hosts: Hosts) -> list[tuple[Change, Pair]]:
    found = list(changes_between(old.cases, new.cases, pairs, hosts))
    blocked = {case.id for change, (_, case) in found if change.kind in BLOCKING}
    return found + [(change, pair) for change, pair in open_cases(old, new, pairs) if pair[1].id not in blocked]


def names_of(cases: Iterable[CaseResult]) -> list[str]:
    """Returns what the user calls these cases: the operator, or the file and the test."""
    names = (case.id.replace("/functional/any/", "::", 1) if is_test(case) else case.cell[0] for case in cases)
    return list(dict.fromkeys(names))


def incomparable(old: Run, new: Run) -> Iterator[Doubt]:
    if not (old.loaded and new.loaded):
        return
    chips = old.loaded.chip, new.loaded.chip
    if old.loaded.evidence != new.loaded.evidence:
        yield Doubt(Reason.OTHER_EVIDENCE, (old.loaded.evidence, new.loaded.evidence))
    elif chips[0] != chips[1] and chips != (old.asked.soc, new.asked.soc):
        yield Doubt(Reason.OTHER_CHIP, chips)
    elif old.rules != new.rules:
        yield Doubt(Reason.OTHER_RULES, (old.rules, new.rules))


def _doubts(old: Run, new: Run, dry_suffices: bool) -> Iterator[Doubt]:
    for side, run in (("old", old), ("new", new)):
        if missing := [case for case in run.cases if case.status is Status.NOT_RUN]:
            yield Doubt(Reason.INCOMPLETE, (side, len(missing), names_of(missing), run.not_run or missing[0].detail))
        elif not run.complete:
            yield Doubt(Reason.NOT_RUN, (side, run.not_run))
    yield from incomparable(old, new)
    if old.loaded and new.loaded:
        if old.loaded.evidence is new.loaded.evidence is Evidence.DRY and not dry_suffices:
            yield Doubt(Reason.DRY)
        if not any(case.status in WORKS for case in old.cases):
            yield Doubt(Reason.NOTHING_WORKED)


def _rank(finding: Finding) -> tuple[object, ...]:
    cases, change = [case for _, case in finding.pairs], finding.change
    fault = Fault(Route.CPU_FALLBACK) if change.cause is Cause.ON_THE_CPU else fault_of(cases[0])
    calls, *harm = worst_first(fault, cases)
    was_broken = change.cause in (Cause.BROKE_OTHERWISE, Cause.MORE_WRONG)
    order = list(Kind).index(finding.kind), calls, cases[0].documented, was_broken, *harm
    return *order, finding.op, change.cause.value, str(change.failure)


def compare(
    old: Run, new: Run, accepted: Sequence[Remark] = (), dry_suffices: bool = False, doubts: Sequence[Doubt] = ()
) -> Comparison:
    pairs: list[Pair] = []
    found: list[tuple[Change, Pair]] = []
    if old.loaded and new.loaded and not any(incomparable(old, new)):
        pairs, hosts = paired(old.cases, new.cases), hosts_of(old.loaded, new.loaded)
        found = _changes_and_open_cases(old, new, pairs, hosts)
    used: set[Remark] = set()
    groups: dict[tuple[str, Change, Remark | None], list[Pair]] = defaultdict(list)
    for change, pair in sorted(found, key=lambda entry: (entry[1][1].documented, entry[1][1].edge, -entry[1][1].calls)):
        matching = [
            remark
            for remark in (accepted if change.kind in BLOCKING else ())
            if remark.covers(new.asked) and remark.matches(pair[1].id) and remark.failure in ("", change.failure)
        ]
        used.update(matching)
        groups[pair[1].cell[0], change, matching[0] if matching else None].append(pair)
    kernels = [{name for pair in pairs for name in pair[side].kernels if name.startswith("acl")} for side in (0, 1)]
    narrowed = new.selection.ops or new.selection.workload
    measured = {case.cell[0] for case in new.cases} if accepted and narrowed else ()
    return Comparison(
        old,
        new,
        doubts=[*_doubts(old, new, dry_suffices), *doubts],
        findings=sorted((Finding(op, change, own, remark) for (op, change, remark), own in groups.items()), key=_rank),
        compared_cases=len(pairs),
        existing_failures=[other for one, other in pairs if one.status in BROKEN and other.status in BROKEN],
        without_verdict=[pair[1] for pair in pairs if lacks_verdict(pair)],
        new_kernels=sorted(kernels[1] - kernels[0]),
        api_changes=api_changes(old, new),
        unused_acceptances=[
            one for one in accepted if pairs and one not in used and (one.op in measured or not narrowed)
        ],
    )
