"""Keeps the call that is under way in a mapped file, so that `check` can name it after a crash."""

import contextlib
import functools
import mmap
import os
import time
import uuid
from collections.abc import Iterator

import msgspec

from npucompat.model.notes import Notes
from npucompat.model.program import PROGRESS_HEADER, PROGRESS_SUFFIX, CallUnderWay
from npucompat.tracer.places import Lines, places_of

_SIZE, _LONGEST_PLACE = 2**14, 1000


@functools.lru_cache(maxsize=2**14)
def _described(op: str, lines: Lines, is_judging: bool) -> bytes:
    return msgspec.json.encode(CallUnderWay(op, tuple(one[:_LONGEST_PLACE] for one in places_of(lines)), is_judging))


class Progress:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._memory: mmap.mmap | None = None
        # Calls are nested in a backward pass, and other threads make calls of their own.
        self._calls: list[bytes] = []
        self.seconds_of_judging = 0.0

    @contextlib.contextmanager
    def showing(self, op: str, lines: Lines, is_judging: bool = False) -> Iterator[None]:
        calls, call = self._calls, _described(op, lines, is_judging)
        calls.append(call)
        self._write(call)
        began = time.monotonic()
        try:
            yield
        finally:
            calls.remove(call)
            # A step of the judge may lie inside another.
            if is_judging and not any(other is call for other in calls):
                self.seconds_of_judging += time.monotonic() - began
            self._write(b"".join(self._calls[-1:]))

    def _write(self, call: bytes) -> None:
        if self._memory is None:
            with self._notes.file.with_name(uuid.uuid4().hex + PROGRESS_SUFFIX).open("w+b") as file:
                os.posix_fallocate(file.fileno(), 0, _SIZE)
                self._memory = mmap.mmap(file.fileno(), 0)
        content = PROGRESS_HEADER.pack(self.seconds_of_judging, len(call)) + call
        self._memory[: len(content)] = content
