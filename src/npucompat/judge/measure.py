"""Gives one case its result."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines
from npucompat.devices.plain import Cpu
from npucompat.judge import checks
from npucompat.judge.attempt import Attempt, Verdict, absent
from npucompat.judge.comparison import compare_stored
from npucompat.judge.cpu.reference_cache import ReferenceCache
from npucompat.judge.cpu.rulings import ruling_on, without_reference
from npucompat.judge.graphs import Caller, judge_in_graph
from npucompat.judge.reference import NoReference
from npucompat.judge.refusals import (
    is_bound_by_reference,
    is_hidden_from_cann,
    is_in_doubt,
    may_leave_a_range,
)
from npucompat.judge.tensors import dtype_name
from npucompat.judge.without_values import judge_without_values
from npucompat.model.chips import FOR_OTHER_CHIPS, package_family
from npucompat.model.facts import BROKEN, DIFFERENTIATING, RAISES, RIGHT, Check, Evidence, Route, Status, Variant
from npucompat.model.job import Tolerance
from npucompat.model.records import CaseResult, Excused
from npucompat.model.traits import Alteration
from npucompat.plan.memo import NO_MEMO, Memo
from npucompat.plan.traits import new_result
from npucompat.suite import functions
from npucompat.suite.cases import Case, Mode, label, leaves
from npucompat.suite.values import seed_number


class Measurement(NamedTuple):
    result: CaseResult
    # The failure is of a kind that an accelerator may not repeat.
    may_be_flaky: bool


class Measurer:
    """Measures cases on one device. It calls `on_device` once the CPU reference is made, so a crash can be blamed.

    Just before that, it calls `on_invalid` if the call is invalid.
    """

    def __init__(
        self,
        device: Device,
        tolerances: Sequence[Tolerance],
        on_device: Callable[[], None],
        on_invalid: Callable[[], None] = lambda: None,
    ) -> None:
        self.device, self.tolerances, self.on_device, self.on_invalid = device, tolerances, on_device, on_invalid
        self.references, self.memo = ReferenceCache(), NO_MEMO
        # This has the status of each declared call that an invalid one was held against.
        self._declared: dict[str, Status] = {}
        # This runs a collective's program with its arguments, where there is a second rank.
        self.on_two_ranks: Callable[..., Any] | None = None

    def prepare(self, cases: Sequence[Case], begin: Callable[[str], None]) -> None:
        """Makes references ahead, for speed. `begin` gets the id of each one's case, so a crash can be blamed."""
        self.references.prepare([case for case in cases if not self.memo.get(case.id)], self._function, begin)

    def _memo_for(self, case: Case) -> Memo:
        """A memo knows a case by its id. The declared call that an altered one is held against has none."""
        return self.memo if case.id else NO_MEMO

    def _function(self, case: Case) -> Callable[..., Any]:
        """Returns what the case calls. A case that this version or this device does not have ends as absent."""
        if case.operator.needs_two_ranks:
            if not self.on_two_ranks:
                raise Verdict(Status.NOT_RUN, "a collective needs two cards, and this run has one", Check.ONE_CARD)
            return functools.partial(self.on_two_ranks, case.operator.program)
        function = functions.of_case(case)
        if function is None:
            raise absent("this version has no such function", Check.NONE)
        if case.operator.reference and self.device.evidence is Evidence.CPU:
            raise absent("the CPU has no such operator", Check.NONE)
        if case.sample.chips and case.sample.chips != package_family(self.device.chip):
            raise absent(f"{FOR_OTHER_CHIPS} {case.sample.chips} chips", Check.NONE)
        if not self.device.has_formats and case.has_private_format:
            raise absent("NPU formats exist only on an NPU", Check.NONE)
        if case.alteration is Alteration.SECOND_CARD and not self.device.second_card:
            raise absent("only a dry run with two visible cards tries a second card", Check.ONE_CARD)
        return function

    def _verdict_on(self, error: BaseException, context: str = "") -> Verdict:
        return Verdict(self.device.classify(error), context + first_lines(error), error=error)

    def _judge_error(self, case: Case, error: Exception, with_detail: bool = True) -> Verdict:
        if isinstance(error, Verdict):
            return error
        if case.variant is Variant.OUT and messages.lacks_out(error):
            return absent("this version has no out= for this function", Check.NONE)
        is_too_old = case.operator.stand_in and isinstance(error, TypeError) and not case.alteration.is_blind
        if is_too_old or (case.operator.reference and messages.lacks_a_parameter(error)):
            return absent("this version lacks a parameter of this call", Check.NONE)
        return Verdict(self.device.classify(error), first_lines(error) if with_detail else "", error=error)

    def _is_a_refusal(self, verdict: Verdict) -> bool:
        """Tells whether the call ended in an orderly error, after which the program can go on."""
        is_orderly = verdict.error and not (self.device.damaged or messages.is_internal_assert(verdict.error))
        return bool(is_orderly) and verdict.status in RAISES

    def _credit_refusal(self, case: Case, refusal: Verdict, detail: str = "") -> Verdict:
        """An operator that is unsupported for its declared call too has refused nothing."""
        status, origin = self.device.best_status(), case.origin
        if origin and refusal.status is Status.UNSUPPORTED:
            key = f"{case.operator.name}/{case.variant}/{case.dtype}/{label(origin.sample)}"
            if key not in self._declared:
                mode = Mode.PREFILLED if case.variant is Variant.OUT else Mode.NONE
                declared = replace(origin, variant=case.variant, mode=mode)
                self._declared[key] = self._verdict(declared, new_result(declared)).status
            if self._declared[key] is Status.UNSUPPORTED:
                return absent("the valid call is unsupported too")
        return Verdict(status, detail)

    def _judge_refusal(self, attempt: Attempt, function: Callable[..., Any], error: Exception) -> Verdict:
        case, device = attempt.case, self.device
        # Nobody reads the text of a right refusal, and masking it takes longer than the call.
        verdict = self._judge_error(case, error, with_detail=False)
        if not self._is_a_refusal(verdict):
            return self._judge_error(case, error)
        status = device.best_status()
        if case.alteration.is_blind:
            return self._credit_refusal(case, verdict)
        if case.mode not in (Mode.REFUSED, Mode.OVERLAP, Mode.WIDER):
            # `pass` would read as if sin_ worked on integers.
            return absent("the result does not fit this dtype, and the call is rightly refused", Check.RIGHTLY_REFUSED)
        # A call that raises whatever its target is has refused nothing, so it is made again with a valid one.
        device.begin_case()
        valid = replace(case, mode=Mode.PREFILLED if case.variant is Variant.OUT else Mode.NONE)
        raised = device.observe(functools.partial(Attempt(valid, attempt.expectation, device).call, function)).raised
        if device.needs_values():
            return Verdict(Status.NEEDS_DEVICE, "with a valid target, torch_npu reads a kernel's output")
        return Verdict(status, "") if raised is None else absent("the call also raises with a valid target")

    def _judge_acceptance(self, is_unsure: bool, why: str, is_hidden: bool = False) -> Verdict:
        status = self.device.best_status()
        if status is not Status.PASS and not (is_hidden and status is Status.EMULATED):
            return Verdict(Status.NEEDS_DEVICE, f"torch_npu leaves the refusal to CANN: {why}", Check.MISSING_ERROR)
        if is_unsure:
            return absent(f"no contract says whether this call is valid: {why}")
        return Verdict(Status.FAIL, f"no error for an invalid call: {why}", Check.MISSING_ERROR)

    def _measure(self, case: Case, result: CaseResult, call: Caller) -> Verdict:
        """Fills in what was observed, and returns the verdict. The steps that it calls may raise one instead."""
        device, function = self.device, self._function(case)
        ruling = ruling_on(case, function, device, self.references, self._memo_for(case))
        result.reference, invalid = ruling.fingerprint, ruling.invalid
        if isinstance(ruling.outcome, Verdict):
            return ruling.outcome
        if invalid:
            result.invalid, result.reference = True, None
        if invalid or is_in_doubt(case):
            self.on_invalid()
        self.on_device()
        if case.operator.verify:
            torch.manual_seed(seed_number(case.seed))
        device.begin_case()
        try:
            attempt = Attempt(case, ruling.outcome, device)
        except RuntimeError as error:
            if device.needs_values():
                return Verdict(Status.NEEDS_DEVICE, f"while placing the inputs: {device.why_no_values()}")
            return self._verdict_on(error, "while placing the inputs: ")
        make = Attempt.invoke if invalid else call
        raised, result.route, result.kernels = device.observe(lambda: make(attempt, function))
        result.formats = tuple(attempt.formats)
        if result.route is Route.CPU_FALLBACK and "cpu" in leaves((case.sample.args, case.sample.kwargs)):
            # The call asks for the CPU, so it has not fallen back.
            result.route = Route.HOST
        if device.needs_values():
            return Verdict(Status.NEEDS_DEVICE, f"torch_npu reads a kernel's output, and {device.why_no_values()}")
        if invalid:
            if raised is None:
                return self._judge_acceptance(is_in_doubt(case), invalid, is_hidden_from_cann(case, result.kernels))
            return self._judge_refusal(attempt, function, raised)
        if raised is not None:
            return self._judge_error(case, raised)

        for check in checks.OF_METADATA:
            check(attempt)
        result.strides = attempt.chosen_strides()
        if case.operator.autocast:
            result.autocast_dtype = dtype_name(attempt.result.dtype)
        if not device.why_no_values():
            self._judge_memory(attempt, result)
        for check in checks.OF_SIDE_EFFECTS:
            check(attempt)
        return Verdict(device.best_status(), device.why_no_values())

    def _judge_memory(self, attempt: Attempt, result: CaseResult) -> None:
        case, expectation, stray_write = attempt.case, attempt.expectation, None
        try:
            actual = attempt.read_outputs()
            for check in checks.OF_MEMORY:
                check(attempt)
        except Verdict as verdict:
            stray_write = verdict
        except RuntimeError as error:
            raise self._verdict_on(error, "while reading the result: ") from None
        # Reading back may itself have needed a kernel that is not emulated.
        if self.device.why_no_values():
            return
        dtypes = list(expectation.gradient_dtypes if case.variant in DIFFERENTIATING else expectation.dtypes)
        if (case.variant is Variant.INPLACE and not case.calls) or case.mode is Mode.OTHER_DTYPE:
            dtypes[: len(attempt.targets)] = [attempt.before[sent][0] for sent in attempt.targets]
        problem, result.worst = compare_stored(
            case, actual, dtypes, self.device.arithmetic, self.tolerances, self.references, self._memo_for(case)
        )
        if problem:
            raise Verdict(Status.FAIL, problem, Check.VALUES)
        if stray_write:
            raise stray_write

    def _verdict(self, case: Case, result: CaseResult, call: Caller = Attempt.call) -> Verdict:
        if case.variant is Variant.GRAPH:
            return judge_in_graph(case, result, self.device, self._verdict)
        try:
            if case.too_large:
                result.too_large = True
                return judge_without_values(case, self._function(case), self.device, result, self.on_device)
            with self.device.allowing_private_formats() if case.has_private_format else contextlib.nullcontext():
                return self._measure(case, result, call)
        except Verdict as verdict:
            # The traceback would keep the case's tensors on the device.
            return verdict.with_traceback(None)
        except NoReference as error:
            return without_reference(case, error, self.device)
        except Exception as error:
            # A user's formula may raise anything. That is no verdict on the device.
            return Verdict(Status.NOT_RUN, f"the suite could not judge this case: {first_lines(error)}")

    def _on_call_in_doubt(self, case: Case, verdict: Verdict, result: CaseResult) -> Verdict:
        """A reference is a contract only for some altered calls. Any other is valid only if it turns out right."""
        if verdict.status in (*RIGHT, Status.ABSENT):
            return verdict
        if verdict.status is Status.FAIL and is_bound_by_reference(case, verdict.check):
            return verdict
        if verdict.status is Status.NOT_RUN:
            return absent(verdict.detail)
        result.invalid, result.reference = True, None
        if self._is_a_refusal(verdict):
            return self._credit_refusal(case, verdict, verdict.detail)
        if verdict.status in RAISES:
            return verdict
        return self._judge_acceptance(True, f"nothing documents this call ({verdict.detail})")

    def _second_opinion(self, case: Case, device: Device) -> Verdict:
        return Measurer(device, self.tolerances, lambda: None)._verdict(case, new_result(case))

    def _verdict_of_the_cpu(self, case: Case) -> Verdict:
        key = case.id, "on the CPU"
        verdict: Verdict | None = self.memo.get(key)
        if verdict is None:
            found = self._second_opinion(case, Cpu())
            verdict = Verdict(found.status, found.detail)
            # A verdict that would excuse the device is always worked out anew.
            if verdict.status is Status.PASS:
                self.memo.put(key, verdict)
        return verdict

    def _on_altered_call(self, case: Case, verdict: Verdict) -> Verdict:
        """Returns `absent` for what went wrong with a valid call, unless that is the device's fault."""
        is_blind = case.alteration.is_blind
        lacks_gradient = verdict.check is Check.MISSING_GRADIENT and not is_blind
        # A device may lack a dtype, but it must then say so.
        is_unclear = case.alteration is Alteration.OTHER_DTYPE and verdict.status is Status.ERROR
        is_unclear = is_unclear and not self.device.documented_refusal(verdict.error)
        if case.optional and (lacks_gradient or (self._is_a_refusal(verdict) and not is_unclear)):
            return absent(f"this call is not promised, and is refused: {verdict.detail}", Check.RIGHTLY_REFUSED)
        if case.optional and verdict.status in (Status.DISPATCHED, Status.NEEDS_DEVICE, Status.NOT_RUN):
            return absent(f"this call is not promised, and has no result here: {verdict.detail}")
        if may_leave_a_range(case) and self.device.has_seen_wrong_arguments():
            return absent(f"the CPU does not check this call's ranges: {verdict.detail}")
        if case.operator.reference or self.device.damaged or verdict.status not in (*BROKEN, Status.NOT_RUN):
            return verdict
        on_cpu = self._verdict_of_the_cpu(case)
        # Only the CPU defines what a blindly altered call gives. Of the others, a wrong result is wrong anywhere.
        if on_cpu.status in (*RAISES, Status.NOT_RUN) or (on_cpu.status is Status.FAIL and is_blind):
            return absent(f"torch does not get this call right on the CPU either: {on_cpu.detail}")
        may_be_cpus_fault = is_blind and case.operator.formula and verdict.check is Check.SHAPE
        if (
            may_be_cpus_fault
            and self._second_opinion(replace(case, alteration=Alteration.NONE), self.device).status in RIGHT
        ):
            return absent("the result has the shape of the operator's formula, and the CPU's has another")
        return verdict

    def _record(self, case: Case, verdict: Verdict, result: CaseResult) -> Verdict:
        """Fills in the verdict, as far as the device's knowledge of CANN lets it stand."""
        if (
            verdict.status in RAISES
            and not verdict.check
            and (refusal := self.device.documented_refusal(verdict.error))
        ):
            verdict, result.documented = Verdict(Status.UNSUPPORTED, refusal), True
        # A replayed call has made-up indices. In any other valid call, torch_npu has made the arguments wrong.
        is_open = verdict.status in (Status.DISPATCHED, Status.NEEDS_DEVICE) and not (result.invalid or case.calls)
        if is_open and self.device.has_seen_wrong_arguments():
            verdict, result.documented = Verdict(Status.UNSUPPORTED, self.device.why_no_values()), True
        # A call that must work is broken if the host raises or gives it a wrong form, whatever CANN would do.
        is_certain = verdict.is_decided_by_the_host and not (case.optional or result.invalid or is_in_doubt(case))
        if verdict.status in (Status.FAIL, Status.ERROR) and not is_certain and (doubt := self.device.why_doubtful()):
            verdict, result.worst = Verdict(Status.NEEDS_DEVICE, doubt), None
        if verdict.check is Check.VALUES and (narrowing := self.device.documented_narrowing()):
            verdict, result.narrowed = Verdict(Status.FAIL, narrowing, Check.VALUES), True
        result.status, result.detail = verdict.status, verdict.detail
        result.check, result.expected = verdict.check, verdict.expected
        return verdict

    def measure(self, case: Case) -> Measurement:
        result = new_result(case)
        verdict = observed = self._verdict(case, result)
        if case.alteration is Alteration.SECOND_CARD:
            # The call may have left that card as the current one.
            self.device.use_in_this_thread()
        if case.alteration and not result.invalid:
            strict = copy.copy(result)
            self._record(case, observed, strict)
            if is_in_doubt(case):
                verdict = self._on_call_in_doubt(case, observed, result)
            else:
                verdict = self._on_altered_call(case, observed)
            if verdict is not observed and observed.status is not Status.NOT_RUN:
                result.excused = Excused(*(getattr(strict, field) for field in Excused.__struct_fields__))
            result.worst = None if result.invalid or verdict.status is Status.ABSENT else result.worst
        verdict = self._record(case, verdict, result)
        result.unconstrained = self.device.lacks_constraints_for(result.kernels)
        is_told = result.status in BROKEN or result.excused or result.check is Check.MISSING_ERROR
        if is_told or result.route is Route.CPU_FALLBACK:
            result.function = functions.path_of(case.operator, case.called_as) or ""
        return Measurement(result, verdict.may_be_flaky())
