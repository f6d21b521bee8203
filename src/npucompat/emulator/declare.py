"""Everything that a kernel's declaration needs.

A formula gets the kernel's arguments in order, without its outputs: tensors as contiguous copies on the CPU, with
floats as float64; scalars as Python numbers; arrays as lists; dtypes as torch's; a null pointer as None. It returns a
value for each output, which is rounded once into it: a tensor, a list of them, a number that fills it, or None to
leave it alone. If it has a parameter `call`, that gets a `Call`. If it raises, the call counts as not emulated. Only an
IndexError or a ValueError from its own `raise` says that the caller's arguments are wrong.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from msgspec import Struct

from npucompat import torch_internals
from npucompat.emulator.memory import Tensor

aten: Any = torch.ops.aten
Formula = Callable[..., Any]


class Call(NamedTuple):
    """The descriptions behind a formula's arguments, with the shapes and dtypes that torch_npu gave."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]

    @property
    def out(self) -> Tensor:
        found: Tensor = self.outputs[0]
        return found


class Kernel(Struct, frozen=True):
    """An aclnn kernel, named without the prefix. `InplaceX` is derived from `X` where their inputs are alike."""

    name: str
    formula: Formula
    # How many of the last parameters are outputs, or their names. `InplaceX` has none, and updates its first input.
    outs: int | tuple[str, ...] = 1
    # The places of the inputs that it also writes to. Their new values follow those of the outputs.
    updates: tuple[int, ...] = ()
    # Tensors keep their own dtypes, for a kernel that only moves or compares values.
    exact: bool = False
    # Integer and bool tensors are first converted to the floating dtype of the other inputs, or else to float32.
    promotes: bool = False
    # Only the kernel knows its outputs' shapes, and tells torch_npu.
    resizes: bool = False


class Legacy(Kernel, frozen=True):
    """An operator of the legacy path. Its formula also gets, by keyword, those attributes that it names."""


def gradient(forward: Formula, flowing: Any, *inputs: Any) -> Any:
    """The gradients of `forward` by each of `inputs`, given those that flow into its results. None stays None."""
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
    wanted = [leaf for leaf in leaves if leaf is not None]
    results = forward(*leaves)
    pairs = zip(results, flowing, strict=True) if isinstance(flowing, (tuple, list)) else [(results, flowing)]
    used = [(result, flow.reshape(result.shape)) for result, flow in pairs if flow is not None and result.requires_grad]
    found = iter(torch_internals.run_backward(tuple(y for y, _ in used), tuple(flow for _, flow in used), wanted))
    gradients = [
        None if leaf is None else torch.zeros_like(leaf) if (own := next(found)) is None else own for leaf in leaves
    ]
    return gradients[0] if len(gradients) == 1 else tuple(gradients)


def generator(seed: int, offset: int) -> torch.Generator:
    """The same distribution as CANN's generator, not the same numbers."""
    return torch.Generator().manual_seed((seed * 1_000_003 + offset) % 2**63)
