"""Tells ordinary use from rare use. A case is ordinary unless one of the reasons here makes it rare."""

import functools
import re
from collections.abc import Iterable, Sequence

from npucompat.analysis.explain.parameters import parameters_of
from npucompat.model.facts import WORKS, Text, Variant
from npucompat.model.formats import is_private
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult, CellKey
from npucompat.model.traits import Alteration, Operand, Traits

# Models compute in the first three, index with the next two, and mask with bool. A user's test has no dtype.
USUAL_DTYPES = frozenset({"float32", "float16", "bfloat16", "int64", "int32", "bool", NO_DTYPE})
HIGHEST_USUAL_RANK = 5
# Attention masks its scores with -inf.
_USUAL_VALUES = ("", "masked")
_RARE_LAYOUTS = frozenset({"overlap", "negative", "conjugate"})
_RARE_OUT = frozenset({"reshaped", "flat", "wider", "refused", "other-dtype", "private-format"})
_RARE_ALTERATIONS = frozenset({
    Alteration.EMPTY, Alteration.FORMAT, Alteration.NUMBER, Alteration.LENGTH, Alteration.OPTION,
    Alteration.SCALAR_TYPE, Alteration.OTHER_DTYPE, Alteration.SECOND_DERIVATIVE, Alteration.SECOND_CARD,
})  # fmt: skip
# This finds NaN, +inf, complex numbers, numbers that are very large or very small, and rare dtypes.
_RARE_SOURCE = re.compile(
    r"\bnan\b|(?<!-)\binf\b|\dj\b|(?<![\d.])\d{10}|\de\+|\de-(?:1[3-9]|[2-9]\d|\d{3})|torch\.(?:float64|complex|int16)"
)
_NUMBERS = ("Scalar", "float")
_ORDERS = ("p", "ord")


class Use(Text):
    """Names the ways of using an operator. Each has a mark of its own."""

    CALL = "call"
    OUT = "out"
    INPLACE = "inplace"
    BACKWARD = "backward"
    GRAPH = "graph"


_USE_OF_VARIANT: dict[str, Use] = {use.value: use for use in Use} | {Variant.JVP.value: Use.BACKWARD}


def use_of(variant: str) -> Use:
    return _USE_OF_VARIANT.get(variant, Use.CALL)


def _is_rare_operand(tensor: Operand, is_altered: bool) -> bool:
    if 0 in tensor.shape or len(tensor.shape) > HIGHEST_USUAL_RANK:
        return True
    if is_private(tensor.npu_format) or tensor.layout in _RARE_LAYOUTS:
        return True
    # A declared call may need int8 or float8, as a quantised weight.
    return bool(tensor.dtype) and tensor.dtype not in USUAL_DTYPES and (is_altered or "64" in tensor.dtype)


def _has_rare_number(op: str, traits: Traits) -> bool:
    for index, argument in enumerate(traits.arguments):
        if argument.source in ("True", "False"):
            if parameters_of(op, traits)[index].kind in _NUMBERS:
                return True
        elif _RARE_SOURCE.search(argument.source) and (argument.source != "inf" or argument.name not in _ORDERS):
            return True
    return False


@functools.cache
def _is_usual(op: str, traits: Traits) -> bool:
    if traits.values not in _USUAL_VALUES or traits.layout in _RARE_LAYOUTS or traits.out in _RARE_OUT:
        return False
    if traits.alteration in _RARE_ALTERATIONS:
        return False
    if traits.alteration.is_blind and op.endswith("_backward"):
        # Autograd calls such an operator only with tensors that fit each other.
        return False
    if traits.alteration is Alteration.ON_THE_CPU and any(one.host and one.dtype for one in traits.tensors):
        # It departs from the usual call in two ways at once.
        return False
    is_altered = traits.alteration is Alteration.MIXED_DTYPES
    return not (any(_is_rare_operand(tensor, is_altered) for tensor in traits.tensors) or _has_rare_number(op, traits))


def usual_calls(key: CellKey, cases: Iterable[CaseResult]) -> list[CaseResult]:
    """Returns those of a cell's cases that a model could make, whatever their dtype. A recorded call has been made."""
    op, is_usual = key.op, key.variant != Variant.JVP
    return [case for case in cases if not case.invalid and (case.calls or (is_usual and _is_usual(op, case.traits)))]


def unconstrained_in_ordinary_use(key: CellKey, cases: Iterable[CaseResult]) -> list[CaseResult]:
    """Nearly every operator reaches a kernel with no known constraints in some rare case, as in a private format."""
    own = [case for case in cases if case.unconstrained and case.status in WORKS]
    return [case for case in usual_calls(key, own) if case.calls or key.dtype in USUAL_DTYPES]


class Usage:
    """Tells which cases of one operator are ordinary. If it has only rare dtypes or rare calls, those count.

    So does a dtype that the user has asked about.
    """

    def __init__(self, cells: Sequence[tuple[CellKey, Sequence[CaseResult]]], asked: Iterable[str] = ()) -> None:
        tested = frozenset([key.dtype for key, _ in cells])
        # A Fourier transform is made to take complex numbers.
        is_transform = any(key.op.startswith("fft.") for key, _ in cells[:1])
        usual = tested & (USUAL_DTYPES | {"complex64"} if is_transform else USUAL_DTYPES)
        self.dtypes = (usual if usual - {NO_DTYPE} else tested).union(asked)
        self._has_usual_calls = any(usual_calls(key, cases) for key, cases in cells if key.dtype in self.dtypes)

    def ordinary(self, key: CellKey, cases: Sequence[CaseResult]) -> list[CaseResult]:
        """Returns the ordinary ones of a cell's cases."""
        if key.dtype not in self.dtypes:
            return [case for case in cases if case.calls and not case.invalid]
        if self._has_usual_calls:
            return usual_calls(key, cases)
        return [case for case in cases if not (case.invalid or case.edge)]

    def is_ordinary(self, case: CaseResult) -> bool:
        return bool(self.ordinary(case.cell, [case]))
