"""Tells whose fault it is that a kernel's formula has raised."""

import dis

from npucompat.model.job import Incident, IncidentKind

# This tells why the emulator last failed a call. The tracer adds the program's source line to it.
latest: Incident | None = None


def is_out_of_memory(error: Exception) -> bool:
    """torch's allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in ("DefaultCPUAllocator", "bad_alloc"))


def _is_objection(error: Exception) -> bool:
    """A fault in a formula may give an IndexError too, so only one that a formula raises on purpose counts."""
    last = error.__traceback__
    assert last
    while last.tb_next:
        last = last.tb_next
    in_formula = last.tb_frame.f_globals["__name__"].startswith("npucompat.emulator.kernels")
    on_purpose = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, (IndexError, ValueError)) and in_formula and on_purpose


def explained(kernel: str, error: Exception) -> tuple[str, IncidentKind]:
    text = str(error).partition("\n")[0][:200]
    if is_out_of_memory(error):
        return f"the host has no room to compute {kernel} in float64", IncidentKind.HOST_MEMORY
    if _is_objection(error):
        return f"{kernel} got wrong arguments ({text})", IncidentKind.PROGRAM_ERROR
    return f"{kernel} is not emulated for these arguments ({text})", IncidentKind.NOT_EMULATED
