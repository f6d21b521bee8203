"""Checks the shapes of a kernel that is not computed, by running its formula on torch's meta device.

torch_npu leaves many such checks to CANN, such as whether the operands of a product fit together.
"""

import re
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from npucompat import torch_internals
from npucompat.emulator import computing
from npucompat.emulator.declare import Kernel
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.launches import KernelLaunch
from npucompat.emulator.memory import Scalar, Tensor

# A formula that loops over steps or heads is followed only so far.
_MOST_OPERATORS = 200
_OF_SHAPES, _OF_THE_META_DEVICE = re.compile(r"size|shape|dim|broadcast", re.I), re.compile(r"meta|device|data", re.I)
_checked: set[object] = set()


class _OnMeta(torch_internals.DispatchMode):
    """Puts the tensors that a formula makes on the meta device too."""

    operators = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators += 1
        if self.operators > _MOST_OPERATORS:
            raise NotImplementedError
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (args, dict(kwargs or {})))
        if any(one.name == "device" and one.kwarg_only for one in function._schema.arguments):
            kwargs["device"] = torch.device("meta")
        return function(*args, **kwargs)


def _without_values(tensor: Tensor, widen: bool) -> torch.Tensor:
    dtype = tensor.torch_dtype
    if widen and (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.complex128 if dtype.is_complex else torch.float64
    return torch.empty(tensor.shape, dtype=dtype, device="meta")


def _form(argument: Any) -> object:
    """Launches of one form have the same shapes. A float, such as a learning rate, decides none."""
    if type(argument) is Tensor:
        return argument.shape, argument.dtype
    if type(argument) is tuple:
        return tuple(map(_form, argument))
    value = argument.value if type(argument) is Scalar else argument
    return None if type(value) is float else value


def _check_sizes(output: Any, result: Any) -> None:
    if type(output) is tuple and isinstance(result, (list, tuple)):
        for own, item in zip(output, result, strict=False):
            _check_sizes(own, item)
    elif type(output) is Tensor and isinstance(result, torch.Tensor):
        output.check_size(result)


def check_shapes(kernel: Kernel, launch: KernelLaunch) -> None:
    """Raises as `compute` would, if the shapes are wrong. The check ends at the formula's first use of values."""
    form = launch.name, _form((launch.inputs, launch.outputs, tuple(launch.attributes.items())))
    # torch checks the lists of a foreach kernel itself.
    if form in _checked or launch.name.startswith("aclnnForeach"):
        return
    try:
        with torch_internals.without_dispatch_modes(), _OnMeta():
            results = computing.results_of(kernel, launch, _without_values)
    except WrongArguments:
        raise
    except Exception as error:
        is_of_shapes = _OF_SHAPES.search(str(error)) and not _OF_THE_META_DEVICE.search(str(error))
        if is_of_shapes and type(error) in (RuntimeError, IndexError, ValueError):
            raise NotImplementedError(str(error)) from None
    else:
        if not kernel.resizes:
            _check_sizes(launch.outputs, results)
    _checked.add(form)
