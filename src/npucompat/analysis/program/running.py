"""Answers question 4: does the program run? It compares errors, crashes, fallbacks and tests."""

import signal
from collections.abc import Iterator

from msgspec.structs import replace

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.explain.faults import Refusal, fault_of
from npucompat.analysis.program.costs import ran_out_of_memory
from npucompat.analysis.program.findings import INCONCLUSIVE, Answer, Finding, Question, Side, Statement, id_of
from npucompat.model.facts import BROKEN, RAISES, Failure, Loss, Status
from npucompat.model.job import Incident, IncidentKind
from npucompat.model.names import PROGRAM
from npucompat.model.program import EndedTest, JudgedCall, identity_of, line_of
from npucompat.workload.allowed import name_of

# A shell adds this to the number of the signal that killed a process.
_SIGNALLED = 128
_CRASHES = {_SIGNALLED + one: one.name for one in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)}
_KILLED = _SIGNALLED + signal.SIGKILL
# The errors of the calls tell of these incidents.
_TOLD_ELSEWHERE = (IncidentKind.WATCHED, IncidentKind.REFUSED, IncidentKind.COLLECTIVE_FAILED, *INCONCLUSIVE)
_FAILURES: dict[IncidentKind, Failure] = {
    IncidentKind.CPU_FALLBACK: Loss.CPU_FALLBACK,
    IncidentKind.CAPTURE_FAILED: Status.UNSUPPORTED,
}
_ADVISED = (Refusal.CHANNELS_LAST, Refusal.PRIVATE_FORMAT, Refusal.DTYPE)


def _name(function: str) -> str:
    """Returns the grid's name of a function, such as `lshift` for `__lshift__`."""
    return name_of(f"torch.{function}")


def _open(what: Statement, id: str, places: tuple[str, ...] = (), detail: str = "") -> Finding:
    return Finding(kind=Kind.UNJUDGED, what=what, id=id, failure=Loss.NOT_JUDGED, places=places, detail=detail)


def _new_fault(old: Side, what: Statement, id: str, failure: Failure, places: tuple[str, ...], detail: str) -> Finding:
    """A fault is new only if the old side got as far."""
    kind = Kind.REGRESSION if old.reached(places) else Kind.UNJUDGED
    return Finding(kind=kind, what=what, id=id, failure=failure, places=places, detail=detail)


def _errors(side: Side) -> dict[str, JudgedCall]:
    """A call is `not-run` if the card is full, which question 6 tells, or if a part of CANN is missing."""
    statuses = RAISES if ran_out_of_memory(side) else {*RAISES, Status.NOT_RUN}
    return {call.result.id: call for call in reversed(side.verdicts.calls) if call.result.status in statuses}


def _fatal_details(side: Side) -> set[str]:
    return {ending.detail for ending in side.verdicts.uncaught} | {test.detail for test in side.verdicts.tests}


def _of_calls(old: Side, new: Side) -> Iterator[Finding]:
    before, fatal = _errors(old), _fatal_details(new)
    for call in reversed(_errors(new).values()):
        result = call.result
        if result.id in before and (
            result.detail not in fatal or before[result.id].result.detail in _fatal_details(old)
        ):
            continue
        sign = fault_of(result).kind
        key = str(sign) if sign in _ADVISED else "refused" if result.status is Status.UNSUPPORTED else "raises"
        is_caught = result.detail not in fatal and new.ran_to_its_end
        what = Statement(key, (result.op, Statement("caught") if is_caught else ""))
        failure = result.status if result.status in RAISES else Status.ERROR
        finding = _new_fault(old, what, result.id, failure, call.places, result.detail)
        if result.documented and not (old.verdicts.loaded and old.verdicts.loaded.cann_constraints):
            finding = replace(finding, kind=Kind.UNJUDGED, what=Statement("perhaps-refused-before", (result.op,)))
        yield finding


