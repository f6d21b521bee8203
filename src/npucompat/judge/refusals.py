"""Decides which calls a device must refuse, and which make no sense for their operator."""

from collections.abc import Callable
from typing import Any

import torch

from npucompat.devices import messages
from npucompat.devices.plain import Cpu
from npucompat.judge.attempt import Attempt, absent
from npucompat.judge.reference import Reference
from npucompat.model.facts import Check, Variant
from npucompat.suite.cases import Accuracy, Case, Mode
from npucompat.suite.dtypes import FORMATS


def _cpu_error(case: Case, reference: Reference, function: Callable[..., Any]) -> Exception | None:
    """Returns what the CPU raises for the same variant of the call."""
    if case.operator.reference:
        raise absent("the CPU has no such operator to compare with")
    try:
        Attempt(case, reference, Cpu()).call(function)
    except Exception as error:
        return error
    return None


def must_refuse(case: Case, reference: Reference, function: Callable[..., Any]) -> bool:
    """Tells whether the call is invalid. A case whose way of calling does not suit its operator ends as absent."""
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
        return True
    # torch promises never to cast a result to a lower kind of dtype.
    narrows = in_place and not torch.can_cast(getattr(torch, dtype), getattr(torch, case.dtype))
    if case.mode is Mode.REFUSED or (narrows and not case.calls):
        return True
    if case.mode is Mode.WIDER or (in_place and case.dtype == "complex64" and dtype != "complex64"):
        error = _cpu_error(case, reference, function)
        if error and not messages.is_internal_assert(error):
            raise absent("torch does not write this result to a wider dtype")
    return False
