"""Keeps account of what the user asked about. Whatever was not judged on both sides is open.

The user asks about each of their tests, operators and recorded calls, and about each operator that `--op` names.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from npucompat.analysis.changes import Cause, Change, Kind, Pair
from npucompat.model.facts import BROKEN, RIGHT, Check, Loss, Status, Variant
from npucompat.model.names import IMPORT, NO_DTYPE, PROGRAM, USER_OPERATORS, USER_TESTS
from npucompat.model.records import CaseResult, Run, absent_calls, placeholder

_NOT_JUDGED = Change(Kind.UNJUDGED, Cause.NOT_JUDGED, Loss.NOT_JUDGED)
_NEVER_RAN = Change(Kind.UNJUDGED, Cause.NEVER_RAN, Loss.NOT_JUDGED)
_NOT_REPLAYED = Change(Kind.UNJUDGED, Cause.NOT_REPLAYED, Loss.NOT_REPLAYED)
_VALUES_NOT_CHECKED = Change(Kind.UNJUDGED, Cause.VALUES_NOT_CHECKED, Loss.NOT_JUDGED)
# The code ran until it was checked or refused. Any other failure may be that of the user's own set-up.
_RAN = RIGHT | {Status.FAIL, Status.UNSUPPORTED}
_NO_CALL = (Check.NO_REFERENCE, Check.NOW_ACCEPTED)


def has_verdict(case: CaseResult) -> bool:
    if case.status is Status.ABSENT:
        return case.check is Check.RIGHTLY_REFUSED
    return case.status in RIGHT or case.status in BROKEN


def _is_beyond_the_device(pair: Pair) -> bool:
    """The device has no graphs, or the ordinary cases tell why there is none. Or it tries no second card."""
    if Status.ABSENT not in (pair[0].status, pair[1].status):
        return False
    return pair[1].cell.variant == Variant.GRAPH or pair[0].check is pair[1].check is Check.ONE_CARD


def lacks_verdict(pair: Pair) -> bool:
    """Tells whether a case of the catalogue is open. That a version does not have a call is a verdict on it."""
    if pair[0].status in RIGHT and pair[1].status in RIGHT:
        return False
    if pair[0].status is pair[1].status is Status.ABSENT or _is_beyond_the_device(pair):
        return False
    return not all(has_verdict(case) or (case.status is Status.ABSENT and not case.check) for case in pair)


def _of_test(pair: Pair) -> Change | None:
    if not all(map(has_verdict, pair)):
        return _NOT_JUDGED
    if pair[1].label == IMPORT or not any(case.status in _RAN for case in pair):
        return _NEVER_RAN
    return None


def _of_recorded_call(pair: Pair) -> Change | None:
    if all(map(has_verdict, pair)):
        return None
    if all(case.too_large and (has_verdict(case) or case.status is Status.DISPATCHED) for case in pair):
        return _VALUES_NOT_CHECKED
    return _NOT_REPLAYED if any(case.status is Status.ABSENT for case in pair) else _NOT_JUDGED


def _of_operators_case(pair: Pair, is_users: bool) -> Change | None:
    if any(case.invalid for case in pair) and all(case.invalid or has_verdict(case) for case in pair):
        # No program relies on an invalid call, so a refusal that is left to CANN is only counted.
        return None
    if pair[1].traits.alteration and any(case.invalid or case.check in _NO_CALL for case in pair):
        # The suite has made this call up, and on one side at least it is no call that a program could make.
        return None
    if not is_users:
        return _NOT_JUDGED if lacks_verdict(pair) else None
    # The suite derives edge cases blindly, and the CPU says which of them are calls at all.
    is_no_call = all(case.edge and case.check in _NO_CALL for case in pair)
    return None if is_no_call or all(map(has_verdict, pair)) else _NOT_JUDGED


def _of_operator(pairs: list[Pair], is_users: bool) -> Iterator[tuple[Change, Pair]]:
    has_run = any(case.status in _RAN and not case.invalid for pair in pairs for case in pair)
    for pair in pairs:
        if change := _of_operators_case(pair, is_users):
            yield change, pair
        elif not has_run:
            yield (_NEVER_RAN if pair[1].status in BROKEN else _NOT_JUDGED), pair


def _calls_without_a_case(old: Run, new: Run) -> Iterator[tuple[Change, Pair]]:
    have_cases = {*absent_calls(old.cases), *absent_calls(new.cases)}
    for call in dict.fromkeys((*old.skipped_calls, *new.skipped_calls)):
        # A program that ended early may have left out calls of any operator.
        if call not in have_cases and (call.op == PROGRAM or new.selection.includes(call.op)):
            label = "not-replayed:" + re.sub(r"\W+", "-", call.reason).strip("-")
            case = placeholder(call.op.lower().replace("/", ":"), label, call.reason, call.calls)
            yield _NOT_REPLAYED, (case, case)


def _rows_without_a_case(old: Run, new: Run, families: dict[str, str]) -> Iterator[tuple[Change, Pair]]:
    asked = list(old.selection.ops)
    # With --dtype, a row that lacks the dtype is left out on purpose.
    if not (asked or old.selection.dtypes):
        asked = [op for op in families if old.selection.workload or families[op] in (USER_OPERATORS, USER_TESTS)]
    if not asked:
        return
    with_cases = {case.op for case in (*old.cases, *new.cases)}
    for op in asked:
        if op not in with_cases:
            case = placeholder(op, "no-case", "neither side has a case of it")
            yield _NOT_JUDGED, (case, case)


def open_cases(old: Run, new: Run, pairs: Sequence[Pair]) -> Iterator[tuple[Change, Pair]]:
    """Yields what the user asked about, and what was not judged on both sides. `not-run` is told elsewhere."""
    families, named = old.families | new.families, set(old.selection.ops)
    operators: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        op, _, dtype = pair[1].cell
        if _is_beyond_the_device(pair):
            continue
        if pair[0].is_missing or pair[1].is_missing:
            continue
        if old.selection.workload or dtype == NO_DTYPE:
            if change := (_of_recorded_call if old.selection.workload else _of_test)(pair):
                yield change, pair
        elif op in named or families.get(op, USER_OPERATORS) == USER_OPERATORS:
            operators[op].append(pair)
    for op, own in operators.items():
        yield from _of_operator(own, families.get(op, USER_OPERATORS) == USER_OPERATORS)
    yield from _rows_without_a_case(old, new, families)
    if old.skipped_calls or new.skipped_calls:
        yield from _calls_without_a_case(old, new)
