"""Runs a step once the program has imported a module. A program that never imports it pays nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from npucompat_notes import report_loss  # type: ignore[import-not-found]


class _Finder:
    def __init__(self, module: str, step: Callable[[], None]) -> None:
        self.module, self.step = module, step

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.module:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_step(module: Any) -> None:
                load(module)
                run_guarded(self.step)

            spec.loader.exec_module = load_and_step  # type: ignore[method-assign]
        return spec


def run_guarded(step: Callable[[], None]) -> None:
    try:
        step()
    except Exception as error:
        report_loss(error)


def after_import(module: str, step: Callable[[], None]) -> None:
    if module in sys.modules:
        run_guarded(step)
    else:
        sys.meta_path.insert(0, _Finder(module, step))
