"""Keeps the call that is under way in a mapped file, so that `check` can name it after a crash."""

import functools
import mmap
import os
import uuid

import msgspec

from npucompat.model.notes import Notes
from npucompat.model.program import PROGRESS_HEADER, PROGRESS_SUFFIX, CallUnderWay
from npucompat.tracer.places import Lines, places_of

_SIZE, _LONGEST_PLACE = 2**14, 1000


@functools.lru_cache(maxsize=2**14)
def described(op: str, lines: Lines, is_judging: bool) -> bytes:
    return msgspec.json.encode(CallUnderWay(op, tuple(one[:_LONGEST_PLACE] for one in places_of(lines)), is_judging))


class Progress:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._memory: mmap.mmap | None = None
        self.current, self.seconds_of_judging = b"", 0.0

    def show(self, call: bytes) -> None:
        """An empty text says that no call is under way."""
        if self._memory is None:
            with self._notes.file.with_name(uuid.uuid4().hex + PROGRESS_SUFFIX).open("w+b") as file:
                os.posix_fallocate(file.fileno(), 0, _SIZE)
                self._memory = mmap.mmap(file.fileno(), 0)
        self.current = call
        content = PROGRESS_HEADER.pack(self.seconds_of_judging, len(call)) + call
        self._memory[: len(content)] = content
