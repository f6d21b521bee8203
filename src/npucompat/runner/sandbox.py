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
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from npucompat.errors import SetupError
from npucompat.processes import die_with, ending, last_lines

_KEPT_OUTPUT = 2000


class CurrentCase(ctypes.Structure):
    """The case under way. It lies in memory that both processes share, so it can still be read after a crash."""

    _fields_ = (
        ("since", ctypes.c_double),
        ("on_device", ctypes.c_bool),
        ("invalid", ctypes.c_bool),
        ("id", ctypes.c_char * 4000),
    )

    def begin(self, case_id: str, on_device: bool = False) -> None:
        self.since, self.on_device, self.id = time.monotonic(), on_device, case_id.encode()[:3999]
        self.invalid = False

    def note_invalid(self) -> None:
        self.invalid = True

    def reach_device(self) -> None:
        self.on_device = True


@dataclass
class ProcessDied(Exception):
    """The sandbox crashed, hung or was killed. `case_id` is empty if no case was under way."""

    case_id: str
    on_device: bool
    hung: bool
    killed_from_outside: bool
    cause: str
    last_output: str
    # The case's call is invalid on purpose.
    invalid: bool = False


class Sandbox:
    """Calls an object's methods in a fork. What they change in the object lasts until that process is discarded."""

    def __init__(self, make_target: Callable[[CurrentCase], object]) -> None:
        self.current = CurrentCase.from_buffer(mmap.mmap(-1, ctypes.sizeof(CurrentCase)))
        self.target = make_target(self.current)
        self.child: Any = None

    def _serve(self, calls: Connection, output: int, parent: int) -> None:
        die_with(parent)
        # Ctrl-C must not look like a failure of the case under way.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(output, 1)
        os.dup2(output, 2)
        while True:
            method, arguments = calls.recv()
            try:
                calls.send(method(self.target, *arguments))
            except SetupError as error:
                calls.send(error)

    def _fork(self) -> None:
        self.calls, theirs = multiprocessing.Pipe()
        self.output, written = os.pipe()
        context = multiprocessing.get_context("fork")
        self.child = context.Process(target=self._serve, args=(theirs, written, os.getpid()))
        self.child.start()
        theirs.close()
        os.close(written)

    def call(self, method: Callable[..., Any], *arguments: object, timeout: float, grace: float = 0) -> Any:
        """Returns the method's result, or raises its SetupError, or ProcessDied.

        The timeout starts again with each case, and `grace` is added to it.
        """
        if self.child is not None and not self.child.is_alive():
            self.discard()
        self.current.begin("")
        if self.child is None:
            self._fork()
        self.calls.send((method, arguments))
        tail, hung = b"", False
        while not hung:
            ready = wait([self.calls, self.output], timeout=0.2)
            if self.output in ready:
                tail = (tail + os.read(self.output, 2**16))[-8 * _KEPT_OUTPUT :]
            if self.calls in ready:
                try:
                    answer = self.calls.recv()
                except (EOFError, ConnectionError):
                    self.child.join(5)
                    break
                if isinstance(answer, SetupError):
                    raise answer
                return answer
            if not ready and not self.child.is_alive():
                break
            hung = time.monotonic() - self.current.since > timeout + grace
        cause = f"no result after {timeout:g} s" if hung else ending(self.child.exitcode or 0)
        # No fault raises SIGKILL: it comes from the system or from a person.
        killed = not hung and self.child.exitcode == -signal.SIGKILL
        self.discard()
        output = last_lines(tail.decode(errors="replace"), _KEPT_OUTPUT)
        case = self.current
        raise ProcessDied(case.id.decode(errors="replace"), case.on_device, hung, killed, cause, output, case.invalid)

    def discard(self) -> None:
        """Ends the process, so that the next call gets a new one."""
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.calls.close()
            os.close(self.output)
            self.child = None
