"""Takes a case's traits apart into the single features that a condition can name."""

import functools
import re
from collections.abc import Iterator
from enum import IntEnum, auto

from npucompat.model.formats import is_private
from npucompat.model.traits import Alteration, Argument, Traits

_HIGHEST_USUAL_RANK = 5
_WHOLE_NUMBERS = re.compile(r"[\d\s,()\[\]]+")
_OF_FIRST_TENSOR = ("strided", "offset", "transposed", "channels_last")
_SHOWN_BY_TENSORS = (Alteration.NONE, Alteration.LAYOUT, Alteration.FORMAT, Alteration.NEW_GRADIENT)


class Aspect(IntEnum):
    """Where two aspects explain the same cases, the earlier one is named."""

    VARIANT = auto()
    LAYOUT = auto()
    # These say which tensor has the layout. A kernel may take it for its weight, and not for its input.
    FIRST_LAYOUT = auto()
    LATER_LAYOUT = auto()
    OUT = auto()
    TENSOR = auto()
    RANK = auto()
    ALTERATION = auto()
    VALUES = auto()
    DTYPE = auto()
    ARGUMENT = auto()
    # Only a condition has this, where it is shorter to name the dtypes that are not meant.
    OTHER_DTYPE = auto()


Feature = tuple[Aspect, str]
PLACED_LAYOUTS = Aspect.FIRST_LAYOUT, Aspect.LATER_LAYOUT


def as_written(argument: Argument) -> str:
    return f"{argument.name}={argument.source}" if argument.name else argument.source


def _of_argument(argument: Argument, is_first: bool, is_altered: bool) -> Iterator[Feature]:
    if not argument.tensors:
        # Sizes and dims tell a reader nothing without their name. Every call on a device has a `device`.
        if argument.source != "device" and (argument.name or not _WHOLE_NUMBERS.fullmatch(argument.source)):
            yield Aspect.ARGUMENT, as_written(argument)
        return
    tensor = argument.tensors[0]
    if argument.name:
        yield Aspect.ARGUMENT, f"{argument.name}="
    if is_private(tensor.npu_format):
        yield Aspect.TENSOR, "private-format"
    if 0 in tensor.shape:
        yield Aspect.TENSOR, "empty"
    if not tensor.shape:
        yield Aspect.TENSOR, "0d"
    if len(tensor.shape) > _HIGHEST_USUAL_RANK:
        yield Aspect.RANK, str(len(tensor.shape))
    if tensor.host:
        yield Aspect.TENSOR, "cpu"
    if tensor.dtype and (not is_first or is_altered):
        yield Aspect.TENSOR, tensor.dtype


def _of_layouts(traits: Traits) -> Iterator[Feature]:
    if traits.layout in _OF_FIRST_TENSOR:
        yield Aspect.FIRST_LAYOUT, traits.layout
    for index, tensor in enumerate(traits.tensors):
        if tensor.layout:
            yield Aspect.LAYOUT, tensor.layout
            yield Aspect.LATER_LAYOUT if index else Aspect.FIRST_LAYOUT, tensor.layout


@functools.cache
def features_of(traits: Traits) -> tuple[Feature, ...]:
    """Returns all features but the variant and the dtype, which a case has through its cell."""
    named = (Aspect.LAYOUT, traits.layout), (Aspect.OUT, traits.out), (Aspect.VALUES, traits.values)
    features = [feature for feature in named if feature[1]]
    if traits.alteration not in _SHOWN_BY_TENSORS:
        features.append((Aspect.ALTERATION, traits.alteration.value))
    for index, argument in enumerate(traits.arguments):
        features += _of_argument(argument, index == 0, bool(traits.alteration))
    return (*features, *_of_layouts(traits))
