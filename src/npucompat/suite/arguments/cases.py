"""Adds the cases of derived calls to those that an operator has."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite.arguments.calls import varied_calls
from npucompat.suite.arguments.signatures import function_of
from npucompat.suite.cases import NOT_FOR_FORMULAS, Case, Mode, Operator, Placeholder, Sample, Variants, label
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.functions import as_called


def _takes(hook: Callable[..., Any] | float | None, sample: Sample, *first: Any) -> bool:
    """Tells whether a function of the declaration, such as `canonical`, has the call's parameters."""
    if not callable(hook):
        return True
    keywords = {name: None for name in sample.kwargs if name not in NOT_FOR_FORMULAS}
    try:
        inspect.signature(hook).bind(*first, *sample.args, **keywords)
    except TypeError:
        return False
    return True


def _has_overload(case: Case) -> bool:
    """Tells whether the variant's own function takes the call. That of `out=` or in place often has fewer options."""
    if case.variant is Variant.MODULE:
        return False
    if case.variant not in (Variant.OUT, Variant.INPLACE):
        return True
    _, known = function_of(case.operator, case.variant)
    offered = (one for one in known if one.has_out or case.variant is Variant.INPLACE)
    return not known or any(signature.takes(as_called(case)) for signature in offered)


def _variants(operator: Operator, sample: Sample, dtype: str) -> Iterator[Variant]:
    offered = operator.variants & sample.variants
    if not operator.inplace_only:
        yield Variant.FUNCTIONAL
    if Variants.OUT in offered:
        yield Variant.OUT
    if Variants.INPLACE in offered or operator.inplace_only:
        yield Variant.INPLACE
    has_gradient = dtype in FORMATS and any(tensor.grad for tensor in sample.tensors())
    hooks = (operator.differentiable, operator.gradient_slack)
    if Variants.BACKWARD in offered and has_gradient and all(_takes(hook, sample) for hook in hooks):
        yield Variant.BACKWARD


def _can_be_judged(case: Case) -> bool:
    """A further call gets no edge values, since what the CPU gives for them is not always torch's contract."""
    return not case.sample.beyond_formula or (not case.sample.values and _has_overload(case))


def with_other_arguments(operator: Operator, dtype: str, declared: list[Case]) -> list[Case]:
    """`declared` are the cases of the operator's own calls in this dtype."""
    cases = {case.id: case for case in declared if _can_be_judged(case)}
    labels = set()
    for source, sample in varied_calls(operator, dtype):
        text = label(sample)
        if sample.kwargs.get("device") is Placeholder.DEVICE and "device" not in source.kwargs:
            text += ",device=same"
        if text in labels or not (_takes(operator.slack, sample) and _takes(operator.canonical, sample, None)):
            continue
        labels.add(text)
        seed = f"{operator.name}/{dtype}/{text}/{Alteration.ARGUMENT}"
        origin = Case("", operator, Variant.FUNCTIONAL, dtype, source, f"{seed}/origin")
        for variant in _variants(operator, sample, dtype):
            mode = Mode.PREFILLED if variant is Variant.OUT else Mode.NONE
            case_id = "/".join(filter(None, (operator.name, variant, dtype, text, mode)))
            case = Case(
                case_id, operator, variant, dtype, sample, seed, mode=mode, edge=True, alteration=Alteration.ARGUMENT,
                origin=origin, optional=bool(operator.reference),
            )  # fmt: skip
            # Another rule may have made the same call, but a declared one keeps its formula.
            if (case_id not in cases or cases[case_id].alteration) and _has_overload(case):
                cases[case_id] = case
    return list(cases.values())
