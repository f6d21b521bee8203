"""Counts the work that passes no function mode: collectives, compiled code, and threads that began too early."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from npucompat.model.notes import PROGRAM
from npucompat.tracer.imports import after_import

# These are functions of torch.distributed. The methods of a process group begin with the same letters.
_COLLECTIVES = (
    "all_reduce", "all_gather", "all_to_all", "reduce_scatter", "reduce", "broadcast", "gather", "scatter", "send",
    "recv", "barrier", "monitored_barrier",
)  # fmt: skip
_COLLECTIVE = "a collective is not replayed"


def count_untraced_work(count: Callable[[str, str], None]) -> None:
    """`count` takes the name of the work, and why it cannot be replayed."""

    def count_calls(owner: type, method: str, op: str, problem: str) -> None:
        original = getattr(owner, method)

        @functools.wraps(original)
        def counted(*args: Any, **kwargs: Any) -> Any:
            count(op, problem)
            return original(*args, **kwargs)

        setattr(owner, method, counted)

    def count_compiled_graphs() -> None:
        graph = getattr(sys.modules["torch._dynamo.output_graph"], "OutputGraph", type)
        if hasattr(graph, "call_user_compiler"):
            count_calls(graph, "call_user_compiler", "torch.compile", "the calls inside a compiled graph are not seen")
        else:
            count("torch.compile", "this torch does not show whether it compiled a graph")

    after_import("torch._dynamo.output_graph", count_compiled_graphs)
    for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        count_calls(scripted, "__call__", "torch.jit", "the calls inside TorchScript are not seen")
    if c10d := getattr(torch._C, "_distributed_c10d", None):
        for method in dir(c10d.ProcessGroup):
            names = [name for name in _COLLECTIVES if method.replace("_", "").startswith(name.replace("_", ""))]
            if names:
                count_calls(c10d.ProcessGroup, method, f"distributed.{names[0]}", _COLLECTIVE)
        # DistributedDataParallel reduces its gradients in C++.
        count_calls(c10d.Reducer, "prepare_for_backward", "distributed.all_reduce", _COLLECTIVE)
    if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
        count(PROGRAM, "a thread began before torch was imported, so its calls are not seen")
