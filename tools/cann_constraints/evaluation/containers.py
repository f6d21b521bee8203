"""Evaluates the methods of the C++ standard library's containers."""

from functools import partial

from . import terms
from .diagrams import Value, combine, leaves, spread
from .terms import Term
from .vague import UNKNOWN
from .values import Argument, Cursor, Items, binary, may_be_false, may_be_true, merge

READERS = ("begin", "cbegin", "end", "cend", "empty", "size", "find", "count", "at")


def _key(items: Items, member: Value) -> Value:
    return member_at(member, 0) if items.is_map else member


def _find(items: Items, wanted: Value) -> Value:
    found: Value = Cursor(items, len(items.members))
    for index in reversed(range(len(items.members))):
        same = binary("==", _key(items, items.members[index]), wanted)
        found = merge(combine(may_be_true, same), Cursor(items, index), combine(may_be_false, same), found)
    return found


def find_between(start: Value, end: Value, wanted: Value) -> Value:
    def find(leaf: Value) -> Value:
        if isinstance(leaf, Cursor) and leaf.index == 0 and Cursor(leaf.items, len(leaf.items.members)) in leaves(end):
            return _find(leaf.items, wanted)
        return UNKNOWN

    return spread(find, start)


def pointed_at(value: Value) -> Value:
    return spread(
        lambda leaf: member_at(Items(leaf.items.members), leaf.index) if isinstance(leaf, Cursor) else leaf, value
    )


def member_at(container: Value, index: Value) -> Value:
    def member(whole: Value, at: Value) -> Value:
        if isinstance(whole, Argument) and whole.is_list and at == 0:
            return Argument(whole.position)
        if isinstance(whole, Items) and whole.is_map:
            return member_at(pointed_at(_find(whole, at)), 1)
        if isinstance(whole, Items) and isinstance(at, int) and 0 <= at < len(whole.members):
            return whole.members[at]
        return UNKNOWN

    def members(whole: Value) -> Value:
        if isinstance(whole, Term):
            return terms.item(whole, index)
        return spread(partial(member, whole), index) if isinstance(whole, Argument | Items) else UNKNOWN

    return spread(members, container)


def ask(items: Items, method: str, arguments: list[Value]) -> Value:
    end = Cursor(items, len(items.members))
    match method, arguments:
        case "begin" | "cbegin", []:
            return Cursor(items, 0)
        case "end" | "cend", []:
            return end
        case "empty", []:
            return not items.members
        case "find", [wanted]:
            return _find(items, wanted)
        case "count", [wanted]:
            return binary("!=", _find(items, wanted), end)
        case "at", [index]:
            return member_at(items, index)
    return UNKNOWN
