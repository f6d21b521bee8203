"""Answers question 5: are the numbers the same? Each side's calls were judged on their own inputs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from npucompat.analysis.changes import BLOCKING, GROWTH, Kind, changes
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement
from npucompat.model.facts import RIGHT, Check, Failure, Loss, Status, Variant
from npucompat.model.program import Gap, JudgedCall

# The values of these are no part of the question, so they hold nothing open. The summary names them.
_NOT_ASKED = (Gap.RANDOM, Gap.SHAPES_ONLY, Gap.COLLECTIVE)
# Of one call's notes from several occurrences or ranks, the last of these counts.
_PRECEDENCE = (Status.DISPATCHED, Status.EMULATED, Status.PASS, Status.FAIL)
# A reference that torch computes in float32 moves its fingerprint by less than this between builds.
_NOISE = 1e-2

Calls = dict[tuple[str, str], JudgedCall]


def distinct_calls(side: Side) -> Calls:
    """Returns the calls that have returned, in the order in which the program first made them."""
    found: Calls = {}
    for call in side.verdicts.calls:
        key, status = (call.key, call.result.cell.variant), call.result.status
        if status in _PRECEDENCE and (
            key not in found or _PRECEDENCE.index(status) > _PRECEDENCE.index(found[key].result.status)
        ):
            found[key] = call
    # A warm-up on another line answers for a call that was captured.
    right = {(call.signature, variant) for (_, variant), call in found.items() if call.result.status in RIGHT}
    return {
        key: call for key, call in found.items() if not (call.gap is Gap.CAPTURED and (call.signature, key[1]) in right)
    }


def _share(call: JudgedCall) -> float:
    return call.result.worst.share_of_bound if call.result.worst else 0.0


def _have_same_inputs(before: JudgedCall | None, call: JudgedCall) -> bool:
    return bool(before and call.inputs and before.inputs == call.inputs)


def _finding(kind: Kind, key: str, failure: Failure, call: JudgedCall, *facts: object) -> Finding:
    name = Statement(call.result.cell.variant, (call.result.op, call.operands))
    what, detail = Statement(key, (name, *facts)), call.result.detail
    return Finding(kind=kind, what=what, id=call.result.id, failure=failure, places=call.places, detail=detail)


def _of_wrong_call(
    old: Side, before: JudgedCall | None, on_its_line: list[JudgedCall], call: JudgedCall
) -> Finding | None:
    """Returns None if it was as wrong before. With other inputs, the old side's worst call of the line stands in."""
    check = call.result.check
    if not _have_same_inputs(before, call):
        before = max(on_its_line, key=lambda one: (one.result.status is Status.FAIL, _share(one)), default=None)
        if before and check is Check.VALUES and before.result.check in (Check.NONE, Check.VALUES):
            # Other data alone makes an error that much larger.
            if before.result.check and _share(call) < GROWTH**2 * _share(before):
                return None
            if 0 < _share(call) < GROWTH * _share(before):
                return _finding(Kind.BEHAVIOUR, "near-bound", check, call)
    if not before:
        return _finding(Kind.REGRESSION if old.ran_to_its_end else Kind.UNJUDGED, check, check, call)
    # The program used the old result, and now gets one that is wrong in a further way.
    worse = [change for change in changes(before.result, call.result) if change.kind in BLOCKING]
    return _finding(Kind.REGRESSION, check, worse[0].failure, call) if worse else None


def _of_unjudged_call(before: JudgedCall | None, call: JudgedCall) -> Finding | None:
    """A call without a reference is the same if it has made the very same results of the very same inputs."""
    if before and _have_same_inputs(before, call):
        if before.outputs == call.outputs:
            return None
        return _finding(Kind.UNJUDGED, "differs", Loss.NOT_JUDGED, call)
    return _finding(Kind.UNJUDGED, f"gap-{call.gap}", Loss.NOT_JUDGED, call)


