"""The pytest plugin. It collects a job file, with one item for each batch; pytest-xdist shares them among workers."""

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pytest
from filelock import FileLock, Timeout

from npucompat.errors import cause_of
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job
from npucompat.model.names import DISTRIBUTED
from npucompat.plan.batches import batches_of_job
from npucompat.processes import die_with
from npucompat.runner.journal import Journal

if TYPE_CHECKING:
    from npucompat.runner.supervisor import Supervisor


def pytest_configure() -> None:
    die_with(os.getppid())


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return JobFile.from_parent(parent, path=file_path) if file_path.suffix == ".json" else None


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem: str, sched: Any) -> None:
    # Cases crash in the sandbox, so this worker was killed from outside. Its batch goes on from the journal.
    sched.mark_test_pending(crashitem)


class JobFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        self.job = msgspec.json.decode(self.path.read_bytes(), type=Job)
        self.journal = Journal(self.job.folder)
        self.batches = batches_of_job(self.job)
        # The collectives have a supervisor of their own, under the key True.
        self.supervisors: dict[bool, Supervisor] = {}
        # A job with nothing to measure still proves its set-up.
        return (BatchItem.from_parent(self, name=name) for name in self.job.only or ["probe"])

    def _claim_card(self) -> int:
        """Locks a card that no other worker has, so a worker that replaces a dead one takes over its card."""
        for card in range(self.job.workers):
            self.claim = FileLock(self.journal.folder / f"card{card}.lock")
            with contextlib.suppress(Timeout):
                self.claim.acquire(timeout=0)
                return card
        self.claim.acquire()
        return card

    def _start(self, for_two_ranks: bool) -> "Supervisor":
        # torch's modules stay for good. Collecting among them would slow the import, each fork and the exit.
        gc.disable()
        from npucompat.runner import probe
        from npucompat.runner.ranks import RankWorker
        from npucompat.runner.supervisor import Supervisor
        from npucompat.runner.worker import Worker

        probe.import_stack(self.job)
        gc.freeze()
        gc.enable()
        card = self._claim_card() if self.job.device is DeviceName.NPU and not for_two_ranks else 0
        supervisor = Supervisor(self.job, self.batches, card, RankWorker if for_two_ranks else Worker)
        self.config.add_cleanup(supervisor.sandbox.discard)
        supervisor.prove_setup()
        return supervisor

    def measure(self, batch: str) -> None:
        if self.journal.failure() or (self.journal.log(batch).finished.exists() and self.journal.probe_file.exists()):
            return
        # Other workers hold the cards now. launch.py starts a single worker for what is left.
        if self.job.needs_the_cards_alone(batch) and "PYTEST_XDIST_WORKER" in os.environ:
            return
        for_two_ranks = batch in self.batches and self.batches[batch].family == DISTRIBUTED
        try:
            if for_two_ranks not in self.supervisors:
                self.supervisors[for_two_ranks] = self._start(for_two_ranks)
            if batch in self.job.only:
                self.supervisors[for_two_ranks].measure(batch)
        except Exception as error:
            self.journal.note_failure(cause_of(error))
            raise


class BatchItem(pytest.Item):
    def runtest(self) -> None:
        assert isinstance(self.parent, JobFile)
        self.parent.measure(self.name)
