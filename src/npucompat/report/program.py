"""Writes the summary with which `npucompat exec` ends."""

from collections.abc import Iterator, Sequence

from npucompat.model.facts import Evidence
from npucompat.model.job import Incident, IncidentKind, ProgramRun
from npucompat.report.costs import cost_lines
from npucompat.report.phrases import phrase
from npucompat.report.plain import printable
from npucompat.report.words import listed

_TITLES = {
    IncidentKind.NOT_EMULATED: "Not emulated",
    IncidentKind.HOST_MEMORY: "The host ran out of memory",
    IncidentKind.NOTES_LOST: "Not watched",
    IncidentKind.PROGRAM_ERROR: "Errors of the program",
    IncidentKind.COLLECTIVE_FAILED: "Collectives that failed",
    IncidentKind.REFUSED: "Refused",
    IncidentKind.CAPTURE_FAILED: "Could not be captured in a graph",
    IncidentKind.CPU_FALLBACK: "Fell back to the CPU",
}
# After one of these, a program that ends well does not show that it would end well on an NPU.
_INCONCLUSIVE = (
    IncidentKind.NOT_EMULATED,
    IncidentKind.HOST_MEMORY,
    IncidentKind.NOTES_LOST,
    IncidentKind.COLLECTIVE_FAILED,
)
_MOST_OF_A_KIND, _MOST_FILES = 10, 3
# A shell gives this exit code for SIGKILL.
_KILLED = 137


def _distinct(incidents: Sequence[Incident]) -> list[Incident]:
    """Leaves out repeats, and the emulator's own incidents of which the observer says more."""
    explained = {incident.explains for incident in incidents if incident.explains}
    return [incident for incident in dict.fromkeys(incidents) if incident.op or incident.detail not in explained]


def is_inconclusive(incidents: Sequence[Incident]) -> bool:
    return any(incident.kind in _INCONCLUSIVE for incident in _distinct(incidents))


def _constraint_lines(ran: ProgramRun) -> Iterator[str]:
    if narrowings := dict.fromkeys(text for costs in ran.costs for text in costs.narrowings):
        yield "Computed in a narrower dtype:"
        yield from (f"  {text}" for text in narrowings)
    if kernels := sorted({name for costs in ran.costs for name in costs.unconstrained}):
        yield f"No constraints are known for these kernels, so CANN may refuse their calls: {listed(kernels, 200)}"


def _lines(ran: ProgramRun, is_dry: bool) -> Iterator[str]:
    incidents, code = ran.incidents, ran.code
    for kind, title in _TITLES.items():
        found = [incident for incident in _distinct(incidents) if incident.kind is kind]
        if found:
            yield f"{title}:"
        for incident in found[:_MOST_OF_A_KIND]:
            yield "  " + ": ".join(filter(None, (incident.op, incident.detail)))
            yield from (f"    {place}" for place in incident.places)
        if rest := found[_MOST_OF_A_KIND:]:
            yield f"  and {len(rest)} more: {', '.join(dict.fromkeys(one.op or one.detail for one in rest))}"
    kinds = {incident.kind for incident in incidents}
    if not kinds:
        yield "No Python process that imports torch was watched. Python's -E, -I and -S prevent that."
    elif kinds == {IncidentKind.WATCHED} and code:
        yield "The program failed, so only a part of it was watched."
    elif kinds == {IncidentKind.WATCHED}:
        yield "No CPU fallback and no refusal was seen."
    if code == _KILLED:
        yield "The program was killed, as happens when the host runs out of memory."
    if not code and is_inconclusive(incidents):
        yield "The program went on, but this run does not show what an NPU would do. So exec exits with 3."
    is_host_full = code == _KILLED or IncidentKind.HOST_MEMORY in kinds
    if is_host_full and is_dry and not ran.shapes_only:
        yield "With --shapes-only, large tensors take no memory on the host, but no value is checked."
    yield from _constraint_lines(ran)
    yield from cost_lines(ran.costs)
    if ran.discarded:
        names = ", ".join(ran.discarded[:_MOST_FILES]) + (" and more" if ran.discarded[_MOST_FILES:] else "")
        yield f"The program's changes to files were discarded: {names}"
    if ran.shapes_only:
        yield phrase("caveat", "shapes-only").en
    if is_dry:
        yield phrase("evidence", Evidence.DRY).en


def summary(ran: ProgramRun, is_dry: bool) -> str:
    return "\n".join(map(printable, _lines(ran, is_dry)))
