"""Takes a case's traits apart into the single features that a condition can name."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

from npucompat.analysis.explain.parameters import parameters_of
from npucompat.analysis.use import HIGHEST_USUAL_RANK
from npucompat.model.formats import is_private
from npucompat.model.traits import DTYPE_GAP, Alteration, Argument, Operand, Traits
from npucompat.suite.arguments.signatures import REQUIRED, Parameter

ANY_TENSOR = ""
LARGE = 2**14
_OF_FIRST_TENSOR = ("strided", "offset", "transposed", "channels_last", "overlap")
# The other alterations show in the arguments themselves.
NAMED_ALTERATIONS = frozenset({
    Alteration.GRAD_OUTPUT, Alteration.ONE_GRADIENT, Alteration.SECOND_DERIVATIVE, Alteration.THROUGH_IN_PLACE,
    Alteration.FIRST_OUTPUT, Alteration.MIXED_DTYPES, Alteration.INDICES, Alteration.SECOND_CARD, Alteration.UNALIGNED,
})  # fmt: skip
_NUMBER = re.compile(r"-?(\d[\d.e+-]*j?|inf|nan)")


class Aspect(IntEnum):
    """Where two aspects explain the same cases equally briefly, the earlier one is named."""

    VARIANT = auto()
    DTYPE = auto()
    OUT = auto()
    LAYOUT = auto()
    VALUES = auto()
    ARGUMENT = auto()
    # The argument differs from its default, which is the feature's value.
    CHANGED = auto()
    TENSOR = auto()
    ALTERATION = auto()
    TENSOR_DTYPE = auto()
    ARGUMENT_KIND = auto()
    RANK = auto()


class Feature(NamedTuple):
    aspect: Aspect
    # This names the parameter that it is about, if there is one.
    subject: str
    value: str


def _default(parameter: Parameter) -> str:
    """Returns the default as Python. It is empty if there is none, or if it is not known."""
    default = parameter.default
    if default is REQUIRED:
        return ""
    if type(default) is tuple and len(set(default)) < 2:
        default = default[0] if default else None
    return repr(default)


def _is_default(source: str, default: str) -> bool:
    """One number stands for a list of it."""
    return set(source.strip("()[],").split(", ")) == {default}


def _tensor_facts(tensor: Operand) -> Iterator[tuple[Aspect, str]]:
    shape = tensor.shape
    flags = {
        "private-format": is_private(tensor.npu_format),
        "empty": 0 in shape,
        "0d": not shape,
        "cpu": tensor.host,
        "alias": tensor.alias_of is not None,
        "size-one": 1 in shape,
        "one-row-or-column": len(shape) > 1 and 1 in shape[-2:],
        "large": math.prod(shape) >= LARGE,
        "high-rank": len(shape) > HIGHEST_USUAL_RANK,
    }
    yield from ((Aspect.TENSOR, flag) for flag, holds in flags.items() if holds)
    if tensor.layout:
        yield Aspect.LAYOUT, tensor.layout
    if tensor.dtype:
        yield Aspect.TENSOR_DTYPE, tensor.dtype


def _of_tensors(name: str, tensors: tuple[Operand, ...]) -> Iterator[Feature]:
    for tensor in tensors:
        for aspect, value in _tensor_facts(tensor):
            yield from (Feature(aspect, name, value), Feature(aspect, ANY_TENSOR, value))
    yield Feature(Aspect.ARGUMENT_KIND, name, "tensor")
    if len(tensors) == 1 and tensors[0].shape:
        yield Feature(Aspect.RANK, name, str(len(tensors[0].shape)))


def _of_argument(argument: Argument, parameter: Parameter) -> Iterator[Feature]:
    name, source, default = parameter.name, argument.source, _default(parameter)
    if (default or argument.name) and not _is_default(source, default or "None"):
        yield Feature(Aspect.CHANGED, name, default or "None")
    if argument.tensors:
        yield from _of_tensors(name, argument.tensors)
    # These two stand for the case's own device and dtype.
    elif source != "device" and DTYPE_GAP not in source:
        yield Feature(Aspect.ARGUMENT, name, source)
        if _NUMBER.fullmatch(source):
            yield Feature(Aspect.ARGUMENT_KIND, name, "number")
            kinds = {"negative": source[0] == "-", "fraction": bool(re.search(r"\.\d*[1-9]|e-", source))}
            yield from (Feature(Aspect.ARGUMENT_KIND, name, kind) for kind, holds in kinds.items() if holds)


def _of_sizes(bound: list[tuple[Argument, Parameter]]) -> Iterator[Feature]:
    """Compares the first tensor's sizes with the other arguments."""
    shapes = {parameter.name: one.tensors[0].shape for one, parameter in bound if len(one.tensors) == 1}
    if not shapes:
        return
    (first, shape), *others = shapes.items()
    for name, own in others:
        sizes = itertools.zip_longest(shape[::-1], own[::-1], fillvalue=0)
        if own != shape and all(size <= 1 or size == other for size, other in sizes) and len(own) >= len(shape):
            yield Feature(Aspect.TENSOR, first, "broadcast")
        if shape and own and own[-1] > shape[-1]:
            yield Feature(Aspect.TENSOR, name, "longer-rows")
    for argument, parameter in bound:
        dims = re.findall(r"-?\d+", argument.source) if parameter.name == "dim" else ()
        if any(-len(shape) <= int(dim) < len(shape) and shape[int(dim)] == 1 for dim in dims):
            yield Feature(Aspect.TENSOR, first, "one-along-dim")


def _of_layout(layout: str, names: list[str]) -> Iterator[Feature]:
    """`names` are the parameters that hold tensors."""
    if layout == "rest-transposed":
        yield from (Feature(Aspect.LAYOUT, name, "transposed") for name in (*names[1:2], ANY_TENSOR))
        return
    yield Feature(Aspect.LAYOUT, ANY_TENSOR, layout)
    if layout in _OF_FIRST_TENSOR and names:
        yield Feature(Aspect.LAYOUT, names[0], layout)


@functools.lru_cache(maxsize=2**12)
def features_of(op: str, traits: Traits) -> tuple[Feature, ...]:
    """Returns all features but the variant and the dtype, which a case has through its cell."""
    bound = list(zip(traits.arguments, parameters_of(op, traits), strict=True))
    features = [feature for argument, parameter in bound for feature in _of_argument(argument, parameter)]
    features += _of_sizes(bound)
    if traits.layout:
        features += _of_layout(traits.layout, [parameter.name for argument, parameter in bound if argument.tensors])
    alteration = traits.alteration.value if traits.alteration in NAMED_ALTERATIONS else ""
    whole = (Aspect.OUT, traits.out), (Aspect.VALUES, traits.values), (Aspect.ALTERATION, alteration)
    return *features, *(Feature(aspect, "", value) for aspect, value in whole if value)