def _distinct(side: Side) -> dict[tuple[IncidentKind, str, str], Incident]:
    """Leaves out the emulator's own incidents of which the observer says more."""
    explained = {incident.explains for incident in side.ran.incidents if incident.explains}
    told = (one for one in side.ran.incidents if one.op or one.detail not in explained)
    return {(one.kind, one.op or one.detail, line_of(one.places)): one for one in told}


def _of_incidents(old: Side, new: Side) -> Iterator[Finding]:
    before, after = _distinct(old), _distinct(new)
    lines_with_errors = {line_of(call.places) for call in _errors(new).values()}
    for key, incident in (before | after).items():
        op, places = _name(incident.op) if incident.op else PROGRAM, incident.places
        if incident.kind in INCONCLUSIVE:
            where = Statement("old-side" if key not in after else "both-sides" if key in before else "new-side")
            yield _open(Statement(incident.kind, (op, where)), id_of(op, places), places, incident.detail)
        elif key in before or incident.kind in _TOLD_ELSEWHERE:
            continue
        elif incident.kind is not IncidentKind.PROGRAM_ERROR or line_of(places) not in lines_with_errors:
            what, failure = Statement(incident.kind, (op,)), _FAILURES.get(incident.kind, Status.ERROR)
            yield _new_fault(old, what, id_of(op, places), failure, places, incident.detail)


def _of_collectives(old: Side, new: Side) -> Iterator[Finding]:
    """The ranks that are left fail in a collective when one dies, so this counts only where nothing else went wrong."""
    before, after = (
        [one for one in _distinct(side).values() if one.kind is IncidentKind.COLLECTIVE_FAILED] for side in (old, new)
    )
    for incident in after[:1]:
        what, id = Statement(incident.kind), id_of(PROGRAM, incident.places)
        finding = _new_fault(old, what, id, Status.ERROR, incident.places, incident.detail)
        yield replace(finding, kind=Kind.UNJUDGED) if before else finding


def _tests(side: Side) -> dict[str, EndedTest]:
    """A test can pass and then fail in its teardown."""
    return {test.name: test for test in sorted(side.verdicts.tests, key=lambda test: test.status in BROKEN)}


def _of_tests(old: Side, new: Side, told: set[str]) -> Iterator[Finding]:
    before, after = _tests(old), _tests(new)
    for name, test in after.items():
        id, was = id_of(PROGRAM, label=name), before.get(name)
        if test.status in BROKEN and was and was.status in BROKEN:
            yield _open(Statement("test-always-fails", (name,)), id, test.places, test.detail)
        elif test.status in BROKEN and test.detail not in told and "npucompat: " not in test.detail:
            finding = _new_fault(old, Statement("test-fails", (name,)), id, test.status, test.places, test.detail)
            # The old side has skipped it, or has stopped before it. A file that cannot be collected names no test.
            is_unknown = was.status is Status.ABSENT if was else old.ran.code and "::" in name
            yield replace(finding, kind=Kind.UNJUDGED) if is_unknown else finding
    for name, test in before.items():
        is_lost = after[name].status is Status.ABSENT if name in after else new.ran_to_its_end
        if test.status is Status.PASS and is_lost:
            yield _open(Statement("test-skipped", (name,)), id_of(PROGRAM, label=name))


def _endings(side: Side) -> dict[str, Finding]:
    """Returns what ended the side's processes, by source line. A launcher only repeats that one of them failed."""
    verdicts, code = side.verdicts, side.ran.code
    found = {}
    for ending in verdicts.uncaught:
        if ending.places or not (verdicts.interrupted or any(one.places for one in verdicts.uncaught)):
            what, id = Statement("uncaught"), id_of(PROGRAM, ending.places)
            found[id] = Finding(
                kind=Kind.REGRESSION, what=what, id=id, failure=Status.ERROR, places=ending.places, detail=ending.detail
            )
    if found or not code:
        return found
    if code == _KILLED or any(call.is_judging for call in verdicts.interrupted):
        places = verdicts.interrupted[0].places if verdicts.interrupted else ()
        return {"": _open(Statement("killed"), id_of(PROGRAM, places), places)}
    for call in verdicts.interrupted:
        what, id = Statement("crash", (_name(call.op),)), id_of(_name(call.op), call.places)
        found[id] = Finding(
            kind=Kind.REGRESSION,
            what=what,
            id=id,
            failure=Status.CRASH,
            places=call.places,
            detail=_CRASHES.get(code, ""),
        )
    if found or any(test.status in BROKEN for test in verdicts.tests):
        return found
    what, id = Statement("exit-code"), id_of(PROGRAM, label="exit-code")
    failure = Status.CRASH if code in _CRASHES else Status.ERROR
    return {
        id: Finding(
            kind=Kind.REGRESSION, what=what, id=id, failure=failure, detail=_CRASHES.get(code, f"exit code {code}")
        )
    }


