"""Holds the variables of the code under evaluation, and merges them where two paths meet again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ..parsing.program import Class, File
from .diagrams import Value, combine, spread
from .vague import UNKNOWN
from .values import Record, may_be_false, may_be_true, merge

Cells = dict[int, Value]


class Place(NamedTuple):
    cell: int
    fields: tuple[str, ...] = ()
    is_constant: bool = False


@dataclass
class Frame:
    file: File
    this: Place | None = None
    owner: Class | None = None
    names: dict[str, Place] = field(default_factory=dict)
    result_type: str = ""


def field_of(value: Value, name: str) -> Value:
    return spread(lambda leaf: leaf.get(name) if isinstance(leaf, Record) else UNKNOWN, value)


def _updated(whole: Value, fields: tuple[str, ...], value: Value) -> Value:
    if not fields:
        return value

    def update(leaf: Value) -> Value:
        if not isinstance(leaf, Record):
            return UNKNOWN
        return leaf.having(fields[0], _updated(leaf.get(fields[0]), fields[1:], value))

    return spread(update, whole)


def merge_cells(may_be_first: Value, first: Cells, may_be_second: Value, second: Cells) -> Cells:
    merged = {}
    for cell, value in first.items():
        if cell in second:
            other = second[cell]
            if value is other:
                merged[cell] = value
            else:
                merged[cell] = _merge_fields(may_be_first, value, may_be_second, other)
    return merged


def _merge_fields(may_be_first: Value, first: Value, may_be_second: Value, second: Value) -> Value:
    if isinstance(first, Record) and isinstance(second, Record) and first.kind is second.kind:
        fields = [(name, _merge_fields(may_be_first, v, may_be_second, second.get(name))) for name, v in first.fields]
        return Record(first.kind, tuple(fields))
    return merge(may_be_first, first, may_be_second, second)


class Memory:
    def __init__(self) -> None:
        self.cells: Cells = {}
        self._numbers = count()
        self._lost: set[int] = set()
        # This is true where the cast that `Narrowing` watches for has been made.
        self.has_cast = self.new(False)

    def new(self, value: Value, is_constant: bool = False) -> Place:
        place = Place(next(self._numbers), (), is_constant)
        self.cells[place.cell] = value
        return place

    def read(self, place: Place) -> Value:
        value = UNKNOWN if place.cell in self._lost else self.cells.get(place.cell, UNKNOWN)
        for name in place.fields:
            value = field_of(value, name)
        return value

    def write(self, place: Place | None, value: Value) -> None:
        if place and not place.is_constant:
            self.cells[place.cell] = _updated(self.cells.get(place.cell, UNKNOWN), place.fields, value)

    def lose(self, place: Place | None) -> None:
        """Forgets a variable that may change unseen from now on, as through a pointer."""
        if place and not place.is_constant:
            self._lost.add(place.cell)

    def branch(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        may_be_then, may_be_otherwise = combine(may_be_true, condition), combine(may_be_false, condition)
        if not may_be_then or not may_be_otherwise:
            return then() if may_be_then else otherwise()
        before = dict(self.cells)
        first = then()
        after_first, self.cells = self.cells, before
        second = otherwise()
        self.cells = merge_cells(may_be_then, after_first, may_be_otherwise, self.cells)
        return merge(may_be_then, first, may_be_otherwise, second)
