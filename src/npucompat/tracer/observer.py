"""Notes the program's CPU fallbacks, refusals and errors for `exec`, with their source lines."""

import functools
import itertools
import sys
from collections.abc import Iterator

import torch
from torch.utils._pytree import tree_map_only

from npucompat import torch_internals
from npucompat.devices import messages, routes
from npucompat.emulator import SHAPES_ONLY_ABOVE, failures
from npucompat.model.facts import Route, Status
from npucompat.model.job import Incident, IncidentKind
from npucompat.model.notes import Notes
from npucompat.tracer.calls import BACKWARD_PASSES, TracedCall
from npucompat.tracer.captures import note_if_capture_failed
from npucompat.tracer.mode import add_watcher
from npucompat.tracer.places import lines_of, places_of

# These go to the host because they are asked to.
_TRANSFERS = ("to", "type", "type_as", "copy_")
_NODE = "autograd::engine::evaluate_function: "
# This gives each call of each source line a counter, since the slow profiler needs to see it only once.
_counter_of = functools.lru_cache(maxsize=100_000)(lambda site, key: itertools.count())
_note_once = functools.cache(Incident.note)


def _note(kind: IncidentKind, op: str, detail: str = "", explains: str = "") -> None:
    """Notes an incident with the user's own source line, and with the library's if a library made the call."""
    _note_once(Incident(kind, op, detail, places_of(lines_of(sys._getframe())), explains))


def _error_on(device: str, call: TracedCall) -> str:
    """Returns what torch has against the same call there. Only that tells a wrong call from a limit of the stack."""
    # A copy has no graph to go back through, and an operator from outside torch may do more than compute.
    if call.name in BACKWARD_PASSES or torch_internals.is_custom_operator(call.function):
        return ""
    try:
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.detach().to(device, copy=True), (call.args, call.kwargs))
        with torch.random.fork_rng(devices=[]):
            call.function(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError) as error:
        is_lacking = isinstance(error, NotImplementedError) or messages.status_of(error) is Status.UNSUPPORTED
        is_lacking = is_lacking or (device == "meta" and "meta" in str(error).lower())
        is_hindered = failures.is_out_of_memory(error) or messages.why_not_captured(error)
        if not (is_lacking or is_hindered or "npucompat: " in str(error)):
            return messages.first_lines(error, named=False)
    return ""


def _note_error(call: TracedCall, error: RuntimeError) -> None:
    """Notes the error. If the call itself is wrong, the error gets torch's plainer text."""
    cause = failures.latest
    if cause and cause.detail in str(error):
        # The CPU would compute what --shapes-only has spared, so it gets the shapes alone.
        host = "meta" if SHAPES_ONLY_ABOVE else "cpu"
        if cause.kind is IncidentKind.NOT_EMULATED and (plainer := _error_on(host, call)):
            _note(IncidentKind.PROGRAM_ERROR, call.name, plainer, explains=cause.detail)
            error.args = (plainer,)
        elif cause.kind is IncidentKind.REFUSED and (plainer := _error_on("meta", call)):
            # CANN also refuses shapes that do not fit. The program keeps CANN's error, as it would on an NPU.
            _note(IncidentKind.PROGRAM_ERROR, call.name, plainer, explains=cause.detail)
        else:
            _note(cause.kind, call.name, cause.detail, explains=cause.detail)
    elif messages.status_of(error) is Status.UNSUPPORTED:
        _note(IncidentKind.REFUSED, call.name, messages.first_lines(error, named=False))


def _note_fallbacks(call: TracedCall, events: tuple[str, ...]) -> None:
    """A backward pass is one call, so each of its nodes is looked at."""
    starts = [index for index, event in enumerate(events) if event.startswith(_NODE)] or [0]
    for start, end in itertools.pairwise([*starts, len(events)]):
        if routes.route_of(events[start:end])[0] is Route.CPU_FALLBACK:
            op = events[start].removeprefix(_NODE) if events[start].startswith(_NODE) else call.name
            if not op.startswith(("ToCopy", "CopyBack")):
                _note(IncidentKind.CPU_FALLBACK, op)


def _is_on_npu(tensor: torch.Tensor) -> bool:
    """Asking for the type of its device takes ten times as long."""
    return not (tensor.is_cpu or tensor.is_meta or tensor.is_cuda)


def _watch(call: TracedCall) -> Iterator[None]:
    computes = call.name not in _TRANSFERS and any(map(_is_on_npu, call.tensors))
    if computes and not torch_internals.is_watching() and next(_counter_of(call.site(), call.key)) == 0:
        try:
            torch_internals.start_watching()
            yield
        finally:
            _note_fallbacks(call, torch_internals.stop_watching())
    else:
        yield
    if isinstance(call.error, RuntimeError) and not note_if_capture_failed(call.error, call.name):
        _note_error(call, call.error)


def start(notes: Notes) -> None:
    _note(IncidentKind.WATCHED, "")
    add_watcher(_watch, notes)
