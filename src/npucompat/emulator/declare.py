"""Declares kernels.

A formula gets the kernel's arguments in order, without its outputs: tensors as contiguous copies on the CPU, with
floats as float64; scalars as Python numbers; arrays as lists; dtypes as torch's; a null pointer as None. It returns a
value for each output, which is rounded once into it: a tensor, a list of them, a number that fills it, or None to
leave it alone. If it has a parameter `launch`, that gets the `KernelLaunch`, with the shapes and dtypes that torch_npu
gave. If it raises anything but `WrongArguments`, the call counts as not emulated.
"""

from collections.abc import Callable
from typing import Any

import torch
from msgspec import Struct

aten: Any = torch.ops.aten
Formula = Callable[..., Any]


class Kernel(Struct, frozen=True):
    """An aclnn kernel, named without the prefix. `InplaceX` is derived from `X` where their inputs are alike."""

    name: str
    formula: Formula
    # This counts the last parameters that are outputs, or names them. `InplaceX` has none, and updates its first input.
    outs: int | tuple[str, ...] = 1
    # The kernel also writes to the inputs with these indices. Their new values follow those of the outputs.
    updates: tuple[int, ...] = ()
    # Tensors keep their own dtypes, for a kernel that only moves or compares values.
    exact: bool = False
    # Integer and bool tensors are first converted to the floating dtype of the other inputs, or else to float32.
    promotes: bool = False
    # Only the kernel knows its outputs' shapes, and tells torch_npu.
    resizes: bool = False


class Legacy(Kernel, frozen=True):
    """An operator of the legacy path. Its formula also gets, by keyword, those attributes that it names."""
