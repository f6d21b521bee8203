"""Writes the notes of one process of the program, into a folder that all its processes share.

A call is written to NAME.calls when it is first seen, and counted in NAME.counts, which is mapped into memory.
A process can therefore end in any way, and lose nothing that it has noted.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import mmap
import os
import signal
import sys
import threading
import traceback
import uuid
from pathlib import Path
from typing import Any

VARIABLE = "NPUCOMPAT_RECORD_TO"
# A process that loses a note deletes this file, which it can do even on a full disk.
INTACT = "intact"
# The first number in NAME.counts is one of these states. Two numbers for each call follow it.
RUNNING, ENDED, FAILED = 1, 2, 3
MOST_CALLS = 100_000
# This name stands for the whole program where no operator is at fault.
PROGRAM = "program"
_FOLDER = Path(os.environ.get(VARIABLE, ""))


class Notes:
    def __init__(self) -> None:
        self._stem = _FOLDER / uuid.uuid4().hex
        with self._stem.with_suffix(".counts").open("w+b") as file:
            file.truncate(8 + 16 * (MOST_CALLS + 1))
            self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._numbers: dict[Any, int] = {}
        self._lock = threading.RLock()
        self._reserve(0)
        # The parent of a daemon, such as a worker of a pool, kills it when its work is done.
        multiprocessing = sys.modules.get("multiprocessing")
        self.set_state(ENDED if multiprocessing and multiprocessing.current_process().daemon else RUNNING)

    def _reserve(self, number: int) -> None:
        """A write to a mapped page for which the disk has no space would kill the process."""
        with self._stem.with_suffix(".counts").open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, 8 + 16 * (number + 1))

    def set_state(self, state: int) -> None:
        self._counts[0] = state

    def wants_description(self, key: Any) -> bool:
        """A description costs a pass over the data, so it is taken at calls 1, 2, 4, 8 and so on."""
        number = self._numbers.get(key)
        if number is None:
            return len(self._numbers) < MOST_CALLS
        count = self._counts[1 + 2 * number]
        return not count & (count + 1)

    def count(self, key: Any, description: dict[str, Any] | None) -> int:
        """Counts one call, and returns its number."""
        with self._lock:
            if key not in self._numbers and len(self._numbers) >= MOST_CALLS:
                key = PROGRAM
                too_many = {"op": PROGRAM, "problem": f"a process made more than {MOST_CALLS} different calls"}
                description = None if key in self._numbers else too_many
            number = self._numbers.get(key, len(self._numbers))
            if key not in self._numbers and not number % 256:
                self._reserve(min(number + 255, MOST_CALLS))
            self._numbers[key] = number
            self._counts[1 + 2 * number] += 1
            if description:
                # No file stays open, since the program may close descriptors and use their numbers again.
                with self._stem.with_suffix(".calls").open("a") as file:
                    file.write(json.dumps({"number": number, **description}) + "\n")
        return number

    def count_backward(self, number: int, gradients: Any) -> None:
        self._counts[2 + 2 * number] += 1


@functools.cache
def current() -> Notes | None:
    """Returns this process's notes, or None if they cannot be written."""
    try:
        return Notes()
    except OSError as error:
        report_loss(error)
        return None


def reraise_if_the_programs(error: Exception) -> None:
    """The program's signal handlers can raise at any line of the recorder, as a timeout does."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def report_loss(error: Exception) -> None:
    """Marks the notes as incomplete. The program goes on."""
    reraise_if_the_programs(error)
    with contextlib.suppress(OSError):
        (_FOLDER / INTACT).unlink()


def count_unrecorded(op: str, problem: str, on_cpu: bool = False) -> None:
    """Counts something that the program did, and that no replay can repeat."""
    try:
        if notes := current():
            key, description = (op, problem, on_cpu), {"op": op, "problem": problem, "on_cpu": on_cpu}
            notes.count(key, description if notes.wants_description(key) else None)
    except Exception as error:
        report_loss(error)


def _end(failed: bool) -> None:
    if current.cache_info().currsize and (notes := current()):
        notes.set_state(FAILED if failed else ENDED)


def _end_of_interpreter() -> None:
    # Python keeps the traceback of an exception that nothing caught. Those that pytest keeps begin further down.
    uncaught = getattr(sys, "last_traceback", None)
    _end(failed=uncaught is not None and uncaught.tb_frame.f_back is None)


def note_endings() -> None:
    """Makes each process note how it ends. One that is killed stays RUNNING."""
    exit_at_once = os._exit

    def end_and_exit(status: int) -> Any:
        _end(failed=bool(status))
        exit_at_once(status)

    os._exit = end_and_exit
    atexit.register(_end_of_interpreter)
    os.register_at_fork(after_in_child=current.cache_clear)
