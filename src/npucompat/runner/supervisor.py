"""Gets a batch measured whatever its cases do to the process, and measures doubtful failures a second time."""

import contextlib
import functools
import importlib
import operator
import time

import msgspec

from npucompat.errors import SetupError
from npucompat.model.facts import WORKS, Check, DeviceName, Status
from npucompat.model.job import SMOKE_TEST, Job, Timing
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.plan.traits import traits_of
from npucompat.runner.journal import BatchLog, Entry, Journal
from npucompat.runner.sandbox import ProcessDied, Sandbox
from npucompat.runner.worker import Worker
from npucompat.suite import functions

_START_TIMEOUT = 300
_DEATHS_BETWEEN_CASES = 3
# After these seconds of timing, a smoke test begins no further operator.
_TIMING_BUDGET = 30


class Supervisor:
    def __init__(self, job: Job, batches: dict[str, Batch], card: int, worker: type[Worker] = Worker) -> None:
        self.job, self.batches = job, batches
        self.journal = Journal(job.folder)
        self.sandbox = Sandbox(functools.partial(worker, job, card, batches))
        # This is added to each case's time limit, since in a new process any case may be the one to start the compiler.
        self.grace = 0.0
        self.time_spent = 0.0

    def _set_up(self, step: str = "open_device", doing: str = "opened the device") -> None:
        try:
            self.sandbox.call(operator.methodcaller(step), timeout=_START_TIMEOUT)
        except ProcessDied as death:
            raise SetupError(f"The process died while it {doing} ({death.cause}). {death.last_output}") from None

    def prove_setup(self) -> None:
        self._set_up()
        if self.job.device is DeviceName.NPU:
            began = time.monotonic()
            self._set_up("start_compiler", "started CANN's operator compiler")
            self.grace = max(self.grace, 2 * (time.monotonic() - began))

    def _crash_entry(self, batch: str, death: ProcessDied) -> Entry:
        result = CaseResult(death.case_id, Status.TIMEOUT if death.hung else Status.CRASH, detail=death.cause)
        # A processor hangs every time or never. It may crash because an earlier case has damaged the process.
        retry = self.job.device.is_accelerator or not death.hung
        if death.killed_from_outside:
            result.status = Status.NOT_RUN
            result.detail = "the process was killed from outside, as happens when the host runs out of memory"
        elif not death.on_device and self.job.device is not DeviceName.CPU:
            result.status, result.detail = Status.NOT_RUN, f"torch's CPU reference died: {death.cause}"
        for case in self.batches[batch].cases():
            if case.id == death.case_id:
                result.traits, result.edge, result.calls = traits_of(case), case.edge, case.calls
                result.invalid = death.invalid
                if case.alteration.is_blind and not (death.on_device or death.killed_from_outside):
                    # The CPU alone could have said whether this call is valid.
                    result.status, result.check, retry = Status.ABSENT, Check.NO_REFERENCE, False
                    result.detail = f"torch dies of this call on the CPU: {death.cause}"
                result.function = functions.path_of(case.operator, case.variant) or ""
        return result, retry

    def _complete(self, batch: str, log: BatchLog, only: frozenset[str] | None) -> str:
        """Fills the log. Returns the environment fault that ended the batch early, if the set-up still works."""
        unexplained = 0
        while True:
            self._set_up()
            try:
                finished, fault = self.sandbox.call(
                    Worker.measure, batch, log, only, timeout=self.job.timeout, grace=self.grace
                )
            except ProcessDied as death:
                if death.case_id and death.case_id not in log.entries():
                    log.append([self._crash_entry(batch, death)])
                    if only and only <= log.entries().keys():
                        return ""
                elif (unexplained := unexplained + 1) > _DEATHS_BETWEEN_CASES:
                    message = f"The process keeps dying between cases ({death.cause}). {death.last_output}"
                    raise SetupError(message) from None
                continue
            # A batch ends early in a damaged process, and test files change global settings.
            if not finished or self.batches[batch].test_file:
                self.sandbox.discard()
            if fault:
                self.prove_setup()
            if finished or fault:
                return str(fault)

    def _retry(self, batch: str, log: BatchLog) -> None:
        """Runs the doubtful cases again. A failure that goes away is flaky, and a `not-run` takes its new result."""
        doubtful = log.doubtful()
        if not doubtful:
            return
        retry_log = self.journal.retry_log(batch)
        self.sandbox.discard()
        self._complete(batch, retry_log, frozenset(doubtful))
        for case_id, second in retry_log.results().items():
            if first := doubtful.get(case_id):
                first.flaky = second.status in WORKS
                log.append([(second if first.status is Status.NOT_RUN else first, False)])
        # Whatever went wrong must not reach the next batch.
        self.sandbox.discard()

    def _vary(self, batch: str, log: BatchLog) -> None:
        """Variations only explain. One that kills the process is dropped with the rest, and changes no result."""
        if self.job.workload or self.batches[batch].test_file or not (broken := log.broken()):
            return
        self._set_up()
        with contextlib.suppress(ProcessDied):
            if not self.sandbox.call(Worker.vary, batch, log, broken, timeout=self.job.timeout, grace=self.grace):
                self.sandbox.discard()

    def _import_for_tests(self) -> None:
        """Imports slow modules here, since each test file gets a new fork, which would spend seconds on them."""
        # torch_npu.testing may count the cards, which a process must not do before it forks on a real driver.
        module = "torch_npu.testing.testcase" if self.job.device is DeviceName.DRY else "scipy.signal"
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
        self.sandbox.discard()

    def _time(self, batch: str, log: BatchLog, ids: list[str]) -> None:
        if self.time_spent > _TIMING_BUDGET:
            return
        self._set_up()
        began = time.monotonic()
        fault = self._complete(batch, log, frozenset(ids[:1]))
        first = time.monotonic() - began
        fault = fault or self._complete(batch, log, frozenset(ids))
        whole = time.monotonic() - began
        self.time_spent += whole
        if not fault:
            log.timing.write_bytes(msgspec.json.encode(Timing(first, whole - first, len(ids) - 1)))

    def measure(self, batch: str) -> None:
        only, log, fault = self.job.only[batch], self.journal.log(batch), ""
        if self.job.smoke_test and batch != SMOKE_TEST:
            self._time(batch, log, only or [])
        else:
            if self.batches[batch].test_file:
                self._import_for_tests()
            fault = self._complete(batch, log, None if only is None else frozenset(only))
            self._retry(batch, log)
            if not fault:
                self._vary(batch, log)
        log.finish(fault)
