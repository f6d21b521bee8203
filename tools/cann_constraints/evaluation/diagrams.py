"""Holds values that depend on a call's arguments as decision diagrams, so one evaluation covers every call."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache

# A Choice, or a plain value. A condition is a Value whose plain values are True and False.
Value = Hashable
_MOST_CHOICES = 60_000


class Overgrown(Exception):
    """Too many diagrams were made since they were last forgotten."""


class Choice:
    """A Choice has a value for each state of a variable. Equal diagrams are one object. Lower variables are first."""

    __slots__ = ("options", "variable")

    def __init__(self, variable: int, options: tuple[Value, ...]) -> None:
        self.variable, self.options = variable, options


@cache
def _shared(variable: int, options: tuple[Value, ...]) -> Choice:
    if _shared.cache_info().currsize > _MOST_CHOICES:
        raise Overgrown
    return Choice(variable, options)


def choice(variable: int, options: Iterable[Value]) -> Value:
    options = tuple(options)
    return options[0] if options.count(options[0]) == len(options) else _shared(variable, options)


def _split(values: tuple[Value, ...]) -> tuple[int, Iterable[tuple[Value, ...]]] | None:
    top = None
    for value in values:
        if type(value) is Choice and (top is None or value.variable < top.variable):
            top = value
    if top is None:
        return None
    variable, width = top.variable, len(top.options)
    columns = [v.options if type(v) is Choice and v.variable == variable else (v,) * width for v in values]
    return variable, zip(*columns, strict=True)


@cache
def combine(function: Callable[..., Value], *values: Value) -> Value:
    """Applies a function of plain values, which gives a plain value."""
    if split := _split(values):
        return choice(split[0], [combine(function, *row) for row in split[1]])
    return function(*values)


@cache
def select(condition: Value, then: Value, otherwise: Value) -> Value:
    if type(condition) is not Choice:
        return then if condition else otherwise
    if then is otherwise:
        return then
    split = _split((condition, then, otherwise))
    assert split
    return choice(split[0], [select(*row) for row in split[1]])


def both(first: Value, second: Value) -> Value:
    return select(first, second, False) if type(second) is Choice else second and first


def either(first: Value, second: Value) -> Value:
    return select(first, True, second) if type(second) is Choice else second or first


def negation(condition: Value) -> Value:
    return select(condition, False, True)


@cache
def leaves(value: Value) -> tuple[Value, ...]:
    if type(value) is not Choice:
        return (value,)
    return tuple(dict.fromkeys(leaf for option in value.options for leaf in leaves(option)))


def fixed(condition: Value, variable: int, state: int) -> Value:
    """Sets a variable to one state. The variable must come before all others in the diagram."""
    return condition.options[state] if isinstance(condition, Choice) and condition.variable == variable else condition


def _same(first: Value, second: Value) -> bool:
    return first == second


def where(value: Value, leaf: Value) -> Value:
    return combine(_same, value, leaf)


def spread(function: Callable[[Value], Value], value: Value) -> Value:
    """Applies a function of one plain value, which may give a diagram."""
    first, *others = leaves(value)
    result = function(first)
    for leaf in others:
        result = select(where(value, leaf), function(leaf), result)
    return result


@cache
def for_some(condition: Value, variables: range | frozenset[int]) -> Value:
    """Returns a condition that holds wherever some state of these variables makes `condition` true."""
    if type(condition) is not Choice:
        return condition
    options = [for_some(option, variables) for option in condition.options]
    if condition.variable not in variables:
        return choice(condition.variable, options)
    result: Value = False
    for option in dict.fromkeys(options):
        result = either(result, option)
    return result


def forget() -> None:
    """Frees memory. Diagrams from before must not meet later ones."""
    for function in (_shared, combine, select, leaves, for_some):
        function.cache_clear()
