"""Runs a step when the program has imported a module."""

import sys
from collections.abc import Callable
from typing import Any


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
                self.step()

            spec.loader.exec_module = load_and_step  # type: ignore[method-assign]
        return spec


def after_import(module: str, step: Callable[[], None]) -> None:
    if module in sys.modules:
        step()
    else:
        sys.meta_path.insert(0, _Finder(module, step))
