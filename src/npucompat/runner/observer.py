"""Runs inside the user's own program, and notes its CPU fallbacks, refusals and errors with their source lines."""

import contextlib
import itertools
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from npucompat_modes import Onlooker, is_compiling  # type: ignore[import-not-found]

from npucompat import torch_internals
from npucompat.devices import messages, routes
from npucompat.emulator.failures import is_out_of_memory
from npucompat.model.facts import Route, Status
from npucompat.model.job import Incident, IncidentKind
from npucompat.suite.cases import leaves

# These go to the host because they are asked to.
_TRANSFERS = frozenset(
    "to cpu npu type type_as copy_ item tolist numpy tensor as_tensor new_tensor __repr__ __format__ __get__ "  # noqa: SIM905
    "__set__ __deepcopy__ __reduce_ex__ __array__".split()
)
_NODE = "autograd::engine::evaluate_function: "
_MACHINERY = ("/torch/", "/torch_npu/", "/npucompat/", "/contextlib.py", "<frozen ")
_STANDARD = sysconfig.get_path("stdlib")
_watched: set[object] = set()
_noted: set[Incident] = set()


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


def _note(kind: IncidentKind, op: str, detail: str = "", explains: str = "") -> None:
    if (incident := Incident(kind, op, detail, _places(), explains)) not in _noted:
        _noted.add(incident)
        incident.note()


def _on_cpu(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    return value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else value


def _cpus_objection(function: Any, args: Any, kwargs: dict[str, Any]) -> str:
    """What torch has against the same call on the CPU. Only that tells a wrong call from a gap in the emulator."""
    # A copy has no graph to go back through, and an operator from outside torch may do more than compute.
    if getattr(function, "__name__", "") in ("backward", "grad") or torch_internals.is_custom_operator(function):
        return ""
    try:
        with torch.random.fork_rng(devices=[]):
            function(*_on_cpu(args), **{key: _on_cpu(value) for key, value in kwargs.items()})
    except (RuntimeError, IndexError, ValueError) as error:
        is_lacking = isinstance(error, NotImplementedError) or messages.status_of(error) is Status.UNSUPPORTED
        if not (is_lacking or is_out_of_memory(error) or "npucompat: " in str(error)):
            return messages.first_lines(error, named=False)
    return ""


def _note_error(function: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> None:
    """Raises a plainer error where the call itself is wrong."""
    name = getattr(function, "__name__", "")
    trace = getattr(sys.modules.get("npucompat.emulator.machine"), "trace", None)
    if trace and trace.given_up and trace.given_up.detail in str(error):
        kind, detail = trace.given_up.kind, trace.given_up.detail
        if kind is IncidentKind.NOT_EMULATED and (objection := _cpus_objection(function, args, kwargs)):
            _note(IncidentKind.PROGRAM_ERROR, name, objection, explains=detail)
            raise RuntimeError(objection) from None
        _note(kind, name, detail, explains=detail)
    elif trace and trace.refusal:
        _note(IncidentKind.REFUSED, name, trace.refusal)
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


@contextlib.contextmanager
def _noting_fallbacks(name: str) -> Iterator[None]:
    torch_internals.start_watching()
    try:
        yield
    finally:
        for op in _fallbacks(name, torch_internals.stop_watching()):
            _note(IncidentKind.CPU_FALLBACK, op)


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
        try:
            with _noting_fallbacks(name) if watching else contextlib.nullcontext():
                return function(*args, **kwargs)
        except (RuntimeError, NotImplementedError) as error:
            _note_error(function, args, kwargs, error)
            raise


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
