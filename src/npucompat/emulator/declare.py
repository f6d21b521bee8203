"""Declares kernels.

A formula gets the kernel's arguments in order, without its outputs: tensors as contiguous copies on the CPU, with
floats as float64; scalars as Python numbers; arrays as lists; dtypes as torch's; a null pointer as None. It returns a
value for each output, which is rounded once into it: a tensor, an iterable of them, a number that fills it, or None
to leave it alone. If it has a parameter `launch`, that gets the `KernelLaunch`, with the shapes and dtypes that
torch_npu gave. If it raises anything but `WrongArguments`, the call counts as not emulated.

In a program, a formula that direct.py lists may get views in place of copies, and float32 in place of float64.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from msgspec import Struct

aten: Any = torch.ops.aten
Formula = Callable[..., Any]
# Formulas compute floats in this dtype. It changes only for the launches that direct.py chooses.
precision = ContextVar("precision", default=torch.float64)


def widened(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which a formula computes values of this one."""
    if dtype.is_floating_point:
        return precision.get()
    return torch.complex128 if dtype.is_complex else dtype


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Does what `x.to` does. That takes as long as a small formula, even where it has nothing to do."""
    return x if x.dtype is dtype else x.to(dtype=dtype)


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
