"""A graph, and what CANN checks while it is captured."""

import enum
import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from npucompat.emulator.failures import CaptureRefused
from npucompat.emulator.graphs.backlog import Task
from npucompat.emulator.graphs.tasks import LaunchTask
from npucompat.emulator.launches import KernelLaunch


class Code(enum.IntEnum):
    """These are in CANN's rt_error_codes.h."""

    PARAM_INVALID = 107000
    CAPTURE_DEPENDENCY = 107024
    STREAM_UNJOINED = 107025
    STREAM_CAPTURED = 107027
    EVENT_CAPTURED = 107028
    STREAM_NOT_CAPTURED = 107029
    CAPTURE_MODE_NOT_SUPPORT = 107030
    CAPTURE_CONFLICT = 107032
    TASK_GROUP_STATUS = 107033
    TASK_GROUP_INTERRUPTED = 107034
    CAPTURE_UNMATCHED = 107036
    CAPTURE_WRONG_THREAD = 107038
    FEATURE_NOT_SUPPORT = 207000
    INTERNAL_ERROR = 507000
    TASK_TYPE_NOT_SUPPORT = 507009
    CAPTURE_INVALIDATED = 507903


class Mode(enum.IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


@dataclass
class Graph:
    # The capture began on this stream, and in this thread.
    origin: int
    mode: Mode
    thread: int = field(default_factory=threading.get_ident)
    tasks: list[tuple[int, Task]] = field(default_factory=list)
    # These are the latest record of each event, and the kernels of each task group that is open on a stream.
    records: dict[int, Task] = field(default_factory=dict)
    open_groups: dict[int, list[LaunchTask]] = field(default_factory=dict)
    is_invalid: bool = False

    def add(self, stream: int, task: Task) -> None:
        if self.open_groups and stream not in self.open_groups:
            raise CaptureRefused(Code.TASK_GROUP_INTERRUPTED, "another stream has a task group open")
        self.tasks.append((stream, task))
        if stream in self.open_groups and isinstance(task, LaunchTask) and isinstance(task.launch, KernelLaunch):
            self.open_groups[stream].append(task)

    def check_ending(self) -> None:
        if self.mode is not Mode.RELAXED and self.thread != threading.get_ident():
            raise CaptureRefused(Code.CAPTURE_WRONG_THREAD, "another thread began this capture")
        if self.is_invalid:
            raise CaptureRefused(Code.CAPTURE_INVALIDATED, "an earlier error has made this capture invalid")
        if self.open_groups:
            raise CaptureRefused(Code.TASK_GROUP_STATUS, "a task group is still open")
        # Each other stream must end with a record that is waited for, and the first stream must wait for one of them.
        ends = {task for stream, task in dict(self.tasks).items() if stream != self.origin}
        awaited = {task.after for _, task in self.tasks}
        joined = {task.after for stream, task in self.tasks if stream == self.origin}
        if ends and not (ends <= awaited and ends & joined):
            raise CaptureRefused(Code.STREAM_UNJOINED, "a stream was forked from the capture, and never joined it")

    def replayed_on(self, stream: int) -> Iterator[tuple[Hashable, Task]]:
        """The graph's other streams are its own, and are not those of the program."""
        for own, task in self.tasks:
            yield stream if own == self.origin else (id(self), own), task


@dataclass
class Update:
    """A task update gives new arguments to the kernels of a task group, in their order."""

    group: list[LaunchTask]
    done: int = 0

    def task_for(self, launch: KernelLaunch) -> Task:
        if self.done == len(self.group):
            raise CaptureRefused(Code.INTERNAL_ERROR, "a task update has more kernels than its task group")
        kept = self.group[self.done]
        if kept.launch.name != launch.name:
            # CANN compares the numbers of their inner tasks, which are unknown.
            raise NotImplementedError(f"a task update of {kept.launch.name}")
        self.done += 1
        return Task(lambda: kept.take(launch))
