"""Runs one of the user's unittest or pytest files, unmodified, as a row of the grid."""

import os
import random
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from npucompat.results.records import CaseResult, Evidence, Status
from npucompat.suite.devices.base import Device
from npucompat.suite.devices.messages import first_lines
from npucompat.suite.journal import Page
from npucompat.suite.rows import Row
from npucompat.suite.sandbox import Progress

_NO_VALUES = "a dry run computes no values for this test to compare"


def _case_id(row: Row, test: str) -> str:
    return f"{row.name}/functional/any/{test}"


def _is_imported_helper(item: pytest.Item) -> bool:
    """pytest would take torch_npu's helper `test_2args_broadcast` for a test of the file that imports it."""
    return isinstance(item, pytest.Function) and not item.cls and item.function.__module__.startswith("torch")


class _Recorder:
    def __init__(self, row: Row, page: Page, only: frozenset[str] | None, device: Device, progress: Progress) -> None:
        self.row, self.page, self.only, self.device, self.progress = row, page, only, device, progress
        self.done = page.read()
        self.problems: list[BaseException] = []
        self.skipped = ""

    def _id(self, item: pytest.Item) -> str:
        return _case_id(self.row, item.nodeid.partition("::")[2])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.skipped = str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr)

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.when == "collect":
            self.problems.append(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not _is_imported_helper(item)]
        if self.problems or not items:
            status = Status.ERROR if self.problems else Status.ABSENT
            detail = first_lines(self.problems[0]) if self.problems else self.skipped or "the file has no tests"
            self.page.append([CaseResult(_case_id(self.row, "import"), status, detail=detail)])
        wanted = {self._id(item) for item in items} if self.only is None else self.only
        items[:] = [item for item in items if self._id(item) in wanted and self._id(item) not in self.done]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> Generator[None, Any, Any]:
        report = yield
        if hasattr(report, "wasxfail") or report.skipped:
            reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else "expected to fail"
            self.skipped = str(reason)
        elif report.failed:
            self.problems.append(call.excinfo.value if call.excinfo else AssertionError(report.longreprtext))
        return report

    def _verdict(self) -> tuple[Status, str]:
        dry = self.device.evidence is Evidence.DRY
        if self.device.needs_values():
            return Status.NEEDS_DEVICE, _NO_VALUES
        if self.problems and not isinstance(self.problems[0], (AssertionError, pytest.fail.Exception)):
            return self.device.classify(self.problems[0]), first_lines(self.problems[0])
        if self.skipped and not self.problems:
            return Status.ABSENT, self.skipped
        if dry:
            return Status.NEEDS_DEVICE, _NO_VALUES
        return (Status.FAIL, first_lines(self.problems[0])) if self.problems else (Status.PASS, "")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item, following in zip(session.items, [*session.items[1:], None], strict=False):
            self.progress.begin(self._id(item))
            self.progress.reach_device()
            self.problems, self.skipped = [], ""
            self.device.begin_case()
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed(0)
            raised, route, kernels = self.device.observe(
                lambda: item.ihook.pytest_runtest_protocol(item=item, nextitem=following)  # noqa: B023
            )
            self.problems += [raised] if raised else []
            status, detail = self._verdict()
            check = "assertion" if status is Status.FAIL else ""
            # A test also computes its reference on the CPU, so only its kernels tell anything of the route.
            route = route if kernels else None
            self.page.append([CaseResult(self._id(item), status, route, kernels, check=check, detail=detail)])
            if self.device.spoilt:
                break
        return True


def run_test_file(row: Row, page: Page, only: frozenset[str] | None, device: Device, progress: Progress) -> bool:
    """Whether the file was run to its end."""
    importing = _case_id(row, "import")
    if importing in page.read():
        return True
    progress.begin(importing)
    progress.reach_device()
    # There can be only one profiler.
    device.watches_routes = b"profiler" not in Path(row.test_file).read_bytes()
    # The vendor's helpers put tensors on the card that this names.
    os.environ["SET_NPU_DEVICE"] = str(device.torch_device.index or 0)
    os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
    options = ["-s", "-q", "--tb=no", "--assert=plain", "-o", "addopts=", "-p", "no:cacheprovider", "-p", "no:xdist"]
    code = pytest.main(
        [row.test_file, *options, "--rootdir", str(Path(row.test_file).parent)],
        plugins=[_Recorder(row, page, only, device, progress)],
    )
    if not page.read():
        page.append([CaseResult(importing, Status.ERROR, detail=f"pytest ended with {code!r} before any test ran")])
    return not device.spoilt
