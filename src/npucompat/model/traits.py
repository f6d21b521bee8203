"""Defines the stored traits of a case's call. Reports explain a failure by these, and never by the case's id."""

from msgspec import Struct
from msgspec.structs import replace

from npucompat.model.facts import Text

# This stands for the case's dtype in Python source, so that one text serves every dtype.
DTYPE_GAP = "<dtype>"
# These name two traits apart from the keywords of a call.
LAYOUT, VALUES = "<layout>", "<values>"


class Alteration(Text):
    """Names the one respect in which a derived call differs from a declared one."""

    NONE = ""
    # These calls have the result of the declared one.
    LAYOUT = "layout"
    FORMAT = "format"
    ONE_GRADIENT = "one-gradient"
    NEW_GRADIENT = "new-gradient"
    GRAD_OUTPUT = "grad-output"
    SECOND_DERIVATIVE = "second-derivative"
    THROUGH_IN_PLACE = "through-in-place"
    FIRST_OUTPUT = "first-output"
    SECOND_CARD = "second-card"
    # For the rest, only the CPU can say whether the call is valid, and what it gives.
    EMPTY = "empty"
    SIZE_ONE = "size-one"
    UNALIGNED = "unaligned"
    FEWER_DIMS = "fewer-dims"
    MORE_DIMS = "more-dims"
    OTHER_SIZE = "other-size"
    OTHER_RANK = "other-rank"
    NEGATIVE_DIM = "negative-dim"
    NUMBER = "number"
    LENGTH = "length"
    OPTION = "option"
    SCALAR_TYPE = "scalar-type"
    ARGUMENT = "argument"
    MIXED_DTYPES = "mixed-dtypes"
    OTHER_DTYPE = "other-dtype"
    ON_THE_CPU = "on-the-cpu"
    ALIAS = "alias"
    LEFT_OUT = "left-out"
    INDICES = "indices"

    @property
    def is_blind(self) -> bool:
        """Tells whether the call may have become another one, or an invalid one."""
        return self not in _SAME_CALL


_SAME_CALL = frozenset({
    Alteration.NONE, Alteration.LAYOUT, Alteration.FORMAT, Alteration.ONE_GRADIENT, Alteration.NEW_GRADIENT,
    Alteration.GRAD_OUTPUT, Alteration.SECOND_DERIVATIVE, Alteration.THROUGH_IN_PLACE, Alteration.FIRST_OUTPUT,
    Alteration.SECOND_CARD,
})  # fmt: skip


class Operand(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes a tensor that is passed to the call."""

    shape: tuple[int, ...]
    # It is empty for the dtype of the case.
    dtype: str = ""
    npu_format: int | None = None
    # It stays on the CPU.
    host: bool = False
    # This tensor alone has this layout, or is such a view.
    layout: str = ""
    # It lies in the memory of the call's tensor with this index.
    alias_of: int | None = None
    # A backward case asks for its gradient, if it is floating.
    grad: bool = True


class Argument(Struct, frozen=True, omit_defaults=True, gc=False):
    # This is the argument as Python, with the names that `tensor_names` gives to the call's tensors.
    source: str
    # It is empty for a positional argument.
    name: str = ""
    tensors: tuple[Operand, ...] = ()


class Traits(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """An empty text means ordinary values, contiguous inputs, or no `out=`. A user's test has no traits at all."""

    arguments: tuple[Argument, ...] = ()
    # The tensors hold this class of edge values.
    values: str = ""
    # This tells how the inputs lie in memory.
    layout: str = ""
    # This tells how the tensor for `out=` is prepared.
    out: str = ""
    # They were read from the id in an old file, which does not tell a vector's length from a number.
    guessed: bool = False
    alteration: Alteration = Alteration.NONE

    @property
    def tensors(self) -> list[Operand]:
        return [tensor for argument in self.arguments for tensor in argument.tensors]

    @property
    def removable(self) -> list[str]:
        """Names what a call could be made without: its keywords that hold no tensor, its layout and its values."""
        keywords = [one.name for one in self.arguments if one.name and not (one.tensors or one.source == "device")]
        return keywords + [name for name, value in ((LAYOUT, self.layout), (VALUES, self.values)) if value]

    def without(self, trait: str) -> "Traits":
        if trait in (LAYOUT, VALUES):
            return replace(self, layout="") if trait == LAYOUT else replace(self, values="")
        return replace(self, arguments=tuple(one for one in self.arguments if one.name != trait))


NO_TRAITS = Traits()


def tensor_names(count: int) -> list[str]:
    return list("xyz"[:count]) if count <= 3 else [f"x{index}" for index in range(count)]
