"""Finds how one case's result differs between two runs."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import asdict, replace

from npucompat.analysis.explain.faults import Lapse, lapse_of
from npucompat.model.facts import (
    BROKEN,
    FATAL,
    RAISES,
    RIGHT,
    WORKS,
    Check,
    Failure,
    Loss,
    Route,
    Status,
    Text,
    Variant,
)
from npucompat.model.records import INFINITE, CaseResult, Worst

# The worst error is worth a line if it grows by this factor, to at least this many units in the last place.
GROWTH, _NOTICEABLE_ULPS = 8, 4
# Two right float64 references differ in their last bits between builds and processors.
_NOISE = 1e-5
_UNBROKEN = WORKS | {Status.NEEDS_DEVICE}


class Kind(Text):
    """Kinds are declared from the worst down."""

    REGRESSION = "regression"
    # Nothing tells whether it got worse.
    UNJUDGED = "unjudged"
    # The case fails on both sides, but not alike. That is neither worse nor better, yet a program may notice.
    OTHER_FAILURE = "other-failure"
    ACCEPTED = "accepted"
    FLAKY = "unsettled"
    NEW_AND_BROKEN = "new-and-broken"
    BEHAVIOUR = "meaning"
    STRIDES = "strides"
    ERROR_GROWTH = "error-growth"
    ROUTE = "route"
    KERNELS = "kernels"
    FIX = "fix"
    # An exception in place of a dead process is no worse for anyone.
    MILDER_FAILURE = "milder-failure"
    # An invalid call is no longer refused, or is refused at last. No working program makes one.
    INVALID_CALLS = "invalid-calls"
    INVALID_CALLS_REFUSED = "invalid-calls-refused"


# These keep the exit code from being 0, unless they are accepted.
BLOCKING = (Kind.REGRESSION, Kind.UNJUDGED, Kind.OTHER_FAILURE, Kind.FLAKY)
OF_INVALID_CALLS = (Kind.INVALID_CALLS, Kind.INVALID_CALLS_REFUSED)


class Cause(Enum):
    BROKE = auto()
    BROKE_OTHERWISE = auto()
    BROKE_ONCE = auto()
    BROKE_ON_OTHER_PROCESSOR = auto()
    MORE_WRONG = auto()
    GONE = auto()
    ON_THE_CPU = auto()
    NO_VERDICT = auto()
    NOT_JUDGED = auto()
    NEVER_RAN = auto()
    NOT_REPLAYED = auto()
    VALUES_NOT_CHECKED = auto()
    NOT_COMPARED = auto()
    NOW_ACCEPTED = auto()
    NOW_INVALID = auto()
    OTHER_REFERENCE = auto()
    OTHER_DTYPE = auto()
    OTHER_STRIDES = auto()
    LARGER_ERROR = auto()
    OTHER_ROUTE = auto()
    OTHER_KERNELS = auto()
    NEW = auto()
    FIXED = auto()
    LESS_WRONG = auto()
    OFF_THE_CPU = auto()
    FIRST_VERDICT = auto()


# These say that a case is open, whatever its results are.
OPEN = (Cause.NOT_JUDGED, Cause.NEVER_RAN, Cause.NOT_REPLAYED, Cause.VALUES_NOT_CHECKED, Cause.NOT_COMPARED)
# Each way of getting worse is a way of getting better when the sides are swapped.
_MIRRORED = {
    Cause.BROKE: Cause.FIXED,
    Cause.GONE: Cause.NEW,
    Cause.MORE_WRONG: Cause.LESS_WRONG,
    Cause.ON_THE_CPU: Cause.OFF_THE_CPU,
}
Pair = tuple[CaseResult, CaseResult]


class Change(NamedTuple):
    kind: Kind
    cause: Cause
    # An [[accept]] entry names the change by this.
    failure: Failure = Check.NONE
    # The cases of one finding agree in these facts too.
    was: Failure | Route | None = None
    route: Route | None = None


def failure_of(case: CaseResult) -> Failure:
    return case.check or case.status


def held_to(old: CaseResult, new: CaseResult) -> CaseResult:
    """Returns the new result without its excuses if the call used to work, since a program may then rely on it."""
    if not (new.invalid or new.excused) or not new.traits.alteration or old.invalid or old.status not in WORKS:
        return new
    if new.excused:
        return replace(new, invalid=False, excused=None, **asdict(new.excused))
    if new.check is Check.MISSING_ERROR:
        return new
    if new.status in BROKEN:
        return replace(new, invalid=False)
    if new.status in WORKS or new.check is Check.RIGHTLY_REFUSED:
        return replace(new, invalid=False, status=Status.ERROR, check=Check.NONE, detail="torch now refuses this call")
    return new


def _fail_alike(old: CaseResult, new: CaseResult) -> bool:
    """Error texts get reworded, so every exception is one kind of failure."""
    return failure_of(old) is failure_of(new) or {old.status, new.status} <= RAISES


def has_larger_error(old: Worst, new: Worst) -> bool:
    return new.error > old.error and new.error >= min(GROWTH * old.error, INFINITE)


def _is_more_wrong(old: Worst | None, new: Worst | None) -> bool:
    return bool(old and new and (has_larger_error(old, new) or new.wrong >= GROWTH * old.wrong > 0))


def _was_seen_not_to_break(old: CaseResult, new: CaseResult) -> bool:
    """Tells whether the old side really passed the check that the new side fails."""
    if (new.documented or new.narrowed) and old.unconstrained:
        # The old CANN may well have refused it too.
        return False
    if old.status is Status.DISPATCHED:
        return new.check is not Check.VALUES
    # One exception in place of another is no worse.
    return old.status in RIGHT or (old.check is Check.RIGHTLY_REFUSED and new.status not in RAISES)


def _regression(old: CaseResult, new: CaseResult) -> Change | None:
    """This alone says what is worse, and so what is better."""
    if new.status in BROKEN:
        if old.status not in BROKEN:
            return Change(Kind.REGRESSION, Cause.BROKE, failure_of(new)) if _was_seen_not_to_break(old, new) else None
        if _fail_alike(old, new) and _is_more_wrong(old.worst, new.worst) and not _is_more_wrong(new.worst, old.worst):
            return Change(Kind.REGRESSION, Cause.MORE_WRONG, Loss.MORE_WRONG)
    elif new.status is Status.ABSENT:
        # A refusal that a dry run had left to CANN is no loss; one of a call that used to work is.
        was_there = old.status in WORKS or (old.status is Status.NEEDS_DEVICE and not new.check)
        if was_there and new.check not in (Check.NOW_ACCEPTED, Check.NO_REFERENCE):
            return Change(Kind.REGRESSION, Cause.GONE, Loss.GONE)
    elif old.status in _UNBROKEN and old.route and old.route is not new.route is Route.CPU_FALLBACK:
        return Change(Kind.REGRESSION, Cause.ON_THE_CPU, Loss.CPU_FALLBACK)
    return None


def _now_broken(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    failure = failure_of(new)
    if old.status is Status.ABSENT:
        if old.check is not Check.RIGHTLY_REFUSED:
            yield Change(Kind.NEW_AND_BROKEN, Cause.BROKE, failure)
    elif old.status not in BROKEN:
        cause = Cause.NO_VERDICT if (new.documented or new.narrowed) and old.unconstrained else Cause.FIRST_VERDICT
        yield Change(Kind.UNJUDGED, cause, failure, old.status)
    elif not _fail_alike(old, new):
        kind = Kind.MILDER_FAILURE if old.status in FATAL and new.status in RAISES else Kind.OTHER_FAILURE
        yield Change(kind, Cause.BROKE_OTHERWISE, failure, failure_of(old))
    elif _is_more_wrong(old.worst, new.worst):
        # One of the error and the number of wrong elements has grown, and the other has shrunk.
        yield Change(Kind.OTHER_FAILURE, Cause.MORE_WRONG, Loss.MORE_WRONG)


def _of_flaky(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    """The new case is broken, and the failure of one side went away in a new process."""
    if not new.flaky:
        yield Change(Kind.REGRESSION, Cause.BROKE, failure_of(new))
    elif old.status not in BROKEN or (old.flaky and not _fail_alike(old, new)):
        yield Change(Kind.FLAKY, Cause.BROKE_ONCE, failure_of(new))


def _now_absent(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    if new.check is Check.NOW_ACCEPTED:
        yield Change(Kind.BEHAVIOUR, Cause.NOW_ACCEPTED)
    elif new.check is Check.NO_REFERENCE:
        # A graph's case has no reference if its ordinary case has broken, and that one tells.
        is_told = new.traits.alteration.is_blind or new.cell.variant == Variant.GRAPH
        if old.status is not Status.NEEDS_DEVICE and not is_told:
            yield Change(Kind.UNJUDGED, Cause.NO_VERDICT, new.check, old.status)


def _still_works(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    if old.reference is not None and new.reference is not None and abs(old.reference - new.reference) > _NOISE:
        yield Change(Kind.BEHAVIOUR, Cause.OTHER_REFERENCE)
    if old.autocast_dtype and new.autocast_dtype and old.autocast_dtype != new.autocast_dtype:
        yield Change(Kind.BEHAVIOUR, Cause.OTHER_DTYPE)
    # A call that needs a device was not seen to return.
    if old.strides != new.strides and {old.status, new.status} <= WORKS:
        yield Change(Kind.STRIDES, Cause.OTHER_STRIDES)
    if old.status is new.status and new.worst:
        ulps, share = (old.worst.ulps, old.worst.share_of_bound) if old.worst else (0, 0)
        # Near a root, ULPs are large and erratic, so the share of the bound must have grown too.
        if new.worst.ulps >= max(_NOTICEABLE_ULPS, GROWTH * ulps) and new.worst.share_of_bound >= GROWTH * share:
            yield Change(Kind.ERROR_GROWTH, Cause.LARGER_ERROR)
    if old.route and new.route and old.route != new.route:
        if Route.CPU_FALLBACK not in (old.route, new.route):
            yield Change(Kind.ROUTE, Cause.OTHER_ROUTE, was=old.route, route=new.route)
    elif set(old.kernels) != set(new.kernels) and Status.NEEDS_DEVICE not in (old.status, new.status):
        yield Change(Kind.KERNELS, Cause.OTHER_KERNELS)


def _of_invalid_call(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    before, after = ([None, *Lapse].index(lapse_of(case)) for case in (old, new))
    if after > before:
        yield Change(Kind.INVALID_CALLS, Cause.BROKE, failure_of(new))
    elif after < before:
        yield Change(Kind.INVALID_CALLS_REFUSED, Cause.FIXED, was=failure_of(old))


def _of_other_validity(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    """An altered call is valid on only one side, where torch takes it or a fused operator gets it right."""
    if new.invalid and old.status in WORKS:
        yield Change(Kind.BEHAVIOUR, Cause.NOW_INVALID)
    elif old.invalid and new.status in BROKEN:
        yield Change(Kind.NEW_AND_BROKEN, Cause.BROKE, failure_of(new))
    elif old.invalid and new.status in WORKS:
        yield Change(Kind.BEHAVIOUR, Cause.NOW_ACCEPTED)


def _lost_verdict(old: CaseResult, new: CaseResult) -> bool:
    if new.status is Status.NEEDS_DEVICE and old.status is not Status.NEEDS_DEVICE:
        return old.status is not Status.ABSENT or old.check is Check.RIGHTLY_REFUSED
    return new.status is Status.DISPATCHED and (old.status in RIGHT or old.check is Check.VALUES)


def _of_valid_call(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    if worse := _regression(old, new):
        yield worse
    elif better := _regression(new, old):
        yield Change(Kind.FIX, _MIRRORED[better.cause], was=failure_of(old) if old.status in BROKEN else None)
    elif new.status in BROKEN:
        yield from _now_broken(old, new)
    elif new.status is Status.ABSENT:
        yield from _now_absent(old, new)
    if _lost_verdict(old, new):
        yield Change(Kind.UNJUDGED, Cause.NO_VERDICT, new.status, old.status)
    if old.status in _UNBROKEN and new.status in _UNBROKEN:
        yield from _still_works(old, new)


def changes(old: CaseResult, new: CaseResult) -> Iterator[Change]:
    if new.check is Check.ONE_CARD and old.status in WORKS:
        yield Change(Kind.UNJUDGED, Cause.NO_VERDICT, new.status, old.status)
    if Check.ONE_CARD in (old.check, new.check):
        return
    if Status.NOT_RUN in (old.status, new.status) or old.status is new.status is Status.ABSENT:
        return
    if old.invalid and new.invalid:
        yield from _of_invalid_call(old, new)
    elif (old.invalid or new.invalid) and new.traits.alteration:
        yield from _of_other_validity(old, new)
    elif new.status in BROKEN and (old.flaky or (new.flaky and old.status is not Status.ABSENT)):
        yield from _of_flaky(old, new)
    else:
        yield from _of_valid_call(old, new)
