"""Decides at which of its occurrences a call is judged, and notes what is learnt of it."""

import hashlib
from typing import Any

import torch
from msgspec.structs import replace

from npucompat.judge.observed.call import operator_name
from npucompat.judge.tensors import dtype_name
from npucompat.model.facts import Status, Variant
from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.notes import Notes
from npucompat.model.program import Gap, JudgedCall, identity_of, line_of
from npucompat.model.records import CaseResult
from npucompat.tracer.calls import TracedCall
from npucompat.tracer.checking.endings import NOTED_AS
from npucompat.tracer.places import Lines, places_of

_MOST_CALLS = 100_000
# An optimiser passes other floats at each step. Of calls that differ only in those, this many are distinct.
_MOST_OF_OTHER_FLOATS = 4
_MOST_OPERANDS = 4


def _without_floats(key: Any) -> Any:
    if type(key) is not tuple:
        return key
    return float if key and key[0] is float else tuple(map(_without_floats, key))


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _operands(tensors: list[torch.Tensor]) -> str:
    named = [f"{dtype_name(one.dtype)}{list(one.shape)}" for one in tensors[:_MOST_OPERANDS] if not one.is_nested]
    return ", ".join([*named, "…"] if tensors[_MOST_OPERANDS:] else named)


def _dtype(tensors: list[torch.Tensor]) -> str:
    """Returns the first floating dtype of the call, or else its first dtype."""
    names = [dtype_name(one.dtype) for one in sorted(tensors, key=lambda one: not one.is_floating_point())]
    return names[0] if names and names[0] in DTYPES else NO_DTYPE


class Half:
    """Knows whether the forward or the backward half of a call still wants judging."""

    def __init__(self) -> None:
        self.is_settled, self._occurrences = False, 0

    def is_due(self) -> bool:
        """A call is judged at its first occurrence. If that settles nothing, the 2nd, 4th, 8th and so on follow."""
        self._occurrences += 1
        return not self.is_settled and not self._occurrences & (self._occurrences - 1)


class DistinctCall:
    """Stands for the calls of one source line that differ only in the contents of their tensors."""

    def __init__(self, call: TracedCall, lines: Lines, notes: Notes) -> None:
        self.op, self._notes = operator_name(call.path or f"torch.{call.name}"), notes
        self.forward, self.backward = Half(), Half()
        self._dtype, self._gaps = _dtype(call.tensors), set[tuple[Variant, Gap]]()
        self._errors: set[Status] = set()
        places = places_of(lines)
        self.key = _hashed((identity_of(places), call.key, torch.is_grad_enabled()))
        self._blank = JudgedCall(
            result=CaseResult("", Status.NOT_RUN),
            key=self.key,
            signature=_hashed(call.key),
            places=places,
            operands=_operands(call.tensors),
        )

    def result(self, variant: Variant, status: Status, **fields: Any) -> CaseResult:
        return CaseResult(f"{self.op}/{variant}/{self._dtype}/{line_of(self._blank.places)}", status, **fields)

    def note(self, result: CaseResult, **facts: Any) -> None:
        replace(self._blank, result=result, **facts).note(self._notes)

    def note_error(self, result: CaseResult, error: BaseException) -> None:
        """An error in a hook also ends the backward pass around it, and is noted only once."""
        if not hasattr(error, NOTED_AS) and result.status not in self._errors:
            self._errors.add(result.status)
            self.note(result)
        setattr(error, NOTED_AS, result.detail)

    def note_gap(self, variant: Variant, gap: Gap, detail: str = "", **facts: Any) -> None:
        if (variant, gap) not in self._gaps:
            self._gaps.add((variant, gap))
            self.note(self.result(variant, Status.DISPATCHED, detail=detail), gap=gap, **facts)


class DistinctCalls:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._by_key: dict[Any, DistinctCall] = {}
        self._by_rough_key: dict[Any, list[DistinctCall]] = {}

    def of(self, call: TracedCall, lines: Lines) -> DistinctCall | None:
        """Returns None once the process has made too many distinct calls."""
        key = (lines, call.key, torch.is_grad_enabled())
        if found := self._by_key.get(key):
            return found
        alike = self._by_rough_key.get(rough_key := _without_floats(key), [])
        if len(alike) >= _MOST_OF_OTHER_FLOATS:
            return alike[-1]
        if len(self._by_key) >= _MOST_CALLS:
            return None
        found = self._by_key[key] = DistinctCall(call, lines, self._notes)
        self._by_rough_key[rough_key] = [*alike, found]
        return found
