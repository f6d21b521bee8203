"""Finds the constraints of a kernel on shapes and scalars, whatever the dtypes and formats are."""

import ast
import keyword
import operator
import re
from collections.abc import Iterator, Sequence
from functools import cache

from .evaluation import calls
from .evaluation.calls import CHIP, Call
from .evaluation.diagrams import Choice, Value, both, choice, fixed, negation, select
from .evaluation.terms import TESTS, Kind, Term, Test, ask
from .evaluation.vague import UNKNOWN
from .evaluation.values import Argument, Shape
from .parsing.program import Variable

# Past these, refusals are left out.
_MOST_CONSTRAINTS, _MOST_TRIES, _MOST_CONDITIONS = 30, 200, 6
_NUMBERS = {
    **dict.fromkeys(("int64_t", "int32_t", "int", "int8_t"), Kind.SIGNED),
    **dict.fromkeys(("uint64_t", "size_t"), Kind.UNSIGNED),
    **dict.fromkeys(("float", "double"), Kind.FLOAT),
}
# table.txt has these.
_HIGHEST_RANK = re.compile(r"len\(\w+\.shape\) > \d")
_COMPARE = {"==": operator.eq, "<": operator.lt, ">": operator.gt}
# For some variables of tests, whether the test holds.
Outcomes = dict[int, bool]


class SizedCall(Call):
    """A SizedCall stands for any call of one kernel, and knows its shapes and scalars as terms."""

    exact_turns = 3

    def __init__(self, parameters: Sequence[Variable]) -> None:
        super().__init__(parameters)
        self.names = [f"{name}_" if keyword.iskeyword(name) else name for name in self.names]
        self._is_pointer = [parameter.is_pointer for parameter in parameters]

    def argument(self, position: int) -> Value:
        name, kind = self.names[position], self.types[position]
        if not self._is_pointer[position]:
            return (
                TESTS.decide(Test(name))
                if kind == "bool"
                else Term(name, _NUMBERS[kind])
                if kind in _NUMBERS
                else UNKNOWN
            )
        if kind == "aclIntArray":
            return select(TESTS.decide(Test(name, "is", "None")), 0, Term(name, Kind.ARRAY))
        if position in self.typed:
            return select(TESTS.decide(Test(name, "is", "None")), 0, Argument(position, kind == "aclTensorList"))
        return UNKNOWN

    def float_literal(self, text: str) -> Value:
        # Other fractions differ between float and double.
        exact = re.fullmatch(r"(-?\d+\.)([05]0*)?[fF]?", text)
        return Term(f"{exact[1]}{(exact[2] or '0')[0]}", Kind.FLOAT) if exact else UNKNOWN

    def ask(self, subject: Argument | Shape, method: str) -> Value:
        name, kind = self.names[subject.position], self.types[subject.position]
        if isinstance(subject, Argument) and subject.is_list:
            return Term(f"len({name})", Kind.UNSIGNED, is_natural=True) if method == "Size" else UNKNOWN
        if kind == "aclScalar":
            return Term(f"{name}.value", Kind.FLOAT) if method in ("ToFloat", "ToDouble") else UNKNOWN
        shape = Term(f"{name}[0].shape" if kind == "aclTensorList" else f"{name}.shape", Kind.SHAPE)
        match method:
            case "GetViewShape":
                return shape
            case "IsEmpty":
                return TESTS.decide(Test("0", "in", shape.text))
            case "Numel":
                return ask(shape, "GetShapeSize", [])
        return UNKNOWN


@cache
def _shortest(condition: Value) -> tuple[tuple[int, bool], ...] | None:
    """Returns the fewest outcomes that make the condition true."""
    if not isinstance(condition, Choice):
        return () if condition else None
    paths = [(_shortest(option), bool(state)) for state, option in enumerate(condition.options)]
    return min((((condition.variable, state), *rest) for rest, state in paths if rest is not None), key=len)


def _meets(condition: Value, outcomes: Outcomes, cleared: set[Value]) -> bool:
    if not isinstance(condition, Choice):
        return bool(condition)
    if condition in cleared:
        return False
    cleared.add(condition)
    known = outcomes.get(condition.variable)
    options = condition.options if known is None else (condition.options[known],)
    return any(_meets(option, outcomes, cleared) for option in options)


def _all_of(outcomes: Outcomes) -> Value:
    inside: Value = True
    for variable in sorted(outcomes, reverse=True):
        inside = choice(variable, (False, inside) if outcomes[variable] else (inside, False))
    return inside


