"""Answers CANN's functions for streams, events and graphs. library/interface.py has their parameters."""

import ctypes
import itertools
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any

from npucompat.emulator import CANN, SOC, stream
from npucompat.emulator.failures import CannError, CaptureRefused
from npucompat.emulator.graphs import backlog, streams
from npucompat.emulator.graphs.backlog import Task
from npucompat.emulator.graphs.capture import Code, Graph, Mode, Update
from npucompat.emulator.graphs.streams import capturing, updating
from npucompat.emulator.graphs.tasks import LaunchTask
from npucompat.emulator.launches import Wait
from npucompat.emulator.memory import MEMORY, numbers_at
from npucompat.model.chips import DEFAULT_SOC, has_graphs

_WAIT_UNTIL_EQUAL = 1
_handles = itertools.count(1)
_graphs: dict[int, Graph] = {}
_groups: dict[int, tuple[Graph, list[LaunchTask]]] = {}
# This has the latest record of each event that lies in the backlog.
_late_records: weakref.WeakValueDictionary[int, Task] = weakref.WeakValueDictionary()


def _put(address: int, code: str, value: int) -> None:
    if address:
        struct.pack_into(code, MEMORY, address, value)


def _handle_of(graph: Graph | None) -> int:
    return next((handle for handle, one in _graphs.items() if one is graph), 0)


# Events


def _graph_that_recorded(event: int) -> Graph | None:
    return next((graph for graph in capturing.values() if event in graph.records), None)


def _refuse_two_graphs(first: Graph | None, second: Graph | None) -> None:
    if first and second and first is not second:
        first.is_invalid = second.is_invalid = True
        raise CaptureRefused(Code.CAPTURE_CONFLICT, "an event joins two captures")


def _record_event(event: int, handle: int, is_captured: int) -> None:
    streams.add(handle, record := Task())
    (capturing[handle].records if handle in capturing else _late_records)[event] = record
    _put(is_captured, "i", handle in capturing)


def _wait_for_event(handle: int, event: int, was_recorded: bool) -> None:
    """A stream that waits for a captured event becomes a part of that capture."""
    if graph := _graph_that_recorded(event):
        _refuse_two_graphs(graph, capturing.setdefault(handle, graph))
        streams.add(handle, Task(after=graph.records[event]))
    elif was_recorded and handle in capturing:
        raise CaptureRefused(Code.CAPTURE_DEPENDENCY, "a captured stream waits for work from outside the capture")
    elif was_recorded:
        streams.add(handle, Task(after=_late_records.get(event)))


def _has_happened(event: int) -> bool:
    if _graph_that_recorded(event):
        raise CaptureRefused(Code.EVENT_CAPTURED, "the host asks for an event that is being captured")
    return not backlog.holds(_late_records.get(event))


def _wait_for_value(address: int, value: int, condition: int, handle: int) -> None:
    if condition != _WAIT_UNTIL_EQUAL:
        raise NotImplementedError(f"condition {condition}")
    streams.add(handle, Task(is_ready=lambda: numbers_at(address, 1) == (value,)))


def _write_value(address: int, value: int, flags: int, handle: int) -> None:
    streams.add(handle, Task(lambda: _put(address, "q", value)))


# Streams


def _wait(name: str, handle: int, event: int) -> None:
    """The host waits for the event, or else for the stream, or else for the whole card."""
    if event:
        backlog.wait_until(lambda: _has_happened(event))
    elif handle:
        streams.synchronize(handle)
    else:
        streams.synchronize_card()
    stream.submit(Wait(name))


def _query_stream(handle: int, is_unfinished: int) -> None:
    streams.refuse_while_captured(handle, "the host asks whether work has ended")
    _put(is_unfinished, "i", backlog.holds(handle))


def _call_host_function(handle: int, function: int, argument: int) -> None:
    streams.add(handle, Task(lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(argument)))


# Captures


def _begin_capture(handle: int, mode: int) -> None:
    if not has_graphs(SOC or DEFAULT_SOC, CANN):
        raise CaptureRefused(Code.FEATURE_NOT_SUPPORT, f"this CANN has no graphs on {SOC}")
    streams.refuse_while_captured(handle, "a second capture begins")
    capturing[handle] = _graphs[next(_handles)] = Graph(handle, Mode(mode))


