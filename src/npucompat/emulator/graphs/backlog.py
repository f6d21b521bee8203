"""Holds the work that cannot run yet.

A launch usually ends before its call returns. But a replayed graph may wait for an event that the program records
later, and all later work of that stream then waits behind it.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from npucompat.emulator.failures import ProgramFault

# Another thread of the program gets this many seconds to record the event that a stream waits for.
_PATIENCE = 30


@dataclass(eq=False)
class Task:
    """A task with nothing to run marks a point of its stream, as the record of an event does."""

    run: Callable[[], object] | None = None
    # The task waits until this other task has run, and until the condition holds.
    after: "Task | None" = None
    is_ready: Callable[[], bool] | None = None


# Each task stands with its stream, in the order in which they came.
waiting: list[tuple[Hashable, Task]] = []
_changed = threading.Condition()


def _run_one_pass() -> bool:
    """Runs each task that can run, in order, and tells whether there was any."""
    stalled_streams: set[Hashable] = set()
    skipped: set[Task | None] = set()
    left = []
    for stream, task in waiting:
        if stream in stalled_streams or task.after in skipped or (task.is_ready and not task.is_ready()):
            stalled_streams.add(stream)
            skipped.add(task)
            left.append((stream, task))
        elif task.run:
            task.run()
    has_run = len(left) < len(waiting)
    waiting[:] = left
    return has_run


def add(tasks: Iterable[tuple[Hashable, Task]]) -> None:
    """Runs the tasks as far as they can run. After a failure, the waiting work is dropped."""
    with _changed:
        waiting.extend(tasks)
        try:
            while _run_one_pass():
                continue
        except BaseException:
            waiting.clear()
            raise
        finally:
            _changed.notify_all()


def holds(what: Hashable) -> bool:
    """Tells whether this stream or this task is still waiting."""
    return any(what in entry for entry in waiting)


def wait_until(has_ended: Callable[[], bool]) -> None:
    """A real card would hang where this raises."""
    if has_ended():
        return
    # Threads that Python did not start, such as the emulator's own, are daemons too.
    has_other_threads = sum(not thread.daemon for thread in threading.enumerate()) > 1
    with _changed:
        if not _changed.wait_for(has_ended, _PATIENCE if has_other_threads else 0):
            waiting.clear()
            raise ProgramFault("the host would wait forever: a stream waits for an external event that nobody records")
