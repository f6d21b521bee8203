"""Answers question 6: does the program cost more?"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from npucompat.analysis.changes import Kind
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement, id_of
from npucompat.analysis.program.numbers import distinct_calls
from npucompat.model.costs import Counts, by_line, total
from npucompat.model.facts import Loss, Status
from npucompat.model.formats import is_private
from npucompat.model.names import PROGRAM
from npucompat.model.program import line_of


class Bytes(int):
    """The report writes this number as a size."""


class _Count(NamedTuple):
    key: str
    of: Callable[[Counts], int]
    # A count is worth a finding if it grows by a fifth, and by at least this.
    least_growth: int


_COUNTS = (
    _Count("launches", lambda counts: counts.kernels, 20),
    _Count("legacy-compiles", lambda counts: counts.legacy_compiles, 3),
    _Count("host-copies", lambda counts: counts.copies_to_card + counts.copies_to_host, 20),
)
_COUNT_GROWTH, _MEMORY_GROWTH, _TIME_GROWTH = 1.2, 1.1, 1.2
_LEAST_BYTES, _LEAST_SECONDS = 2**20, 2.0


def ran_out_of_memory(side: Side) -> bool:
    return any(card.out_of_memory for costs in side.ran.costs for card in costs.cards)


def _peak(side: Side) -> Bytes:
    return Bytes(max((card.allocated for costs in side.ran.costs for card in costs.cards), default=0))


def _seconds(side: Side) -> float:
    times = [costs.seconds for costs in side.ran.costs if costs.seconds is not None]
    return round(max(max(times) - side.verdicts.seconds, 0.0), 1) if times else 0.0


def _growth(key: str, before: object, after: object, places: tuple[str, ...] = ()) -> Finding:
    what, id = Statement(key, (before, after)), id_of(PROGRAM, label=key)
    return Finding(kind=Kind.BEHAVIOUR, what=what, id=id, failure=Loss.COSTLIER, places=places)


def _grown_most(old: Side, new: Side, count: _Count) -> tuple[str, ...]:
    """Returns the user's line at which the count has grown most. A library's lines may have moved."""
    growth: dict[tuple[str, ...], int] = {}
    for side, sign in ((new, 1), (old, -1)):
        for places, counts in by_line(side.ran.costs).items():
            growth[places[:1]] = growth.get(places[:1], 0) + sign * count.of(counts)
    return max(growth, key=growth.__getitem__)


def _totals(old: Side, new: Side) -> Iterator[Statement | Finding]:
    peaks, times = (_peak(old), _peak(new)), (_seconds(old), _seconds(new))
    yield Statement("peak-memory", peaks)
    if peaks[1] >= max(_MEMORY_GROWTH * peaks[0], peaks[0] + _LEAST_BYTES):
        yield _growth("peak-memory", *peaks)
    if all(costs.lines is not None for costs in (*old.ran.costs, *new.ran.costs)):
        for count in _COUNTS:
            before, after = (count.of(total(by_line(side.ran.costs).values())) for side in (old, new))
            yield Statement(count.key, (before, after))
            if after >= max(_COUNT_GROWTH * before, before + count.least_growth):
                yield _growth(count.key, before, after, _grown_most(old, new, count))
    else:
        yield Statement("time", times)
        if times[1] >= max(_TIME_GROWTH * times[0], times[0] + _LEAST_SECONDS):
            yield _growth("time", *times)


def _lost_formats(old: Side, new: Side) -> Iterator[Finding]:
    """A format that the program asks for is a regression if it is lost. One that torch_npu chose is not."""
    earlier = distinct_calls(old)
    for key, call in distinct_calls(new).items():
        was = earlier[key].npu_format if key in earlier else None
        if is_private(was) and call.npu_format is not None and not is_private(call.npu_format):
            is_asked = "format_cast" in call.result.op
            yield Finding(
                kind=Kind.REGRESSION if is_asked else Kind.BEHAVIOUR,
                what=Statement("format-refused" if is_asked else "format-lost", (call.result.op, was)),
                id=call.result.id,
                failure=Loss.FORMAT_LOST,
                places=call.places,
            )


def _out_of_memory(old: Side, new: Side) -> Iterator[Finding]:
    if ran_out_of_memory(new) and not ran_out_of_memory(old):
        call = next((call for call in new.verdicts.calls if call.result.status is Status.NOT_RUN), None)
        places = call.places if call else ()
        yield Finding(
            kind=Kind.REGRESSION if old.ran_to_its_end else Kind.UNJUDGED,
            what=Statement("out-of-memory", (_peak(old),)),
            id=id_of(PROGRAM, label=line_of(places)),
            failure=Loss.OUT_OF_MEMORY,
            places=places,
            detail=call.result.detail if call else "",
        )


def answer(old: Side, new: Side) -> Answer:
    lost = list(_lost_formats(old, new))
    # What is computed from a tensor that has lost its format loses it too.
    findings = [*_out_of_memory(old, new), *([one for one in lost if one.kind is Kind.REGRESSION] or lost)]
    if not (old.ran.costs and new.ran.costs):
        return Answer(Question.COSTS, findings, [Statement("no-costs")], is_partial=True)
    if not (old.ran_to_its_end and new.ran_to_its_end):
        return Answer(Question.COSTS, findings, [Statement("costs-of-a-part")], is_partial=True)
    totals = list(_totals(old, new))
    findings += [one for one in totals if isinstance(one, Finding)]
    return Answer(
        Question.COSTS, findings, [Statement("totals", ([one for one in totals if isinstance(one, Statement)],))]
    )
