"""Compares two runs on the cases that they share, and gives the exit code of `check`."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from npucompat.analysis.account import lacks_verdict, open_cases
from npucompat.analysis.api_changes import ApiChange, api_changes
from npucompat.analysis.changes import BLOCKING, Change, Kind, Pair
from npucompat.analysis.explain.entries import BothSides
from npucompat.analysis.findings import Finding, Sides, by_cause, changes_between, findings_of, hosts_of, paired
from npucompat.analysis.ranking import case_rank
from npucompat.matrix.model import Remark
from npucompat.model.facts import BROKEN, WORKS, Evidence
from npucompat.model.records import CaseResult, Run

NO_REGRESSION, REGRESSED, CANNOT_TELL = 0, 1, 3

Side = Literal["old", "new"]


class Reason(Enum):
    """Tells why a comparison that found no regression still cannot tell."""

    NOT_RUN = auto()
    INCOMPLETE = auto()
    OTHER_EVIDENCE = auto()
    OTHER_CHIP = auto()
    OTHER_JUDGING = auto()
    DRY = auto()
    NOTHING_WORKED = auto()
    NOT_THE_SUITE = auto()
    NEVER_MEASURED = auto()
    LACKS_USERS_ROWS = auto()
    OTHER_DEVICE = auto()


class Doubt(NamedTuple):
    reason: Reason
    facts: tuple[object, ...] = ()
    side: Side | None = None


class Comparison(NamedTuple):
    old: Run
    new: Run
    doubts: list[Doubt]
    # The worst cause comes first.
    findings: list[Finding]
    compared_cases: int
    # These are the new side's results of the cases that are broken on both sides.
    existing_failures: list[CaseResult]
    # These cases lack a verdict on a side, so no regression in them could be seen.
    without_verdict: list[CaseResult]
    # The new side calls these and the old one never did, so its CANN must have them.
    new_kernels: list[str]
    api_changes: list[ApiChange]
    unused_acceptances: list[Remark]

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def without_doubt(self, reason: Reason) -> "Comparison":
        return self._replace(doubts=[doubt for doubt in self.doubts if doubt.reason is not reason])

    @property
    def exit_code(self) -> int:
        if self.of_kind(Kind.REGRESSION):
            return REGRESSED
        return CANNOT_TELL if self.doubts or self.of_kind(*BLOCKING) else NO_REGRESSION


def names_of(cases: Iterable[CaseResult]) -> list[str]:
    """Returns what the user calls these cases: the operator, or the file and the test."""
    return list(dict.fromkeys(f"{case.op}::{case.label}" if case.is_test else case.op for case in cases))


def incomparable(old: Run, new: Run) -> Doubt | None:
    if not (old.loaded and new.loaded):
        return None
    chips = old.loaded.chip, new.loaded.chip
    if old.loaded.evidence != new.loaded.evidence:
        return Doubt(Reason.OTHER_EVIDENCE, (old.loaded.evidence, new.loaded.evidence))
    if chips[0] != chips[1] and chips != (old.asked.soc, new.asked.soc):
        return Doubt(Reason.OTHER_CHIP, chips)
    if old.judging_version != new.judging_version:
        return Doubt(Reason.OTHER_JUDGING, (old.judging_version, new.judging_version))
    return None


def _gaps(run: Run, side: Side) -> Iterator[Doubt]:
    if missing := [case for case in run.cases if case.is_missing]:
        yield Doubt(Reason.INCOMPLETE, (len(missing), names_of(missing), run.not_run or missing[0].detail), side)
    elif not run.complete:
        yield Doubt(Reason.NOT_RUN, (run.not_run,), side)


def _doubts(old: Run, new: Run, dry_suffices: bool) -> Iterator[Doubt]:
    yield from _gaps(old, "old")
    yield from _gaps(new, "new")
    if doubt := incomparable(old, new):
        yield doubt
    if old.loaded and new.loaded:
        if old.loaded.evidence is new.loaded.evidence is Evidence.DRY and not dry_suffices:
            yield Doubt(Reason.DRY)
        if not any(case.status in WORKS for case in old.cases):
            yield Doubt(Reason.NOTHING_WORKED)


def _pairs_and_changes(old: Run, new: Run) -> tuple[list[Pair], list[tuple[Change, Pair]]]:
    """An open case counts as a change, unless a change already holds it back."""
    if not (old.loaded and new.loaded) or incomparable(old, new):
        return [], []
    pairs = paired(old.cases, new.cases)
    changed = list(changes_between(old.cases, new.cases, pairs, hosts_of(old.loaded, new.loaded)))
    blocked = {case.id for change, (_, case) in changed if change.kind in BLOCKING}
    changed += [(change, pair) for change, pair in open_cases(old, new, pairs) if pair[1].id not in blocked]
    return pairs, sorted(changed, key=lambda entry: case_rank(entry[1][1]))


def _accepting(change: Change, case: CaseResult, accepted: Sequence[Remark]) -> list[Remark]:
    if change.kind not in BLOCKING:
        return []
    return [one for one in accepted if one.failure in ("", change.failure) and one.matches(case.cell, case.id)]


def _unused(accepted: Sequence[Remark], used: set[Remark], new: Run) -> list[Remark]:
    """A narrowed run says nothing of the entries for other operators."""
    unused = [remark for remark in accepted if remark not in used]
    if unused and (new.selection.ops or new.selection.workload):
        measured = {case.op for case in new.cases}
        return [remark for remark in unused if remark.op in measured]
    return unused


def _cann_kernels(cases: Iterable[CaseResult]) -> set[str]:
    return {name for case in cases for name in case.kernels if name.startswith("acl")}


def compare(
    old: Run, new: Run, accepted: Sequence[Remark] = (), dry_suffices: bool = False, doubts: Sequence[Doubt] = ()
) -> Comparison:
    pairs, changed = _pairs_and_changes(old, new)
    applicable = [remark for remark in accepted if remark.covers(new.asked)]
    remarks = [_accepting(change, pair[1], applicable) for change, pair in changed]
    told = ((*entry, own[0] if own else None) for entry, own in zip(changed, remarks, strict=True))
    findings = findings_of(told, Sides(old.loaded, new.loaded), BothSides(old, new).usage)
    return Comparison(
        old,
        new,
        doubts=[*_doubts(old, new, dry_suffices), *doubts],
        findings=[finding for group in by_cause(findings) for finding in group],
        compared_cases=len(pairs),
        existing_failures=[after for before, after in pairs if before.status in BROKEN and after.status in BROKEN],
        without_verdict=[pair[1] for pair in pairs if lacks_verdict(pair)],
        new_kernels=sorted(_cann_kernels(pair[1] for pair in pairs) - _cann_kernels(pair[0] for pair in pairs)),
        api_changes=api_changes(old, new),
        unused_acceptances=_unused(accepted, set().union(*remarks), new) if pairs else [],
    )
