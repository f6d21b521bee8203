"""Runs inside the sandbox: holds the open device, and measures the batches that it is asked for."""

import gc
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from npucompat.errors import SetupError, cause_of
from npucompat.hashing import digest_of
from npucompat.judge.cpu.reference_cache import PREPARED_AT_ONCE
from npucompat.judge.measure import Measurer
from npucompat.judge.variations import with_variations
from npucompat.model.facts import Evidence, Status, Variant
from npucompat.model.job import Job
from npucompat.model.records import CaseResult
from npucompat.plan.batches import Batch
from npucompat.plan.memo import NO_MEMO, Memo
from npucompat.runner import probe
from npucompat.runner.journal import BatchLog, Entry, Journal
from npucompat.runner.sandbox import CurrentCase
from npucompat.runner.user_tests import FileRun
from npucompat.suite import functions
from npucompat.suite.cases import Case, Operator

# With Python's 700, the collector walks an operator's cases and references again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def _is_replaced_by_torch_npu(operator: Operator) -> bool:
    """Tells whether this release has put its own function in torch's place, which the reference would call too."""
    paths = [] if operator.reference else [path for one in Variant for path in functions.candidates(operator, one)]
    codes = (getattr(functions.at_path(path), "__code__", None) for path in paths if path.startswith("torch."))
    return any(code and "/torch_npu/" in code.co_filename for code in codes)


class Worker:
    def __init__(self, job: Job, card: int, batches: dict[str, Batch], current: CurrentCase) -> None:
        self.job, self.card, self.batches, self.current = job, card, batches, current
        self.is_open, self.environment_fault = False, ""

    def open_device(self) -> None:
        if self.is_open:
            return
        journal = Journal(self.job.folder)
        try:
            self.device = probe.open_device(self.job, self.card)
            if not journal.probe_file.exists():
                journal.note_probe(probe.probe(self.job, self.device))
            elif self.job.device.is_accelerator:
                # A card that has failed or filled up since must not give every further case an error.
                probe.exercise(self.device)
        except Exception as error:
            raise SetupError(cause_of(error)) from None
        self.measurer = Measurer(
            self.device, self.job.extras.tolerances, self.current.reach_device, self.current.note_invalid
        )
        self.is_open = True
        # Edge values overflow on purpose.
        np.seterr(all="ignore")
        warnings.simplefilter("ignore")
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def start_compiler(self) -> None:
        try:
            self.device.start_compiler()
        except Exception as error:
            raise SetupError(f"CANN's operator compiler does not start. {cause_of(error)}") from None

    def _memo(self, operator: Operator, are_blind: bool) -> Memo:
        job, device = self.job, self.device
        # The user's own code may read anything. A smoke test times a run that has nothing kept.
        if not job.memos or job.workload or operator.name in job.user_batches or job.smoke_test:
            return NO_MEMO
        # Where the CPU is the device, the references themselves are what is measured.
        if device.evidence is Evidence.CPU or _is_replaced_by_torch_npu(operator):
            return NO_MEMO
        name = digest_of((operator.name, job.selection.dtypes, are_blind, device.evidence, device.arithmetic))
        return Memo(Path(job.memos, name), job.memos_since)

    def _entries(self, batch: Batch, log: BatchLog, only: frozenset[str] | None) -> Iterator[Entry]:
        done = log.entries()
        due = [case for case in batch.cases() if case.id not in done and (only is None or case.id in only)]
        # An invalid call may damage the heap even on the CPU, so no other case comes after one that may be invalid.
        for are_blind in (False, True):
            cases = [case for case in due if case.alteration.is_blind == are_blind]
            if cases and not self.device.damaged:
                self.measurer.memo = self._memo(cases[0].operator, are_blind)
                yield from self._measured(cases, prepares=not done)
                self.current.begin("")
                self.measurer.memo.save()

    def _measured(self, cases: list[Case], prepares: bool) -> Iterator[Entry]:
        """After one crash in a batch, more follow as a rule. Each would lose the references that were made ahead."""
        for index, case in enumerate(cases):
            if prepares and index % PREPARED_AT_ONCE == 0:
                self.measurer.prepare(cases[index : index + PREPARED_AT_ONCE], self.current.begin)
            self.current.begin(case.id)
            result, may_be_flaky = self.measurer.measure(case)
            yield result, may_be_flaky and self.job.device.is_accelerator
            if result.status is Status.NOT_RUN and self.device.has_environment_fault():
                self.environment_fault, self.device.damaged = result.detail, True
            if self.device.damaged:
                return

    def measure(self, name: str, log: BatchLog, only: frozenset[str] | None) -> tuple[bool, str]:
        """Measures the cases that `log` lacks, or those of them in `only`.

        Returns whether it got to the end, and the environment fault that would keep any further case from running.
        """
        batch = self.batches[name]
        try:
            if batch.test_file:
                return FileRun(batch, log, only, self.device, self.current, self.job.device.is_accelerator).run(), ""
            log.append(self._entries(batch, log, only))
        except OSError as error:
            raise SetupError(f"Cannot keep results: {error}") from None
        finally:
            self.current.begin("")
        return not self.device.damaged, self.environment_fault

    def vary(self, name: str, log: BatchLog, broken: dict[str, CaseResult]) -> bool:
        """Adds the variations of failing calls to the log. Returns whether the process is still fit for use."""

        def measure(case: Case) -> CaseResult:
            self.current.begin(case.id)
            # A variation has the seed of its case, so it must not get that case's reference.
            return Measurer(self.device, self.job.extras.tolerances, lambda: None).measure(case).result

        for result in with_variations(self.batches[name].cases(), broken, measure):
            if self.device.damaged:
                break
            log.append([(result, False)])
        self.current.begin("")
        return not self.device.damaged
