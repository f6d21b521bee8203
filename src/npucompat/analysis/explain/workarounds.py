"""Derives a workaround from the results: one change after which the same calls work in the same run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import BROKEN, WORKS, Route, Text, Variant
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.model.traits import Alteration, Traits

# A call is known by its variant, dtype and traits.
_Call = tuple[str, str, Traits]
# These arguments say how a result is computed or stored. Leaving out any other would change the result.
_DISPENSABLE = frozenset({"memory_format", "non_blocking", "pin_memory", "foreach", "fused", "compute_mode"})
# A cast changes the meaning of operators on bool, and drops the imaginary part of a complex number.
_CASTS = {
    **dict.fromkeys(("float16", "bfloat16", "float64"), ("float32",)),
    **dict.fromkeys(("int8", "uint8", "int16"), ("int32", "int64")),
    "int32": ("int64",),
    "int64": ("int32",),
}
# To cast first is no way around a cast.
_OF_CASTING = frozenset(
    {"to", "type_as", "half", "bfloat16", "float", "double", "long", "int", "short", "char", "byte"}
)
_WIDEST = frozenset({"float64", "int64"})
_LAZY_VIEWS = ("negative", "conjugate")


class Remedy(Text):
    PREPARE_OUT = "prepare-out"
    CONTIGUOUS = "contiguous"
    RESOLVE = "resolve"
    PLAIN_FORMAT = "plain-format"
    LEAVE_OUT = "leave-out"
    FUNCTIONAL = "functional"
    CAST = "cast"
    # This cast loses precision or range, and its words say so.
    CAST_DOWN = "cast-down"


class Workaround(NamedTuple):
    remedy: Remedy
    # This is the argument to leave out, or the dtype to cast to.
    subject: str
    # This case has the remedy applied, and works.
    case: CaseResult


def _with_all_tensors(traits: Traits, **fields: Any) -> Traits:
    arguments = (
        replace(argument, tensors=tuple(replace(tensor, **fields) for tensor in argument.tensors))
        for argument in traits.arguments
    )
    alteration = traits.alteration if traits.alteration.is_blind else Alteration.NONE
    return replace(traits, arguments=tuple(arguments), alteration=alteration)


def _copies_of_inputs(traits: Traits) -> Iterator[tuple[Remedy, Traits]]:
    if traits.layout and not traits.out:
        yield Remedy.CONTIGUOUS, replace(traits, layout="")
    elif layout := next((tensor.layout for tensor in traits.tensors if tensor.layout), ""):
        yield Remedy.RESOLVE if layout in _LAZY_VIEWS else Remedy.CONTIGUOUS, _with_all_tensors(traits, layout="")


def _twins(case: CaseResult) -> dict[tuple[Remedy, str], _Call]:
    """Returns each remedy that can be applied to this case, with the call that it gives. The simplest come first."""
    (_, variant, dtype), traits = case.cell, case.traits
    twins: dict[tuple[Remedy, str], _Call] = {}
    # An invalid call passes by raising an error, so it needs no way around.
    if dtype == NO_DTYPE or case.invalid or traits.out == "refused" or traits.layout == "overlap":
        return twins
    if traits.out:
        twins[Remedy.PREPARE_OUT, ""] = variant, dtype, replace(traits, layout="", out="prefilled")
    # An in-place call on a copy would leave the caller's tensor as it was.
    if variant != Variant.INPLACE:
        twins |= {(remedy, ""): (variant, dtype, changed) for remedy, changed in _copies_of_inputs(traits)}
    if any(tensor.npu_format is not None for tensor in traits.tensors):
        twins[Remedy.PLAIN_FORMAT, ""] = variant, dtype, _with_all_tensors(traits, npu_format=None)
    for argument in traits.arguments:
        if argument.name in _DISPENSABLE:
            others = tuple(other for other in traits.arguments if other is not argument)
            twins[Remedy.LEAVE_OUT, argument.name] = variant, dtype, replace(traits, arguments=others)
    if variant in (Variant.OUT, Variant.INPLACE):
        # With `out=`, the layout is that of the output.
        functional = replace(traits, layout="", out="") if traits.out else traits
        twins[Remedy.FUNCTIONAL, ""] = Variant.FUNCTIONAL.value, dtype, functional
    if case.op in _OF_CASTING:
        return twins
    return twins | {(Remedy.CAST, other): (variant, other, traits) for other in _CASTS.get(dtype, ())}


def _fails(case: CaseResult, slow: tuple[Route, ...]) -> bool:
    return (case.excused or case).status in BROKEN or case.route in slow


class Workarounds:
    """Looks for workarounds among one operator's cases in one run."""

    def __init__(self, cases: Sequence[CaseResult]) -> None:
        # Calls that differ only in the range of their values have the same traits.
        self._cases: dict[_Call, list[CaseResult]] = defaultdict(list)
        for case in cases:
            if not case.invalid:
                _, variant, dtype = case.cell
                self._cases[variant, dtype, case.traits].append(case)

    def of(self, cases: Sequence[CaseResult], avoiding: Route | None = None) -> Workaround | None:
        """Returns a remedy that applies to all of these cases, and that worked wherever it was run."""
        slow = (avoiding, Route.CPU_FALLBACK) if avoiding else ()
        calls = {key: [call] for key, call in _twins(cases[0]).items()} if cases else {}
        for case in cases[1:]:
            if not calls:
                return None
            twins = _twins(case)
            calls = {key: found for key, found in calls.items() if key in twins}
            for key, found in calls.items():
                found.append(twins[key])
        for (remedy, subject), found in calls.items():
            run = [twin for call in found for twin in self._cases.get(call, ())]
            working = next((twin for twin in run if twin.status in WORKS), None)
            if working and not any(_fails(twin, slow) for twin in run):
                narrows = remedy is Remedy.CAST and any(case.cell.dtype in _WIDEST for case in cases)
                return Workaround(Remedy.CAST_DOWN if narrows else remedy, subject, working)
        return None
