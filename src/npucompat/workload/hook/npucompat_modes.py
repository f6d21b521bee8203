"""Lets a function mode see every torch call of a program, without changing what the program does."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

is_compiling = getattr(torch.compiler, "is_compiling", bool)
_this_thread = threading.local()


class Onlooker(torch.overrides.TorchFunctionMode):
    @classmethod
    def start(cls) -> None:
        _keep_fast_paths()
        begin = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

        # A mode belongs to one thread.
        def begin_watched(thread: threading.Thread) -> None:
            with cls():
                begin(thread)

        threading.Thread._bootstrap_inner = begin_watched  # type: ignore[attr-defined]
        cls().__enter__()  # type: ignore[no-untyped-call]
        if threading.current_thread() is not threading.main_thread():
            vars(_this_thread)[cls.__name__] = _ThreadEnding()


class _ThreadEnding:
    """A thread that ends with a mode still on can abort the process while Python shuts down."""

    def __del__(self) -> None:
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()


@functools.cache
def _keep_fast_paths() -> None:
    """torch.nn's transformer layers leave their fused path if they see any mode, which would change their results."""
    asked = torch.overrides.has_torch_function

    def without_onlookers(values: Any) -> bool:
        if not isinstance(torch.overrides._get_current_function_mode(), Onlooker):  # type: ignore[no-untyped-call]
            return bool(asked(values))
        with torch.overrides._pop_mode_temporarily():
            return without_onlookers(values)

    torch.overrides.has_torch_function = without_onlookers  # type: ignore[assignment]
    torch.jit._builtins._register_builtin(without_onlookers, "aten::has_torch_function")