class _Refusals:
    """The diagrams take tests for independent. This also knows that a rank of 3 is no rank of 4, and is above 2."""

    def __init__(self) -> None:
        self._tests = {variable: test for test, variable in TESTS.variables.items()}
        # For each term, its tests against numbers.
        self._bounds: dict[str, dict[int, Test]] = {}
        for variable, test in self._tests.items():
            if test.symbol in _COMPARE and re.fullmatch(r"-?\d+", test.right):
                self._bounds.setdefault(test.left, {})[variable] = test

    def _possible(self, term: str, outcomes: Outcomes) -> list[Outcomes]:
        """Returns the outcomes of all the term's tests, for each kind of value that it may still have."""
        tests = self._bounds[term]
        numbers = {int(test.right) + step for test in tests.values() for step in (-1, 0, 1)}
        is_natural = re.fullmatch(r"(len|prod)\([\w.]+\)|\w+\.shape\[-?\d+\]", term)
        rows = (
            {variable: _COMPARE[test.symbol](number, int(test.right)) for variable, test in tests.items()}
            for number in numbers
            if number >= 0 or not is_natural
        )
        return [row for row in rows if all(outcomes.get(variable, holds) == holds for variable, holds in row.items())]

    def _terms(self, outcomes: Outcomes) -> list[str]:
        return list(dict.fromkeys(t.left for v in outcomes if v in self._bounds.get((t := self._tests[v]).left, ())))

    def _contradiction(self, outcomes: Outcomes) -> Outcomes:
        for term in self._terms(outcomes):
            if not self._possible(term, outcomes):
                own = {variable: holds for variable, holds in outcomes.items() if variable in self._bounds[term]}
                for variable in list(own):
                    if not self._possible(term, rest := {v: holds for v, holds in own.items() if v != variable}):
                        own = rest
                return own
        return {}

    def _implied(self, outcomes: Outcomes) -> Outcomes:
        implied = dict(outcomes)
        for term in self._terms(outcomes):
            first, *others = self._possible(term, outcomes)
            implied |= {v: holds for v, holds in first.items() if all(row[v] == holds for row in others)}
        return implied

    def _spelled(self, outcomes: Outcomes) -> str:
        """Returns "" for a refusal of null pointers alone, since the emulator also reads a stray number as null."""
        given = {self._tests[v].left: holds for v, holds in outcomes.items() if self._tests[v].symbol == "is"}
        others = [self._tests[v].spelled(holds) for v, holds in outcomes.items() if self._tests[v].symbol != "is"]
        if not others or (len(outcomes) == 1 and _HIGHEST_RANK.fullmatch(others[0])):
            return ""
        # A condition that reads past the end raises, so it needs no test of the length.
        lengths = {f"len({name}) > {at}" for name, at in re.findall(r"([\w.]+)\[(\d+)\]", " ".join(others))}
        others = [ast.unparse(ast.parse(condition)) for condition in others if condition not in lengths]
        # A condition that reads a null argument raises, and so refuses nothing.
        used = set(re.findall(r"(?<![.\w])\w+", " ".join(others)))
        nulls = [
            Test(name, "is", "None").spelled(is_null) for name, is_null in given.items() if is_null or name not in used
        ]
        if len(nulls) + len(others) > _MOST_CONDITIONS:
            return ""
        return " and ".join([*nulls, *others])

    def of(self, accepted: Value) -> Iterator[str]:
        left = negation(accepted)
        for _ in range(_MOST_TRIES):
            if not (path := _shortest(left)):
                return
            outcomes = dict(path)
            if contradiction := self._contradiction(outcomes):
                outcomes = contradiction
            else:
                for variable in list(outcomes):
                    rest = {other: holds for other, holds in outcomes.items() if other != variable}
                    if not _meets(accepted, self._implied(rest), set()):
                        outcomes = rest
                if spelled := self._spelled(outcomes):
                    yield spelled
            left = both(left, negation(_all_of(outcomes)))


def constraints_by_chip(accepted: Value) -> dict[str, list[str]]:
    _shortest.cache_clear()
    parts = {chip: fixed(accepted, CHIP, number) for number, chip in enumerate(calls.CHIPS)}
    refusals = _Refusals()
    found = {
        part: [line for line, _ in zip(refusals.of(part), range(_MOST_CONSTRAINTS), strict=False)]
        for part in set(parts.values())
    }
    return {chip: list(dict.fromkeys(found[part])) for chip, part in parts.items()}
