"""The life of a combination: resolve, reuse, or else install and activate, smoke test, measure, store."""

import contextlib
import functools
import shutil
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npucompat.doctor.diagnoses import diagnose
from npucompat.environment import host, launching, smoke_test
from npucompat.environment.dependencies import dependencies
from npucompat.environment.installer import Coming, Installer
from npucompat.environment.stack import Stack
from npucompat.errors import InputError, SetupError
from npucompat.hashing import digest_of
from npucompat.matrix.model import Combination, Matrix
from npucompat.model.job import Incident, Job, Measured, Plan
from npucompat.model.privacy import Redactor, redact
from npucompat.model.records import FORMAT, Run, Selection, now, rules_for
from npucompat.plan.cache import plan_of
from npucompat.report import smoke_test as smoke_report
from npucompat.results.reuse import Reuse
from npucompat.results.store import ResultStore

# On an NPU, a run of more cases begins with a smoke test.
_LONG_RUN = 1000


class Options(Struct, frozen=True, kw_only=True):
    out: Path
    device: str = "auto"
    selection: Selection = Selection()
    # The file whose digest is `selection.workload`.
    workload: str = ""
    workers: int | None = None
    fresh: bool = False
    smoke_test: bool = True


def say(combination: Combination, text: str) -> None:
    print(f"{combination.id}: {Redactor(combination.env).without_secrets(text)}", file=sys.stderr, flush=True)


def _diagnosed(cause: str, combination: Combination) -> str:
    return " ".join([*map(str, diagnose(cause, combination.asked)), cause])


def _say_what_is_left(combination: Combination, reuse: Reuse) -> None:
    if reuse.count and reuse.missing:
        names = ", ".join(list(reuse.missing)[:8]) + (" and more" if len(reuse.missing) > 8 else "")
        say(combination, f"{reuse.count} stored cases still count. Your own, new, changed or not measured: {names}")
    elif reuse.failed_since:
        say(combination, "a later run did not finish, so the set-up is tried again")
    elif others := [run for run in reuse.stored if run.loaded and not reuse.sources]:
        changed = ", ".join(reuse.changed_since(others[-1]))
        say(combination, f"the result of {others[-1].date} cannot be reused. Changed since: {changed}")


