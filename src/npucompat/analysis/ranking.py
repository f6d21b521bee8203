"""Defines the one order in which `check`, `show` and the page tell of causes, and of the cases of a cause."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from npucompat.analysis.explain.faults import Fault, Lapse, Refusal
from npucompat.model.facts import FATAL, RAISES, Check, Route, Status, Variant
from npucompat.model.records import CaseResult


class Harm(IntEnum):
    """Harms are declared from the worst down. A wrong result is worse than an exception, which at least is noticed."""

    WRONG = auto()
    FATAL = auto()
    RAISES = auto()
    ON_THE_CPU = auto()
    DOCUMENTED = auto()
    NOT_CAPTURED = auto()
    LEGACY = auto()
    UNKNOWN = auto()
    # No working program makes an invalid call.
    FATAL_IF_INVALID = auto()
    MISSING_ERROR = auto()
    LEFT_TO_CANN = auto()


_HARM_OF_FAULT: dict[object, Harm] = {
    Status.ABSENT: Harm.RAISES,
    Lapse.FATAL: Harm.FATAL_IF_INVALID,
    Lapse.FAILS_INSIDE: Harm.FATAL_IF_INVALID,
    Lapse.ACCEPTED: Harm.MISSING_ERROR,
    Lapse.LEFT_TO_CANN: Harm.LEFT_TO_CANN,
    Route.CPU_FALLBACK: Harm.ON_THE_CPU,
    Refusal.DOCUMENTED: Harm.DOCUMENTED,
    Refusal.DOCUMENTED_DTYPE: Harm.DOCUMENTED,
    Check.NOT_CAPTURED: Harm.NOT_CAPTURED,
    Route.ACLOP: Harm.LEGACY,
}
_HARM_OF_STATUS = {Status.FAIL: Harm.WRONG} | dict.fromkeys(FATAL, Harm.FATAL) | dict.fromkeys(RAISES, Harm.RAISES)


class Rank(NamedTuple):
    """The lowest rank is the worst. Counts are negated, so that more comes first."""

    calls: int
    is_rare: bool
    # The cause breaks no valid call: it costs time, is only documented, is unknown, or is about invalid calls.
    is_minor: bool
    # Few models pass `out=` or capture a graph.
    is_aside: bool
    harm: Harm
    cases: int


def rank(fault: Fault, cases: Sequence[CaseResult], is_rare: bool = False) -> Rank:
    harm = _HARM_OF_FAULT.get(fault.kind) or _HARM_OF_STATUS.get(cases[0].status, Harm.UNKNOWN)
    is_aside = all(case.cell.variant in (Variant.OUT, Variant.GRAPH) for case in cases)
    return Rank(-sum([case.calls for case in cases]), is_rare, harm > Harm.RAISES, is_aside, harm, -len(cases))


def case_rank(case: CaseResult) -> tuple[bool, bool, int]:
    """The most telling case was seen and not only documented, is ordinary, and is called most."""
    return case.documented or case.narrowed, case.edge, -case.calls
