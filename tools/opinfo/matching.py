"""Matches each trial that disagrees with the CPU against the faults that a grid shows."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from npucompat.model.facts import BROKEN, RAISES, RIGHT, Check, Status, Variant
from opinfo.rows import rows_of
from opinfo.trials import Direction

# Two errors are of one kind if they differ only in sizes and numbers.
_PARTICULARS = re.compile(r"\[[-\d, ]*\]|(?<![A-Za-z\d])-?\d+(\.\d+)?")
_COMPARED_TEXT = 160


class Matched(NamedTuple):
    """Sorts the trials that disagree with the CPU."""

    shown: list
    # The device refuses a dtype for which the operator has no cell, so the grid does not say that it works.
    without_cell: list
    left: list


def _kind_of_dtype(dtype):
    return next(kind for kind in ("float", "int", "complex", "bool", "") if kind in dtype)


def _kind(outcome, direction, dtype):
    """Returns what a trial and a case must share to show the same fault."""
    if outcome.status in RAISES or outcome.check is Check.MISSING_ERROR:
        return direction, _PARTICULARS.sub("#", outcome.detail)[:_COMPARED_TEXT]
    # Wrong values in floats say nothing of integers.
    return direction, outcome.status, outcome.check, _kind_of_dtype(dtype) if outcome.check is Check.VALUES else ""


def _kind_of_case(case):
    if case.invalid:
        return _kind(case, Direction.INVALID, "")
    direction = Direction.BACKWARD if case.cell.variant == Variant.BACKWARD else Direction.FORWARD
    return _kind(case, direction, case.cell.dtype)


def _is_like_a_sample(case):
    """OpInfo's valid samples have no `out=`, private format or tangent, so a fault that needs one explains none."""
    return case.invalid or not (case.cell.variant in (Variant.OUT, Variant.JVP) or case.formats)


def match(trials, cases):
    faults = {(case.op, _kind_of_case(case)) for case in cases if case.status in BROKEN and _is_like_a_sample(case)}
    cells = {(case.op, case.cell.dtype) for case in cases}
    measured = {op for op, _ in cells}
    matched = Matched([], [], [])
    for trial in trials:
        if trial.status is Status.NOT_RUN:
            # A sample that could not be judged may hide anything.
            matched.left.append(trial)
        elif trial.status in BROKEN:
            rows, kind = rows_of(trial.name, trial.variant), _kind(trial, trial.direction, trial.dtype)
            lacks_cell = measured.intersection(rows) and cells.isdisjoint((row, trial.dtype) for row in rows)
            if any((row, kind) in faults for row in rows):
                matched.shown.append(trial)
            elif lacks_cell and trial.status is Status.UNSUPPORTED:
                matched.without_cell.append(trial)
            else:
                matched.left.append(trial)
    return matched


def report(trials, matched):
    kinds = defaultdict(list)
    for trial in matched.left:
        kinds[trial.entry, _kind(trial, trial.direction, trial.dtype)].append(trial)
    for first, *others in kinds.values():
        yield f"{first.entry} {first.direction} {first.check or first.status}, {1 + len(others)} trials: {first.detail}"
        yield f"    {first.dtype} sample {first.number}: ({first.call}) {' '.join(first.kernels)}"
    directions = ", ".join(f"{count:,} {name}" for name, count in Counter(one.direction for one in trials).items())
    agreeing, differing = sum(trial.status in RIGHT for trial in trials), sum(map(len, matched))
    yield f"{len(trials):,} trials: {directions}."
    yield f"{agreeing:,} agree with the CPU, and {len(trials) - agreeing - differing:,} have no verdict."
    yield f"{len(matched.shown):,} disagree in a way that the grid shows."
    yield f"{len(matched.without_cell):,} are refused in a dtype for which the operator has no cell."
    yield f"{len(matched.left):,} are left, of {len(kinds):,} kinds."