def _differences(before: JudgedCall, call: JudgedCall, overwritten: frozenset[str]) -> Iterator[Finding]:
    """Finds what no single verdict shows, since each side agrees with its own torch."""
    was, now = before.result.reference, call.result.reference
    has_other_results = _have_same_inputs(before, call) and before.outputs != call.outputs
    if has_other_results and before.result.status in RIGHT and was and now and abs(was - now) > _NOISE:
        yield _finding(Kind.REGRESSION, "other-meaning", Check.VALUES, call)
    if before.output_dtypes != call.output_dtypes and before.result.status is not Status.FAIL:
        dtypes = (", ".join(one.output_dtypes) for one in (before, call))
        yield _finding(Kind.BEHAVIOUR, "other-dtype", Check.DTYPE, call, *dtypes)
    if before.requires_grad and call.output_dtypes and not call.requires_grad:
        yield _finding(Kind.REGRESSION, "no-graph", Check.MISSING_GRADIENT, call)
    if before.is_alias != call.is_alias and call.key in overwritten:
        kind, key = (Kind.REGRESSION, "now-alias") if call.is_alias else (Kind.BEHAVIOUR, "now-copy")
        yield _finding(kind, key, Check.VIEW, call)


def _ops(calls: Iterable[JudgedCall]) -> list[str]:
    return list(dict.fromkeys(call.result.op.removeprefix("distributed.") for call in calls))


def _summary(calls: Calls, findings: list[Finding], always_wrong: list[JudgedCall]) -> Iterator[Statement]:
    right = [call for call in calls.values() if call.result.status in RIGHT]
    backward = sum(call.result.cell.variant == Variant.BACKWARD for call in right)
    open_ids = {finding.id for finding in findings}
    same = [one for one in calls.values() if one.gap not in (Gap.NONE, *_NOT_ASKED) and one.result.id not in open_ids]
    gaps = sum(bool(call.gap) for call in calls.values()) - len(same)
    if right:
        yield Statement("right-and-unjudged" if gaps else "right-calls", (len(right) - backward, backward, gaps))
    elif gaps:
        yield Statement("unjudged-calls", (gaps,))
    if always_wrong:
        yield Statement(
            "always-wrong", (list(dict.fromkeys(f"{one.result.op} at {one.result.label}" for one in always_wrong)),)
        )
    if same:
        yield Statement("same-bits", (_ops(same),))
    for gap in (Gap.RANDOM, Gap.COLLECTIVE):
        if ops := _ops(call for call in calls.values() if call.gap is gap):
            yield Statement(gap, (ops,))


def answer(old: Side, new: Side) -> Answer:
    earlier, calls = distinct_calls(old), distinct_calls(new)
    by_line: dict[str, list[JudgedCall]] = {}
    for call in earlier.values():
        by_line.setdefault(call.result.id, []).append(call)
    findings: list[Finding | None] = []
    always_wrong = []
    for key, call in calls.items():
        before = earlier.get(key)
        if call.result.status is Status.FAIL:
            findings.append(_of_wrong_call(old, before, by_line.get(call.result.id, []), call))
            always_wrong += [] if findings[-1] else [call]
            continue
        if call.gap and call.gap not in _NOT_ASKED:
            findings.append(_of_unjudged_call(before, call))
        if before:
            findings += _differences(before, call, old.verdicts.overwritten | new.verdicts.overwritten)
        if before and before.result.status is Status.FAIL and call.result.status in RIGHT:
            findings.append(replace(_finding(Kind.FIX, "right-now", before.result.check, call), detail=""))
    found = [finding for finding in findings if finding]
    summary = list(_summary(calls, found, always_wrong)) or [Statement("no-calls")]
    if calls and not new.ran_to_its_end:
        summary.append(Statement("numbers-of-a-part"))
    is_partial = new.ran.shapes_only or not (calls and new.ran_to_its_end)
    has_evidence = new.ran.shapes_only or any(call.gap not in _NOT_ASKED for call in calls.values())
    doubts = [Statement("nothing-judged")] if calls and not has_evidence else []
    return Answer(Question.NUMBERS, found, summary, doubts, is_partial=is_partial)
