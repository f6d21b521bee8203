"""Runs inside the user's own program, and notes its CPU fallbacks and refusals with their source lines."""

import itertools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import torch
from npucompat_modes import Onlooker, is_compiling  # type: ignore[import-not-found]

from npucompat import torch_internals
from npucompat.devices import messages, routes
from npucompat.model.facts import Route, Status
from npucompat.model.job import INCIDENTS_VARIABLE, Incident, IncidentKind
from npucompat.suite.cases import leaves

# These go to the host because they are asked to.
_TRANSFERS = frozenset(
    "to cpu npu type type_as copy_ item tolist numpy tensor as_tensor new_tensor __repr__ __format__ __get__ "  # noqa: SIM905
    "__set__ __deepcopy__ __reduce_ex__ __array__".split()
)
_NODE = "autograd::engine::evaluate_function: "
_MACHINERY = ("/torch/", "/torch_npu/", "/npucompat/", "<frozen ")
_STANDARD = sysconfig.get_path("stdlib")
_watched: set[object] = set()
_noted: set[bytes] = set()


def _places() -> tuple[str, ...]:
    """The user's own line, and the library's where a library made the call."""
    frames = [one for one in traceback.extract_stack() if not any(part in one.filename for part in _MACHINERY)]
    own = [one for one in frames if "-packages/" not in one.filename and not one.filename.startswith(_STANDARD)]
    return tuple(
        dict.fromkeys(
            f"{one.filename.rpartition('-packages/')[2].removeprefix(f'{Path.cwd()}/')}:{one.lineno}: {one.line}"
            for one in own[-1:] + frames[-1:]
        )
    )


def _note(kind: IncidentKind, op: str, detail: str = "") -> None:
    line = msgspec.json.encode(Incident(kind, op, detail, _places())) + b"\n"
    path = Path(os.environ[INCIDENTS_VARIABLE])
    # A daemon that the program started may outlive the file.
    if line not in _noted and path.exists():
        _noted.add(line)
        with path.open("ab") as stream:
            stream.write(line)


def _note_error(name: str, error: Exception) -> None:
    trace = getattr(sys.modules.get("npucompat.emulator.machine"), "trace", None)
    if trace and (trace.not_emulated or trace.refusal):
        kind = IncidentKind.NOT_EMULATED if trace.not_emulated else IncidentKind.REFUSED
        _note(kind, name, trace.not_emulated or trace.refusal)
        trace.clear()
    elif messages.status_of(error) is Status.UNSUPPORTED:
        _note(IncidentKind.REFUSED, name, messages.first_lines(error, named=False))


def _fallbacks(name: str, events: tuple[str, ...]) -> Iterator[str]:
    """A backward pass is one call, so each of its nodes is looked at."""
    starts = [place for place, event in enumerate(events) if event.startswith(_NODE)] or [0]
    for start, end in itertools.pairwise([*starts, len(events)]):
        is_transfer = events[start:][:1] and events[start].startswith((f"{_NODE}ToCopy", f"{_NODE}CopyBack"))
        if not is_transfer and routes.route_of(events[start:end])[0] is Route.CPU_FALLBACK:
            yield events[start].removeprefix(_NODE) if events[start].startswith(_NODE) else name


class Observer(Onlooker):  # type: ignore[misc]
    @classmethod
    def start(cls) -> None:
        _note(IncidentKind.WATCHED, "")
        super().start()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if is_compiling():
            return function(*args, **kwargs)
        watching = name not in _TRANSFERS and _is_new(function, args, kwargs) and not torch_internals.is_watching()
        if watching:
            torch_internals.start_watching()
        try:
            return function(*args, **kwargs)
        except (RuntimeError, NotImplementedError) as error:
            _note_error(name, error)
            raise
        finally:
            for op in _fallbacks(name, torch_internals.stop_watching()) if watching else ():
                _note(IncidentKind.CPU_FALLBACK, op)


def _is_new(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """The profiler is slow, so it sees a call on the NPU once for each source line, dtypes and options."""
    arguments = leaves((args, kwargs))
    tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
    if not any(tensor.device.type == "npu" for tensor in tensors):
        return False
    frame: Any = sys._getframe(2)
    while frame.f_back and any(part in frame.f_code.co_filename for part in _MACHINERY):
        frame = frame.f_back
    options = tuple(one if isinstance(one, (str, bool)) else type(one) for one in arguments)
    key = (function, frame.f_code, frame.f_lineno, options, tuple(tensor.dtype for tensor in tensors))
    is_new = key not in _watched
    _watched.add(key)
    return is_new
