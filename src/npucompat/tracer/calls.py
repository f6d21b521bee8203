"""Names one torch call of the program, and gives it the key by which every watcher tells calls apart."""

from __future__ import annotations

import functools
import signal
import traceback
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from npucompat.model.notes import PROGRAM
from npucompat.tracer.places import is_machinery
from npucompat.workload.harmless import HARMLESS

# These two calls run a whole backward pass.
BACKWARD_PASSES = ("backward", "grad")
PLAIN_TYPES = frozenset(
    {int, float, bool, str, type(None), type(...), torch.dtype, torch.memory_format, torch.layout, torch.device}
)
_MODULES = (
    "torch.Tensor", "torch.nn.functional", "torch", "torch.linalg", "torch.fft", "torch.special", "torch._C._nn",
    "torch.nn.init",
)  # fmt: skip
_LONG_LIST, _LONGEST_LIST = 64, 4096
_INDEX_PARTS = (list, tuple, range, slice, torch.Tensor, type(None), type(...))


class _Unrecordable(Exception):
    """A workload cannot describe this argument."""


def reraise_if_from_program(error: Exception) -> None:
    """The program's signal handlers can raise at any line of the tracer, as a timeout does."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


@functools.cache
def _name_and_path(function: Any) -> tuple[str, str]:
    """Returns the function's own name, and its dotted path. The path is empty if the function is no operator."""
    name = getattr(function, "__name__", "").partition(".")[0]
    # A collective is counted when it reaches its process group.
    if name in HARMLESS or getattr(function, "__module__", "") == "torch.distributed.distributed_c10d":
        return name, ""
    for module_name in _MODULES:
        module = functools.reduce(getattr, module_name.split(".")[1:], torch)
        for attribute in (name, name.removeprefix(module_name.rpartition(".")[2] + "_"), f"__{name}__"):
            if getattr(module, attribute, None) is function:
                return name, f"{module_name}.{attribute}"
    if name.startswith(("npu_", "_npu_")):
        return name, f"torch_npu.{name}"
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return name, f"torch.ops.{str(function).partition('.')[0]}.{name}"
    # Operators such as ** and max_pool2d arrive wrapped. torch 2.1 warns of its own deprecated names in this search.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return name, torch.overrides.resolve_name(function) or f"torch.nn.functional.{name}"


def _signature(value: Any, tensors: list[torch.Tensor]) -> Any:
    """Returns a hashable stand-in for an argument, and collects its tensors. This runs for every call."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return kind, value if value == value else "nan"
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise _Unrecordable("a sparse, nested or quantized tensor")
        if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise _Unrecordable("a subclass of Tensor that chooses its own kernels")
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.requires_grad, value.is_cpu
    if isinstance(value, (tuple, list)):
        # An optimiser passes a new factor for each parameter at each step.
        if len(value) > _LONG_LIST and type(value[0]) is float:
            return float, len(value)
        if len(value) > _LONGEST_LIST and not isinstance(value[0], torch.Tensor):
            raise _Unrecordable("a long list of numbers")
        return kind is list, *[_signature(item, tensors) for item in value]
    if kind is torch.Generator:
        return None
    if kind is slice:
        return slice, _signature((value.start, value.stop, value.step), tensors)
    # numpy's numbers stand for Python's.
    if hasattr(value, "item") and not getattr(value, "ndim", 0):
        return _signature(value.item(), tensors)
    raise _Unrecordable(f"an argument of type {kind.__name__}")


def _with_tensors_for_lists(index: Any) -> Any:
    """The lists in an index are contents, such as token ids, so they are treated as tensors."""

    def as_tensor(part: Any) -> Any:
        if not isinstance(part, (list, tuple, range)):
            return part
        tensor = torch.tensor(part, device="cpu")
        return tensor if tensor.dtype is torch.bool else tensor.long()

    # torch takes a short list for a tuple if it holds more than numbers.
    is_short_list = isinstance(index, list) and len(index) < 32
    if isinstance(index, tuple) or (is_short_list and any(isinstance(part, _INDEX_PARTS) for part in index)):
        return tuple(map(as_tensor, index))
    return as_tensor(index)


class TracedCall:
    name, path = "", PROGRAM
    # Calls have equal keys if they differ only in the contents of their tensors. A call that runs no kernel has none.
    key: Any = None
    # This tells why a workload cannot describe the call, if it cannot.
    problem = ""
    result: Any = None
    error: BaseException | None = None

    def __init__(self, function: Any, args: Any, kwargs: dict[str, Any], caller: Any) -> None:
        self.function, self.args, self.kwargs, self._caller = function, args, kwargs, caller
        self.tensors: list[torch.Tensor] = []
        try:
            self.name, self.path = _name_and_path(function)
            if self.name in ("__getitem__", "__setitem__"):
                self.args = (args[0], _with_tensors_for_lists(args[1]), *args[2:])
            if self.path or self.name in (*BACKWARD_PASSES, "cpu"):
                signature = _signature((*self.args, *kwargs.values()), self.tensors)
                self.key = (self.path, torch._C._is_any_autocast_enabled(), tuple(kwargs), signature)
        except Exception as error:
            reraise_if_from_program(error)
            self.problem = str(error) if isinstance(error, _Unrecordable) else "an argument that cannot be read"
            self.key = (self.path, self.problem)
            self.tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, torch.Tensor)]

    def site(self) -> tuple[tuple[str, int], ...]:
        """Returns the source lines that made the call, up to the first one that is not machinery."""
        lines, frame = [], self._caller
        while frame:
            lines.append((frame.f_code.co_filename, frame.f_lineno))
            if not is_machinery(frame.f_code.co_filename):
                break
            frame = frame.f_back
        return tuple(lines)
