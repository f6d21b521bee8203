"""Helpers for the formulas of backward kernels."""

from collections.abc import Sequence
from typing import Any

import torch

from npucompat import torch_internals
from npucompat.emulator.declare import Formula


def gradient(forward: Formula, grad_outputs: Any, *inputs: Any) -> Any:
    """Returns the gradients of `forward` by each of `inputs`, given those of its results. None stays None."""
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
    wanted = [leaf for leaf in leaves if leaf is not None]
    results = forward(*leaves)
    if not isinstance(grad_outputs, (tuple, list)):
        results, grad_outputs = [results], [grad_outputs]
    pairs = zip(results, grad_outputs, strict=True)
    used = [(y, grad.reshape(y.shape)) for y, grad in pairs if grad is not None and y.requires_grad]
    found = iter(torch_internals.run_backward(tuple(y for y, _ in used), tuple(grad for _, grad in used), wanted))
    gradients = [
        None if leaf is None else torch.zeros_like(leaf) if (own := next(found)) is None else own for leaf in leaves
    ]
    return gradients[0] if len(gradients) == 1 else tuple(gradients)


def linear_gradient(forward: Formula, grad_output: torch.Tensor, shape: Sequence[int]) -> Any:
    """The gradient of a linear function needs only its input's shape."""
    return gradient(forward, grad_output, grad_output.new_zeros(tuple(shape)))


def only_wanted(gradients: Sequence[torch.Tensor | None], wanted: Sequence[bool]) -> list[torch.Tensor | None]:
    return [one if is_wanted else None for one, is_wanted in zip(gradients, wanted, strict=True)]