def _of_endings(old: Side, new: Side, told: set[str]) -> Iterator[Finding]:
    before, after = _endings(old), _endings(new)
    for id, ending in after.items():
        if "npucompat: " in ending.detail or (id in before and not new.ran.code):
            continue
        if id in before:
            yield _open(Statement("always-fails"), ending.id, ending.places, ending.detail)
        elif old.ran.code and not old.reached(ending.places):
            yield _open(Statement("always-fails-otherwise"), ending.id, ending.places, ending.detail)
        elif ending.detail not in told and not (told and ending.what.key == "exit-code"):
            yield ending
    for id, ending in before.items():
        if id not in after and old.ran.code and ending.kind is Kind.REGRESSION and not old.is_inconclusive:
            what = Statement("failed-on-old" if new.ran.code else "runs-now")
            yield replace(ending, kind=Kind.UNJUDGED if new.ran.code else Kind.FIX, what=what)


def _of_work_done(old: Side, new: Side) -> Iterator[Finding]:
    """A program that ends well may have done next to nothing, as when it resumes from the old side's checkpoint."""
    # Lines are counted, since one release may make one call of an optimiser where another makes a hundred.
    before, after = ({identity_of(call.places): call for call in side.verdicts.calls} for side in (old, new))
    if new.ran.code or 2 * len(after) >= len(before):
        return
    if not after:
        id = id_of(PROGRAM, label="device")
        yield Finding(kind=Kind.REGRESSION, what=Statement("off-device"), id=id, failure=Loss.CPU_FALLBACK)
    else:
        places = next(call.places for key, call in before.items() if key not in after)
        yield _open(Statement("fewer-calls", (len(before), len(after))), id_of(PROGRAM, label="fewer-calls"), places)


def _summary(old: Side, new: Side) -> Iterator[Statement]:
    if not new.ran.code:
        yield Statement("runs" if old.ran.code else "runs-on-both")
    if passed := sum(test.status is Status.PASS for test in _tests(new).values()):
        yield Statement("tests-pass", (passed, len(_tests(new))))
    always = _distinct(old).keys() & _distinct(new).keys()
    if ops := sorted({op for kind, op, _ in always if kind is IncidentKind.CPU_FALLBACK}):
        yield Statement("always-on-cpu", (ops,))


def answer(old: Side, new: Side) -> Answer:
    findings = [*_of_calls(old, new), *_of_incidents(old, new)]
    told = {finding.detail for finding in findings if finding.detail}
    if ran_out_of_memory(new) and not ran_out_of_memory(old):
        told |= {call.result.detail for call in new.verdicts.calls if call.result.status is Status.NOT_RUN}
    endings = [*_of_tests(old, new, told), *_of_endings(old, new, told)]
    if new.is_inconclusive:
        # The program may have failed only because the emulator did.
        endings = [replace(one, kind=Kind.UNJUDGED) if one.kind is Kind.REGRESSION else one for one in endings]
    if not any(finding.kind in BLOCKING for finding in (*findings, *endings)):
        findings += _of_collectives(old, new)
    findings += _of_work_done(old, new)
    doubts = [] if new.verdicts.loaded or old.verdicts.loaded or new.ran.code else [Statement("no-device-call")]
    return Answer(Question.RUNS, [*findings, *endings], list(_summary(old, new)), doubts)
