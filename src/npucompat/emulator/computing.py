"""The executor that does a launch's work on the host's CPU."""

import ctypes
import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.emulator.declare import Formula, Kernel
from npucompat.emulator.hccl import transfers
from npucompat.emulator.kernels import declared
from npucompat.emulator.launches import Collective, Copy, KernelLaunch, Launch, Memset
from npucompat.emulator.memory import MEMORY, DtypeName, Scalar, Tensor


@functools.cache
def _keywords(formula: Formula) -> frozenset[str]:
    """torch's built-in functions have no signature to read."""
    function = formula.func if isinstance(formula, functools.partial) else formula
    return frozenset(inspect.signature(formula).parameters if inspect.isfunction(function) else ())


def _value(argument: Any, widen: bool) -> Any:
    kind = type(argument)
    if kind is Tensor:
        return argument.read(widen)
    if kind is tuple:
        return [_value(item, widen) for item in argument]
    if kind is Scalar:
        return argument.value
    return getattr(torch, argument) if kind is DtypeName else argument


def _promoted(values: list[Any], inputs: Sequence[Any]) -> list[Any]:
    floating = [one.torch_dtype for one in inputs if type(one) is Tensor and "float" in one.dtype and one.shape]
    through = functools.reduce(torch.promote_types, floating) if floating else torch.float32
    return [
        value.to(through).double()
        if isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())
        else value
        for value in values
    ]


def _write(target: Any, result: Any, resized: list[Tensor] | None) -> None:
    """If there is a list `resized`, the target takes the result's shape, and is added to the list."""
    if target is None or result is None:
        return
    if type(target) is tuple:
        for item, own in zip(target, result, strict=True):
            _write(item, own, resized)
        return
    if not isinstance(result, torch.Tensor):
        result = torch.tensor(result, dtype={float: torch.float64, complex: torch.complex128}.get(type(result)))
    if resized is not None and result.shape != target.shape and result.numel() <= math.prod(target.shape):
        resized.append(target := target.with_shape(tuple(result.shape)))
    target.write(result)


def _run_formula(kernel: Kernel, launch: KernelLaunch) -> list[Tensor] | None:
    values = [_value(argument, not kernel.exact) for argument in launch.inputs]
    named = _keywords(kernel.formula)
    keywords = {name: _value(value, False) for name, value in launch.attributes.items() if name in named}
    if "launch" in named:
        keywords["launch"] = launch
    results = kernel.formula(*(_promoted(values, launch.inputs) if kernel.promotes else values), **keywords)
    resized: list[Tensor] | None = [] if kernel.resizes else None
    for target, result in zip(launch.outputs, [results] if len(launch.outputs) == 1 else results, strict=True):
        _write(target, result, resized)
    return resized


def compute(launch: Launch) -> list[Tensor] | None:
    if transfers.unfinished:
        transfers.finish_before(launch)
    if isinstance(launch, KernelLaunch):
        if launch.name not in declared():
            raise NotImplementedError
        with np.errstate(all="ignore"):
            return torch_internals.outside_any_operator(_run_formula, declared()[launch.name], launch)
    if isinstance(launch, Copy):
        MEMORY[launch.target : launch.target + launch.size] = MEMORY[launch.source : launch.source + launch.size]
    elif isinstance(launch, Memset):
        ctypes.memset(launch.target, launch.value, launch.size)
    elif isinstance(launch, Collective):
        transfers.begin(launch)
    return None
