"""A forked copy of the pytest worker, in which the device is opened and the cases run.

Replacing a whole worker after each crash would import torch again, which takes seconds. The worker never opens the
device, so it can be forked again at no cost, and it can end a hang that no signal handler would get to see.
"""

import ctypes
import mmap
import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from npucompat.processes import die_with, ending, last_lines

_KEPT_OUTPUT = 2000


class Progress(ctypes.Structure):
    """In memory that both processes share, so it is still there after a crash."""

    _fields_ = (("since", ctypes.c_double), ("on_device", ctypes.c_bool), ("case", ctypes.c_char * 4000))

    def begin(self, case_id: str) -> None:
        self.since, self.on_device, self.case = time.monotonic(), False, case_id.encode()[:3999]

    def reach_device(self) -> None:
        self.on_device = True


class Death(NamedTuple):
    """`case` is empty if none was under way."""

    case: str
    on_device: bool
    hung: bool
    killed_from_outside: bool
    cause: str
    last_output: str


class Sandbox:
    def __init__(self, open_handler: Callable[[Progress], Callable[[Any], Any]]) -> None:
        self.open_handler = open_handler
        self.progress = Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(Progress)))
        self.child: Any = None

    def _serve(self, requests: Connection, output: int, parent: int) -> None:
        die_with(parent)
        # Ctrl-C must not look like a failure of the case under way.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(output, 1)
        os.dup2(output, 2)
        handle = self.open_handler(self.progress)
        while True:
            requests.send(handle(requests.recv()))

    def _fork(self) -> None:
        self.requests, theirs = multiprocessing.Pipe()
        self.output, written = os.pipe()
        self.child = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(theirs, written, os.getpid())
        )
        self.child.start()
        theirs.close()
        os.close(written)

    def ask(self, request: object, timeout: float, grace: float = 0) -> Any:
        """The handler's answer, or a Death. The timeout starts again with each case; `grace` is added to it."""
        if self.child is not None and not self.child.is_alive():
            self.discard()
        self.progress.begin("")
        if self.child is None:
            self._fork()
        self.requests.send(request)
        tail, hung = b"", False
        while not hung:
            ready = wait([self.requests, self.output], timeout=0.2)
            if self.output in ready:
                tail = (tail + os.read(self.output, 2**16))[-8 * _KEPT_OUTPUT :]
            if self.requests in ready:
                try:
                    return self.requests.recv()
                except (EOFError, ConnectionError):
                    self.child.join(5)
                    break
            if not ready and not self.child.is_alive():
                break
            hung = time.monotonic() - self.progress.since > timeout + grace
        cause = f"no result after {timeout:g} s" if hung else ending(self.child.exitcode or 0)
        # No fault raises SIGKILL: it comes from the system or from a person.
        killed = not hung and self.child.exitcode == -signal.SIGKILL
        self.discard()
        case = self.progress.case.decode(errors="replace")
        output = last_lines(tail.decode(errors="replace"), _KEPT_OUTPUT)
        return Death(case, self.progress.on_device, hung, killed, cause, output)

    def discard(self) -> None:
        """The next request gets a new process."""
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.requests.close()
            os.close(self.output)
            self.child = None
