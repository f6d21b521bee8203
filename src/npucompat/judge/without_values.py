"""Judges a replayed call that is over the size limit, for its shapes, refusals and route. Its values are not judged."""

import math
from collections.abc import Callable
from typing import Any

import torch

from npucompat import torch_internals
from npucompat.devices.base import Device
from npucompat.devices.messages import first_lines
from npucompat.emulator.failures import is_out_of_memory
from npucompat.judge.attempt import Verdict, absent, failure
from npucompat.judge.tensors import arguments, dtype_name, from_stored, outputs_of
from npucompat.model.facts import Check, Evidence, Route, Status, Variant
from npucompat.model.records import CaseResult, Expected
from npucompat.suite import values
from npucompat.suite.cases import Case, Tensor
from npucompat.suite.dtypes import FORMATS, encode
from npucompat.suite.layouts import with_strides

_TOO_LARGE = "a tensor of more than 2^28 elements"
# Whole numbers up to this size are drawn as in any replay, since lengths and lists of groups must be valid.
_MOST_DRAWN = 2**22
_META = torch.device("meta")


def _input(case: Case, spec: Tensor, device: torch.device) -> torch.Tensor:
    """A float is 1, and an index 0."""
    dtype, elements = getattr(torch, spec.dtype), math.prod(spec.shape)
    if spec.host and elements > _MOST_DRAWN:
        raise absent(f"{_TOO_LARGE}, and a large one on the host")
    device = torch.device("cpu") if spec.host else device
    if spec.dtype not in FORMATS and elements <= _MOST_DRAWN and device != _META:
        drawn = values.ordinary(values.generator(case.seed), spec, spec.dtype)
        return from_stored(encode(drawn, spec.dtype), spec.dtype, device)
    size = with_strides(spec.shape, spec.strides).buffer_size if spec.strides and elements else elements
    buffer = torch.full((size,), spec.dtype in FORMATS, dtype=dtype, device=device)
    return buffer.as_strided(spec.shape, spec.strides) if spec.strides else buffer.view(spec.shape)


def _prepared(case: Case, function: Callable[..., Any], device: torch.device) -> Callable[[], list[torch.Tensor]]:
    """Places the inputs. What it returns makes the call, and gives the outputs."""
    specs = case.sample.tensors()
    tensors = [_input(case, spec, device) for spec in specs]
    args, kwargs = arguments(case.sample, tensors, case.dtype, device)
    if case.out:
        kwargs["out"] = _input(case, case.out, device)
    wanted = [
        tensor.requires_grad_()
        for tensor, spec in zip(tensors, specs, strict=True)
        if case.variant is Variant.BACKWARD and spec.grad and spec.dtype in FORMATS
    ]

    def call() -> list[torch.Tensor]:
        outputs = outputs_of(function(*args, **kwargs), case.operator.outputs)
        if wanted:
            # Autograd itself holds each gradient to the shape of its input.
            roots = tuple(output for output in outputs if output.requires_grad)
            torch_internals.run_backward(roots, tuple(map(torch.empty_like, roots)), wanted)
        return outputs

    return call


def _expected(case: Case, function: Callable[..., Any]) -> list[torch.Tensor] | None:
    """Returns None where the meta device cannot tell the outputs, as for a shape that depends on values."""
    # The meta kernel of a fused operator is torch_npu's own, so it is no reference.
    if case.operator.reference:
        return None
    try:
        return _prepared(case, function, _META)()
    except (RuntimeError, IndexError, TypeError, ValueError):
        return None


def _check_shapes(outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    if len(outputs) != len(expected):
        raise failure(Check.OUTPUTS, f"expected {len(expected)} outputs, got {len(outputs)}", Expected(len(expected)))
    for index, (output, like) in enumerate(zip(outputs, expected, strict=True)):
        if (output.shape, output.dtype) != (like.shape, like.dtype):
            wanted, found = (f"{dtype_name(one.dtype)} {list(one.shape)}" for one in (like, output))
            raise failure(
                Check.DTYPE if output.shape == like.shape else Check.SHAPE,
                f"output {index} should be {wanted}, is {found}",
                Expected(index, False, dtype_name(like.dtype), tuple(like.shape)),
            )


def _unchecked(what_was: str) -> Verdict:
    return Verdict(Status.DISPATCHED, f"its values were not checked, since it has {_TOO_LARGE}; {what_was}")


def _verdict_on(error: Exception, device: Device, context: str = "") -> Verdict:
    # The replay holds its tensors in another way than the program did, so this is no finding.
    if is_out_of_memory(error) or "out of memory" in str(error):
        return absent(f"{_TOO_LARGE}, which does not fit into memory")
    if device.needs_values():
        return Verdict(Status.NEEDS_DEVICE, f"{context}{device.why_no_values() or 'torch_npu reads its values'}")
    return Verdict(device.classify(error), context + first_lines(error), error=error)


def judge_without_values(
    case: Case, function: Callable[..., Any], device: Device, result: CaseResult, on_device: Callable[[], None]
) -> Verdict:
    if device.evidence in (Evidence.CPU, Evidence.TEST_KERNELS):
        return absent(_TOO_LARGE)
    expected, outputs = _expected(case, function), []
    on_device()
    device.begin_case()
    with device.sparing_the_host():
        try:
            call = _prepared(case, function, device.torch_device)
        except RuntimeError as error:
            return _verdict_on(error, device, "while placing the inputs: ")
        raised, result.route, result.kernels = device.observe(lambda: outputs.extend(call()))
    if device.has_spared_a_fallback():
        result.route = Route.CPU_FALLBACK
        return _unchecked("only its route was, since the CPU would have had to compute it")
    if raised is not None:
        return _verdict_on(raised, device)
    if expected is None:
        return _unchecked("its refusals and its route were")
    _check_shapes(outputs, expected)
    return _unchecked("its shapes, its refusals and its route were")
