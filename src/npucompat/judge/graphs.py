"""Judges the variant `graph`: an ordinary call is captured on zeros, and replayed on the case's own inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.judge.attempt import Attempt, Verdict, absent
from npucompat.judge.tensors import dtype_name, from_stored, readable
from npucompat.model.facts import RAISES, WORKS, Check, Status
from npucompat.model.records import CaseResult
from npucompat.plan.traits import new_result
from npucompat.suite.cases import Case
from npucompat.suite.dtypes import Array, encode

# This makes an attempt's call with a function.
Caller = Callable[[Attempt, Callable[..., Any]], None]
# The size of their result depends on values, so the host must wait for the device. No device can capture them.
_SIZED_BY_VALUES = (
    "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "repeat_interleave",
)  # fmt: skip


def _overwrite(tensor: torch.Tensor, stored: Array) -> None:
    tensor.copy_(from_stored(stored, dtype_name(tensor.dtype)))


def _spoil(attempt: Attempt) -> None:
    """Otherwise a graph that writes nothing could pass, on memory that an earlier call has filled."""
    for output in attempt.outputs:
        is_plain = output.is_contiguous() and readable(output.dtype) and not attempt.device.is_blocked(output)
        if is_plain and not output.is_cpu:
            _overwrite(output.detach(), encode(np.full(output.shape, 77), dtype_name(output.dtype)))


def _call_in_graph(attempt: Attempt, function: Callable[..., Any]) -> None:
    # The call may give its own tensor another shape. A tensor on the host counts as a constant of the graph.
    inputs = [(sent.buffer.detach(), sent.sent) for sent in attempt.inputs if not sent.buffer.is_cpu]
    for tensor, stored in inputs:
        _overwrite(tensor, np.zeros_like(stored))
    replay = attempt.device.capture(lambda: attempt.call(function))
    # The second replay shows a kernel that relies on fresh memory.
    for _ in range(2):
        _spoil(attempt)
        for tensor, stored in inputs:
            _overwrite(tensor, stored)
        replay()
    attempt.device.synchronize()


def judge_in_graph(
    case: Case, result: CaseResult, device: Device, judge: Callable[[Case, CaseResult, Caller], Verdict]
) -> Verdict:
    """`judge` gives an ordinary case its verdict, with the given way of making the call."""
    if not device.new_graph:
        return absent("this device or this version has no graphs", Check.NONE)
    gives_tensors = []

    def call_directly(attempt: Attempt, function: Callable[..., Any]) -> None:
        attempt.call(function)
        gives_tensors.append(not isinstance(attempt.result, (bool, int, float, complex)))

    # This is also the warm-up that a capture needs.
    direct = judge(case.outside_graph, new_result(case), call_directly)
    if direct.status in (Status.ABSENT, Status.NOT_RUN):
        return direct
    if direct.status not in WORKS:
        return absent(f"the call is {direct.status} even without a graph")
    if not all(gives_tensors):
        return absent("no device can capture this call, since its result is a Python number", Check.NONE)
    verdict = judge(case.outside_graph, result, _call_in_graph)
    # The ordinary cases tell these. Here they would include the copies of the inputs.
    result.route, result.kernels, result.strides, result.reference = None, (), (), None
    if verdict.status in RAISES and verdict.error and (reason := messages.why_not_captured(verdict.error)):
        if case.operator.name in _SIZED_BY_VALUES:
            return absent("no device can capture this call, since values decide the size of its result", Check.NONE)
        return Verdict(Status.UNSUPPORTED, reason, Check.NOT_CAPTURED)
    return verdict