def _captured_graph(handle: int) -> Graph:
    if handle not in capturing:
        raise CaptureRefused(Code.STREAM_NOT_CAPTURED, "the stream is not being captured")
    return capturing[handle]


def _end_capture(handle: int, result: int) -> None:
    graph = _captured_graph(handle)
    if handle != graph.origin:
        raise CaptureRefused(Code.CAPTURE_UNMATCHED, "the capture began on another stream")
    for member in [member for member, one in capturing.items() if one is graph]:
        del capturing[member]
    graph.check_ending()
    _put(result, "q", _handle_of(graph))


def _capture_info(handle: int, status: int, result: int) -> None:
    _put(status, "i", handle in capturing)
    _put(result, "q", _handle_of(capturing.get(handle)))


def _exchange_mode(address: int) -> None:
    before = streams.thread_modes.get(threading.get_ident(), Mode.GLOBAL)
    streams.thread_modes[threading.get_ident()] = Mode(*numbers_at(address, 1, "i"))
    _put(address, "i", before)


def _replay(graph: int, handle: int) -> None:
    streams.refuse_while_captured(handle, "a graph is replayed")
    backlog.add(_graphs[graph].replayed_on(handle))


def _destroy_graph(handle: int) -> None:
    graph = _graphs.pop(handle)
    for group in [group for group, (owner, _) in _groups.items() if owner is graph]:
        del _groups[group]


# Task groups and their updates


def _begin_group(handle: int) -> None:
    graph = _captured_graph(handle)
    if handle in graph.open_groups:
        raise CaptureRefused(Code.TASK_GROUP_STATUS, "a task group is already open")
    graph.add(handle, Task())
    graph.open_groups[handle] = []


def _end_group(handle: int, result: int) -> None:
    graph = _captured_graph(handle)
    if handle not in graph.open_groups:
        raise CaptureRefused(Code.TASK_GROUP_STATUS, "no task group is open")
    _groups[group := next(_handles)] = graph, graph.open_groups.pop(handle)
    _put(result, "q", group)


def _begin_update(handle: int, group: int) -> None:
    streams.refuse_while_captured(handle, "a task update begins")
    if group not in _groups:
        raise CannError(Code.PARAM_INVALID)
    _, kernels = _groups[group]
    if handle in updating or any(update.group is kernels for update in updating.values()):
        raise CaptureRefused(Code.TASK_GROUP_STATUS, "a task update is already under way")
    updating[handle] = Update(kernels)


def _end_update(handle: int) -> None:
    streams.refuse_while_captured(handle, "a task update ends")
    if not (update := updating.pop(handle, None)):
        raise CaptureRefused(Code.TASK_GROUP_STATUS, "no task update is under way")
    if update.done < len(update.group):
        raise CaptureRefused(Code.INTERNAL_ERROR, "a task update has fewer kernels than its task group")


def _telling_library(answer: Callable[..., None]) -> Callable[..., None]:
    def answer_and_tell(*arguments: Any) -> None:
        try:
            answer(*arguments)
        finally:
            streams.tell_library()

    return answer_and_tell


_ANSWERS: dict[str, Callable[..., None]] = {
    "npucompat_record_event": _record_event,
    "npucompat_wait_for_event": _wait_for_event,
    "npucompat_query_event": lambda event, result: _put(result, "i", _has_happened(event)),
    "aclrtValueWait": _wait_for_value,
    "aclrtValueWrite": _write_value,
    "npucompat_wait": _wait,
    "npucompat_query_stream": _query_stream,
    "npucompat_call_host_function": _call_host_function,
    "aclmdlRICaptureBegin": _begin_capture,
    "aclmdlRICaptureEnd": _end_capture,
    "npucompat_capture_info": _capture_info,
    "aclmdlRICaptureThreadExchangeMode": _exchange_mode,
    "aclmdlRIExecuteAsync": _replay,
    "npucompat_destroy_graph": _destroy_graph,
    "aclmdlRICaptureTaskGrpBegin": _begin_group,
    "aclmdlRICaptureTaskGrpEnd": _end_group,
    "aclmdlRICaptureTaskUpdateBegin": _begin_update,
    "aclmdlRICaptureTaskUpdateEnd": _end_update,
}
ANSWERS = {name: _telling_library(answer) for name, answer in _ANSWERS.items()}
