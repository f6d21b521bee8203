"""Tells why a call of CANN has failed, and whose fault that is."""

from npucompat.model.job import Incident, IncidentKind

# CANN's functions return these codes.
BAD_PARAMETER, INVALID_PARAMETER, INTERNAL_ERROR = 100000, 161002, 561000
# This tells why the emulator last failed a call. The tracer adds the program's source line to it.
latest: Incident | None = None


class CannError(Exception):
    """The call returns this code, as the real CANN would. A `text` makes it a refusal that CANN's source documents."""

    def __init__(self, code: int, text: str = "") -> None:
        self.code, self.text = code, text


class CaptureRefused(CannError):
    """CANN's runtime forbids the call during a capture or a task update."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(code, f"Graph capture: {reason} (error {code:d} in CANN's runtime source, not measured)")


class ProgramFault(Exception):
    """The program would hang a real card, or damage its memory."""


class LaunchFailed(Exception):
    """A launch has failed in a later call than its own, as in the replay of a graph."""

    def __init__(self, kernel: str, error: Exception) -> None:
        self.kernel, self.error = kernel, error


class WrongArguments(Exception):
    """A formula raises this for arguments that the kernel's manual forbids."""


class CollectiveError(Exception):
    """The ranks of a group disagree, or one of them is missing. On real cards the others would wait, or fail."""


def is_out_of_memory(error: Exception) -> bool:
    """torch's allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in ("DefaultCPUAllocator", "bad_alloc"))


def incident_of(kernel: str, error: Exception) -> Incident:
    text = str(error).partition("\n")[0][:200]
    if isinstance(error, CannError):
        return Incident(IncidentKind.REFUSED, "", error.text, ())
    if isinstance(error, CollectiveError):
        return Incident(IncidentKind.COLLECTIVE_FAILED, "", str(error), ())
    if isinstance(error, ProgramFault):
        return Incident(IncidentKind.PROGRAM_ERROR, "", text, ())
    if isinstance(error, WrongArguments):
        return Incident(IncidentKind.PROGRAM_ERROR, "", f"{kernel} got wrong arguments ({text})", ())
    if is_out_of_memory(error):
        return Incident(IncidentKind.HOST_MEMORY, "", f"the host has no room to compute {kernel}", ())
    extent = f" for these arguments ({text})" if text else ""
    return Incident(IncidentKind.NOT_EMULATED, "", f"{kernel} is not emulated{extent}", ())


def tell_exec(event: object) -> None:
    """The program may swallow an error that an NPU would not give, so `exec` hears of it before the program does."""
    global latest
    if isinstance(event, Incident):
        latest = event
        if event.kind is not IncidentKind.REFUSED:
            event.note()