class Pipeline:
    def __init__(self, matrix: Matrix, options: Options) -> None:
        self.matrix, self.options = matrix, options
        self.installer = Installer(matrix, say)
        self._is_stored: dict[str, bool] = {}

    @functools.cached_property
    def plan(self) -> Plan:
        return plan_of(self.options.selection, self.matrix.extras, self.options.workload)

    def result(self, combination: Combination, ahead: Sequence[Combination] = ()) -> Run:
        """`ahead` come next, in this order. The first that need it are installed while this one is measured."""
        combination, coming = self.resolve(combination), list(map(self.resolve, ahead))
        store = self.store_of(combination)
        with store.locked(lambda: say(combination, "waiting for another run in this folder")):
            try:
                with self.installer.using(combination):
                    self.installer.expect(coming)
                    return self._steps(combination, store, coming)
            except (SetupError, OSError) as error:
                run = replace(self._empty_run(combination), not_run=str(error))
                # On a full disk, the column is still drawn.
                with contextlib.suppress(OSError):
                    self._store(combination, run, store)
                return run

    def _steps(self, combination: Combination, store: ResultStore, ahead: list[Combination]) -> Run:
        ready = self.installer.at_hand(combination) or self._activate_and_plan(combination)
        reuse = self._reusable(combination, ready)
        if ready.freed and not reuse.suffices:
            ready = self.installer.activate(combination)
            reuse = self._reusable(combination, ready)
        if reuse.suffices:
            run = reuse.whole or reuse.run()
            say(combination, f"reused the result of {run.date}; --fresh measures again")
            return run if run in reuse.sources else self._store(combination, run, store)
        _say_what_is_left(combination, reuse)
        self.installer.before_measuring(combination, Coming(ahead, self._will_be_reused, self._warm_up))
        folder = store.work / digest_of((reuse.wanted.reuse_key, self.plan.suite, reuse.missing))
        job = replace(self._job(combination, ready), folder=str(folder), only=reuse.missing)
        job = replace(job, user_batches=self.plan.user_batches)
        measured = self._measure(combination, job, ready)
        if not measured.loaded and self.installer.discard_if_damaged(combination):
            return self._steps(combination, store, [])
        run = self._store(combination, reuse.run(measured), store)
        if run.loaded:
            shutil.rmtree(store.work if run.complete else folder)
        else:
            # It ended, and was not interrupted: the next attempt is due a smoke test. Finished cases stay.
            job.file.unlink(missing_ok=True)
        return run

    def smoke_test(self, combination: Combination) -> bool:
        """Whether it passes. The estimate is for a run that reuses nothing."""
        combination = self.resolve(combination)
        try:
            with self.installer.using(combination):
                ready = self.installer.activate(combination)
                self.installer.before_measuring(combination)
                cause = self._smoke_test(combination, self._job(combination, ready), ready, self._cases(None))
        except (SetupError, OSError) as error:
            cause = str(error)
        if cause:
            say(combination, f"{_diagnosed(cause, combination)}\n{smoke_report.NEXT_STEPS}")
        return not cause

    def run_command(
        self, combination: Combination, command: Sequence[str], watched: bool = True
    ) -> tuple[int, list[Incident]]:
        combination = self.resolve(combination)
        with self.installer.using(combination):
            ready = self.installer.activate(combination)
            self.installer.before_measuring(combination)
            return launching.run_command(self._job(combination, ready), ready, command, watched)

    def resolve(self, combination: Combination) -> Combination:
        device = host.choose_device(self.options.device, bool(combination.asked.torch_npu))
        return replace(combination, asked=replace(combination.asked, device=device))

    def store_of(self, combination: Combination) -> ResultStore:
        return ResultStore(self.options.out, self.resolve(combination).asked, self.options.selection)

    def _job(self, combination: Combination, ready: Stack) -> Job:
        return Job(
            asked=combination.asked,
            device=combination.device,
            selection=self.options.selection,
            extras=self.matrix.extras,
            settings=combination.settings,
            workload=self.options.workload,
            cann_home=str(ready.cann.home) if ready.cann else "",
            kernel_libraries=tuple(map(str, ready.cann.kernel_libraries if ready.cann else ())),
            components=host.components(ready.cann, combination.device, ready.variables),
            workers=host.worker_count(combination.device, self.options.workers, ready.variables),
            timeout=self.matrix.timeout,
        )

    def _empty_run(self, combination: Combination) -> Run:
        asked, selection, rules = combination.asked, self.options.selection, rules_for(combination.device)
        return Run(format=FORMAT, asked=asked, date=now(), suite=self.plan.suite, rules=rules, selection=selection)

    def _activate_and_plan(self, combination: Combination) -> Stack:
        """The whole suite's plan takes seconds, which a first install spends waiting for downloads anyway."""

        def plan() -> None:
            # Whoever needs the plan meets the error again.
            with contextlib.suppress(Exception):
                _ = self.plan

        (planning := threading.Thread(target=plan, daemon=True)).start()
        ready = self.installer.activate(combination)
        planning.join()
        return ready

    def _warm_up(self, combination: Combination, ready: Stack, modules: list[Path]) -> None:
        launching.warm_up(self._job(combination, ready), ready, modules)

    def _reusable(self, combination: Combination, ready: Stack) -> Reuse:
        wanted = self._empty_run(combination)
        wanted.depends_on = dependencies(self._job(combination, ready), ready, combination.env)
        wanted.reuse_key = digest_of((wanted.depends_on, wanted.rules))
        return Reuse(wanted, self.plan, () if self.options.fresh else self.store_of(combination).of_any_selection())

    def _will_be_reused(self, combination: Combination) -> bool:
        """A forecast, which only decides what is installed ahead."""
        if not self.options.fresh and combination.id not in self._is_stored:
            with contextlib.suppress(SetupError, InputError, OSError), self.installer.using(combination):
                ready = self.installer.at_hand(combination)
                self._is_stored[combination.id] = ready is not None and self._reusable(combination, ready).suffices
        return self._is_stored.get(combination.id, False)

    def _cases(self, only: dict[str, list[str] | None] | None) -> dict[str, list[str]]:
        planned = {name: list(ids) for name, ids in self.plan.cases.items()}
        return planned if only is None else {name: ids or planned.get(name, []) for name, ids in only.items()}

    def _smoke_test(self, combination: Combination, job: Job, ready: Stack, coming: dict[str, list[str]]) -> str:
        """Returns why it failed."""
        say(combination, "running the smoke test")
        test = smoke_test.run(job, ready, coming)
        if test.measured.loaded:
            say(combination, "\n".join(smoke_report.lines(test)))
        return "" if test.passed else smoke_report.cause(test)

    def _measure(self, combination: Combination, job: Job, ready: Stack) -> Measured:
        if self.options.fresh:
            shutil.rmtree(job.folder, ignore_errors=True)
        coming = self._cases(job.only)
        is_long = job.device == "npu" and sum(map(len, coming.values())) > _LONG_RUN
        is_due = is_long and self.options.smoke_test and not job.file.exists()
        if is_due and (cause := self._smoke_test(combination, job, ready, coming)):
            say(combination, f"{smoke_report.NEXT_STEPS} --no-smoke-test measures all the same.")
            return Measured(not_run=cause)
        say(combination, "going on from an interrupted run" if job.file.exists() else f"measuring ({job.device})")
        return launching.measure(job, ready)

    def _store(self, combination: Combination, run: Run, store: ResultStore) -> Run:
        if run.not_run:
            run.not_run = _diagnosed(run.not_run, combination)
            say(combination, f"not-run: {run.not_run}")
        redact(run, combination.env)
        for path in store.put(run):
            say(combination, f"kept an earlier result that this run does not repeat: {path}")
        return run
