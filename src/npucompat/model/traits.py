"""Defines the stored traits of a case's call. Reports explain a failure by these, and never by the case's id."""

from msgspec import Struct

# This stands for the case's dtype in Python source, so that one text serves every dtype.
DTYPE_GAP = "<dtype>"


class Operand(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes a tensor that is passed to the call."""

    shape: tuple[int, ...]
    # It is empty for the dtype of the case.
    dtype: str = ""
    npu_format: int | None = None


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

    @property
    def tensors(self) -> list[Operand]:
        return [tensor for argument in self.arguments for tensor in argument.tensors]


NO_TRAITS = Traits()


def tensor_names(count: int) -> list[str]:
    return list("xyz"[:count]) if count <= 3 else [f"x{index}" for index in range(count)]
