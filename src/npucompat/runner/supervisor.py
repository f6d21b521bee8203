"""Gets a batch measured whatever its cases do to the process, and measures failures a second time."""

import contextlib
import functools
import importlib
import time

import msgspec

from npucompat.devices import messages
from npucompat.errors import SetupError
from npucompat.model.facts import FATAL, WORKS, Check, Status
from npucompat.model.job import SMOKE_TEST, Job, Timing
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.plan.traits import traits_of
from npucompat.runner.journal import Journal
from npucompat.runner.sandbox import Death, Sandbox
from npucompat.runner.worker import Errand, Request, Worker
from npucompat.suite import functions

_START_TIMEOUT = 300
_DEATHS_BETWEEN_CASES = 3
# After these seconds of timing, a smoke test begins no further operator.
_TIMING_BUDGET = 30
_KILLED = "the process was killed from outside, as happens when the host runs out of memory"
# The other checks look at shapes, dtypes and refusals, which the host decides.
_OF_DEVICE_MEMORY = frozenset({Check.VALUES, Check.WROTE_OUTSIDE, Check.INPUT_CHANGED})


def may_be_flaky(result: CaseResult, device: str, is_test_file: bool) -> bool:
    if device in ("cpu", "dry"):
        # A processor gives the same answer every time, unless an earlier case has damaged the process.
        return result.status is Status.CRASH
    if result.status is Status.FAIL:
        return is_test_file or result.check in _OF_DEVICE_MEMORY
    if result.status is Status.ERROR:
        return is_test_file or messages.may_be_transient(result.detail)
    return result.status in FATAL


class Supervisor:
    def __init__(self, job: Job, batches: dict[str, Batch], card: int) -> None:
        self.job, self.batches = job, batches
        self.journal = Journal(job.folder)
        self.sandbox = Sandbox(functools.partial(Worker, job, batches, card))
        # Added to each case's time limit, since in a new process any case may be the one that starts the compiler.
        self.grace = 0.0
        self.time_spent = 0.0

    def _send(self, errand: Errand) -> None:
        answer = self.sandbox.ask(errand, _START_TIMEOUT)
        if isinstance(answer, Death):
            doing = "opened the device" if errand is Errand.OPEN_DEVICE else "started CANN's operator compiler"
            raise SetupError(f"The process died while it {doing} ({answer.cause}). {answer.last_output}")
        if answer.setup_failure:
            raise SetupError(answer.setup_failure)

    def prove_setup(self) -> None:
        self._send(Errand.OPEN_DEVICE)
        if self.job.device == "npu":
            began = time.monotonic()
            self._send(Errand.START_COMPILER)
            self.grace = max(self.grace, 2 * (time.monotonic() - began))

    def _crash_result(self, batch: Batch, death: Death) -> CaseResult:
        result = CaseResult(death.case, Status.TIMEOUT if death.hung else Status.CRASH, detail=death.cause)
        if death.killed_from_outside:
            result.status, result.detail = Status.NOT_RUN, _KILLED
        elif not death.on_device and self.job.device != "cpu":
            result.status, result.detail = Status.NOT_RUN, f"torch's CPU reference died: {death.cause}"
        for case in batch.cases():
            if case.id == death.case:
                result.traits, result.edge, result.calls = traits_of(case), case.edge, case.calls
                result.function = functions.path_of(case.operator, case.variant) or ""
        return result

    def _complete(self, request: Request) -> str:
        """Returns the environment fault that ended the batch early, if it spares the rest of the set-up."""
        unexplained = 0
        while True:
            self._send(Errand.OPEN_DEVICE)
            answer = self.sandbox.ask(request, self.job.timeout, self.grace)
            if not isinstance(answer, Death):
                if answer.setup_failure:
                    raise SetupError(answer.setup_failure)
                if answer.damaged:
                    self.sandbox.discard()
                if answer.environment_fault:
                    self.prove_setup()
                if answer.finished or answer.environment_fault:
                    return str(answer.environment_fault)
            elif answer.case and answer.case not in request.page.read():
                request.page.append([self._crash_result(self.batches[request.batch], answer)])
            elif (unexplained := unexplained + 1) > _DEATHS_BETWEEN_CASES:
                raise SetupError(f"The process keeps dying between cases ({answer.cause}). {answer.last_output}")

    def _import_for_tests(self) -> None:
        """Each test file gets a new fork, which would spend seconds on these imports."""
        # torch_npu.testing may count the cards, which a process must not do before it forks on a real driver.
        with contextlib.suppress(ImportError):
            importlib.import_module("torch_npu.testing.testcase" if self.job.device == "dry" else "scipy.signal")

    def _judge(self, request: Request) -> str:
        is_test_file = bool(self.batches[request.batch].test_file)
        if is_test_file:
            self._import_for_tests()
            self.sandbox.discard()
        fault = self._complete(request)
        first = request.page.read()
        doubted = frozenset(key for key, result in first.items() if may_be_flaky(result, self.job.device, is_test_file))
        killed = {key for key, result in first.items() if result.detail == _KILLED}
        if doubted or killed:
            again = self.journal.retry_page(request.batch)
            self.sandbox.discard()
            self._complete(Request(request.batch, again, doubted | killed))
            second = again.read()
            flaky = [first[key] for key, result in second.items() if key in doubted and result.status in WORKS]
            for result in flaky:
                result.flaky = True
            request.page.append([*flaky, *(result for key, result in second.items() if key in killed)])
            # Whatever went wrong must not reach the next batch.
            self.sandbox.discard()
        return fault

    def _time(self, request: Request, ids: list[str]) -> None:
        if self.time_spent > _TIMING_BUDGET:
            return
        self._send(Errand.OPEN_DEVICE)
        began = time.monotonic()
        fault = self._complete(request._replace(only=frozenset(ids[:1])))
        first = time.monotonic() - began
        fault = fault or self._complete(request)
        whole = time.monotonic() - began
        self.time_spent += whole
        if not fault:
            request.page.timing.write_bytes(msgspec.json.encode(Timing(first, whole - first, len(ids) - 1)))

    def measure(self, batch: str) -> None:
        only, fault = self.job.only[batch], ""
        request = Request(batch, self.journal.page(batch), None if only is None else frozenset(only))
        if self.job.smoke_test and batch != SMOKE_TEST:
            self._time(request, only or [])
        else:
            fault = self._judge(request)
        request.page.finish(fault)
