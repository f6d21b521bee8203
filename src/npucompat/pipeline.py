"""Takes one combination through its steps: resolve, install and activate, reuse, smoke test, measure, store."""

import contextlib
import functools
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npucompat.doctor.diagnoses import diagnose
from npucompat.environment import host
from npucompat.environment.cann.provision import cann_for
from npucompat.environment.disk import budget, storage
from npucompat.environment.launching import runner, smoke_test
from npucompat.environment.launching.dependencies import dependencies, memos_digest
from npucompat.environment.launching.stack import Stack, current_stack, installed_stack
from npucompat.environment.python import installer
from npucompat.environment.python.recipe import recipe_for
from npucompat.environment.python.venv import Environment
from npucompat.errors import InputError, SetupError
from npucompat.hashing import digest_of, own_source_digest
from npucompat.matrix.model import Combination, Matrix
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job, Measured, Plan, ProgramRun
from npucompat.model.privacy import redact
from npucompat.model.records import FORMAT, Run, Selection, judging_version_for, now
from npucompat.model.shapes_only import chosen_threshold
from npucompat.plan.cache import plan_of
from npucompat.report import smoke_test as smoke_report
from npucompat.results.reuse import Reuse
from npucompat.results.store import ResultStore

# On an NPU, a run of more cases begins with a smoke test.
_LONG_RUN = 1000


class Options(Struct, frozen=True, kw_only=True):
    out: Path
    # This is the value of --device. `resolve` makes a `DeviceName` of it for each combination.
    device: str = "auto"
    selection: Selection = Selection()
    # This is the file whose digest is `selection.workload`.
    workload: str = ""
    workers: int | None = None
    fresh: bool = False
    smoke_test: bool = True
    # A command's large kernels are counted, and not computed.
    shapes_only: bool = False


def diagnosed(cause: str, combination: Combination) -> str:
    return " ".join([*map(str, diagnose(cause, combination.asked)), cause])


def _say_what_is_left(combination: Combination, reuse: Reuse) -> None:
    if reuse.count and reuse.missing:
        names = ", ".join(list(reuse.missing)[:8]) + (" and more" if len(reuse.missing) > 8 else "")
        combination.say(f"{reuse.count} stored cases still count. Your own, new, changed or not measured: {names}")
    elif reuse.failed_since:
        combination.say("a later run did not finish, so the set-up is tried again")
    elif others := [run for run in reuse.stored if run.loaded and not reuse.sources]:
        changed = ", ".join(reuse.changed_since(others[-1]))
        combination.say(f"the result of {others[-1].date} cannot be reused. Changed since: {changed}")


