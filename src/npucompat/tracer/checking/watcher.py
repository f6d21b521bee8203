"""Hands each distinct call of the program to the judge, with the inputs and the results that it really had.

No call is made again on the device. Its tensors are copied to the host, and so are its gradients when they pass.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from npucompat import torch_internals
from npucompat.devices import messages
from npucompat.emulator import SHAPES_ONLY_ABOVE, failures
from npucompat.judge.observed.call import NotJudged, ObservedCall, tensors_in, written_by
from npucompat.judge.observed.snapshots import digest, npu_format_of
from npucompat.judge.observed.verdicts import Gradients, Outcome, judge_gradients, judge_results
from npucompat.judge.tensors import dtype_name
from npucompat.model.facts import DeviceName, Status, Variant
from npucompat.model.job import IncidentKind, Judging
from npucompat.model.names import NO_DTYPE, PROGRAM
from npucompat.model.notes import JUDGING_VARIABLE, Notes
from npucompat.model.program import Gap, JudgedCall, Opened, Overwritten, line_of
from npucompat.model.records import CaseResult, Loaded
from npucompat.tracer import mode
from npucompat.tracer.calls import BACKWARD_PASSES, TracedCall, reraise_if_from_program
from npucompat.tracer.checking import device, gradients, progress
from npucompat.tracer.checking.distinct import DistinctCall, DistinctCalls
from npucompat.tracer.places import Lines, is_users_own, lines_of, places_of
from npucompat.tracer.untraced import count_untraced_work

# torch also raises exceptions of its own kinds to steer itself, as in checkpointing.
_ERRORS = (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError)
_FORWARD, _BACKWARD = Variant.FUNCTIONAL, Variant.BACKWARD


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _reads_by_address(call: TracedCall) -> bool:
    """Such a call reads its input's memory by position or as another dtype. It makes a view, and computes nothing."""
    is_cast_view = call.name == "view" and any(type(one) is torch.dtype for one in (*call.args, *call.kwargs.values()))
    return is_cast_view or call.name in ("as_strided", "as_strided_")


def _calling_lines() -> Lines:
    """A thread of the backward pass has no line of the user's. It works for the main thread, which waits for it."""
    lines = lines_of(sys._getframe())
    if torch_internals.is_in_backward() and not (lines and is_users_own(lines[0][0])):
        return (*lines_of(sys._current_frames().get(threading.main_thread().ident or 0))[:1], *lines)[:2]
    return lines


def _drop_frames(error: BaseException | None) -> None:
    """A cycle through a traceback would keep the program's frames, and so its tensors, until the next collection."""
    while error:
        error.__traceback__, error = None, error.__context__


