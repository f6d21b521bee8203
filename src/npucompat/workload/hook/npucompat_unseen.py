"""Counts the work that passes no function mode: collectives, compiled code, and threads that began too early."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

import torch
from npucompat_imports import after_import  # type: ignore[import-not-found]
from npucompat_notes import PROGRAM, count_unrecorded  # type: ignore[import-not-found]

# Each function of torch.distributed, with the words by which its methods of a process group begin.
_COLLECTIVES = {
    "all_reduce": ("allreduce", "all_reduce"),
    "all_gather": ("allgather", "all_gather"),
    "all_to_all": ("alltoall", "all_to_all"),
    "reduce_scatter": ("reduce_scatter",),
    "barrier": ("barrier", "monitored_barrier"),
    **{name: (name,) for name in ("broadcast", "reduce", "gather", "scatter", "send", "recv")},
}
_COLLECTIVE = "a collective is not replayed"


def _count_calls(owner: type, method: str, op: str, problem: str) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def counted(*args: Any, **kwargs: Any) -> Any:
        count_unrecorded(op, problem)
        return original(*args, **kwargs)

    setattr(owner, method, counted)


def _count_collectives(distributed: Any) -> None:
    for method in dir(distributed.ProcessGroup):
        names = [name for name, starts in _COLLECTIVES.items() if method.lstrip("_").startswith(starts)]
        if names:
            _count_calls(distributed.ProcessGroup, method, f"distributed.{names[0]}", _COLLECTIVE)
    # DistributedDataParallel reduces its gradients in C++.
    _count_calls(distributed.Reducer, "prepare_for_backward", "distributed.all_reduce", _COLLECTIVE)


def _count_compiled_graphs() -> None:
    graph = sys.modules["torch._dynamo.output_graph"].OutputGraph
    _count_calls(graph, "call_user_compiler", "torch.compile", "the calls inside a compiled graph are not seen")


def start() -> None:
    for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        _count_calls(scripted, "__call__", "torch.jit", "the calls inside TorchScript are not seen")
    after_import("torch._dynamo.output_graph", _count_compiled_graphs)
    if torch.distributed.is_available():
        _count_collectives(torch.distributed)
    if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
        count_unrecorded(PROGRAM, "a thread began before torch was imported, so its calls are not seen")
