"""Checks all that a grid says against the cases, one case at a time."""

import itertools

from npucompat.analysis.changes import OF_INVALID_CALLS, Cause, Kind
from npucompat.analysis.explain.faults import column_wide
from npucompat.analysis.explain.features import Aspect, features_of
from npucompat.analysis.support.history import History
from npucompat.analysis.use import Usage, use_of
from npucompat.model.facts import BROKEN, RIGHT, WORKS, Route, Status
from npucompat.report import conditions

LONGEST_CONDITION = 160


def _meets_term(case, term):
    op, variant, dtype = case.cell
    own = {Aspect.VARIANT: {variant.replace("module", "functional")}, Aspect.DTYPE: {dtype}}.get(term.aspect) or {
        feature.value for feature in features_of(op, case.traits) if feature[:2] == term[:2]
    }
    return own.isdisjoint(term.values) == term.negated


def _check_condition(condition, meant, among):
    meeting = {one.id for one in among if any(all(_meets_term(one, t) for t in clause) for clause in condition.clauses)}
    told = conditions.condition(condition).en
    assert meant <= meeting and len(told) <= LONGEST_CONDITION, (told, meant - meeting)
    assert condition.share == (None if meant == meeting else (len(meant), len(meeting))), (told, meeting - meant)


def _scopes(operator):
    return [(), *((dtype,) for dtype in operator.dtypes)]


def _cells(operator, index, dtypes):
    return [(key, cell) for key, cell in operator.outcomes[index].cells.items() if not dtypes or key.dtype in dtypes]


def _is_a_call(case):
    return case.status is not Status.ABSENT and not case.invalid


def _check_support(support, cells, dtypes):
    usage = Usage([(key, cell.results) for key, cell in cells], dtypes)
    calls = [case for _, cell in cells for case in cell.results if _is_a_call(case)]
    told_once = [case for _, cell in cells if cell.column_wide for case in cell.results if column_wide(case)]
    apart = {case.id for case in told_once if case.status in BROKEN}
    calls, told, count = [case for case in calls if case.id not in apart], set(), 0
    for use, answer in support.answers.items():
        own = [case for case in calls if usage.is_ordinary(case) and use_of(case.cell.variant) is use]
        statuses = {case.status for case in own}
        assert (answer.working, answer.cases) == (sum(case.status in RIGHT for case in own), len(own))
        assert answer.mark != "works" or (own and statuses <= RIGHT)
        assert (answer.mark == "exceptions") == bool(statuses & RIGHT and statuses & BROKEN)
        for problem in answer.problems:
            _check_condition(problem.condition, {case.id for case in problem.cases}, own)
    for problem in support.rare_problems:
        _check_condition(problem.condition, {case.id for case in problem.cases}, calls)
    for problem in (*(one for answer in support.answers.values() for one in answer.problems), *support.rare_problems):
        assert all(case.route is problem.route if problem.route else case.status not in RIGHT for case in problem.cases)
        told, count = told | {case.id for case in problem.cases if not problem.route}, count + 1
    assert told == {case.id for case in calls if case.status not in RIGHT}
    return count


def check_conditions(grid):
    """Returns how many conditions were checked."""
    count = 0
    for operator in grid.operators.values():
        for dtypes in _scopes(operator):
            for support, index in {
                operator.support(index, dtypes): index for index in range(len(grid.columns))
            }.items():
                count += _check_support(support, _cells(operator, index, dtypes), dtypes)
    return count


def _is_worse(cause, good, bad):
    if cause in (Cause.BROKE, Cause.FIXED):
        return bad.status in BROKEN and (good.status in WORKS or (good.check == "refused" and bad.status != "error"))
    if cause in (Cause.ON_THE_CPU, Cause.OFF_THE_CPU):
        return good.route is not bad.route is Route.CPU_FALLBACK
    if cause in (Cause.MORE_WRONG, Cause.LESS_WRONG):
        return bad.worst.error > good.worst.error or bad.worst.wrong > good.worst.wrong
    return bad.status is Status.ABSENT is not good.status


def _check_lines(entries, cells, dtypes):
    usage = Usage([(key, cell.results) for key, cell in cells], dtypes)
    calls = [case for _, cell in cells for case in cell.results if _is_a_call(case)]
    findings = {entry.findings[0].topic: entry.findings[0] for entry in entries}
    for (finding, condition), *_ in (entry.shares for entry in entries):
        for old, new in finding.pairs:
            assert old != new or finding.change.cause is Cause.NOT_COMPARED
            assert finding.kind is not Kind.REGRESSION or _is_worse(finding.change.cause, old, new), old.id
            assert finding.kind is not Kind.FIX or _is_worse(finding.change.cause, new, old), old.id
        if finding.kind in OF_INVALID_CALLS:
            assert condition.share[0] == len(finding.pairs)
        elif condition:
            ordinary = findings.get(finding.topic._replace(is_rare=False), finding)
            among = calls if finding.topic.is_rare else list(filter(usage.is_ordinary, calls))
            changed = [*finding.cases, *ordinary.cases]
            _check_condition(condition, {case.id for case in changed}, [*among, *changed])


def _ids(entries, kind):
    return {case.id for entry in entries if entry.findings[0].kind is kind for case in entry.cases}


def check_comparisons(grid):
    """Compares every two columns in both directions. Returns how many lines were checked."""
    count = 0
    measured = [index for index, column in enumerate(grid.columns) if column.loaded]
    for operator in grid.operators.values():
        history = History(operator)
        for dtypes, (old, new) in itertools.product(_scopes(operator), itertools.combinations(measured, 2)):
            forth, back = history.entries(old, new, dtypes), history.entries(new, old, dtypes)
            for entries in filter(None, (forth, back)):
                _check_lines(entries, [*_cells(operator, old, dtypes), *_cells(operator, new, dtypes)], dtypes)
            for one, other in ((Kind.REGRESSION, Kind.FIX), OF_INVALID_CALLS):
                assert (_ids(forth, one), _ids(forth, other)) == (_ids(back, other), _ids(back, one))
            assert history.entries(old, old, dtypes) == []
            count += len(forth) + len(back)
    return count
