"""Asks the CPU about a case, before the device is asked."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.judge.attempt import Verdict, absent
from npucompat.judge.cpu.expectation import Expectation, expectation_of
from npucompat.judge.cpu.reference_cache import ReferenceCache
from npucompat.judge.reference import NoReference
from npucompat.judge.refusals import why_invalid
from npucompat.model.facts import DIFFERENTIATING, Evidence
from npucompat.model.traits import Alteration
from npucompat.plan.memo import Memo
from npucompat.suite.cases import Case, Scalar, leaves


class Ruling(Struct, frozen=True):
    """Of the device, it depends only on the evidence and the arithmetic."""

    # This is the fingerprint of the reference's values.
    fingerprint: float | None
    # With a verdict in place of an expectation, the case ends, and the device is not asked.
    outcome: Expectation | Verdict
    # This tells why the call is invalid, if it is.
    invalid: str = ""


def _cpu_must_accept(case: Case, refusal: BaseException) -> bool:
    """Tells whether it is a fault that the CPU refuses the call. Special scalars and replayed calls may be invalid."""
    has_scalars = any(type(leaf) is Scalar for leaf in leaves((case.sample.args, case.sample.kwargs)))
    if case.alteration:
        return False
    may_be_invalid = case.calls or (case.sample.edge and has_scalars)
    return messages.is_internal_assert(refusal) or not may_be_invalid


def without_reference(case: Case, error: NoReference, device: Device) -> Verdict:
    refusal = error.__cause__
    if refusal and device.evidence is Evidence.CPU and _cpu_must_accept(case, refusal):
        return Verdict(device.classify(refusal), messages.first_lines(refusal), error=refusal)
    return absent(messages.first_lines(error, named=False))


def _ask_the_cpu(case: Case, function: Callable[..., Any], device: Device, references: ReferenceCache) -> Ruling:
    reference, fingerprint, like = references.of(case), None, None
    try:
        if case.alteration.is_blind and case.origin and reference.refusal:
            like = references.of(case.origin)
            # An error says nothing of the alteration if this torch refuses the declared call too.
            _ = like.dtypes
        else:
            backward = case.variant in DIFFERENTIATING
            fingerprint = reference.backward_fingerprint if backward else reference.forward_fingerprint
            # Random operators have no fingerprint, and their reference is still to be made.
            _ = reference.outputs
        if device.arithmetic.saturates and not all(np.isfinite(array).all() for array in reference.inputs):
            raise absent("this chip saturates, so it has no defined result for infinite or NaN inputs")
        invalid = why_invalid(case, reference, function, like)
        if invalid and case.alteration is Alteration.INDICES and device.evidence in (Evidence.NPU, Evidence.CUDA):
            raise absent("an index is out of range, which could damage the memory of a real card")
        return Ruling(fingerprint, expectation_of(case, reference, like), invalid)
    except Verdict as verdict:
        # A copy has no traceback, which would keep the case's tensors.
        return Ruling(fingerprint, copy.copy(verdict))
    except NoReference as error:
        return Ruling(fingerprint, without_reference(case, error, device))


def ruling_on(
    case: Case, function: Callable[..., Any], device: Device, references: ReferenceCache, memo: Memo
) -> Ruling:
    ruling: Ruling | None = memo.get(case.id)
    if ruling is None:
        ruling = _ask_the_cpu(case, function, device, references)
        if memo.file:
            outcome = ruling.outcome
            kept = outcome.without_large_tensors() if isinstance(outcome, Expectation) else outcome
            memo.put(case.id, replace(ruling, outcome=kept))
    elif isinstance(ruling.outcome, Expectation):
        ruling = replace(ruling, outcome=ruling.outcome.with_large_tensors(case, references))
    return ruling
