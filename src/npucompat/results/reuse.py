"""Finds the stored cases that need no new measuring, and joins them with the new ones into a run."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from npucompat.model.facts import Check, Status
from npucompat.model.job import Measured, Plan
from npucompat.model.names import USER_OPERATORS
from npucompat.model.records import CaseResult, Run, absent_calls, by_operator


class Reuse:
    """`wanted` is the run to be made, still without cases. With `has_more_cards`, the collectives can now be run."""

    def __init__(self, wanted: Run, plan: Plan, stored: Iterable[Run], has_more_cards: bool = False) -> None:
        self.wanted, self.plan, self.has_more_cards = wanted, plan, has_more_cards
        self.stored = sorted(stored, key=lambda run: (run.date, not run.complete))
        self.sources = [run for run in self.stored if run.loaded and not self.changed_since(run)]
        self.cases: dict[str, dict[str, CaseResult]] = defaultdict(dict)
        # A repeated run usually finds all of its cases in one file, and need not go through them.
        self.whole = next((run for run in self.sources[-1:] if self._is_as_wanted(run)), None)
        # This has the ids of each batch's missing cases, or None if all are missing.
        self.missing: dict[str, list[str] | None] = {}
        if not self.whole:
            for run in self.sources:
                self._take(run)
            for name, digests in plan.cases.items():
                if ids := [key for key in digests if key not in self.cases[name]]:
                    self.missing[name] = ids if self.cases[name] else None
        self.missing |= dict.fromkeys(plan.test_files)

    def _is_as_wanted(self, run: Run) -> bool:
        same = (run.suite, run.selection) == (self.plan.suite, self.wanted.selection)
        if self.has_more_cards and Status.NOT_RUN in run.statuses():
            return False
        return same and run.complete and not (self.plan.user_batches or self.failed_since)

    def changed_since(self, run: Run) -> list[str]:
        before, now = ({**one.depends_on, "the judging version": one.judging_version} for one in (run, self.wanted))
        return [name for name in now if before.get(name, now[name]) != now[name]]

    def _take(self, run: Run) -> None:
        batches = by_operator(run.cases)
        for name in batches.keys() - self.plan.user_batches:
            digests, kept = self.plan.cases.get(name, {}), self.cases[name]
            for case in batches[name]:
                if case.is_missing or (self.has_more_cards and case.status is Status.NOT_RUN):
                    kept.pop(case.id, None)
                elif digests.get(case.id) == case.digest:
                    kept[case.id] = case

    @property
    def count(self) -> int:
        return sum(map(len, self.cases.values()))

    @property
    def failed_since(self) -> bool:
        """Tells whether a later set-up failed. Then it has to prove itself again, even if no case is missing."""
        failed = [run.date for run in self.stored if not run.loaded]
        return bool(self.sources and failed) and failed[-1] >= self.sources[-1].date

    @property
    def suffices(self) -> bool:
        return bool(self.sources) and not (self.missing or self.failed_since)

    def run(self, measured: Measured | None = None) -> Run:
        """Returns the reused cases with the measured ones, in the order of the plan."""
        plan, source = self.plan, measured or self.sources[-1]
        run = replace(self.wanted, loaded=source.loaded, api=source.api, date=source.date, cases=[])
        if measured:
            run.not_run = measured.not_run
            for case in measured.cases:
                case.digest = plan.test_files.get(case.op) or plan.cases[case.op].get(case.id, "")
                self.cases[case.op][case.id] = case
        if not run.loaded:
            return run
        run.families = plan.families
        for name in (*plan.cases, *plan.test_files):
            found = self.cases[name]
            cases = [found.get(key) or _never_ended(key) for key in plan.cases.get(name) or found]
            if plan.families[name] == USER_OPERATORS:
                run.not_run = _require_reference(name, cases) or run.not_run
            if run.selection.workload or name in plan.user_batches:
                run.case_counts = run.case_counts | {name: len(cases)}
            run.cases += cases
        if run.selection.workload:
            run.skipped_calls = [*plan.not_replayed, *absent_calls(run.cases)]
            run.not_replayed = {f"{one.op}: {one.reason}".removesuffix(": "): one.calls for one in run.skipped_calls}
        return run


def _never_ended(case_id: str) -> CaseResult:
    return CaseResult(
        case_id, Status.NOT_RUN, detail="this case was planned, but the measuring process did not have it"
    )


def _require_reference(op: str, cases: list[CaseResult]) -> str:
    """A user's operator that never has a reference was not measured, which `absent` would hide."""
    unreferenced = [case for case in cases if case.check is Check.NO_REFERENCE]
    if not unreferenced or any(case.status is not Status.ABSENT for case in cases):
        return ""
    cause = f"{op} needs a `reference=` that runs on the CPU: {unreferenced[0].detail}"
    for case in unreferenced:
        case.status, case.check, case.detail = Status.NOT_RUN, Check.NONE, cause
    return cause
