"""Makes the rows of the tables in text and in Markdown, and chooses those that tell something."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from enum import IntEnum

from npucompat.analysis.cells import DOCUMENTED
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.support.answers import NOT_MEASURED, Answer, Mark
from npucompat.analysis.support.outcomes import OperatorResults
from npucompat.analysis.use import Use, use_of
from npucompat.model.facts import Check, Route

_DAMAGE = {Mark.EXCEPTIONS: 1, Mark.FAILS: 2}


class Difference(IntEnum):
    """Tells how the measured columns of a row differ, from the least to the most telling before an upgrade."""

    NONE = 0
    DETAIL = 1
    PART_FIXED = 2
    ROUTE = 3
    PART_BROKE = 4
    BROKEN_IN_SOME = 5


def _found_by(problem: Problem) -> set[str]:
    """Returns the values of `--status` and `--route` that find a problem."""
    if problem.route:
        return {problem.route}
    return {problem.example.status, DOCUMENTED} if problem.fault.is_documented else {problem.example.status}


class Row:
    """Holds one use of one operator in every column. `asked` has the statuses and routes of a filter."""

    def __init__(self, operator: OperatorResults, use: Use, asked: Collection[str]) -> None:
        self.op, self.use, self.asked = operator.op, use, asked
        self.keys = [key for key in operator.keys if use_of(key.variant) is use]
        self._supports = [operator.support(index) for index in range(len(operator.columns))]
        self.answers = [support.answers.get(use, NOT_MEASURED) for support in self._supports]
        self.calls = max(sum([one.cells[key].calls for key in self.keys]) for one in dict.fromkeys(operator.outcomes))
        self._measured: Sequence[Answer] = [answer for answer in self.answers if answer.is_measured]
        self.damage = [_DAMAGE.get(answer.mark, 0) for answer in self._measured] or [0]
        self.difference = self._difference()

    def _difference(self) -> Difference:
        damage = self.damage
        if len(set(damage)) > 1 and (2 in damage or not damage[0]):
            return Difference.BROKEN_IN_SOME if 2 in damage else Difference.PART_BROKE
        if len({tuple(answer.slow_routes) for answer in self._measured}) > 1:
            return Difference.ROUTE
        if len(set(damage)) > 1:
            return Difference.PART_FIXED
        return Difference.DETAIL if len({answer.look for answer in self._measured}) > 1 else Difference.NONE

    @functools.cached_property
    def faults(self) -> list[Problem]:
        """Returns what was seen to break. Many operators cannot be captured in any release, which is no news."""
        broken = (one for answer in self._measured for one in answer.problems if one.is_broken)
        return [one for one in broken if not one.fault.is_documented and one.fault.kind is not Check.NOT_CAPTURED]

    @functools.cached_property
    def problem(self) -> Problem | None:
        """Picks what best explains the row: what the filter asks for, and what only some columns have."""
        found = [problem for answer in reversed(self.answers) for problem in answer.problems]
        if self.asked:
            rare = (problem for support in reversed(self._supports) for problem in support.rare_problems)
            found += [problem for problem in rare if any(case.cell in self.keys for case in problem.cases)]
        having = Counter([(problem.fault, problem.condition) for problem in found])

        def rank(problem: Problem) -> tuple[bool, ...]:
            is_everywhere = having[problem.fault, problem.condition] >= len(self._measured)
            return _found_by(problem).isdisjoint(self.asked), is_everywhere, not problem.is_broken

        return min(found, key=rank, default=None)

    @property
    def tells_something(self) -> bool:
        # Many operators have a documented limit, which matters only if a workload meets it.
        is_slow = any(route is Route.CPU_FALLBACK for answer in self._measured for route, _ in answer.slow_routes)
        return bool(self.difference or self.faults or is_slow or self.asked or (self.calls and any(self.damage)))

    @property
    def rank(self) -> tuple[int, ...]:
        """The rows that differ come first, then those that fail or fall back everywhere. The most called lead."""
        harm = self.damage[-1] - self.damage[0] if self.difference else max(self.damage)
        is_aside = self.use in (Use.OUT, Use.GRAPH)
        cases = max(answer.cases for answer in self.answers)
        return not self.difference, -self.calls, not self.faults, is_aside, -self.difference, -harm, -cases
