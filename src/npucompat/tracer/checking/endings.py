"""Notes a process's last exception and its modules. It is installed before the program imports anything."""

import atexit
import os
import sys
import traceback
from types import ModuleType
from typing import Any

from npucompat.model.notes import Notes
from npucompat.tracer.imports import after_import

# The tracer gives an error this attribute once it has noted it with its call.
NOTED_AS = "_npucompat_detail"
# Python words these itself, from the names in the code.
_OF_NAMES = (ImportError, AttributeError, NameError, SyntaxError)
_PLUGIN = "npucompat.tracer.checking.pytest_plugin"


def explained(error: BaseException) -> tuple[str, tuple[str, ...]]:
    """Returns what an error says, and its source lines. A message that the program wrote may hold its data."""
    from npucompat.devices.messages import first_lines, why_not_captured
    from npucompat.tracer.places import is_machinery, lines_among, places_of

    left_at = dict(traceback.walk_tb(error.__traceback__))
    frames = list(reversed(left_at))
    places = places_of(lines_among(frames, left_at))
    is_of_torch = bool(frames) and is_machinery(frames[0].f_code.co_filename) and "Traceback" not in str(error)
    is_of_arguments = type(error) is TypeError and "() " in str(error).partition("argument")[0][:100]
    if noted := getattr(error, NOTED_AS, "") or why_not_captured(error):
        return noted, places
    # The emulator's words come last, and tell that an incident has the cause.
    if "npucompat: " in str(error):
        return "npucompat: the emulator has failed this call", places
    if is_of_torch or is_of_arguments or isinstance(error, _OF_NAMES):
        return first_lines(error), places
    return type(error).__name__, places


def _note(notes: Notes, error: BaseException) -> None:
    from npucompat.model.program import Uncaught

    detail, places = explained(error)
    Uncaught(detail=detail, places=places).note(notes)


def _note_modules(notes: Notes) -> None:
    from npucompat.model.program import Modules

    # Any attribute of a lazy module may load it, so its dictionary is read directly.
    near_top = [(name, one) for name, one in list(sys.modules.items()) if name.count(".") < 2]
    files = {
        name: object.__getattribute__(one, "__dict__").get("__file__")
        for name, one in near_top
        if issubclass(type(one), ModuleType)
    }
    Modules(names=[name for name, file in files.items() if "-packages/" in str(file)]).note(notes)


def _end_interpreter(notes: Notes) -> None:
    # Python keeps the traceback of an exception that nothing caught. Those that pytest keeps begin further down.
    uncaught, error = getattr(sys, "last_traceback", None), getattr(sys, "last_value", None)
    if error and uncaught and uncaught.tb_frame.f_back is None:
        _note(notes, error.with_traceback(uncaught))
    if "torch" in sys.modules:
        _note_modules(notes)


def _watch_children(notes: Notes) -> None:
    """multiprocessing catches a child's exception itself, and torch turns it into an exit."""
    process = sys.modules["multiprocessing.process"].BaseProcess
    run = process.run

    def run_watched(self: Any) -> None:
        try:
            run(self)
        except (Exception, SystemExit) as error:
            if isinstance(cause := error if isinstance(error, Exception) else error.__context__, Exception):
                _note(notes, cause)
            raise

    process.run = run_watched


def install(notes: Notes) -> None:
    atexit.register(_end_interpreter, notes)
    after_import("multiprocessing.process", lambda: _watch_children(notes))
    if _PLUGIN not in (plugins := os.environ.get("PYTEST_PLUGINS", "")):
        os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, [plugins, _PLUGIN]))
