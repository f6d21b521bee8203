"""Sends each piece of work where its stream's state says: into a graph, into a task update, or to the card."""

import ctypes
import threading
from collections.abc import Sequence

from npucompat.emulator import CANN, stream
from npucompat.emulator.failures import CaptureRefused
from npucompat.emulator.graphs import backlog
from npucompat.emulator.graphs.backlog import Task
from npucompat.emulator.graphs.capture import Code, Graph, Mode, Update
from npucompat.emulator.graphs.tasks import LaunchTask, block_at
from npucompat.emulator.kernels import declared
from npucompat.emulator.launches import Copy, KernelLaunch, Launch
from npucompat.emulator.library.build import LIBRARY
from npucompat.emulator.memory import Tensor

# These are the streams that are being captured, and those that are in a task update.
capturing: dict[int, Graph] = {}
updating: dict[int, Update] = {}
# A thread may change which captures forbid its synchronous calls.
thread_modes: dict[int, Mode] = {}
# library/streams.c spares the calls into Python for events while this is 0.
_is_busy = ctypes.c_int.in_dll(ctypes.CDLL(LIBRARY), "npucompat_streams_are_busy")
_PAGEABLE_COPY = Code.STREAM_CAPTURED if CANN.startswith(("8.", "9.0.")) else Code.PARAM_INVALID


def tell_library() -> None:
    _is_busy.value = bool(capturing or updating or backlog.waiting)


def add(handle: int, task: Task) -> None:
    if handle in updating:
        raise CaptureRefused(Code.TASK_TYPE_NOT_SUPPORT, "a task update takes only kernels and copies")
    if handle in capturing:
        capturing[handle].add(handle, task)
    else:
        backlog.add([(handle, task)])


def refuse_while_captured(handle: int, action: str) -> None:
    if handle in capturing:
        raise CaptureRefused(Code.STREAM_CAPTURED, f"{action} while its stream is being captured")


def synchronize(handle: int, waiter: str = "the host") -> None:
    refuse_while_captured(handle, f"{waiter} waits for the card")
    backlog.wait_until(lambda: not backlog.holds(handle))


def synchronize_card() -> None:
    if capturing:
        raise CaptureRefused(Code.STREAM_CAPTURED, "the host waits for the card while a stream is being captured")
    backlog.wait_until(lambda: not backlog.waiting)


def _forbids_this_thread(graph: Graph) -> bool:
    own_mode = thread_modes.get(threading.get_ident(), Mode.GLOBAL)
    if Mode.RELAXED in (own_mode, graph.mode):
        return False
    return graph.thread == threading.get_ident() or own_mode is graph.mode is Mode.GLOBAL


def _submit_synchronously(launch: Launch) -> Sequence[Tensor]:
    if any(map(_forbids_this_thread, capturing.values())):
        raise CaptureRefused(Code.CAPTURE_MODE_NOT_SUPPORT, f"{launch.name} is synchronous, and a capture is under way")
    return stream.submit(launch)


def submit(handle: int | None, launch: Launch) -> Sequence[Tensor]:
    """Runs the launch, or keeps it. A synchronous copy or memset has no stream."""
    if not (capturing or updating or backlog.waiting):
        return stream.submit(launch)
    if handle is None:
        return _submit_synchronously(launch)
    if isinstance(launch, KernelLaunch) and launch.name in declared() and declared()[launch.name].resizes:
        synchronize(handle, f"{launch.name}, whose output's shape depends on values,")
        return stream.submit(launch)
    if isinstance(launch, Copy) and launch.size and not (block_at(launch.source) and block_at(launch.target)):
        # CANN makes such a copy synchronous.
        if handle in capturing:
            raise CaptureRefused(_PAGEABLE_COPY, "a copy from or to pageable memory cannot be captured")
        synchronize(handle)
        return _submit_synchronously(launch)
    if handle in updating and isinstance(launch, KernelLaunch):
        backlog.add([(handle, updating[handle].task_for(launch))])
    elif handle in updating and isinstance(launch, Copy):
        backlog.add([(handle, LaunchTask(launch))])
    elif handle in updating or handle in capturing or backlog.holds(handle):
        add(handle, LaunchTask(launch))
    else:
        return stream.submit(launch)
    return ()
