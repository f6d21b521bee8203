"""Turns the calls that a kernel may accept into a few constraints, none of which refuses one of those calls."""

from collections.abc import Iterator
from itertools import combinations

from .evaluation import calls
from .evaluation.calls import ABSENT, CHIP, DTYPE, END, FILLED, FORMAT, RANK, STATES, Call
from .evaluation.diagrams import Choice, Value, both, choice, either, fixed, for_some, negation

# Past this, refusals are left out.
_MOST_CONSTRAINTS = 40
_PRESENT = frozenset(range(len(calls.DTYPES)))
# For some arguments, the numbers of the states that each must be in.
Box = dict[int, frozenset[int]]


def _possible(condition: Value, variable: int, width: int) -> list[int]:
    alone = for_some(condition, frozenset(range(END)) - {variable})
    return [state for state in range(width) if fixed(alone, variable, state)]


def _meets(condition: Value, box: Box, cleared: set[Value]) -> bool:
    if not isinstance(condition, Choice):
        return bool(condition)
    if condition in cleared:
        return False
    cleared.add(condition)
    states = box.get(condition.variable - DTYPE, range(len(condition.options)))
    return any(_meets(condition.options[state], box, cleared) for state in states)


class _DtypeConstraints:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.covered: Value = False

    def _inside(self, box: Box) -> Value:
        inside: Value = True
        for position in sorted(box, reverse=True):
            inside = choice(DTYPE + position, [inside if n in box[position] else False for n in range(len(STATES))])
        return inside

    def _is_new(self, matched: Value) -> bool:
        covered, self.covered = self.covered, either(self.covered, matched)
        return covered is not self.covered

    def _spelled(self, position: int, states: frozenset[int]) -> str:
        matched = [STATES[state] for state in sorted(states)]
        others = [STATES[state] for state in sorted(_PRESENT - states)]
        if len(others) < len(matched):
            return f"{self.call.names[position]}^{','.join(others)}"
        return f"{self.call.names[position]}={','.join(matched)}"

    def constraints(self, accepted: Value) -> Iterator[str]:
        for position in self.call.typed:
            taken = _possible(accepted, DTYPE + position, len(STATES))
            refused = _PRESENT - set(taken)
            if refused and self._is_new(self._inside({position: refused})):
                yield self._spelled(position, refused)
        yield from self._differences(accepted)
        yield from self._combinations(accepted)

    def _differences(self, accepted: Value) -> Iterator[str]:
        for first, second in combinations(self.call.typed, 2):
            boxes = [{first: frozenset([state]), second: _PRESENT - {state}} for state in _PRESENT]
            if not any(_meets(accepted, box, set()) for box in boxes):
                different: Value = False
                for box in boxes:
                    different = either(different, self._inside(box))
                if self._is_new(different):
                    yield f"{self.call.names[first]}!={self.call.names[second]}"

    def _combinations(self, accepted: Value) -> Iterator[str]:
        # An argument that is absent is no reason for a constraint, so the search starts from calls that have them all.
        refused = both(negation(accepted), self._inside(dict.fromkeys(self.call.typed, _PRESENT)))
        for _ in range(_MOST_CONSTRAINTS):
            left = both(refused, negation(self.covered))
            if not left:
                return
            box: Box = {}
            while isinstance(left, Choice):
                state = next(state for state, option in enumerate(left.options) if option)
                box[left.variable - DTYPE], left = frozenset([state]), left.options[state]
            box = self._widened(box, accepted)
            self._is_new(self._inside(box))
            yield " ".join(self._spelled(position, states) for position, states in box.items())

    def _widened(self, box: Box, accepted: Value) -> Box:
        for position in list(box):
            rest = {other: states for other, states in box.items() if other != position}
            if not _meets(accepted, rest, set()):
                box = rest
        for position in box:
            trials = {state: box | {position: frozenset([state])} for state in _PRESENT}
            box[position] = frozenset(state for state, trial in trials.items() if not _meets(accepted, trial, set()))
        return box


def _layout_constraints(call: Call, accepted: Value) -> Iterator[str]:
    for position, name in enumerate(call.names):
        if not call.types[position].startswith("aclTensor"):
            continue
        given = both(accepted, choice(DTYPE + position, [state != ABSENT for state in STATES]))
        ranks = _possible(given, RANK + position, len(calls.RANKS))
        if ranks and ranks[-1] < calls.RANKS[-1]:
            yield f"{name}.rank>{ranks[-1]}"
        taken = _possible(given, FORMAT + position, len(calls.PRIVATE_FORMATS) + 1)
        refused = [str(number) for state, number in enumerate(calls.PRIVATE_FORMATS) if state not in taken]
        if taken and refused:
            yield f"{name}.format={','.join(refused)}"


def _constraints(call: Call, accepted: Value) -> list[str]:
    if not accepted:
        return ["always"]
    found: list[str] = []
    dtype_constraints = _DtypeConstraints(call)
    for filled, prefix in enumerate(("", "filled ")):
        part = fixed(accepted, FILLED, filled)
        constraints = (
            [*dtype_constraints.constraints(for_some(part, range(RANK, END))), *_layout_constraints(call, part)]
            if part
            else ["always"]
        )
        found += [prefix + constraint for constraint in constraints if constraint not in found]
    return found


def constraints_by_chip(call: Call, accepted: Value) -> dict[str, list[str]]:
    parts = {chip: fixed(accepted, CHIP, number) for number, chip in enumerate(calls.CHIPS)}
    constraints = {part: _constraints(call, part) for part in set(parts.values())}
    return {chip: constraints[part] for chip, part in parts.items()}
