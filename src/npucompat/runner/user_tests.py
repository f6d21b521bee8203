"""Runs one of the user's unittest or pytest files, unmodified, as a row of the grid."""

import functools
import inspect
import os
import random
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines
from npucompat.model.facts import Check, Evidence, Status
from npucompat.model.names import IMPORT
from npucompat.model.privacy import Redactor, distinct
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.runner.journal import Page, encodable
from npucompat.runner.sandbox import Progress

_NO_REFUSAL = "torch_npu leaves the refusal that this test expects to CANN"
# How pytest and unittest say that an expected error did not come.
_NOT_RAISED = re.compile(r"DID NOT RAISE|\w+ not raised")


def _case_id(batch: Batch, test: str) -> str:
    return encodable(f"{batch.name}/functional/any/{test}")


def _is_imported_helper(item: pytest.Item) -> bool:
    """pytest would take torch_npu's helper `test_2args_broadcast` for a test of the file that imports it."""
    if not isinstance(item, pytest.Function) or item.cls:
        return False
    return item.function.__module__.partition(".")[0] in ("torch", "torch_npu") and not item.path.samefile(
        inspect.getfile(inspect.unwrap(item.function))
    )


class _Recorder:
    def __init__(
        self, batch: Batch, page: Page, only: frozenset[str] | None, device: Device, progress: Progress
    ) -> None:
        self.batch, self.page, self.only, self.device, self.progress = batch, page, only, device, progress
        self.done = page.read()
        self.problems: list[BaseException] = []
        self.skipped = ""
        self.was_called = False
        self.ids: dict[pytest.Item, str] = {}
        # pytest raises a shared fixture's error again in each test that uses it.
        self.earlier_verdicts: dict[int, tuple[BaseException, Status, str]] = {}
        self.stopped = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.skipped = str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr)

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.when == "collect":
            self.problems.append(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not _is_imported_helper(item)]
        if self.problems or self.skipped or not items:
            status, detail = (
                self._verdict() if self.problems else (Status.ABSENT, self.skipped or "the file has no tests")
            )
            status = Status.ERROR if status is Status.FAIL else status
            self.page.append([CaseResult(_case_id(self.batch, IMPORT), status, detail=detail)])
        # A user's name may well be a word of a test's name, and ids must be the same for everyone.
        redact = Redactor(with_user=False)
        parts = (item.nodeid.partition("::")[2].partition("[") for item in items)
        names = distinct(name + bracket + redact(parameters) for name, bracket, parameters in parts)
        self.ids = {item: _case_id(self.batch, name) for item, name in zip(items, names, strict=True)}
        self.page.note_collected(self.ids.values())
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
            # It may use what a kernel computed for another test, so it is never `pass` in a dry run.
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

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except (Exception, KeyboardInterrupt) as error:
            # As after pytest.exit. The fixtures were not torn down, so the other tests need a new session.
            self.problems.append(error)
            self.stopped = True

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item, following in zip(session.items, [*session.items[1:], None], strict=False):
            self.progress.begin(self.ids[item])
            self.progress.reach_device()
            self.problems, self.skipped, self.was_called = [], "", False
            self.device.begin_case(stops_without_values=True)
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed(0)
            raised, route, kernels = self.device.observe(functools.partial(self._run, item, following))
            self.problems += [raised] if raised else []
            status, detail = self._verdict()
            check = Check.ASSERTION if status is Status.FAIL else Check.NONE
            # A test also computes its reference on the CPU, so only its kernels tell anything of the route.
            route = route if kernels else None
            refusal = self.device.documented_refusal(detail) if status is Status.UNSUPPORTED else ""
            result = CaseResult(self.ids[item], status, route, kernels, check=check, detail=refusal or detail)
            self.page.append(
                [replace(result, documented=bool(refusal), unruled=self.device.lacks_constraints_for(kernels))]
            )
            if self.device.damaged or self.stopped:
                break
        return True


def run_test_file(batch: Batch, page: Page, only: frozenset[str] | None, device: Device, progress: Progress) -> bool:
    """Whether the file was run to its end."""
    importing = _case_id(batch, IMPORT)
    done = page.read()
    # An import that kills the process would do so again.
    if importing in done and (done[importing].status not in (Status.ERROR, Status.ABSENT) or not page.collected()):
        return True
    progress.begin(importing)
    progress.reach_device()
    # There can be only one profiler.
    device.watches_routes = b"profiler" not in Path(batch.test_file).read_bytes()
    # The vendor's helpers put tensors on the card that this names.
    os.environ["SET_NPU_DEVICE"] = str(device.torch_device.index or 0)
    os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
    options = ["-s", "-q", "--tb=no", "--assert=plain", "-o", "addopts=", "-p", "no:cacheprovider", "-p", "no:xdist"]
    recorder = _Recorder(batch, page, only, device, progress)
    device.begin_case(stops_without_values=True)
    code = pytest.main([batch.test_file, *options, "--rootdir", str(Path(batch.test_file).parent)], plugins=[recorder])
    if not (page.read() or page.collected()):
        page.append([CaseResult(importing, Status.ERROR, detail=f"pytest ended with {code!r} before any test ran")])
    return not (device.damaged or recorder.stopped)
