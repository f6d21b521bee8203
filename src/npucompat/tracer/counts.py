"""Counts the calls of one process in a file that is mapped into memory, so the process can end in any way."""

from __future__ import annotations

import atexit
import mmap
import multiprocessing
import os
import sys
import threading
import uuid
from typing import Any

from npucompat.model.notes import ENDED, FAILED, PROGRAM, RUNNING, Notes

_MOST_CALLS = 100_000
_CALLS_IN_A_PAGE = 256


class CallCounts:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)
        atexit.register(self._end_interpreter)
        self._exit, os._exit = os._exit, self._end_at_once

    def _begin_process(self) -> None:
        self._process, self._lock = uuid.uuid4().hex, threading.RLock()
        self._numbers: dict[Any, int] = {}
        self._counts: Any = None

    def _make_room(self, number: int) -> None:
        """Reserves the next counts on the disk. A write to a mapped page that has no space would kill the process."""
        with self._notes.counts_of(self._process).open("a+b") as file:
            os.posix_fallocate(file.fileno(), 0, 8 + 16 * (number + _CALLS_IN_A_PAGE))
            if not self._counts:
                file.truncate(8 + 16 * (_MOST_CALLS + 1))
                self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        # The parent of a daemon, such as a worker of a pool, kills it when its work is done.
        self._counts[0] = ENDED if multiprocessing.current_process().daemon else RUNNING

    def needs_description(self, key: Any) -> bool:
        """A description costs a pass over the data, so it is taken at calls 1, 2, 4, 8 and so on."""
        number = self._numbers.get(key)
        if number is None:
            return len(self._numbers) < _MOST_CALLS
        count = self._counts[1 + 2 * number]
        return not count & (count + 1)

    def count(self, key: Any, description: dict[str, Any] | None) -> int:
        """Counts one call, notes its description if it has one, and returns its number."""
        with self._lock:
            number = self._numbers.get(key)
            if number is None and len(self._numbers) >= _MOST_CALLS:
                number = _MOST_CALLS
                too_many = {"op": PROGRAM, "problem": f"a process made more than {_MOST_CALLS} different calls"}
                description = None if self._counts[1 + 2 * number] else too_many
            elif number is None:
                if len(self._numbers) % _CALLS_IN_A_PAGE == 0:
                    self._make_room(len(self._numbers))
                number = self._numbers[key] = len(self._numbers)
            self._counts[1 + 2 * number] += 1
            if description:
                self._notes.add({"process": self._process, "number": number, **description})
        return number

    def count_backward(self, number: int, grad_outputs: Any) -> None:
        # A forked child may go back through a graph that its parent made.
        if number < len(self._numbers):
            self._counts[2 + 2 * number] += 1

    def count_unrecorded(self, op: str, problem: str, on_cpu: bool = False, on_meta: bool = False) -> None:
        """Counts something that the program did, and that no replay can repeat."""
        key = op, problem, on_cpu, on_meta
        description = {"op": op, "problem": problem, "on_cpu": on_cpu, "on_meta": on_meta}
        try:
            self.count(key, description if self.needs_description(key) else None)
        except OSError:
            self._notes.mark_incomplete()

    def _end(self, failed: bool) -> None:
        """Notes how the process ends. One that is killed stays RUNNING."""
        if self._counts:
            self._counts[0] = FAILED if failed else ENDED

    def _end_interpreter(self) -> None:
        # Python keeps the traceback of an exception that nothing caught. Those that pytest keeps begin further down.
        uncaught = getattr(sys, "last_traceback", None)
        self._end(failed=uncaught is not None and uncaught.tb_frame.f_back is None)

    def _end_at_once(self, status: int) -> Any:
        self._end(failed=status != 0)
        self._exit(status)
