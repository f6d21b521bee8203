"""Matches each trial that disagrees with the CPU against the faults that a grid shows."""

import re
from collections import Counter, defaultdict

from npucompat.model.facts import BROKEN, RAISES, RIGHT, Check, Status, Variant
from opinfo.rows import rows_of
from opinfo.trials import Direction

# Two errors are of one kind if they differ only in sizes and numbers.
_PARTICULARS = re.compile(r"\[[-\d, ]*\]|(?<![A-Za-z\d])-?\d+(\.\d+)?")
_COMPARED_TEXT = 160


def _kind(outcome, direction, dtype):
    """Returns what a trial and a case must share to show the same fault."""
    if outcome.status in RAISES or outcome.check is Check.MISSING_ERROR:
        return direction, _PARTICULARS.sub("#", outcome.detail)[:_COMPARED_TEXT]
    # Wrong values in one dtype say nothing of another.
    return direction, outcome.status, outcome.check, dtype if outcome.check is Check.VALUES else ""


def _kind_of_case(case):
    if case.invalid:
        # OpInfo's error inputs are wrong arguments. A wrong target for the result is another fault.
        return _kind(case, Direction.INVALID, "")
    direction = Direction.BACKWARD if case.cell.variant == Variant.BACKWARD else Direction.FORWARD
    return _kind(case, direction, case.cell.dtype)


def _is_like_a_sample(case):
    """OpInfo's valid samples have no `out=` and no private format, so a fault that needs one explains none of them."""
    return case.invalid or not (case.cell.variant == Variant.OUT or case.formats)


def not_shown(trials, cases):
    shown = {(case.op, _kind_of_case(case)) for case in cases if case.status in BROKEN and _is_like_a_sample(case)}

    def is_shown(trial):
        kind = _kind(trial, trial.direction, trial.dtype)
        return any((row, kind) in shown for row in rows_of(trial.name, trial.variant))

    # A sample that could not be judged may hide anything.
    return [one for one in trials if one.status is Status.NOT_RUN or (one.status in BROKEN and not is_shown(one))]


def report(trials, left):
    faults = defaultdict(list)
    for trial in left:
        faults[trial.entry, _kind(trial, trial.direction, trial.dtype)].append(trial)
    for first, *others in faults.values():
        yield f"{first.entry} {first.direction} {first.check or first.status}, {1 + len(others)} trials: {first.detail}"
        yield f"    {first.dtype} sample {first.number}: ({first.call}) {' '.join(first.kernels)}"
    counts = Counter(trial.status for trial in trials)
    agreeing, disagreeing = (sum(counts[status] for status in statuses) for statuses in (RIGHT, BROKEN))
    directions = ", ".join(f"{count:,} {name}" for name, count in Counter(one.direction for one in trials).items())
    yield f"{len(trials):,} trials: {directions}."
    yield f"{agreeing:,} agree with the CPU, {disagreeing:,} disagree, and the others have no verdict on their values."
    yield f"The grid does not show {len(left):,} trials, of {len(faults):,} kinds."
