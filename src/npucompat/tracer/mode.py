"""Shows every torch call of the program to the watchers, without changing what the program does."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import overrides

from npucompat.model.notes import Notes
from npucompat.tracer.calls import TracedCall, reraise_if_from_program
from npucompat.workload.harmless import PROPERTIES

# A watcher runs up to its `yield` before the call, and to its end after the call.
Watcher = Callable[[TracedCall], Iterator[None]]
_watchers: list[tuple[Watcher, Notes]] = []
_is_compiling = getattr(torch.compiler, "is_compiling", bool)
_this_thread = threading.local()


def advance(steps: list[tuple[Iterator[None], Notes]]) -> None:
    """Runs the next part of each watcher. If one fails, its notes are incomplete and the program goes on."""
    for step, notes in steps:
        try:
            next(step, None)
        except Exception as error:
            reraise_if_from_program(error)
            notes.mark_incomplete()


# Whatever runs below a frame of this code is the tracer's own work.
WATCHING = advance.__code__


class TraceMode(overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_compiling() or getattr(function, "__name__", "") in PROPERTIES:
            return function(*args, **kwargs)
        call = TracedCall(function, args, kwargs, sys._getframe().f_back)
        steps = [(watcher(call), notes) for watcher, notes in _watchers]
        advance(steps)
        try:
            call.result = function(*args, **kwargs)
        except BaseException as error:
            call.error = error
            raise
        finally:
            advance(steps[::-1])
            # The error's traceback holds this frame, and the cycle would keep the program's tensors alive.
            call.error = None
        return call.result


class _TracedEngine(torch._C._ImperativeEngine):
    """torch switches a mode off inside `backward`, which would hide the calls of hooks and of custom functions."""

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        modes = overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        with contextlib.nullcontext() if any(type(mode) is TraceMode for mode in modes) else TraceMode():
            return super().run_backward(*args, **kwargs)


class _ThreadEnding:
    """A thread that ends with a mode still on can abort the process while Python shuts down."""

    def __del__(self) -> None:
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()


def _trace_new_threads() -> None:
    """A mode belongs to one thread, so each new thread enters its own."""
    run = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_traced(thread: threading.Thread) -> None:
        with TraceMode():
            run(thread)

    threading.Thread._bootstrap_inner = run_traced  # type: ignore[attr-defined]


def _keep_fast_paths() -> None:
    """torch.nn's transformer layers leave their fused path if they see any mode, which would change their results."""
    original = overrides.has_torch_function

    def has_torch_function(values: Any) -> bool:
        if type(overrides._get_current_function_mode()) is not TraceMode:  # type: ignore[no-untyped-call]
            return bool(original(values))
        with overrides._pop_mode_temporarily():
            return bool(original(values))

    overrides.has_torch_function = has_torch_function  # type: ignore[assignment]
    torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")


def _keep_dynamo_out() -> None:
    """Between the graphs of a compiled function, dynamo would compile the tracer's own code, and warn of it."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        for code in (TracedCall.__init__.__code__, WATCHING):
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def add_watcher(watcher: Watcher, notes: Notes) -> None:
    """Adds a watcher. The first one switches the mode on for the rest of the process."""
    _watchers.append((watcher, notes))
    if len(_watchers) == 1:
        _keep_fast_paths()
        _keep_dynamo_out()
        _trace_new_threads()
        torch.autograd.Variable._execution_engine = _TracedEngine()
        TraceMode().__enter__()  # type: ignore[no-untyped-call]
        if threading.current_thread() is not threading.main_thread():
            _this_thread.ending = _ThreadEnding()
