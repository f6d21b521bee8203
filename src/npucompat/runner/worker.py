"""Runs inside the sandbox: holds the open device, and measures the batches that it is asked for."""

import gc
import warnings
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from npucompat.errors import cause_of
from npucompat.judge.measure import Measurer
from npucompat.judge.reference_cache import PREPARED_AT_ONCE
from npucompat.model.facts import Status
from npucompat.model.job import Job
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.runner import probe
from npucompat.runner.journal import Journal, Page
from npucompat.runner.sandbox import Progress
from npucompat.runner.user_tests import run_test_file

# With Python's 700, the collector walks an operator's cases and references again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Request(NamedTuple):
    """Asks for the batch's cases that `page` does not hold yet; with `only`, for just those of them."""

    batch: str
    page: Page
    only: frozenset[str] | None = None


class Errand(Enum):
    OPEN_DEVICE = auto()
    START_COMPILER = auto()


class Answer(NamedTuple):
    finished: bool = True
    # The process must be replaced before it measures anything else.
    damaged: bool = False
    setup_failure: str = ""
    # What kept a case from running, and would do the same to the next.
    environment_fault: str = ""


class Worker:
    def __init__(self, job: Job, batches: dict[str, Batch], card: int, progress: Progress) -> None:
        self.job, self.batches, self.progress = job, batches, progress
        self.failure = self.environment_fault = ""
        try:
            self.device = probe.open_device(job, card)
            journal = Journal(job.folder)
            if not journal.probe_file.exists():
                journal.note_probe(probe.probe(job, self.device))
            elif job.device in ("npu", "cuda"):
                # A card that has failed or filled up since must not give every further case an error.
                probe.exercise(self.device)
        except Exception as error:
            self.failure = cause_of(error)
            return
        self.measurer = Measurer(self.device, job.extras.tolerances, progress.reach_device)
        # Edge values overflow on purpose.
        np.seterr(all="ignore")
        warnings.simplefilter("ignore")
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def _results(self, request: Request) -> Iterator[CaseResult]:
        done = request.page.read()
        cases = self.batches[request.batch].cases()
        cases = [case for case in cases if case.id not in done and (request.only is None or case.id in request.only)]
        for place, case in enumerate(cases):
            if not place % PREPARED_AT_ONCE:
                self.measurer.prepare(cases[place : place + PREPARED_AT_ONCE], self.progress.begin)
            self.progress.begin(case.id)
            yield (result := self.measurer.measure(case))
            if result.status is Status.NOT_RUN and self.device.has_environment_fault():
                self.environment_fault, self.device.damaged = result.detail, True
            if self.device.damaged:
                return

    def __call__(self, request: Request | Errand) -> Answer:
        if request is Errand.START_COMPILER:
            try:
                self.device.start_compiler()
            except Exception as error:
                self.failure = f"CANN's operator compiler does not start. {cause_of(error)}"
        if self.failure or isinstance(request, Errand):
            return Answer(setup_failure=self.failure)
        batch = self.batches[request.batch]
        try:
            if batch.test_file:
                finished = run_test_file(batch, request.page, request.only, self.device, self.progress)
                # Test files change global settings.
                return Answer(finished, damaged=True)
            request.page.append(self._results(request))
        except OSError as error:
            return Answer(setup_failure=f"Cannot keep results: {error}")
        finally:
            self.progress.begin("")
        return Answer(not self.device.damaged, self.device.damaged, environment_fault=self.environment_fault)
