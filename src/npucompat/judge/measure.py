"""Gives one case its result."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines
from npucompat.judge import checks
from npucompat.judge.attempt import Attempt, Verdict, absent
from npucompat.judge.comparison import compare_outputs
from npucompat.judge.reference import NoReference
from npucompat.judge.reference_cache import ReferenceCache
from npucompat.judge.refusals import must_refuse
from npucompat.judge.tensors import dtype_name, to_values
from npucompat.model.chips import package_family
from npucompat.model.facts import BROKEN, RAISES, Check, Evidence, Route, Status, Variant
from npucompat.model.job import Tolerance
from npucompat.model.records import CaseResult
from npucompat.plan.traits import new_result
from npucompat.suite import functions
from npucompat.suite.cases import Case, Mode, Scalar, leaves
from npucompat.suite.values import seed_number


class Measurement(NamedTuple):
    result: CaseResult
    # The failure is of a kind that an accelerator may not repeat.
    may_be_flaky: bool


def _cpu_must_accept(case: Case, refusal: BaseException) -> bool:
    """Tells whether it is a fault that the CPU refuses the call. Special scalars and replayed calls may be invalid."""
    has_scalars = any(type(leaf) is Scalar for leaf in leaves((case.sample.args, case.sample.kwargs)))
    may_be_invalid = case.calls or (case.sample.edge and has_scalars)
    return messages.is_internal_assert(refusal) or not may_be_invalid


class Measurer:
    """Measures cases on one device. It calls `on_device` once the CPU reference is made, so a crash can be blamed."""

    def __init__(self, device: Device, tolerances: Sequence[Tolerance], on_device: Callable[[], None]) -> None:
        self.device, self.tolerances, self.on_device = device, tolerances, on_device
        self.references = ReferenceCache()
        # This runs a collective's program with its arguments, where there is a second rank.
        self.on_two_ranks: Callable[..., Any] | None = None

    def prepare(self, cases: Sequence[Case], begin: Callable[[str], None]) -> None:
        """Makes references ahead, for speed. `begin` gets the id of each one's case, so a crash can be blamed."""
        self.references.prepare(cases, self._function, begin)

    def _function(self, case: Case) -> Callable[..., Any]:
        """Returns what the case calls. A case that this version or this device does not have ends as absent."""
        if case.operator.needs_two_ranks:
            if not self.on_two_ranks:
                raise Verdict(Status.NOT_RUN, "a collective needs two cards, and this run has one", Check.ONE_CARD)
            return functools.partial(self.on_two_ranks, case.operator.program)
        function = functions.find(case.operator, case.variant)
        if function is None:
            raise absent("this version has no such function", Check.NONE)
        if case.operator.reference and self.device.evidence is Evidence.CPU:
            raise absent("the CPU has no such operator", Check.NONE)
        if case.sample.chips and case.sample.chips != package_family(self.device.chip):
            raise absent(f"the vendor documents this call only for {case.sample.chips} chips", Check.NONE)
        if case.has_private_format and not self.device.has_formats:
            raise absent("NPU formats exist only on an NPU", Check.NONE)
        return function

    def _verdict_on(self, error: BaseException, context: str = "") -> Verdict:
        return Verdict(self.device.classify(error), context + first_lines(error), error=error)

    def _judge_error(self, attempt: Attempt, function: Callable[..., Any], error: Exception, invalid: bool) -> Verdict:
        case, device = attempt.case, self.device
        if isinstance(error, Verdict):
            return error
        if case.variant is Variant.OUT and messages.lacks_out(error):
            return absent("this version has no out= for this function", Check.NONE)
        if case.operator.reference and messages.lacks_a_parameter(error):
            return absent("this version lacks a parameter of this call", Check.NONE)
        verdict = self._verdict_on(error)
        if not invalid or verdict.status is Status.NOT_RUN or device.damaged or messages.is_internal_assert(error):
            return verdict
        if case.mode not in (Mode.REFUSED, Mode.OVERLAP):
            # `pass` would read as if sin_ worked on integers.
            return absent("the result does not fit this dtype, and the call is rightly refused", Check.RIGHTLY_REFUSED)
        # A call that raises whatever its target is has refused nothing, so it is made again with a valid one.
        status = device.best_status()
        device.begin_case()
        valid = replace(case, mode=Mode.PREFILLED if case.variant is Variant.OUT else Mode.NONE)
        raised = device.observe(functools.partial(Attempt(valid, attempt.reference, device).call, function)).raised
        if device.needs_values():
            return Verdict(Status.NEEDS_DEVICE, "with a valid target, torch_npu reads a kernel's output")
        return Verdict(status, "") if raised is None else self._verdict_on(raised)

    def _measure(self, case: Case, result: CaseResult) -> Verdict:
        """Fills in what was observed, and returns the verdict. The steps that it calls may raise one instead."""
        device, function, reference = self.device, self._function(case), self.references.of(case)
        backward = case.variant is Variant.BACKWARD
        result.reference = reference.backward_fingerprint if backward else reference.forward_fingerprint
        # Random operators have no fingerprint, and their reference is still to be made.
        _ = reference.outputs
        if device.arithmetic.saturates and not all(np.isfinite(array).all() for array in reference.inputs):
            return absent("this chip saturates, so it has no defined result for infinite or NaN inputs")
        result.invalid = must_refuse(case, reference, function)

        self.on_device()
        if case.operator.verify:
            torch.manual_seed(seed_number(case.seed))
        device.begin_case()
        try:
            attempt = Attempt(case, reference, device)
        except RuntimeError as error:
            if device.needs_values():
                return Verdict(Status.NEEDS_DEVICE, f"while placing the inputs: {device.why_no_values()}")
            return self._verdict_on(error, "while placing the inputs: ")
        raised, result.route, result.kernels = device.observe(lambda: attempt.call(function))
        result.formats = tuple(attempt.formats)
        if device.needs_values():
            return Verdict(Status.NEEDS_DEVICE, f"torch_npu reads a kernel's output, and {device.why_no_values()}")
        if raised is not None:
            return self._judge_error(attempt, function, raised, result.invalid)
        if result.invalid:
            if device.best_status() is not Status.PASS:
                return Verdict(Status.NEEDS_DEVICE, "torch_npu leaves the refusal to CANN")
            if case.mode is Mode.OVERLAP:
                return Verdict(Status.FAIL, "no error for writing to overlapping memory", Check.MISSING_ERROR)
            return Verdict(Status.FAIL, "no error for a result that its target cannot hold", Check.MISSING_ERROR)

        for check in checks.OF_METADATA:
            check(attempt)
        result.strides = attempt.chosen_strides()
        if case.operator.autocast:
            result.autocast_dtype = dtype_name(attempt.result.dtype)
        if not device.why_no_values():
            self._judge_memory(attempt, result)
        return Verdict(device.best_status(), device.why_no_values())

    def _judge_memory(self, attempt: Attempt, result: CaseResult) -> None:
        case, reference, device = attempt.case, attempt.reference, self.device
        if case.variant is Variant.BACKWARD:
            expected, dtypes = reference.gradients, reference.gradient_dtypes
        else:
            expected, dtypes = reference.outputs, reference.dtypes
        stray_write = None
        try:
            actual = [
                np.zeros_like(like) if output is None else to_values(output, device.is_blocked(output))
                for output, like in zip(attempt.outputs, expected, strict=True)
            ]
            for check in checks.OF_MEMORY:
                check(attempt)
        except Verdict as verdict:
            stray_write = verdict
        except RuntimeError as error:
            raise self._verdict_on(error, "while reading the result: ") from None
        # Reading back may itself have needed a kernel that is not emulated.
        if device.why_no_values():
            return
        if case.variant is Variant.INPLACE and not case.calls:
            dtypes = [case.dtype] * len(attempt.targets) + dtypes[len(attempt.targets) :]
        problem, result.worst = compare_outputs(case, reference, actual, dtypes, device.arithmetic, self.tolerances)
        if problem:
            raise Verdict(Status.FAIL, problem, Check.VALUES)
        if stray_write:
            raise stray_write

    def _verdict(self, case: Case, result: CaseResult) -> Verdict:
        try:
            with self.device.allowing_private_formats() if case.has_private_format else contextlib.nullcontext():
                return self._measure(case, result)
        except Verdict as verdict:
            # The traceback would keep the case's tensors on the device.
            return verdict.with_traceback(None)
        except NoReference as error:
            refusal = error.__cause__
            if refusal and self.device.evidence is Evidence.CPU and _cpu_must_accept(case, refusal):
                return self._verdict_on(refusal)
            return absent(first_lines(error, named=False))
        except Exception as error:
            # A user's formula may raise anything. That is no verdict on the device.
            return Verdict(Status.NOT_RUN, f"the suite could not judge this case: {first_lines(error)}")

    def measure(self, case: Case) -> Measurement:
        result = new_result(case)
        verdict = self._verdict(case, result)
        if verdict.status in RAISES and (refusal := self.device.documented_refusal(verdict.error)):
            verdict, result.documented = Verdict(Status.UNSUPPORTED, refusal), True
        if verdict.status in (Status.FAIL, Status.ERROR) and (doubt := self.device.why_doubtful()):
            verdict, result.worst = Verdict(Status.NEEDS_DEVICE, doubt), None
        result.status, result.detail = verdict.status, verdict.detail
        result.check, result.expected = verdict.check, verdict.expected
        result.unconstrained = self.device.lacks_constraints_for(result.kernels)
        if result.status in BROKEN or result.route is Route.CPU_FALLBACK:
            result.function = functions.path_of(case.operator, case.variant) or ""
        return Measurement(result, verdict.may_be_flaky())
