"""Declares a written constraint, and has the checks that many of them share."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from npucompat.emulator.library.interface import kernel_signatures

FRACTAL_NZ = 29
A2_AND_A3 = ("910b", "A3")
EVERY_CHIP = (*A2_AND_A3, "310p", "910", "310b", "950")
# Versions of one kernel differ in these names.
_ALIASES = {"keyIn": "key", "realShift": "pseShift", "headNum": "numHeads", "blocktable": "blockTable"}


class Refused(Exception):
    """The text names the argument, and says what the kernel takes."""


class Call:
    """A Call has each argument as an attribute, without the ending "Optional".

    An empty tensor is None here, as is a parameter that this version of the kernel lacks.
    """

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.__dict__ = arguments

    def __getattr__(self, name: str) -> Any:
        return None

    def first(self, name: str) -> Any:
        """The first tensor of a list stands for the list."""
        given = getattr(self, name)
        return (given[0] if given else None) if type(given) is tuple else given

    def shape(self, name: str) -> tuple[int, ...]:
        found: tuple[int, ...] = self.first(name).shape
        return found

    def needs_rank(self, name: str, *ranks: int) -> None:
        if self.first(name) and len(self.shape(name)) not in ranks:
            taken = f"{ranks[0]} to {ranks[-1]}" if len(ranks) > 2 else " or ".join(map(str, ranks))
            raise Refused(f"{name} has {len(self.shape(name))} dimensions; it takes {taken}")

    def needs_shape(self, name: str, *shapes: Sequence[int]) -> None:
        if self.first(name) and self.shape(name) not in map(tuple, shapes):
            taken = ", ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
            raise Refused(f"{name} is {list(self.shape(name))}; it takes {taken}")

    def needs_dtype(self, name: str, *dtypes: str) -> None:
        if (tensor := self.first(name)) and tensor.dtype not in dtypes:
            raise Refused(f"{name} is {tensor.dtype}; it takes {', '.join(dtypes)}")

    def needs_axis(self, name: str, tensor: str) -> None:
        rank = len(self.shape(tensor))
        between(name, getattr(self, name), -rank, rank - 1)


def among(what: str, value: object, taken: Collection[object]) -> None:
    if value not in taken:
        raise Refused(f"{what} is {value}; it takes {', '.join(map(str, taken))}")


def between(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise Refused(f"{what} is {value}; it takes {least} to {most}")


def at_least(what: str, value: float, least: float) -> None:
    if value < least:
        raise Refused(f"{what} is {value}; it takes at least {least}")


def at_most(what: str, value: float, most: float) -> None:
    if value > most:
        raise Refused(f"{what} is {value}; it takes at most {most}")


def equal(what: str, value: int, other: str, wanted: int) -> None:
    if value != wanted:
        raise Refused(f"{what} is {value}; it takes {other}, {wanted}")


def multiple_of(what: str, value: int, factor: int) -> None:
    if value % factor:
        raise Refused(f"{what} is {value}; it takes a multiple of {factor}")


@functools.cache
def _names(kernel: str) -> list[str]:
    names = (one.name.removesuffix("Optional") for one in kernel_signatures()[kernel])
    return [_ALIASES.get(name, name) for name in names]


def _is_empty(argument: Any) -> bool:
    first = argument[0] if type(argument) is tuple and argument else argument
    return 0 in getattr(first, "shape", ())


class Written(NamedTuple):
    kernel: str
    check: Callable[[Call], None]
    source: str
    chips: Collection[str]
    since: tuple[int, ...]
    until: tuple[int, ...]

    def refusal(self, arguments: Sequence[Any]) -> str:
        # Many kernels return early for an empty operand, and their operands come first.
        if arguments[0] in (None, ()) or any(map(_is_empty, arguments[:3])):
            return ""
        given = zip(_names(self.kernel), arguments, strict=True)
        try:
            self.check(Call({name: argument for name, argument in given if not _is_empty(argument)}))
        except Refused as refused:
            return str(refused)
        return ""


WRITTEN: list[Written] = []


def constraint(
    kernels: str,
    source: str,
    chips: Collection[str] = A2_AND_A3,
    since: tuple[int, int] = (8, 5),
    until: tuple[int, int] = (9, 2),
) -> Callable[[Callable[[Call], None]], Callable[[Call], None]]:
    """`kernels` is a pattern for their names after "aclnn". `until` is the last series of releases with the check."""

    def declare(check: Callable[[Call], None]) -> Callable[[Call], None]:
        matches = filter(re.compile(f"aclnn(?:{kernels})").fullmatch, kernel_signatures())
        WRITTEN.extend(Written(kernel, check, source, chips, since, until) for kernel in matches)
        return check

    return declare
