"""Searches the newer releases for the newest one with no regression, and measures as little as it can."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.changes import BLOCKING, Cause, Kind
from npucompat.analysis.compare import (
    CANNOT_TELL,
    NO_REGRESSION,
    REGRESSED,
    Comparison,
    Doubt,
    Reason,
    compare,
    incomparable,
)
from npucompat.analysis.program.compare import ProgramComparison
from npucompat.analysis.program.compare import compare as compare_program
from npucompat.analysis.program.findings import Side, Statement
from npucompat.matrix.model import Remark
from npucompat.matrix.pairings import torch_for
from npucompat.model.facts import DeviceName, Evidence
from npucompat.model.records import Api, Run

# It takes a release, and the operators to measure or none for all. It may give all, if that costs no more.
Measure = Callable[[str, tuple[str, ...]], Run]
# These do not block, but someone should read them.
TO_REVIEW = (Kind.ACCEPTED, Kind.NEW_AND_BROKEN, Kind.BEHAVIOUR, Kind.STRIDES)


class Trial(NamedTuple):
    release: str
    comparison: Comparison | ProgramComparison
    # These are the operators that were measured, if not all were.
    only: tuple[str, ...] = ()

    @property
    def outcome(self) -> int:
        return self.comparison.exit_code


class Advice(NamedTuple):
    old: Run
    # These are the newer releases, and the newest is first.
    releases: Sequence[str]
    trials: Sequence[Trial] = ()
    # This tells why no release can be judged against the old one. Then nothing more is measured.
    obstacle: Comparison | ProgramComparison | None = None
    # The evidence is dry, and that was not said to suffice.
    needs_hardware: bool = False

    def has_same_torch(self, release: str) -> bool:
        return torch_for(release) == self.old.asked.torch

    @property
    def overall(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.outcome == NO_REGRESSION), None)

    @property
    def same_torch(self) -> Trial | None:
        return next(
            (one for one in self.trials if one.outcome == NO_REGRESSION and self.has_same_torch(one.release)), None
        )

    @property
    def unjudged(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome == CANNOT_TELL]

    @property
    def exit_code(self) -> int:
        """A release that was tried and not judged might have been the answer."""
        if self.obstacle or self.unjudged or (self.overall and self.needs_hardware):
            return CANNOT_TELL
        return NO_REGRESSION if self.overall or not self.releases else REGRESSED


def _of_operators(run: Run, ops: Collection[str]) -> Run:
    cases = [case for case in run.cases if case.op in ops]
    return replace(run, cases=cases, selection=replace(run.selection, ops=tuple(ops)))


def _slimmed(found: Comparison) -> Comparison:
    """Keeps only what the advice tells, since dozens of whole runs would fill the memory."""
    findings = found.of_kind(*BLOCKING, *TO_REVIEW)
    new = _of_operators(found.new, {finding.op for finding in findings if finding.kind in BLOCKING})
    old = replace(found.old, cases=[])
    return found._replace(old=old, new=replace(new, api=Api()), findings=findings, existing_failures=[])


def obstacle_in(old: Run, accepted: Sequence[Remark], doubts: Sequence[Doubt] = ()) -> Comparison | None:
    """Returns what the old run lacks, so that it would leave any release unjudged."""
    anywhere = [replace(remark, combination="") for remark in accepted]
    found = compare(old, old, anywhere, dry_suffices=True, doubts=doubts)
    found = found._replace(
        doubts=[doubt for doubt in found.doubts if doubt.side != "new"],
        # What only raises on the old side is judged as soon as it works on a newer one.
        findings=[one for one in found.of_kind(*BLOCKING) if one.change.cause is not Cause.NEVER_RAN],
    )
    return found if found.exit_code != NO_REGRESSION else None


def _trial(old: Run, release: str, suspects: set[str], measure: Measure, accepted: Sequence[Remark]) -> Trial:
    only = tuple(sorted(suspects)) if suspects < {case.op for case in old.cases} else ()
    run = measure(release, only)
    if only and run.selection.ops == only:
        found = compare(_of_operators(old, only), run, accepted, dry_suffices=True)
        # One regression suffices. And what does not start for a few operators will not for all.
        if found.exit_code == REGRESSED or not run.loaded or incomparable(old, run):
            # Of the other operators, some do work on the old side.
            found = found.without_doubt(Reason.NOTHING_WORKED)
            return Trial(release, _slimmed(found), only if run.loaded else ())
        run = measure(release, ())
    return Trial(release, _slimmed(compare(old, run, accepted, dry_suffices=True)))


def _next_release(advice: Advice) -> str | None:
    """Faults come and go, so nothing is inferred: each release above an answer is tried."""
    if advice.obstacle or advice.same_torch:
        return None
    untried = (
        advice.releases[advice.releases.index(advice.trials[-1].release) + 1 :] if advice.trials else advice.releases
    )
    return next((release for release in untried if not advice.overall or advice.has_same_torch(release)), None)


def advise(
    old: Run,
    releases: Sequence[str],
    measure: Measure,
    accepted: Sequence[Remark] = (),
    dry_suffices: bool = False,
    doubts: Sequence[Doubt] = (),
) -> Advice:
    """`releases` are the newer ones, the newest first. Each is measured until it shows a regression."""
    is_dry = bool(old.loaded and old.loaded.evidence is Evidence.DRY)
    obstacle = obstacle_in(old, accepted, doubts) if releases or old.not_run else None
    advice = Advice(old, releases, (), obstacle, is_dry and not dry_suffices)
    suspects = set[str]()
    while release := _next_release(advice):
        trial = _trial(old, release, suspects, measure, accepted)
        assert isinstance(trial.comparison, Comparison)
        suspects.update(finding.op for finding in trial.comparison.of_kind(Kind.REGRESSION))
        advice = advice._replace(trials=[*advice.trials, trial])
        # The hosts differ, which they will for every release.
        if incomparable(old, trial.comparison.new):
            advice = advice._replace(obstacle=trial.comparison, trials=advice.trials[:-1])
    return advice


def advise_on_program(
    old: Side, releases: Sequence[str], run: Callable[[str], Side], accepted: Sequence[Remark], dry_suffices: bool
) -> Advice:
    """Compares one run of the user's command with a run on each release that the search needs."""
    against_itself = compare_program(old, old, [replace(one, combination="") for one in accepted], dry_suffices=True)
    if not (old.not_run or old.ran_to_its_end):
        against_itself = against_itself._replace(answers=[], doubts=[Statement("old-fails", (old.ran.code,))])
    doubts = [doubt for doubt in against_itself.doubts if "new" not in doubt.facts]
    obstacle = against_itself._replace(doubts=doubts) if against_itself.exit_code != NO_REGRESSION else None
    advice = Advice(old.column, releases, (), obstacle, old.asked.device is DeviceName.DRY and not dry_suffices)
    while release := _next_release(advice):
        trial = Trial(release, compare_program(old, run(release), accepted, dry_suffices=True))
        advice = advice._replace(trials=[*advice.trials, trial])
    return advice
