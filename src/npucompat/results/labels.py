"""Reads the traits of a case from its id, which is all that the files of earlier releases have of them."""

import functools
import re

from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.model.traits import DTYPE_GAP, NO_TRAITS, Argument, Operand, Traits, tensor_names

_LABEL = re.compile(r"(?:vendor:)?(.*?)(?:@([a-z-]+))?(?:(?<!\de)\+[0-9a-f]+)?((?:/[\w-]+)*)", re.DOTALL)
_TENSOR = re.compile(r"(0d|\d+(?:x\d+)*)(?:\.(?!format)([a-z]+\d+|bool))?(?:\.format(-?\d+))?")
_LITERAL = re.compile(r"-?(inf|nan|\d+\.?\d*(e[-+]?\d+)?)|True|False|None|\.\.\.")
# A label has einsum's equation without its ">".
_EQUATION = re.compile(r"([a-z.,]+)-([a-z.]*),")
_CONSTANTS = ("channels_last", "channels_last_3d", "contiguous_format", "preserve_format", *DTYPES)


def _item(text: str, may_be_vector: bool) -> Operand | str:
    """A bare number may be a setting, or the length of a vector."""
    if (match := _TENSOR.fullmatch(text)) and (may_be_vector or not text.isdecimal()):
        shape = () if match[1] == "0d" else tuple(map(int, match[1].split("x")))
        return Operand(shape, match[2] or "", int(match[3]) if match[3] else None)
    if text in _CONSTANTS or text == "same":
        return f"torch.{text.replace('same', DTYPE_GAP)}"
    return text if _LITERAL.fullmatch(text) else repr(text)


@functools.cache
def _arguments(text: str) -> tuple[Argument, ...]:
    arguments = []
    if equation := _EQUATION.match(text):
        arguments.append(Argument(repr("{}->{}".format(*equation.groups()))))
        text = text[equation.end() :]
    parsed = []
    for index, argument in enumerate(text.split(",") if text not in ("", "-") else ()):
        name, _, value = argument.rpartition("=")
        parsed.append((name, [_item(item, not (index or name)) for item in value.split(":")]))
    names = iter(tensor_names(sum(isinstance(item, Operand) for _, items in parsed for item in items)))
    for name, items in parsed:
        source = ", ".join(item if isinstance(item, str) else next(names) for item in items)
        tensors = tuple(item for item in items if isinstance(item, Operand))
        arguments.append(Argument(f"({source})" if items[1:] else source, name, tensors))
    return tuple(arguments)


@functools.cache
def _traits_in(label: str, has_out: bool) -> Traits:
    match = _LABEL.fullmatch(label)
    assert match, "every part of the pattern is optional"
    arguments, values, endings = match.groups("")
    layouts = endings.split("/")[1:]
    out = layouts.pop() if has_out and layouts else ""
    return Traits(_arguments(arguments), values, "/".join(layouts), out, guessed=True)


def traits_of_old_case(case: CaseResult) -> Traits:
    _, variant, dtype, label = case.id.split("/", 3)
    return NO_TRAITS if dtype == NO_DTYPE else _traits_in(label, variant == "out")
