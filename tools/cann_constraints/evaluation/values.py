"""Defines the plain values of an evaluation, and C's operators on them. What is not certain is UNKNOWN."""

import operator
from dataclasses import dataclass

from ..parsing.program import Class
from . import terms
from .diagrams import Value, combine, select
from .terms import Kind, Term
from .vague import POSITIVE, UNKNOWN


@dataclass(frozen=True)
class Argument:
    """An Argument is a pointer that the kernel was given, and is not null. A list stands for its first member."""

    position: int
    is_list: bool = False


@dataclass(frozen=True)
class Copied:
    """A contiguous copy of an argument, with the same values."""

    position: int


@dataclass(frozen=True)
class Shape:
    position: int


@dataclass(frozen=True)
class Items:
    members: tuple[Value, ...]
    is_map: bool = False


@dataclass(frozen=True)
class Cursor:
    items: Items
    index: int


@dataclass(frozen=True)
class Record:
    kind: Class
    fields: tuple[tuple[str, Value], ...] = ()

    def get(self, name: str) -> Value:
        return dict(self.fields).get(name, UNKNOWN)

    def having(self, name: str, value: Value) -> "Record":
        return Record(self.kind, tuple({**dict(self.fields), name: value}.items()))


def _is_array(value: Value) -> bool:
    return isinstance(value, Term) and value.kind is Kind.ARRAY


def truth(value: Value) -> Value:
    if isinstance(value, int):
        return value != 0
    return True if value is POSITIVE or isinstance(value, Argument | Copied) or _is_array(value) else UNKNOWN


def may_be_true(value: Value) -> bool:
    return truth(value) is not False


def may_be_false(value: Value) -> bool:
    return truth(value) is not True


def logical_not(value: Value) -> Value:
    return UNKNOWN if truth(value) is UNKNOWN else not truth(value)


def join(first: Value, second: Value) -> Value:
    """Returns what is known of a value that is one of the two."""
    if first == second:
        return first
    return POSITIVE if all(v is POSITIVE or (isinstance(v, int) and v > 0) for v in (first, second)) else UNKNOWN


def merge(may_be_first: Value, first: Value, may_be_second: Value, second: Value) -> Value:
    if first is second:
        return first
    return select(may_be_first, select(may_be_second, combine(join, first, second), first), second)


_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_}


def _is_object(value: Value) -> bool:
    return value is POSITIVE or isinstance(value, Argument | Copied | Record) or _is_array(value)


def _binary(symbol: str, left: Value, right: Value) -> Value:
    if isinstance(left, Cursor) and isinstance(right, Cursor) and left.items == right.items:
        left, right = left.index, right.index
    elif symbol in _COMPARISONS and ((_is_object(left) and right == 0) or (left == 0 and _is_object(right))):
        left, right = int(left != 0), int(right != 0)
    if isinstance(left, Term) or isinstance(right, Term):
        return terms.apply(symbol, left, right)
    if not isinstance(left, int) or not isinstance(right, int):
        return UNKNOWN
    # Types are not followed, and a negative number wraps round where it meets an unsigned one.
    if min(left, right) < 0 and symbol not in ("==", "!="):
        return UNKNOWN
    if symbol in _COMPARISONS:
        return bool(_COMPARISONS[symbol](left, right))
    if symbol in _ARITHMETIC and (result := _ARITHMETIC[symbol](left, right)) >= 0:
        return int(result)
    return UNKNOWN


def binary(symbol: str, left: Value, right: Value) -> Value:
    return UNKNOWN if left is UNKNOWN or right is UNKNOWN else terms.settled(combine(_binary, symbol, left, right))
