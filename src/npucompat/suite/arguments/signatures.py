"""The parameters of an operator's overloads, and how a declared call binds to them."""

import ast
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.suite.cases import Constant, Dtype, Operator, Placeholder, Sample, Scalar, Tensor
from npucompat.suite.functions import candidates

TABLE = Path(__file__).with_name("parameters.txt")
_HOME = re.compile(r"^(torch_npu|torch(\.Tensor|\.nn\.functional|\._C\._nn)?)\.")
REQUIRED = inspect.Parameter.empty
NUMBERS = (bool, int, float, complex, Scalar)
# The values that each type of a schema takes. torch_npu declares its dtypes as int.
_TAKES: dict[str, tuple[type, ...]] = {
    "Tensor": (Tensor,),
    "Scalar": NUMBERS,
    "float": NUMBERS,
    "int": (int, Scalar, Dtype, Constant),
    "bool": (bool,),
    "str": (str,),
    "ScalarType": (Dtype, Constant),
    "MemoryFormat": (Constant,),
    "Layout": (Constant,),
    "Device": (Placeholder, str),
}


class Parameter(NamedTuple):
    name: str
    # The type of its value, or of each element of a list. A function that is written in Python takes "any".
    kind: str
    default: Any = REQUIRED
    keyword_only: bool = False
    takes_none: bool = False
    # None for a single value. For a list, it is the length that one number is repeated to, or else 0.
    length: int | None = None

    def takes(self, value: Any, strictly: bool = False) -> bool:
        """`strictly` refuses one number in the place of a list."""
        if self.kind == "any" or value is None:
            return self.kind == "any" or self.takes_none
        is_list = type(value) in (tuple, list)
        if is_list != (self.length is not None) and (is_list or strictly or self.kind != "int"):
            return False
        # A list of indices has None for each dimension that is taken whole.
        items = [item for item in value if item is not None or self.kind != "Tensor"] if is_list else [value]
        return all(type(item) in _TAKES.get(self.kind, ()) for item in items)


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    has_out: bool = False

    def given(self, sample: Sample) -> dict[Parameter, Any] | None:
        """Returns the call's arguments by parameter, whatever their types. None means that they do not fit."""
        positional = [one for one in self.parameters if not one.keyword_only]
        by_name = {one.name: one for one in self.parameters}
        if "self" in by_name:
            by_name.setdefault("input", by_name["self"])
        if len(sample.args) > len(positional) or not sample.kwargs.keys() <= by_name.keys():
            return None
        found = dict(zip(positional, sample.args, strict=False))
        found |= {by_name[name]: value for name, value in sample.kwargs.items()}
        is_whole = all(one in found for one in self.parameters if one.default is REQUIRED)
        return found if is_whole and len(found) == len(sample.args) + len(sample.kwargs) else None

    def takes(self, sample: Sample, strictly: bool = False) -> bool:
        given = self.given(sample)
        return given is not None and all(parameter.takes(value, strictly) for parameter, value in given.items())

    def with_argument(self, sample: Sample, parameter: Parameter, value: Any) -> Sample:
        position = self.parameters.index(parameter)
        if position < len(sample.args):
            return replace(sample, args=(*sample.args[:position], value, *sample.args[position + 1 :]))
        name = "input" if parameter.name == "self" else parameter.name
        return replace(sample, kwargs={**sample.kwargs, name: value})


def _default(text: str) -> Any:
    value = ast.literal_eval(text)
    return tuple(value) if isinstance(value, list) else value


@functools.cache
def _parsed(line: str) -> Signature:
    words, parameters = line.split(), []
    for position, word in enumerate(words):
        if found := re.fullmatch(r"(\w+):(\w+)(?:\[(\d*)\])?(\?)?(?:=(.*))?", word):
            name, kind, length, optional, text = found.groups()
            default = REQUIRED if text is None else _default(text)
            size = None if length is None else int(length or 0)
            takes_none = bool(optional) or default is None
            parameters.append(Parameter(name, kind, default, "*" in words[:position], takes_none, size))
    return Signature(tuple(parameters), "out" in words)


@functools.cache
def _lines_by_path() -> dict[str, list[str]]:
    found = defaultdict(list)
    for line in TABLE.read_text().splitlines():
        paths, _, parameters = line.partition(" ")
        for path in paths.split(","):
            found[path].append(parameters)
    return dict(found)


@functools.cache
def overloads_of(path: str) -> list[Signature]:
    """Only the functions of torch and torch_npu have any."""
    return list(map(_parsed, _lines_by_path().get(path, ())))


def function_of(operator: Operator, variant: Variant) -> tuple[str, list[Signature]]:
    """Returns the name and the overloads of what this variant calls. Only torch and torch_npu are known."""
    for path in candidates(operator, variant):
        if overloads := overloads_of(path):
            return _HOME.sub("", path), overloads
    return "", []


def signature_of(function: Callable[..., Any]) -> Signature:
    """Reads the parameters of a formula or a reference."""
    try:
        own = inspect.signature(function).parameters.values()
    except ValueError:
        # numpy's compiled functions have no signature.
        return Signature(())
    return Signature(
        tuple(
            Parameter(one.name, "any", _plain(one.default), one.kind is one.KEYWORD_ONLY)
            for one in own
            if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        )
    )


def _plain(default: Any) -> Any:
    return default if default is REQUIRED or type(default) in (bool, str) else None