class Pipeline:
    def __init__(self, matrix: Matrix, options: Options) -> None:
        self.matrix, self.options = matrix, options
        # With --fresh, the combinations share only what this very command has worked out.
        self._memos_since = time.time() if options.fresh else 0.0
        # A wrong limit is refused before anything is measured.
        budget.chosen_limit()
        if options.shapes_only:
            chosen_threshold()

    @functools.cached_property
    def plan(self) -> Plan:
        return plan_of(self.options.selection, self.matrix.extras, self.options.workload)

    def resolve(self, combination: Combination) -> Combination:
        device = host.choose_device(self.options.device, bool(combination.asked.torch_npu))
        if self.options.shapes_only and device is not DeviceName.DRY:
            fix = "Add --device dry." if combination.asked.torch_npu else "It needs a combination with torch_npu."
            raise InputError(
                f"--shapes-only works only in a dry run, and {combination.id} would run on {device}. {fix}"
            )
        return replace(combination, asked=replace(combination.asked, device=device))

    def store_of(self, combination: Combination) -> ResultStore:
        return ResultStore(self.options.out, self.resolve(combination).asked, self.options.selection)

    def result(self, combination: Combination, ahead: Sequence[Combination] = ()) -> Run:
        """Reuses or measures the combination. `ahead` come next, in this order, and are installed meanwhile."""
        combination = self.resolve(combination)
        with self.store_of(combination).locked(f"{combination.id}: waiting for another run in this folder"):
            try:
                with self._using(combination):
                    return self._steps(combination, list(map(self.resolve, ahead)))
            except (SetupError, OSError) as error:
                run = replace(self._empty_run(combination), not_run=str(error))
                # On a full disk, the column is still drawn.
                with contextlib.suppress(OSError):
                    self._store(combination, run)
                return run

    def _steps(self, combination: Combination, ahead: list[Combination]) -> Run:
        if reuse := self._reuse_without_install(combination):
            return self._store_reused(combination, reuse)
        # The steps are taken a second time only if the environment turns out to be damaged.
        while True:
            stack = self._activate_while_planning(combination)
            reuse = self._find_stored(combination, stack)
            if reuse.suffices:
                return self._store_reused(combination, reuse)
            _say_what_is_left(combination, reuse)
            threading.Thread(target=self._install_ahead, args=(ahead, combination.asked.torch), daemon=True).start()
            job = self._job_for_missing(combination, stack, reuse)
            measured = self._measure(combination, job, stack)
            if measured.loaded or combination.current or not self._environment(combination).remove_if_damaged():
                return self._store_measured(combination, job, reuse.run(measured))
            combination.say("its environment is damaged")

    def smoke_test(self, combination: Combination) -> bool:
        """Returns whether the smoke test passes. Its estimate is for a run that reuses nothing."""
        combination = self.resolve(combination)
        try:
            with self._using(combination):
                stack = self._activate(combination)
                cause = self._smoke_test(combination, self._job(combination, stack), stack, self._cases(None))
        except (SetupError, OSError) as error:
            cause = str(error)
        if cause:
            combination.say(f"{diagnosed(cause, combination)}\n{smoke_report.NEXT_STEPS}")
        return not cause

    def run_command(self, combination: Combination, command: Sequence[str], watched: bool = True) -> ProgramRun:
        combination = self.resolve(combination)
        with self._using(combination):
            stack = self._activate(combination)
            return runner.run_command(self._job(combination, stack), stack, command, watched)

    def _environment(self, combination: Combination) -> Environment:
        return Environment(recipe_for(combination, combination.device, self.matrix.cpu_index))

    @contextlib.contextmanager
    def _using(self, combination: Combination) -> Iterator[None]:
        """Keeps what the combination needs from being freed."""
        with storage.cache_in_use(), contextlib.ExitStack() as held:
            if not combination.current:
                held.enter_context(storage.in_use(self._environment(combination).folder))
            yield

    def _activate(self, combination: Combination) -> Stack:
        if combination.current:
            return current_stack(combination, self.matrix)
        # CANN comes first, because a host that cannot have it needs no environment.
        cann = cann_for(combination.asked, combination.device, self.matrix)
        environment = self._environment(combination)
        installer.ensure(combination, environment)
        environment.share_bytecode()
        return installed_stack(combination, cann, environment)

    def _activate_while_planning(self, combination: Combination) -> Stack:
        """The first plan takes seconds of one core, which an install leaves idle."""

        def plan() -> None:
            # What fails here fails again where the plan is needed.
            with contextlib.suppress(Exception):
                _ = self.plan

        (planning := threading.Thread(target=plan, daemon=True)).start()
        stack = self._activate(combination)
        planning.join()
        return stack

    def _install_ahead(self, ahead: list[Combination], torch: str) -> None:
        """Installs those with this torch, and the first with another, whose download may outlast several runs."""
        for combination in ahead:
            if combination.current or (combination.device is DeviceName.NPU and not host.has_driver()):
                continue
            # What fails here is tried again, and reported, in its own turn.
            with contextlib.suppress(SetupError, InputError, OSError):
                if self._reuse_without_install(combination):
                    continue
                installer.ensure(combination, self._environment(combination), measuring=torch)
            if combination.asked.torch != torch:
                return

    def _find_stored(self, combination: Combination, stack: Stack) -> Reuse:
        wanted = self._empty_run(combination)
        wanted.depends_on = dependencies(job := self._job(combination, stack), stack, combination.env)
        wanted.reuse_key = digest_of((wanted.depends_on, wanted.judging_version))
        stored = () if self.options.fresh else self.store_of(combination).of_any_selection()
        return Reuse(wanted, self.plan, stored, has_more_cards=job.device is DeviceName.NPU and job.workers > 1)

    def _reuse_without_install(self, combination: Combination) -> Reuse | None:
        """Returns the stored cases of a combination whose environment was freed, if none is missing."""
        if combination.current:
            return None
        environment = self._environment(combination)
        if not (freed := environment.freed_manifest()):
            return None
        try:
            cann = cann_for(combination.asked, combination.device, replace(self.matrix, accept_cann_licence=False))
        except SetupError:
            return None
        reuse = self._find_stored(combination, installed_stack(combination, cann, environment, freed))
        return reuse if reuse.suffices else None

    def _job(self, combination: Combination, stack: Stack) -> Job:
        return Job(
            asked=combination.asked,
            device=combination.device,
            selection=self.options.selection,
            extras=self.matrix.extras,
            settings=combination.settings,
            workload=self.options.workload,
            cann_home=str(stack.cann.home) if stack.cann else "",
            kernel_libraries=tuple(map(str, stack.cann.kernel_libraries if stack.cann else ())),
            components=host.components(stack.cann, combination.device, stack.variables),
            workers=host.worker_count(combination.device, self.options.workers, stack.variables),
            timeout=self.matrix.timeout,
            shapes_only=self.options.shapes_only,
        )

    def _job_for_missing(self, combination: Combination, stack: Stack, reuse: Reuse) -> Job:
        folder = self.store_of(combination).work / digest_of((reuse.wanted.reuse_key, self.plan.suite, reuse.missing))
        # The folder of the cases is only read from now on, and must not look unused.
        storage.memo_folder(own_source_digest())
        memos = storage.memo_folder(memos_digest(stack, reuse.wanted))
        job = replace(self._job(combination, stack), memos=str(memos), memos_since=self._memos_since)
        return replace(job, folder=str(folder), only=reuse.missing, user_batches=self.plan.user_batches)

    def _cases(self, only: dict[str, list[str] | None] | None) -> dict[str, list[str]]:
        planned = {name: list(ids) for name, ids in self.plan.cases.items()}
        return planned if only is None else {name: ids or planned.get(name, []) for name, ids in only.items()}

    def _smoke_test(self, combination: Combination, job: Job, stack: Stack, planned: dict[str, list[str]]) -> str:
        """Returns why the smoke test failed. It is empty if the test passed."""
        combination.say("running the smoke test")
        test = smoke_test.run(job, stack, planned)
        if test.measured.loaded:
            combination.say("\n".join(smoke_report.lines(test)))
        return "" if test.passed else smoke_report.cause(test)

    def _measure(self, combination: Combination, job: Job, stack: Stack) -> Measured:
        if self.options.fresh:
            shutil.rmtree(job.folder, ignore_errors=True)
        planned = self._cases(job.only)
        is_long = job.device is DeviceName.NPU and sum(map(len, planned.values())) > _LONG_RUN
        is_due = is_long and self.options.smoke_test and not job.file.exists()
        if is_due and (cause := self._smoke_test(combination, job, stack, planned)):
            combination.say(f"{smoke_report.NEXT_STEPS} --no-smoke-test measures all the same.")
            return Measured(not_run=cause)
        combination.say("going on from an interrupted run" if job.file.exists() else f"measuring ({job.device})")
        return runner.measure(job, stack)

    def _empty_run(self, combination: Combination) -> Run:
        run = Run(format=FORMAT, asked=combination.asked, date=now(), suite=self.plan.suite)
        return replace(run, judging_version=judging_version_for(combination.device), selection=self.options.selection)

    def _store_reused(self, combination: Combination, reuse: Reuse) -> Run:
        run = reuse.whole or reuse.run()
        combination.say(f"reused the result of {run.date}; --fresh measures again")
        return run if run in reuse.sources else self._store(combination, run)

    def _store_measured(self, combination: Combination, job: Job, run: Run) -> Run:
        self._store(combination, run)
        if run.loaded:
            shutil.rmtree(self.store_of(combination).work if run.complete else job.folder)
        else:
            # It ended, and was not interrupted: the next attempt is due a smoke test. Finished cases stay.
            job.file.unlink(missing_ok=True)
        return run

    def _store(self, combination: Combination, run: Run) -> Run:
        if run.not_run:
            run.not_run = diagnosed(run.not_run, combination)
            combination.say(f"not-run: {run.not_run}")
        redact(run, combination.env)
        for path in self.store_of(combination).put(run):
            combination.say(f"kept an earlier result that this run does not repeat: {path}")
        return run
