"""What a case's id tells of its call. The id is all that results of every release, and of workloads, have in common."""

import functools
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

TENSOR = re.compile(r"(0d|\d+(?:x\d+)*)(?:\.([a-z]+\d+|bool)(?<!format\d)(?<!format\d\d))?(?:\.format(-?\d+))?")
_LABEL = re.compile(r"(?:vendor:)?(.*?)(?:@([a-z-]+))?(?:(?<!\de)\+([0-9a-f]+))?((?:/[\w-]+)*)", re.DOTALL)
# einsum's, without its ">".
_EQUATION = re.compile(r"([a-z.,]+)-([a-z.]*),")
_PLAIN_FORMATS = (None, "-1", "0", "2")
_HIGHEST_USUAL_RANK = 5


class Aspect(IntEnum):
    """Where two aspects explain the same cases, the earlier one is named."""

    VARIANT = 0
    LAYOUT = 1
    # How `out=` is prepared.
    TARGET = 2
    TENSOR = 3
    RANK = 4
    VALUES = 5
    DTYPE = 6
    ARGUMENT = 7
    # Only in a condition, where that is shorter: the dtypes that it is not in.
    OTHER_DTYPE = 8


Trait = tuple[Aspect, str]


class Label(NamedTuple):
    """The last part of an id."""

    arguments: str
    values: str
    # Tells calls with equal arguments apart.
    twin: str
    layout: str
    target: str


@functools.cache
def label_of(text: str, is_out: bool) -> Label:
    match = _LABEL.fullmatch(text)
    assert match
    arguments, values, twin, rest = match.groups("")
    endings = rest.split("/")[1:]
    target = endings.pop() if is_out and endings else ""
    return Label("" if arguments == "-" else arguments, values, twin, "/".join(endings), target)


@functools.cache
def _of_argument(argument: str, is_first: bool) -> tuple[Trait, ...]:
    return tuple(_read_argument(argument, is_first))


def _read_argument(argument: str, is_first: bool) -> Iterator[Trait]:
    name, _, value = argument.rpartition("=")
    tensor = TENSOR.fullmatch(value.partition(":")[0])
    # A bare number may be a setting or the length of a vector.
    if not tensor or (tensor[0].isdecimal() and (name or not is_first)):
        if name or not tensor:
            yield Aspect.ARGUMENT, argument
        return
    sizes = tensor[1].split("x")
    if name:
        yield Aspect.ARGUMENT, f"{name}="
    if tensor[3] not in _PLAIN_FORMATS:
        yield Aspect.TENSOR, "private-format"
    if "0" in sizes or sizes == ["0d"]:
        yield Aspect.TENSOR, "empty" if "0" in sizes else "0d"
    if len(sizes) > _HIGHEST_USUAL_RANK:
        yield Aspect.RANK, str(len(sizes))
    if tensor[2] and not is_first:
        yield Aspect.TENSOR, tensor[2]


@functools.cache
def traits_of(text: str, is_out: bool) -> tuple[Trait, ...]:
    """Those of a label. The variant and the dtype are traits too."""
    label = label_of(text, is_out)
    named = (Aspect.LAYOUT, label.layout), (Aspect.TARGET, label.target), (Aspect.VALUES, label.values)
    found = [trait for trait in named if trait[1]]
    arguments = label.arguments
    if equation := _EQUATION.match(arguments):
        found.append((Aspect.ARGUMENT, "{}->{}".format(*equation.groups())))
        arguments = arguments[equation.end() :]
    for place, argument in enumerate(arguments.split(",") if arguments else ()):
        found += _of_argument(argument, not place)
    return tuple(found)
