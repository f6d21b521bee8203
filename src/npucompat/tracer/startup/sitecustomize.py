"""`record` and `exec` put this folder on PYTHONPATH, so every Python process of the program starts here."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

# The program's Python need not have npucompat. Only that package is taken from this folder.
sys.path.insert(0, str(Path(__file__).parents[3]))
import npucompat  # noqa: F401

del sys.path[0]
from npucompat.tracer.start import install  # noqa: E402

install()

# This file hides any other sitecustomize, so it runs that one.
_others = [entry for entry in sys.path if not entry.endswith("npucompat/tracer/startup")]
_spec = importlib.machinery.PathFinder.find_spec("sitecustomize", _others)
if _spec and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
