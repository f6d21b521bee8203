"""Runs inside the sandbox: holds the open device, and measures the rows that it is asked for."""

import gc
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npucompat.errors import cause_of
from npucompat.results.records import CaseResult
from npucompat.suite import probe
from npucompat.suite.job import Job
from npucompat.suite.journal import Journal, Page
from npucompat.suite.measure import Measurer
from npucompat.suite.rows import Row
from npucompat.suite.sandbox import Progress
from npucompat.suite.user_tests import run_test_file


class Request(NamedTuple):
    """Asks for the row's cases that `page` does not hold yet; with `only`, for just those of them."""

    row: str
    page: Page
    only: frozenset[str] | None = None


class Answer(NamedTuple):
    finished: bool = True
    # The process must be replaced before it measures anything else.
    spoilt: bool = False
    setup_failure: str = ""


class Worker:
    def __init__(self, job: Job, rows: dict[str, Row], card: int, progress: Progress) -> None:
        self.job, self.rows, self.progress = job, rows, progress
        self.failure = ""
        try:
            self.device = probe.open_device(job, card)
            journal = Journal(job.journal)
            if not journal.probe_file.exists():
                journal.note_probe(probe.probe(job, self.device))
        except Exception as error:
            self.failure = cause_of(error)
            return
        self.measurer = Measurer(self.device, job.extras.tolerances, progress.reach_device)
        # Edge values overflow on purpose.
        np.seterr(all="ignore")
        warnings.simplefilter("ignore")
        gc.freeze()

    def _results(self, request: Request) -> Iterator[CaseResult]:
        done = request.page.read()
        for case in self.rows[request.row].cases():
            if case.id not in done and (request.only is None or case.id in request.only):
                self.progress.begin(case.id)
                yield self.measurer.measure(case)
                if self.device.spoilt:
                    return

    def __call__(self, request: Request | None) -> Answer:
        if self.failure or request is None:
            return Answer(setup_failure=self.failure)
        row = self.rows[request.row]
        try:
            if row.test_file:
                finished = run_test_file(row, request.page, request.only, self.device, self.progress)
                # Test files change global settings.
                return Answer(finished, spoilt=True)
            request.page.append(self._results(request))
        except OSError as error:
            return Answer(setup_failure=f"Cannot keep results: {error}")
        finally:
            self.progress.begin("")
        return Answer(not self.device.spoilt, self.device.spoilt)
