"""The executor that does a launch's work on the host's CPU."""

import ctypes
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.emulator import direct, host_memory
from npucompat.emulator.declare import Formula, Kernel, precision
from npucompat.emulator.hccl import transfers
from npucompat.emulator.kernels import declared
from npucompat.emulator.launches import Collective, Copy, KernelLaunch, Launch, Memset
from npucompat.emulator.memory import MEMORY, DtypeName, Scalar, Tensor, tensors_in

# This gets a tensor and whether to widen it.
_Reader = Callable[[Tensor, bool], torch.Tensor]


@functools.cache
def _keywords(formula: Formula) -> frozenset[str]:
    """torch's built-in functions have no signature to read."""
    function = formula.func if isinstance(formula, functools.partial) else formula
    return frozenset(inspect.signature(formula).parameters if inspect.isfunction(function) else ())


def value_of(argument: Any, widen: bool, read: _Reader = Tensor.read) -> Any:
    kind = type(argument)
    if kind is Tensor:
        return read(argument, widen)
    if kind is tuple:
        return [value_of(item, widen, read) for item in argument]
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


def _through(values: torch.Tensor, dtype: str) -> torch.Tensor:
    return values.to(getattr(torch, dtype)).to(values.dtype)


def _as_narrow_as_inputs(target: Any, result: Any, launch: KernelLaunch) -> Any:
    """A result has only the precision in which the kernel computed it."""
    for narrowing in launch.narrowings:
        if isinstance(result, torch.Tensor) and getattr(target, "dtype", "") == launch.inputs[narrowing.index].dtype:
            return _through(result, narrowing.dtype)
    return result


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


def results_of(kernel: Kernel, launch: KernelLaunch, read: _Reader = Tensor.read) -> Sequence[Any]:
    """Returns the formula's value for each output."""
    values = [value_of(argument, not kernel.exact, read) for argument in launch.inputs]
    for narrowing in launch.narrowings:
        values[narrowing.index] = _through(values[narrowing.index], narrowing.dtype)
    named = _keywords(kernel.formula)
    keywords: dict[str, Any] = {"launch": launch} if "launch" in named else {}
    for name, value in launch.attributes.items():
        if name in named:
            keywords[name] = value_of(value, False, read)
    results = kernel.formula(*(_promoted(values, launch.inputs) if kernel.promotes else values), **keywords)
    return [results] if len(launch.outputs) == 1 else list(results)


def write_results(kernel: Kernel, launch: KernelLaunch, results: Sequence[Any]) -> list[Tensor] | None:
    resized: list[Tensor] | None = [] if kernel.resizes else None
    for target, result in zip(launch.outputs, results, strict=True):
        _write(target, _as_narrow_as_inputs(target, result, launch) if launch.narrowings else result, resized)
    return resized


def _elements(tensors: list[Tensor]) -> int:
    return sum(tensor.elements for tensor in tensors)


def _run_within_memory(
    kernel: Kernel, launch: KernelLaunch, tensors: list[Tensor], read: _Reader
) -> list[Tensor] | None:
    """`tensors` are those that take memory on the host."""
    if _elements(tensors) <= host_memory.SMALL:
        return write_results(kernel, launch, results_of(kernel, launch, read))
    if host_memory.can_be_split(launch):
        host_memory.check_room(launch.out.size_in_bytes)
        for piece in host_memory.pieces_of(launch):
            write_results(kernel, piece, results_of(kernel, piece, read))
        return None
    needed = sum(one.size_in_bytes if kernel.exact or "float" not in one.dtype else 8 * one.elements for one in tensors)
    # Few of the outputs of `nonzero` and its kin may be used.
    with host_memory.within_free_memory(0 if kernel.resizes else needed):
        return write_results(kernel, launch, results_of(kernel, launch, read))


def run_formula(kernel: Kernel, launch: KernelLaunch) -> list[Tensor] | None:
    tensors = tensors_in((*launch.inputs, *launch.outputs))
    if _elements(tensors) <= direct.LARGE_ABOVE:
        return write_results(kernel, launch, results_of(kernel, launch))
    if not (dtype := direct.precision_for(launch, tensors)):
        return _run_within_memory(kernel, launch, tensors, Tensor.read)
    tensors = direct.copied(launch, tensors, dtype)
    before = precision.set(dtype)
    try:
        return _run_within_memory(kernel, launch, tensors, functools.partial(direct.read, launch))
    finally:
        precision.reset(before)


def with_kernel(
    run: Callable[[Kernel, KernelLaunch], list[Tensor] | None], launch: KernelLaunch
) -> list[Tensor] | None:
    """Looks the launch's kernel up, and calls `run` in the state that formulas need."""
    if (kernel := declared().get(launch.name)) is None:
        raise NotImplementedError
    with np.errstate(all="ignore"):
        return torch_internals.outside_any_operator(run, kernel, launch)


def compute(launch: Launch) -> list[Tensor] | None:
    if transfers.unfinished:
        transfers.finish_before(launch)
    if isinstance(launch, KernelLaunch):
        return with_kernel(run_formula, launch)
    if isinstance(launch, (Copy, Memset)) and launch.size > host_memory.SMALL:
        host_memory.check_room(launch.size)
    if isinstance(launch, Copy):
        MEMORY[launch.target : launch.target + launch.size] = MEMORY[launch.source : launch.source + launch.size]
    elif isinstance(launch, Memset):
        ctypes.memset(launch.target, launch.value, launch.size)
    elif isinstance(launch, Collective):
        transfers.begin(launch)
    return None