class Checker:
    def __init__(self, notes: Notes, judging: Judging) -> None:
        self._notes, self._judging = notes, judging
        self._calls, self._progress = DistinctCalls(notes), progress.Progress(notes)
        self._right = Status.EMULATED if judging.device is DeviceName.DRY else Status.PASS
        # The calls with these keys have returned this memory of an input as their result.
        self._shared: dict[StorageWeakRef, set[str]] = {}
        self._note_once = functools.cache(self._note_untraced)

    @functools.cached_property
    def _loaded(self) -> Loaded:
        loaded = device.loaded_on(self._judging.device)
        Opened(loaded=loaded).note(self._notes)
        return loaded

    @functools.cached_property
    def _most_elements(self) -> int:
        return device.most_elements()

    def _uses_device(self, tensors: list[torch.Tensor]) -> bool:
        return any(tensor.device.type == self._judging.device.in_torch for tensor in tensors)

    @contextlib.contextmanager
    def _judging_of(self, distinct: DistinctCall, lines: Lines, variant: Variant, **facts: Any) -> Iterator[None]:
        """Whatever keeps the judge from a verdict is noted as a gap, and the program goes on."""
        try:
            with self._progress.showing(distinct.op, lines, is_judging=True):
                yield
        except NotJudged as reason:
            _drop_frames(reason)
            distinct.note_gap(variant, reason.gap, reason.detail, **facts)
            # A call that was captured may also run outside a graph.
            (distinct.forward if variant is _FORWARD else distinct.backward).is_settled = reason.gap is not Gap.CAPTURED
        except Exception as error:
            reraise_if_from_program(error)
            _drop_frames(error)
            distinct.note_gap(variant, Gap.NO_REFERENCE, f"the judge failed: {messages.first_lines(error)}", **facts)

    def _note_outcome(self, distinct: DistinctCall, variant: Variant, outcome: Outcome, **facts: Any) -> None:
        status = Status.FAIL if outcome.check else self._right
        distinct.note(distinct.result(variant, status, **outcome._asdict()), **facts)

    def _observe(self, call: TracedCall) -> ObservedCall:
        if SHAPES_ONLY_ABOVE is not None:
            raise NotJudged(Gap.SHAPES_ONLY)
        if call.problem:
            raise NotJudged(Gap.ARGUMENT, call.problem)
        if device.is_capturing(self._judging.device):
            raise NotJudged(Gap.CAPTURED)
        return ObservedCall(call.path or "torch.cpu", call.function, call.args, call.kwargs, self._most_elements)

    def _facts(self, call: TracedCall, distinct: DistinctCall) -> dict[str, Any]:
        """Returns what the two sides can compare without any value."""
        results = [] if call.problem else tensors_in(call.result)
        facts: dict[str, Any] = {"output_dtypes": tuple(dtype_name(result.dtype) for result in results)}
        facts["requires_grad"] = any(result.requires_grad for result in results)
        if results and torch_internals.has_storage(results[0]):
            facts["npu_format"] = torch_internals.outside_any_operator(npu_format_of, results[0])
            is_shared = any(torch_internals.share_memory(results[0], tensor) for tensor in call.tensors)
            if is_shared and results[0].numel() and not written_by(call.name, call.args, call.kwargs):
                facts["is_alias"] = True
                self._shared.setdefault(_storage(results[0]), set()).add(distinct.key)
        return facts

    def _note_writes(self, call: TracedCall) -> None:
        for target in written_by(call.name, call.args, call.kwargs) if self._shared and not call.problem else ():
            for key in self._shared.pop(_storage(target), ()) if torch_internals.has_storage(target) else ():
                Overwritten(key=key).note(self._notes)

    def _judge_results(self, distinct: DistinctCall, lines: Lines, observed: ObservedCall, **facts: Any) -> None:
        facts |= {"inputs": digest(observed.inputs), "outputs": digest(observed.outputs)}
        with self._judging_of(distinct, lines, _FORWARD, **facts):
            judged = (observed, device.arithmetic_now(self._loaded), self._judging.tolerances)
            outcome = torch_internals.outside_any_operator(judge_results, *judged)
            self._note_outcome(distinct, _FORWARD, outcome, **facts)
            distinct.forward.is_settled = bool(outcome.check) or not observed.is_trivial()

    def _judge_gradients(self, distinct: DistinctCall, lines: Lines, observed: ObservedCall, flow: Gradients) -> None:
        # Several occurrences of a call may wait for one backward pass.
        if distinct.backward.is_settled:
            return
        given = [taken for taken in flow.of_outputs if taken]
        facts = {
            "inputs": digest([*observed.inputs, *given]),
            "outputs": digest(part for parts in flow.of_inputs.values() for part in parts),
        }
        with self._judging_of(distinct, lines, _BACKWARD, **facts):
            judged = (observed, flow, device.arithmetic_now(self._loaded), self._judging.tolerances)
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
                outcome = torch_internals.outside_any_operator(judge_gradients, *judged)
            self._note_outcome(distinct, _BACKWARD, outcome, **facts)
            is_telling = all(any(part.stored.any() for part in parts) for parts in flow.of_inputs.values() if parts)
            distinct.backward.is_settled = bool(outcome.check) or is_telling

    def _shielded(self, distinct: DistinctCall, lines: Lines, hook: Callable[..., None], *arguments: Any) -> None:
        """Runs a hook in the program's backward pass as the tracer's own work, which no watcher and no count sees."""

        def step() -> Iterator[None]:
            with torch._C.DisableTorchFunction(), self._judging_of(distinct, lines, _BACKWARD):
                if device.is_capturing(self._judging.device):
                    raise NotJudged(Gap.CAPTURED)
                hook(*arguments)
            yield

        mode.advance([(step(), self._notes)])

    def _expect_backward(self, call: TracedCall, distinct: DistinctCall) -> None:
        """If the backward of this occurrence runs, and that of no other is judged, the call has a gap."""

        def passed(_: object) -> None:
            distinct.note_gap(_BACKWARD, Gap.GRADIENT)

        for result in tensors_in(call.result)[:1]:
            with contextlib.suppress(AttributeError, RuntimeError):
                if not any(result is tensor for tensor in call.tensors):
                    result.grad_fn.register_prehook(passed)  # type: ignore[union-attr]

    def _judge(self, call: TracedCall, lines: Lines, distinct: DistinctCall) -> Iterator[None]:
        """Runs up to its `yield` before the call, and to its end if the call has returned."""
        has_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.tensors)
        wants_results, wants_gradients = distinct.forward.is_due(), has_graph and distinct.backward.is_due()
        observed = inputs = reason = None
        if wants_results or wants_gradients:
            with self._judging_of(distinct, lines, _FORWARD):
                try:
                    observed = self._observe(call)
                    inputs = gradients.Inputs(observed.tensors, observed.targets) if wants_gradients else None
                except NotJudged as error:
                    reason = NotJudged(error.gap, error.detail)
        yield
        if type(call.result) is str or not (observed or reason):
            if has_graph and not distinct.backward.is_settled:
                self._expect_backward(call, distinct)
            return
        facts = self._facts(call, distinct) if self._loaded else {}
        with self._judging_of(distinct, lines, _FORWARD, **facts):
            if reason or not observed:
                distinct.backward.is_settled = not reason or reason.gap is not Gap.CAPTURED
                raise reason or NotJudged(Gap.UNSEEN)
            results = observed.results_in(call.result)
            observed.finish(call.result)
            if wants_results:
                self._judge_results(distinct, lines, observed, **facts)
            if inputs:
                deliver = functools.partial(self._judge_gradients, distinct, lines, observed)
                tap = gradients.Tap(inputs, functools.partial(self._shielded, distinct, lines), deliver)
                try:
                    is_tapped = tap.attach(inputs, results, observed.is_in_place, observed.is_autocast)
                    distinct.backward.is_settled = not is_tapped
                except NotJudged:
                    self._expect_backward(call, distinct)

    def _note_error(self, call: TracedCall, lines: Lines, error: BaseException) -> None:
        """A failed capture, and an error that only the emulator gives, are told by their incidents."""
        if not isinstance(error, _ERRORS) or "npucompat: " in str(error) or messages.why_not_captured(error):
            return
        if distinct := self._calls.of(call, lines):
            cause, status = failures.latest, messages.status_of(error)
            if is_documented := bool(cause and cause.kind is IncidentKind.REFUSED and cause.detail in str(error)):
                status = Status.UNSUPPORTED
            detail = cause.detail if cause and is_documented else messages.first_lines(error)
            variant = _BACKWARD if call.name in BACKWARD_PASSES else _FORWARD
            distinct.note_error(distinct.result(variant, status, detail=detail, documented=is_documented), error)

    def watch(self, call: TracedCall) -> Iterator[None]:
        is_judged = bool(call.path or call.name == "cpu") and not _reads_by_address(call)
        judging = None
        lines = _calling_lines() if (takes_device := self._uses_device(call.tensors)) else ()
        if takes_device and is_judged and (judging := self._judging_steps(call, lines)):
            next(judging)
        with self._progress.showing(call.name, lines) if takes_device else contextlib.nullcontext():
            yield
        if call.error is not None:
            self._note_error(call, lines or _calling_lines(), call.error)
            return
        # A factory, or a copy to the device, leaves its inputs as they were.
        is_made_there = is_judged and not takes_device and self._uses_device(tensors_in(call.result))
        if is_made_there and (judging := self._judging_steps(call, _calling_lines())):
            next(judging)
        if takes_device:
            self._note_writes(call)
        if judging:
            next(judging, None)

    def _judging_steps(self, call: TracedCall, lines: Lines) -> Iterator[None] | None:
        if distinct := self._calls.of(call, lines):
            return self._judge(call, lines, distinct)
        self._note_once(PROGRAM, Gap.TOO_MANY, "", ())
        return None

    def _note_untraced(self, op: str, gap: Gap, detail: str, lines: Lines) -> None:
        places = places_of(lines)
        result = CaseResult(f"{op}/{_FORWARD}/{NO_DTYPE}/{line_of(places)}", Status.DISPATCHED, detail=detail)
        JudgedCall(result=result, key=result.id, places=places, gap=gap).note(self._notes)

    def count_unrecorded(self, op: str, problem: str) -> None:
        """Notes work that passes no function mode."""
        gap = Gap.COLLECTIVE if op.startswith("distributed.") else Gap.UNSEEN if op == PROGRAM else Gap.COMPILED
        self._note_once(op, gap, problem if gap is Gap.UNSEEN else "", _calling_lines())


def start(notes: Notes) -> None:
    checker = Checker(notes, msgspec.json.decode(os.environ[JUDGING_VARIABLE], type=Judging))
    mode.add_watcher(checker.watch, notes)
    count_untraced_work(checker.count_unrecorded)
