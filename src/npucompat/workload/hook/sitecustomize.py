"""`record` and `exec` put this folder on PYTHONPATH, so that every Python process of the program starts here."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


class _AfterTorch:
    """Starts watching once the program has imported torch. Programs that never do pay nothing."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" and not (name == "torch_npu" and "NPUCOMPAT_SWITCHES" in os.environ):
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _AfterTorch))
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                if name == "torch_npu":
                    importlib.import_module("npucompat.devices.switches").apply_to_program()
                    return
                # In this order, the recorder does not see the observer's own calls.
                if "NPUCOMPAT_INCIDENTS_TO" in os.environ:
                    importlib.import_module("npucompat.runner.observer").Observer.start()
                # A daemon that the program started may outlive the recording.
                if os.path.isdir(os.environ.get("NPUCOMPAT_RECORD_TO", "")):  # noqa: PTH112
                    run_guarded = importlib.import_module("npucompat_imports").run_guarded
                    run_guarded(lambda: importlib.import_module("npucompat_recorder").start())

            spec.loader.exec_module = load_and_watch  # type: ignore[method-assign]
        return spec


def _run_the_programs_own() -> None:
    others = [entry for entry in sys.path if not Path(entry, "npucompat_recorder.py").exists()]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
_run_the_programs_own()
