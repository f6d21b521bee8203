"""Gives one case its result."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines, lacks_a_parameter, lacks_out
from npucompat.devices.plain import Cpu
from npucompat.judge import checks
from npucompat.judge.attempt import Attempt, Verdict, result_strides
from npucompat.judge.reference import NoReference, Reference
from npucompat.judge.reference_cache import ReferenceCache
from npucompat.judge.rules import judge_outputs
from npucompat.judge.tensors import dtype_name, to_values
from npucompat.model.chips import package_family
from npucompat.model.facts import BROKEN, RAISES, Check, Evidence, Route, Status, Variant
from npucompat.model.job import Tolerance
from npucompat.model.records import CaseResult
from npucompat.plan.traits import new_result
from npucompat.suite import functions
from npucompat.suite.cases import Accuracy, Case, Mode, Scalar, leaves
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.values import seed_number

_ASSERTED = "INTERNAL ASSERT"


def _absent(detail: str, check: Check = Check.NO_REFERENCE) -> Verdict:
    return Verdict(Status.ABSENT, detail, check)


def _must_work(case: Case, refusal: BaseException) -> bool:
    """Whether it is a fault that the CPU refuses the call. Special scalars and replayed calls may be invalid."""
    has_scalars = any(type(leaf) is Scalar for leaf in leaves((case.sample.args, case.sample.kwargs)))
    return _ASSERTED in str(refusal) or not (case.calls or (case.sample.edge and has_scalars))


class Measurer:
    """`on_device` is told when the work passes from the CPU reference to the device, to place the blame for a crash."""

    def __init__(self, device: Device, tolerances: Sequence[Tolerance], on_device: Callable[[], None]) -> None:
        self.device, self.tolerances, self.on_device = device, tolerances, on_device
        self.cpu = Cpu()
        self.references = ReferenceCache()

    def prepare(self, cases: Sequence[Case], begin: Callable[[str], None]) -> None:
        """Only for speed. `begin` is told whose reference is being made, to place the blame for a crash."""
        self.references.prepare(cases, self._exists, begin)

    def _exists(self, case: Case) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._function(case))
        return False

    def _cpu_error(self, case: Case, reference: Reference, function: Callable[..., Any]) -> str:
        """What the CPU says to the same variant of the call; empty if it takes it."""
        if case.operator.reference:
            raise _absent("the CPU has no such operator to compare with")
        try:
            Attempt(case, reference, self.cpu).call(function)
        except Exception as error:
            return str(error)
        return ""

    def _must_refuse(self, case: Case, reference: Reference, function: Callable[..., Any]) -> bool:
        """Also ends, as absent, a case whose way of calling makes no sense for this operator."""
        result = reference.dtypes[0] if reference.dtypes else ""
        if case.mode is Mode.ALIASED and result != case.dtype:
            raise _absent("the result has another dtype than the input")
        if case.mode is Mode.REFUSED and result not in FORMATS:
            raise _absent("an integer out= can hold this result")
        narrowing = case.variant is Variant.INPLACE and not torch.can_cast(
            getattr(torch, result), getattr(torch, case.dtype)
        )
        if case.mode in (Mode.REFUSED, Mode.OVERLAP) or (narrowing and not case.calls):
            # torch promises never to cast a result to a lower kind of dtype. Of overlapping memory it promises
            # nothing, but arithmetic on each element cannot be right there.
            arithmetic = case.operator.elementwise and case.operator.accuracy is not Accuracy.EXACT
            firm = arithmetic or case.mode is not Mode.OVERLAP
            if not firm and not self._cpu_error(case, reference, function):
                raise _absent("torch accepts this call on the CPU", Check.NOW_ACCEPTED)
            return True
        if case.mode is Mode.WIDER or (case.variant is Variant.INPLACE and case.dtype == "complex64" != result):
            error = self._cpu_error(case, reference, function)
            if error and _ASSERTED not in error:
                raise _absent("torch does not write this result to a wider dtype")
        return False

    def _works_with_a_valid_target(self, case: Case, reference: Reference, function: Callable[..., Any]) -> None:
        """A call that raises whatever its target is has refused nothing."""
        self.device.begin_case()
        valid = replace(case, mode=Mode.PREFILLED if case.variant is Variant.OUT else Mode.NONE)
        raised = self.device.observe(functools.partial(Attempt(valid, reference, self.device).call, function)).raised
        if self.device.needs_values():
            raise Verdict(Status.NEEDS_DEVICE, "with a valid target, torch_npu reads a kernel's output")
        if raised is not None:
            raise Verdict(self.device.classify(raised), first_lines(raised))

    def _function(self, case: Case) -> Callable[..., Any]:
        """Ends, as absent, a case that this version or this device does not have."""
        device = self.device
        function = functions.find(case.operator, case.variant)
        if function is None:
            raise _absent("this version has no such function", Check.NONE)
        if case.operator.reference and device.evidence is Evidence.CPU:
            raise _absent("the CPU has no such operator", Check.NONE)
        if case.sample.chips and case.sample.chips != package_family(device.chip):
            raise _absent(f"the vendor documents this call only for {case.sample.chips} chips", Check.NONE)
        if case.has_private_format and not device.has_formats:
            raise _absent("NPU formats exist only on an NPU", Check.NONE)
        return function

    def _measure(self, case: Case, result: CaseResult) -> None:
        device, function, reference = self.device, self._function(case), self.references.of(case)
        result.reference = (
            reference.backward_fingerprint if case.variant is Variant.BACKWARD else reference.forward_fingerprint
        )
        # Random operators have no fingerprint, and their reference is still to be made.
        _ = reference.outputs
        if device.arithmetic.saturates and not all(np.isfinite(array).all() for array in reference.inputs):
            raise _absent("this chip saturates, so it has no defined result for infinite or NaN inputs")
        must_refuse = result.invalid = self._must_refuse(case, reference, function)

        self.on_device()
        if case.operator.verify:
            torch.manual_seed(seed_number(case.seed))
        device.begin_case()
        try:
            attempt = Attempt(case, reference, device)
        except RuntimeError as error:
            if device.needs_values():
                raise Verdict(Status.NEEDS_DEVICE, f"while placing the inputs: {device.why_no_values()}") from None
            raise Verdict(device.classify(error), f"while placing the inputs: {first_lines(error)}") from None
        raised, result.route, result.kernels = device.observe(lambda: attempt.call(function))
        result.formats = tuple(attempt.formats)
        if device.needs_values():
            raise Verdict(Status.NEEDS_DEVICE, f"torch_npu reads a kernel's output, and {device.why_no_values()}")
        if isinstance(raised, Verdict):
            raise raised
        if case.variant is Variant.OUT and lacks_out(raised):
            raise _absent("this version has no out= for this function", Check.NONE)
        if raised is not None and case.operator.reference and lacks_a_parameter(raised):
            raise _absent("this version lacks a parameter of this call", Check.NONE)
        if raised is not None:
            status = device.classify(raised)
            if must_refuse and status is not Status.NOT_RUN and not device.damaged and _ASSERTED not in str(raised):
                if case.mode not in (Mode.REFUSED, Mode.OVERLAP):
                    # `pass` would read as if sin_ worked on integers.
                    raise _absent(
                        "the result does not fit this dtype, and the call is rightly refused", Check.RIGHTLY_REFUSED
                    )
                result.status = device.best_status()
                self._works_with_a_valid_target(case, reference, function)
                return
            raise Verdict(status, first_lines(raised))
        if must_refuse:
            if device.best_status() is not Status.PASS:
                raise Verdict(Status.NEEDS_DEVICE, "torch_npu leaves the refusal to CANN")
            what = (
                "writing to overlapping memory" if case.mode is Mode.OVERLAP else "a result that its target cannot hold"
            )
            raise Verdict(Status.FAIL, f"no error for {what}", Check.MISSING_ERROR)
        for check in checks.OF_METADATA:
            check(attempt)
        result.strides = result_strides(attempt)
        if case.operator.autocast:
            result.autocast_dtype = dtype_name(attempt.result.dtype)
        if not device.why_no_values():
            self._judge(attempt, result)
        result.status, result.detail = device.best_status(), device.why_no_values()

    def _judge(self, attempt: Attempt, result: CaseResult) -> None:
        case, reference, device = attempt.case, attempt.reference, self.device
        if case.variant is Variant.BACKWARD:
            shapes, dtypes = reference.gradients, reference.gradient_dtypes
        else:
            shapes, dtypes = reference.outputs, reference.dtypes
        stray_write = None
        try:
            actual = [
                np.zeros_like(like) if output is None else to_values(output, device.is_blocked(output))
                for output, like in zip(attempt.outputs, shapes, strict=True)
            ]
            for check in checks.OF_MEMORY:
                check(attempt)
        except Verdict as verdict:
            stray_write = verdict
        except RuntimeError as error:
            raise Verdict(device.classify(error), f"while reading the result: {first_lines(error)}") from None
        # Reading back may itself have needed a kernel that is not emulated.
        if device.why_no_values():
            return
        if case.variant is Variant.INPLACE and not case.calls:
            dtypes = [case.dtype] * len(attempt.targets) + dtypes[len(attempt.targets) :]
        problem, result.worst = judge_outputs(case, reference, actual, dtypes, device.arithmetic, self.tolerances)
        if problem:
            raise Verdict(Status.FAIL, problem, Check.VALUES)
        if stray_write:
            raise stray_write

    def measure(self, case: Case) -> CaseResult:
        result = new_result(case)
        try:
            with self.device.allowing_private_formats() if case.has_private_format else contextlib.nullcontext():
                self._measure(case, result)
        except NoReference as error:
            result.status, result.detail, result.check = (
                Status.ABSENT,
                first_lines(error, named=False),
                Check.NO_REFERENCE,
            )
            if (refusal := error.__cause__) and self.device.evidence is Evidence.CPU and _must_work(case, refusal):
                result.status, result.detail, result.check = (
                    self.device.classify(refusal),
                    first_lines(refusal),
                    Check.NONE,
                )
        except Verdict as verdict:
            result.status, result.detail, result.check = verdict.status, verdict.detail, verdict.check
            result.expected = verdict.expected
        except Exception as error:
            # A user's formula may raise anything. That is no verdict on the device.
            result.status, result.detail = Status.NOT_RUN, f"the suite could not judge this case: {first_lines(error)}"
        if result.status in RAISES and (refusal_text := self.device.documented_refusal(result.detail)):
            result.status, result.detail, result.documented = Status.UNSUPPORTED, refusal_text, True
        if result.status in (Status.FAIL, Status.ERROR) and (doubt := self.device.why_doubtful()):
            result.status, result.detail, result.check = Status.NEEDS_DEVICE, doubt, Check.NONE
            result.expected = result.worst = None
        result.unruled = self.device.lacks_constraints_for(result.kernels)
        if result.status in BROKEN or result.route is Route.CPU_FALLBACK:
            result.function = functions.path_of(case.operator, case.variant) or ""
        return result
