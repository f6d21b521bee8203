"""Decides which calls a device must refuse, and which make no sense for their operator."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from npucompat.devices import messages
from npucompat.devices.plain import Cpu
from npucompat.judge.attempt import Attempt, absent
from npucompat.judge.cpu.expectation import expectation_of
from npucompat.judge.reference import Reference
from npucompat.model.facts import DIFFERENTIATING, Check, Variant
from npucompat.model.names import USER_OPERATORS
from npucompat.model.traits import Alteration
from npucompat.suite.cases import Accuracy, Case, Mode, Sample
from npucompat.suite.dtypes import FORMATS, INTEGERS

Function = Callable[..., Any]
_OF_FORM = (Check.SHAPE, Check.DTYPE, Check.OUT_RESIZE, Check.OUTPUTS)
_OF_ANY_NUMBER = re.compile(
    r"aclnn(?:Inplace)?(Add|Sub|Rsub|Mul|Div|Neg|Log|Exp|Ge|Gt|Le|Lt|Eq|Fill|MaskedFill|Zero|One|Copy|Cast|Uniform)"
    r"(?:s|Scalar|Tensor)?"
)


def is_in_doubt(case: Case) -> bool:
    """Tells whether it is a blindly altered call of an operator that the CPU does not have."""
    return bool(case.operator.reference) and case.alteration.is_blind and case.alteration is not Alteration.ALIAS


def _has_free_sizes(sample: Sample, declared: Sample) -> bool:
    """Tells whether no other argument depends on the altered sizes, as a count of heads or a list of lengths does."""
    pairs = zip(declared.tensors(), sample.tensors(), strict=True)
    altered = {was for old, new in pairs for was, now in zip(old.shape, new.shape, strict=False) if was != now}
    for value in (*sample.args, *sample.kwargs.values()):
        if (type(value) is int and value in altered) or (type(value) in (list, tuple) and int in map(type, value)):
            return False
    return not any(tensor.domain.kind == "literal" and tensor.dtype in INTEGERS for tensor in sample.tensors())


def is_bound_by_reference(case: Case, failed: Check) -> bool:
    """Tells whether it is a fault that a call in doubt returns, and fails this check."""
    alteration, is_users = case.alteration, case.operator.family == USER_OPERATORS
    if is_users and alteration is not Alteration.OPTION and failed not in _OF_FORM:
        # The user's reference is the only description of the operator, but its shapes and dtypes may be torch's chance.
        return True
    if alteration in (Alteration.SIZE_ONE, Alteration.UNALIGNED) or (
        alteration is Alteration.EMPTY and is_users and not case.operator.needs_elements
    ):
        return case.origin is None or _has_free_sizes(case.sample, case.origin.sample)
    return alteration is Alteration.ARGUMENT


def may_leave_a_range(case: Case) -> bool:
    """Tells whether an index, a label or a size may now be outside a range that the CPU does not check."""
    if case.alteration is Alteration.INDICES:
        # Other operators count a negative index from the end, and torch_npu must then do so too.
        return case.operator.family == "losses"
    if case.alteration is Alteration.NUMBER:
        return case.operator.name.startswith("max_unpool")
    return case.alteration in (Alteration.EMPTY, Alteration.SIZE_ONE, Alteration.OTHER_SIZE)


def is_hidden_from_cann(case: Case, kernels: Sequence[str]) -> bool:
    """Tells whether an invalid setting has reached only kernels that take any number, so that none can refuse it."""
    if case.alteration not in (Alteration.NUMBER, Alteration.OPTION):
        return False
    plain = [_OF_ANY_NUMBER.fullmatch(kernel) for kernel in kernels]
    # An operator's own kernel may know more of its settings.
    return all(match and match[1].lower() not in case.operator.name for match in plain)


def _cpu_error(case: Case, reference: Reference, function: Function, like: Reference | None = None) -> Exception | None:
    """Returns what the CPU raises for the same variant of the call."""
    if case.operator.reference:
        raise absent("the CPU has no such operator to compare with")
    attempt = Attempt(case, expectation_of(case, reference, like), Cpu())
    try:
        attempt.invoke(function)
    except Exception as error:
        return error
    return None


def _words(error: BaseException | None) -> str:
    if error is None or messages.is_a_limit_of_the_cpu(error):
        raise absent(f"the CPU cannot make this call: {messages.first_lines(error) if error else 'no result'}")
    return messages.first_lines(error, named=False)


def _of_altered_call(case: Case, reference: Reference, function: Function, like: Reference | None) -> str:
    writes = case.variant in (Variant.OUT, Variant.INPLACE)
    if reference.refusal:
        if case.variant in DIFFERENTIATING:
            raise absent("the call is invalid, so it has no gradient")
        if case.operator.reference or not writes or _cpu_error(case, reference, function, like):
            return _words(reference.refusal.__cause__)
        raise absent("torch takes this call only if it is given a target")
    if not writes or (case.operator.reference and case.operator.inplace_only):
        return ""
    if error := _cpu_error(case, reference, function):
        return _words(error)
    if case.alteration is Alteration.ALIAS and not _is_alias_harmless(case, reference):
        raise absent("torch accepts this call on the CPU, and promises no result", Check.NOW_ACCEPTED)
    keeps_shape = case.variant is Variant.INPLACE and not case.operator.view and reference.outputs
    if keeps_shape and reference.outputs[0].shape != reference.inputs[0].shape:
        raise absent("torch resizes the target on the CPU, and does not promise to", Check.NOW_ACCEPTED)
    return ""


def _is_alias_harmless(case: Case, reference: Reference) -> bool:
    """An elementwise operator reads each element before it writes that same element."""
    tensors = case.sample.tensors()
    is_whole = all(one.alias_of is None or one.shape == tensors[one.alias_of].shape for one in tensors)
    return is_whole and (case.operator.elementwise or case.operator.family == "foreach")


def why_invalid(case: Case, reference: Reference, function: Function, like: Reference | None = None) -> str:
    """Returns a reason if the call is invalid. A way of calling that does not suit the operator ends as absent."""
    if case.alteration.is_blind:
        return _of_altered_call(case, reference, function, like)
    dtype = reference.dtypes[0] if reference.dtypes else ""
    in_place = case.variant is Variant.INPLACE
    if case.mode is Mode.ALIASED and dtype != case.dtype:
        raise absent("the result has another dtype than the input")
    if case.mode is Mode.REFUSED and dtype not in FORMATS:
        raise absent("an integer out= can hold this result")
    if case.mode is Mode.OVERLAP:
        # torch promises nothing of overlapping memory, but arithmetic on each element cannot be right there.
        is_arithmetic = case.operator.elementwise and case.operator.accuracy is not Accuracy.EXACT
        if not is_arithmetic and not _cpu_error(case, reference, function):
            raise absent("torch accepts this call on the CPU", Check.NOW_ACCEPTED)
        return "it writes to overlapping memory"
    # torch promises never to cast a result to a lower kind of dtype.
    narrows = in_place and not torch.can_cast(getattr(torch, dtype), getattr(torch, case.dtype))
    if case.mode is Mode.REFUSED or (narrows and not case.calls):
        return "its target cannot hold the result"
    if case.mode is Mode.WIDER or (in_place and case.dtype == "complex64" and dtype != "complex64"):
        error = _cpu_error(case, reference, function)
        if error and not messages.is_internal_assert(error):
            return _words(error)
    return ""
