"""Differentiates a call, on the CPU or on a device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from npucompat import torch_internals
from npucompat.model.traits import Alteration
from npucompat.suite.cases import Case
from npucompat.suite.dtypes import FORMATS


def differentiated(case: Case) -> list[int]:
    """Returns the indices of the inputs whose gradients are judged."""
    tensors = case.sample.tensors()
    return [index for index, tensor in enumerate(tensors) if tensor.grad and (tensor.dtype or case.dtype) in FORMATS]


def _with_graph(outputs: Sequence[Any], grad_outputs: Sequence[Any], what: str) -> tuple[Any, ...]:
    """Returns the outputs that can be differentiated, and their `grad_outputs`."""
    pairs = [pair for pair in zip(outputs, grad_outputs, strict=True) if pair[0] is not None and pair[0].requires_grad]
    if not pairs:
        raise RuntimeError(f"the {what} does not require grad: autograd does not know this operator")
    return tuple(zip(*pairs, strict=True))


def gradients(
    case: Case, outputs: Sequence[Any], inputs: Sequence[torch.Tensor], grad_outputs: Sequence[Any]
) -> list[Any]:
    """Returns the gradient of each input, or None where it has none."""
    roots, grads = _with_graph(outputs, grad_outputs, "result")
    if case.alteration is Alteration.FIRST_OUTPUT:
        roots, grads = roots[:1], grads[:1]
    elif case.alteration is Alteration.SECOND_DERIVATIVE:
        # The loss is quadratic in the result, so that the backward of a linear operator is differentiated too.
        of_loss = tuple(grad * root for grad, root in zip(grads, roots, strict=True))
        first = torch_internals.run_backward(roots, of_loss, inputs, create_graph=True)
        # Along the inputs themselves, the gradient of a square root's loss would not change at all.
        roots, grads = _with_graph(first, [tensor.detach() * tensor.detach() for tensor in inputs], "gradient")
    return torch_internals.run_backward(roots, grads, inputs)


def tangents(
    call: Callable[[list[torch.Tensor]], Sequence[Any]], inputs: Sequence[torch.Tensor], given: dict[int, torch.Tensor]
) -> list[Any]:
    """Returns the tangent of each floating output, or None where it has none. `given` has those of the inputs."""
    with forward_ad.dual_level():
        duals = [torch_internals.with_tangent(x, given[at]) if at in given else x for at, x in enumerate(inputs)]
        floating = [output for output in call(duals) if output.is_floating_point() or output.is_complex()]
        return [forward_ad.unpack_dual(output).tangent for output in floating]  # type: ignore[no-untyped-call]
