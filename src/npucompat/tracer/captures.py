"""Notes a capture that fails outside any operator, as at `torch.npu.synchronize()` or at the capture's end."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

from npucompat.devices import messages
from npucompat.model.job import Incident, IncidentKind
from npucompat.tracer.places import lines_among, places_of, stack_of

# An error with this attribute has been noted.
_NOTED = "_npucompat_noted"
_note_once = functools.cache(Incident.note)


def note_if_capture_failed(error: BaseException | None, op: str = "") -> bool:
    """Without `op`, the incident takes the name of the function that raised."""
    if error is None or not (reason := messages.why_not_captured(error)):
        return False
    if not hasattr(error, _NOTED):
        setattr(error, _NOTED, True)
        # The frames of a traceback have ended or moved on, so only the traceback knows their lines.
        passed = {} if op else dict(traceback.walk_tb(error.__traceback__))
        lines = lines_among([*reversed(passed), *stack_of(sys._getframe(1))], passed)
        name = next(reversed(passed)).f_code.co_name if passed else op
        _note_once(Incident(IncidentKind.CAPTURE_FAILED, name, reason, places_of(lines)))
    return True


def _watched(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        # `torch.npu.graph` ends the capture while the error of its body is on its way up.
        note_if_capture_failed(sys.exc_info()[1])
        try:
            return method(*args, **kwargs)
        except RuntimeError as error:
            note_if_capture_failed(error, method.__name__)
            raise

    return watched


def start() -> None:
    # Old releases have no graphs.
    with contextlib.suppress(AttributeError):
        graph = torch.npu.NPUGraph  # type: ignore[attr-defined]
        for name in ("capture_begin", "capture_end", "replay", "update"):
            setattr(graph, name, _watched(getattr(graph, name)))
