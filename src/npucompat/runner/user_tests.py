"""Runs one of the user's unittest or pytest files, unmodified, as a row of the grid."""

import functools
import inspect
import os
import random
import re
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines
from npucompat.model.facts import Check, Evidence, Status
from npucompat.model.names import IMPORT
from npucompat.model.privacy import Redactor, distinct
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.runner.journal import BatchLog, encodable
from npucompat.runner.sandbox import CurrentCase

_PYTEST_OPTIONS = ("-s", "-q", "--tb=no", "-oaddopts=", "-p", "no:cacheprovider", "-p", "no:xdist")
_NO_REFUSAL = "torch_npu leaves the refusal that this test expects to CANN"
# This is how pytest and unittest say that an expected error did not come.
_NOT_RAISED = re.compile(r"DID NOT RAISE|\w+ not raised")


def _is_imported_helper(item: pytest.Item) -> bool:
    """Finds helpers such as torch_npu's `test_2args_broadcast`, which pytest takes for tests of their importer."""
    if not isinstance(item, pytest.Function) or item.cls:
        return False
    return item.function.__module__.partition(".")[0] in ("torch", "torch_npu") and not item.path.samefile(
        inspect.getfile(inspect.unwrap(item.function))
    )


@dataclass(eq=False)
class FileRun:
    """One pytest session on a test file. It is that session's plugin, and logs a result for each test."""

    batch: Batch
    log: BatchLog
    only: frozenset[str] | None
    device: Device
    current: CurrentCase
    retries_failures: bool

    def __post_init__(self) -> None:
        self.done = self.log.results()
        self.problems: list[BaseException] = []
        self.skipped, self.was_called, self.stopped = "", False, False
        self.ids: dict[pytest.Item, str] = {}
        # pytest raises a shared fixture's error again in each test that uses it.
        self.earlier_verdicts: dict[int, tuple[BaseException, Status, str]] = {}

    def _case_id(self, test: str) -> str:
        return encodable(f"{self.batch.name}/functional/any/{test}")

    def _note(self, result: CaseResult) -> None:
        self.log.append([(result, self.retries_failures and result.status in (Status.FAIL, Status.ERROR))])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.skipped = str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr)

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.when == "collect":
            self.problems.append(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not _is_imported_helper(item)]
        if self.problems:
            status, detail = self._verdict()
            status = Status.ERROR if status is Status.FAIL else status
            self._note(CaseResult(self._case_id(IMPORT), status, detail=detail))
        elif self.skipped or not items:
            self._note(CaseResult(self._case_id(IMPORT), Status.ABSENT, detail=self.skipped or "the file has no tests"))
        # A user's name may well be a word of a test's name, and ids must be the same for everyone.
        redact = Redactor(with_user=False)
        parts = (item.nodeid.partition("::")[2].partition("[") for item in items)
        names = distinct(name + bracket + redact(parameters) for name, bracket, parameters in parts)
        self.ids = {item: self._case_id(name) for item, name in zip(items, names, strict=True)}
        self.log.note_collected(self.ids.values())
        wanted = set(self.ids.values() if self.only is None else self.only) - self.done.keys()
        items[:] = [item for item in items if self.ids[item] in wanted]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> Generator[None, Any, Any]:
        report = yield
        self.was_called = self.was_called or call.when == "call"
        if hasattr(report, "wasxfail") or report.skipped:
            reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else "expected to fail"
            self.skipped = str(reason)
        elif report.failed:
            self.problems.append(call.excinfo.value if call.excinfo else AssertionError(report.longreprtext))
        return report

    def _verdict(self) -> tuple[Status, str]:
        problem = self.problems[0] if self.problems else None
        if self.skipped and not problem and not self.device.needs_values():
            return Status.ABSENT, self.skipped
        if id(problem) in self.earlier_verdicts:
            return self.earlier_verdicts[id(problem)][1:]
        if self.device.needs_values():
            verdict = Status.NEEDS_DEVICE, self.device.why_no_values()
        elif problem is None and not self.was_called:
            verdict = Status.NOT_RUN, "pytest did not call this test"
        elif problem is None:
            # A test may use what a kernel computed for another test, so it is never `pass` in a dry run.
            verdict = Status.EMULATED if self.device.evidence is Evidence.DRY else Status.PASS, ""
        elif not isinstance(problem, (AssertionError, pytest.fail.Exception)):
            verdict = self.device.classify(problem), first_lines(problem)
        elif _NOT_RAISED.match(str(problem)) and self.device.best_status() is not Status.PASS:
            verdict = Status.NEEDS_DEVICE, _NO_REFUSAL
        else:
            verdict = Status.FAIL, first_lines(problem)
        if problem:
            self.earlier_verdicts[id(problem)] = (problem, *verdict)
        return verdict

    def _run_test(self, item: pytest.Item, following: pytest.Item | None) -> None:
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except (Exception, KeyboardInterrupt) as error:
            # pytest.exit leads here. The fixtures were not torn down, so the other tests need a new session.
            self.problems.append(error)
            self.stopped = True

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item, following in zip(session.items, [*session.items[1:], None], strict=False):
            self.current.begin(self.ids[item], on_device=True)
            self.problems, self.skipped, self.was_called = [], "", False
            self.device.begin_case(stops_without_values=True)
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed(0)
            raised, route, kernels = self.device.observe(functools.partial(self._run_test, item, following))
            if raised:
                self.problems.append(raised)
            status, detail = self._verdict()
            # A test also computes its reference on the CPU, so only its kernels tell anything of the route.
            result = CaseResult(self.ids[item], status, route if kernels else None, kernels, detail=detail)
            result.unconstrained = self.device.lacks_constraints_for(kernels)
            if status is Status.FAIL:
                result.check = Check.ASSERTION
                if narrowing := self.device.documented_narrowing():
                    result.detail = f"{narrowing}. {detail}"
            elif status is Status.UNSUPPORTED and (refusal := self.device.documented_refusal(self.problems[0])):
                result.detail, result.documented = refusal, True
            self._note(result)
            if self.device.damaged or self.stopped:
                break
        return True

    def run(self) -> bool:
        """Runs the tests that the log lacks, and tells whether it got to the end of the file."""
        path, import_id = Path(self.batch.test_file), self._case_id(IMPORT)
        # An import that kills the process would do so again.
        earlier = self.done.get(import_id)
        if earlier and (earlier.status not in (Status.ERROR, Status.ABSENT) or not self.log.collected()):
            return True
        self.current.begin(import_id, on_device=True)
        # There can be only one profiler.
        self.device.watches_routes = b"profiler" not in path.read_bytes()
        # The vendor's helpers put tensors on the card that this names.
        os.environ["SET_NPU_DEVICE"] = str(self.device.torch_device.index or 0)
        os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
        self.device.begin_case(stops_without_values=True)
        code = pytest.main([str(path), *_PYTEST_OPTIONS, "--rootdir", str(path.parent)], plugins=[self])
        if not (self.log.entries() or self.log.collected()):
            self._note(CaseResult(import_id, Status.ERROR, detail=f"pytest ended with {code!r} before any test ran"))
        return not (self.device.damaged or self.stopped)
