"""Runs a collective on two ranks. The sandbox is rank 0, and it forks rank 1 before either opens a card."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent import futures
from multiprocessing.connection import Connection
from typing import Any

import torch

from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.judge.attempt import Verdict, absent
from npucompat.judge.tensors import dtype_name
from npucompat.model.facts import Check, DeviceName, Status
from npucompat.model.job import Job
from npucompat.processes import die_with
from npucompat.runner import probe
from npucompat.runner.worker import Worker

_Program = Callable[..., Any]
# If one rank has raised, the other gets this many seconds to end its call too.
_SECONDS_AFTER_AN_ERROR = 5
# HCCL itself gives up after 120 seconds.
_SECONDS_TO_JOIN = 180


def _join(torch: Any, x: torch.Tensor, rank: int, file: str) -> torch.Tensor:
    """HCCL connects the cards at their first collective."""
    # gloo would otherwise listen on the host's own address.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(file, 2)
    torch.distributed.init_process_group("gloo" if x.is_cpu else "hccl", store=store, rank=rank, world_size=2)
    torch.distributed.all_reduce(x)
    return x


def _run(device: Device, program: _Program, given: torch.Tensor, keywords: dict[str, Any]) -> torch.Tensor | Verdict:
    """Runs one rank's part of a call. Only whole buffers are moved, so that no other operator takes part."""
    try:
        offset = given.storage_offset()
        buffer = given.as_strided((offset + given.numel(),), (1,), 0).to(device.torch_device, copy=True)
        if buffer.dtype != given.dtype:
            detail = f"the device stores {dtype_name(given.dtype)} as {dtype_name(buffer.dtype)}"
            return Verdict(Status.UNSUPPORTED, detail)
        result = program(torch, buffer.as_strided(given.shape, given.stride(), offset), **keywords)
        device.synchronize()
        return torch.cat([part.cpu() for part in result]) if isinstance(result, list) else result.cpu()
    except Exception as error:
        if device.needs_values():
            return Verdict(Status.NEEDS_DEVICE, device.why_no_values())
        status = device.classify(error)
        # Unlike HCCL and NCCL, gloo takes only lists of tensors that have one size.
        is_uneven = "ProcessGroupGloo" in str(error) and "invalid tensor size" in str(error)
        return Verdict(Status.UNSUPPORTED if is_uneven else status, messages.first_lines(error))


def _serve_as_second_rank(job: Job, calls: Connection, parent: int) -> None:
    die_with(parent)
    warnings.simplefilter("ignore")
    device = None
    while True:
        program, given, keywords = pickle.loads(calls.recv_bytes())
        try:
            device = device or probe.open_device(job, 1)
            device.begin_case(stops_without_values=True)
            outcome = _run(device, program, given, keywords)
        except Exception as error:
            outcome = Verdict(Status.NOT_RUN, messages.first_lines(error, named=False))
        if isinstance(outcome, Verdict):
            calls.send_bytes(pickle.dumps((outcome.status, outcome.detail, bool(device and device.damaged))))
        else:
            # multiprocessing's own pickler would put the tensor into a shared file.
            calls.send_bytes(pickle.dumps(outcome))


class RankWorker(Worker):
    """If rank 1 dies, this process dies in the same way. So the supervisor handles a crash or a hang of either rank."""

    _calls: Connection | None = None
    _has_joined = False
    _cannot_join: Verdict | None = None

    def _fork_second_rank(self) -> None:
        # This process keeps both ends open, so that only `_follow` sees the death of rank 1.
        self._calls, self._theirs = multiprocessing.Pipe()
        parent = os.getpid()
        if not (child := os.fork()):
            try:
                _serve_as_second_rank(self.job, self._theirs, parent)
            finally:
                os._exit(1)
        threading.Thread(target=self._follow, args=(child,), daemon=True).start()

    @staticmethod
    def _follow(child: int) -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            signal.raise_signal(-code)
        os._exit(abs(code) or 1)

    def open_device(self) -> None:
        if self.is_open:
            return
        # On a shared host, --workers limits the cards that may be used.
        if self.job.device is not DeviceName.NPU or self.job.workers > 1:
            self._fork_second_rank()
        super().open_device()
        # The profiler sees only its own thread.
        self.device.watches_routes = False
        if self._calls and self.device.card_count() > 1:
            self.measurer.on_two_ranks = self._call
        self._own_thread = futures.ThreadPoolExecutor(1, initializer=self.device.use_in_this_thread)
        self._listener = futures.ThreadPoolExecutor(1)

    def start_compiler(self) -> None:
        """Hardly any collective needs it."""

    def _ask_second_rank(self, *request: Any) -> torch.Tensor | Verdict:
        assert self._calls
        self._calls.send_bytes(pickle.dumps(request))
        answer = pickle.loads(self._calls.recv_bytes())
        if isinstance(answer, torch.Tensor):
            return answer
        status, detail, is_damaged = answer
        self.device.damaged = self.device.damaged or is_damaged
        return Verdict(status, f"rank 1: {detail}")

    def _on_both(self, program: _Program, given: Any, keywords: Any, seconds: float | None = None) -> list[Any]:
        """Returns each rank's tensor or verdict, or None if it is still within its call."""
        ranks = [
            self._own_thread.submit(_run, self.device, program, given[0], keywords[0]),
            self._listener.submit(self._ask_second_rank, program, given[1], keywords[1]),
        ]
        with contextlib.suppress(futures.TimeoutError):
            for ended in futures.as_completed(ranks, seconds):
                if isinstance(ended.result(), Verdict):
                    futures.wait(ranks, _SECONDS_AFTER_AN_ERROR)
                    break
        return [rank.result() if rank.done() else None for rank in ranks]

    def _try_to_join(self) -> Verdict | None:
        """A set-up that HCCL does not start in must not give each case an error, or make each case wait."""
        file = f"{self.job.folder}/{uuid.uuid4().hex}.store"
        keywords = [{"rank": rank, "file": file} for rank in range(2)]
        # This does not count towards the time limit of the first case.
        self.current.since = time.monotonic() + _SECONDS_TO_JOIN
        outcomes = self._on_both(_join, torch.ones(2, 1).unbind(), keywords, _SECONDS_TO_JOIN)
        self.current.since = time.monotonic()
        if all(isinstance(outcome, torch.Tensor) for outcome in outcomes):
            return None
        late = Verdict(Status.NOT_RUN, f"no answer after {_SECONDS_TO_JOIN} s")
        cause = next((outcome for outcome in outcomes if isinstance(outcome, Verdict)), late)
        self.device.damaged = False
        status = cause.status if cause.status is Status.NEEDS_DEVICE else Status.NOT_RUN
        return Verdict(status, f"two ranks could not start: {cause.detail}")

    def _call(self, program: _Program, *given: torch.Tensor, **keywords: Any) -> list[torch.Tensor]:
        if not self._has_joined:
            self._has_joined, self._cannot_join = True, self._try_to_join()
        if self._cannot_join:
            raise Verdict(self._cannot_join.status, self._cannot_join.detail)
        outcomes = self._on_both(program, given, [keywords] * 2)
        if not (verdicts := [outcome for outcome in outcomes if isinstance(outcome, Verdict)]):
            return outcomes
        # Unless both ranks have refused the call, their groups may no longer be in step.
        if [verdict.status for verdict in verdicts] != [Status.UNSUPPORTED] * 2:
            self.device.damaged = True
        if self.job.device is DeviceName.CPU and verdicts[0].status is Status.UNSUPPORTED:
            raise absent(f"gloo has no such call: {verdicts[0].detail}", Check.NONE)
        raise verdicts[0]
