"""Finds a workaround: another case of the operator, which works in the same run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from npucompat.analysis.explain.conditions import Condition
from npucompat.analysis.explain.traits import Aspect, as_written
from npucompat.model.facts import WORKS, Route, Text, Variant
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.model.traits import Alteration, Traits

# A call is known by its variant, dtype and traits.
_Call = tuple[str, str, Traits]


class Remedy(Text):
    PREPARE_OUT = "prepare-out"
    CONTIGUOUS = "contiguous"
    RESOLVE = "resolve"
    PLAIN_FORMAT = "plain-format"
    LEAVE_OUT = "leave-out"
    FUNCTIONAL = "functional"
    CAST = "cast"


class Workaround(NamedTuple):
    remedy: Remedy
    # This is the argument to leave out, or the dtype to cast to.
    subject: str
    case: CaseResult


def _with_all_tensors(traits: Traits, **fields: Any) -> Traits:
    arguments = (
        replace(argument, tensors=tuple(replace(tensor, **fields) for tensor in argument.tensors))
        for argument in traits.arguments
    )
    return replace(traits, arguments=tuple(arguments), alteration=Alteration.NONE)


def _other_dtypes(dtype: str) -> tuple[str, ...]:
    if "complex" in dtype:
        return ()
    return ("float32",) if "float" in dtype else ("int32", "int64")


def _candidates(case: CaseResult, condition: Condition) -> Iterator[tuple[Remedy, str, _Call]]:
    (_, variant, dtype), traits = case.cell, case.traits
    # An invalid call passes by raising an error, so it needs no way around.
    if dtype == NO_DTYPE or case.invalid or traits.out == "refused" or traits.layout == "overlap":
        return
    if traits.out:
        yield Remedy.PREPARE_OUT, "", (variant, dtype, replace(traits, layout="", out="prefilled"))
    elif traits.layout:
        yield Remedy.CONTIGUOUS, "", (variant, dtype, replace(traits, layout=""))
    if any(tensor.npu_format is not None for tensor in traits.tensors):
        yield Remedy.PLAIN_FORMAT, "", (variant, dtype, _with_all_tensors(traits, npu_format=None))
    if layout := next((tensor.layout for tensor in traits.tensors if tensor.layout), ""):
        remedy = Remedy.RESOLVE if layout in ("negative", "conjugate") else Remedy.CONTIGUOUS
        yield remedy, "", (variant, dtype, _with_all_tensors(traits, layout=""))
    named = [values for clause in condition for aspect, values in clause.terms if aspect is Aspect.ARGUMENT]
    for argument in traits.arguments:
        if argument.name and any(as_written(argument) in values for values in named):
            others = tuple(other for other in traits.arguments if other is not argument)
            yield Remedy.LEAVE_OUT, as_written(argument), (variant, dtype, replace(traits, arguments=others))
    if variant in (Variant.OUT, Variant.INPLACE):
        yield Remedy.FUNCTIONAL, "", (Variant.FUNCTIONAL.value, dtype, replace(traits, layout="", out=""))
    for other_dtype in _other_dtypes(dtype):
        yield Remedy.CAST, other_dtype, (variant, other_dtype, traits)


class Workarounds:
    """Looks for workarounds among one operator's cases in one run."""

    def __init__(self, cases: Sequence[CaseResult]) -> None:
        self._cases: dict[Traits, list[CaseResult]] = defaultdict(list)
        for case in cases:
            if not case.invalid:
                self._cases[case.traits].append(case)

    def of(self, case: CaseResult, condition: Condition, avoiding: Route | None = None) -> Workaround | None:
        slow = (avoiding, Route.CPU_FALLBACK) if avoiding else ()
        for remedy, subject, (variant, dtype, traits) in _candidates(case, condition):
            # Calls that differ only in the range of their values have the same traits. All of them must work.
            found = [other for other in self._cases.get(traits, ()) if other.cell[1:] == (variant, dtype)]
            if found and all(other.status in WORKS and other.route not in slow for other in found):
                return Workaround(remedy, subject, found[0])
        return None
