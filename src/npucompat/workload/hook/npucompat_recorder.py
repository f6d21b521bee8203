"""Notes the operator calls of one process. It runs in the program's environment, so it needs only torch."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import warnings
import zlib
from typing import Any

import npucompat_blanks  # type: ignore[import-not-found]
import npucompat_notes  # type: ignore[import-not-found]
import npucompat_ranges  # type: ignore[import-not-found]
import npucompat_unseen  # type: ignore[import-not-found]
import torch
from npucompat_harmless import HARMLESS  # type: ignore[import-not-found]
from npucompat_modes import Onlooker, is_compiling  # type: ignore[import-not-found]
from torch.utils._pytree import tree_flatten

_LONG_LIST, _LONGEST_LIST = 64, 4096
_MACHINERY = ("/torch/", "/torch_npu/", "/npucompat/")
_HOMES = (
    "torch.Tensor", "torch.nn.functional", "torch", "torch.linalg", "torch.fft", "torch.special", "torch._C._nn",
    "torch.nn.init",
)  # fmt: skip
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA", "npu": "AutocastPrivateUse1"}
_PLAIN = frozenset(
    {int, float, bool, str, type(None), type(...), torch.dtype, torch.memory_format, torch.layout, torch.device}
)
_INDEXING = ("torch.Tensor.__getitem__", "torch.Tensor.__setitem__")
_INDEX_PARTS = (list, tuple, range, slice, torch.Tensor, type(None), type(...))


class _Unrecordable(Exception):
    pass


@functools.cache
def _names(function: Any) -> tuple[str, str]:
    """Its own name, and its dotted path if it is an operator."""
    name = getattr(function, "__name__", "").partition(".")[0]
    # A collective is counted when it reaches its process group.
    if name in HARMLESS or getattr(function, "__module__", "") == "torch.distributed.distributed_c10d":
        return name, ""
    return name, _path(function, name)


def _path(function: Any, name: str) -> str:
    for home in _HOMES:
        module = functools.reduce(getattr, home.split(".")[1:], torch)
        for own in (name, name.removeprefix(home.rpartition(".")[2] + "_"), f"__{name}__"):
            if getattr(module, own, None) is function:
                return f"{home}.{own}"
    if name.startswith(("npu_", "_npu_")):
        return f"torch_npu.{name}"
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{str(function).partition('.')[0]}.{name}"
    # Operators such as ** and //, and functions with a switch such as max_pool2d, arrive wrapped.
    with warnings.catch_warnings():
        # torch 2.1 warns of its own deprecated names here.
        warnings.simplefilter("ignore")
        return torch.overrides.resolve_name(function) or f"torch.nn.functional.{name}"


def _signature(value: Any, tensors: list[torch.Tensor]) -> Any:
    """Hashable, and quick to make: this runs for every call."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value if value == value else "nan"
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise _Unrecordable("a sparse, nested or quantized tensor")
        if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise _Unrecordable("a subclass of Tensor that chooses its own kernels")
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
        return slice, *[_signature(end, tensors) for end in (value.start, value.stop, value.step)]
    if getattr(value, "ndim", 0):
        raise _Unrecordable("an argument that is an array")
    if type(getattr(value, "item", list)()) in _PLAIN:
        return _signature(value.item(), tensors)
    raise _Unrecordable(f"an argument of type {kind.__name__}")


def _index_part(part: Any) -> Any:
    if not isinstance(part, (list, tuple, range)):
        return part
    tensor = torch.tensor(part, device="cpu")
    return tensor if tensor.dtype is torch.bool else tensor.long()


def _index(index: Any) -> Any:
    """With tensors in place of its lists, which are contents such as token ids."""
    # torch takes a short list for a tuple if it holds more than numbers.
    if isinstance(index, tuple) or (
        isinstance(index, list) and len(index) < 32 and any(isinstance(part, _INDEX_PARTS) for part in index)
    ):
        return tuple(map(_index_part, index))
    return _index_part(index)


def _can_be_read(tensor: torch.Tensor) -> bool:
    """A copy to the CPU would break the capture of a graph."""
    is_capturing = getattr(getattr(torch, tensor.device.type, None), "is_current_stream_capturing", bool)
    return not (tensor.is_meta or npucompat_blanks.is_blank(tensor) or is_capturing())


def _range(tensor: torch.Tensor, unread: list[Any]) -> list[float]:
    if any(tensor is one for one in unread) or not _can_be_read(tensor):
        # Valid for nearly every operator, and as an index.
        return [0.0, 1.0] if tensor.is_floating_point() else [0, 0]
    if not tensor.numel() or tensor.is_complex():
        return [-1.0, 1.0]
    # On the CPU, since a kernel that the device lacks could end the program.
    values = tensor.detach().cpu()
    if not tensor.is_floating_point():
        return list(npucompat_ranges.of_integers(int(values.long().min()), int(values.long().max())))
    if values.element_size() == 1:
        values = values.float()
    ends = [float(end) for end in (values.min(), values.max())]
    if not all(map(math.isfinite, ends)):
        finite = values.nan_to_num(0.0, 0.0, 0.0)
        ends = [float(finite.min()), float(finite.max())]
    return list(npucompat_ranges.of_floats(*ends))


def _described(value: Any, on_cpu: bool, unread: list[Any]) -> Any:
    if isinstance(value, torch.Tensor):
        described = {
            "shape": list(value.shape),
            "dtype": str(value.dtype)[6:],
            "range": _range(value, unread),
            "grad": value.requires_grad,
        }
        if not value.is_contiguous():
            described["strides"] = list(value.stride())
        return {"tensor": {**described, "host": value.is_cpu and not on_cpu}}
    if isinstance(value, (tuple, list)):
        items = [_described(item, on_cpu, unread) for item in value]
        return {"list": items} if isinstance(value, list) else items
    if isinstance(value, slice):
        return {"slice": [end if end is None else int(end) for end in (value.start, value.stop, value.step)]}
    if isinstance(value, torch.device) or (isinstance(value, str) and value.partition(":")[0] in _AUTOCAST_KEYS):
        return {"device": True}
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return {"dtype" if isinstance(value, torch.dtype) else "constant": str(value)[6:]}
    if type(value) not in _PLAIN:
        value = None if isinstance(value, torch.Generator) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"ellipsis": True} if value is ... else value


def _autocast_dtype(path: str, output: torch.Tensor) -> torch.dtype | None:
    """The dtype that autocast gave this call's floating inputs, if it touched them."""
    name = "aten::" + path.rpartition(".")[2].strip("_").replace("cross_entropy", "cross_entropy_loss")
    key = _AUTOCAST_KEYS.get(output.device.type)
    names = [name + overload for overload in ("", ".int") if name + overload in _operator_names()]
    touched = key and any(torch._C._dispatch_has_kernel_for_dispatch_key(one, key) for one in names)
    return output.dtype if touched and output.is_floating_point() else None


@functools.cache
def _operator_names() -> frozenset[str]:
    return frozenset(torch._C._dispatch_get_all_op_names())


def _site() -> str:
    """Names the source lines that made the call, up to the first one outside torch."""
    frame: Any = sys._getframe()
    lines = []
    while frame:
        lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        if not any(part in frame.f_code.co_filename for part in _MACHINERY):
            break
        frame = frame.f_back
    return f"{zlib.crc32(ascii(lines).encode()):x}"


class _Call:
    """One call of the program. It is described before it runs, since it may overwrite its inputs."""

    __slots__ = ("autocast", "description", "key", "notes", "path", "problem", "tensors")

    def __init__(self, notes: Any, name: str, path: str, args: Any, kwargs: dict[str, Any]) -> None:
        self.notes, self.path, self.problem = notes, path, ""
        self.tensors: list[torch.Tensor] = []
        self.description: dict[str, Any] | None = None
        self.autocast = torch._C._is_any_autocast_enabled()
        try:
            noted = (args[0], _index(args[1]), *args[2:]) if path in _INDEXING else args
            arguments = (noted, tuple(kwargs.values()))
            self.key = (path, self.autocast, tuple(kwargs), _signature(arguments, self.tensors))
            if notes.wants_description(self.key):
                unread = npucompat_blanks.unread(name, args, kwargs)
                positional, named = _described(arguments, self.is_on_cpu(), unread)
                self.description = {"op": path, "args": positional, "kwargs": dict(zip(kwargs, named)), "site": _site()}  # noqa: B905
        except Exception as error:
            npucompat_notes.reraise_if_the_programs(error)
            self.problem = str(error) if isinstance(error, _Unrecordable) else "an argument that cannot be read"
            self.tensors = [one for one in tree_flatten((args, kwargs))[0] if isinstance(one, torch.Tensor)]

    def is_on_cpu(self) -> bool:
        return all(tensor.is_cpu for tensor in self.tensors)

    def count(self, result: Any) -> None:
        output = result[0] if isinstance(result, (tuple, list)) and result else result
        if not isinstance(output, torch.Tensor):
            # A call that neither takes nor gives a tensor runs no kernel. Neither does `x.type()`, which gives a name.
            if not self.tensors or isinstance(output, str):
                return
            output = self.tensors[0]
        if output.is_meta:
            return
        if self.problem:
            npucompat_notes.count_unrecorded(self.path, self.problem, self.is_on_cpu() and output.is_cpu)
            return
        if self.description:
            cast = _autocast_dtype(self.path, output) if self.autocast else None
            self.description.update(cast=cast and str(cast)[6:], on_cpu=self.is_on_cpu() and output.is_cpu)
        number = self.notes.count(self.key, self.description)
        # torch refuses to name the node of a view that was made without gradients and written to since.
        with contextlib.suppress(RuntimeError):
            if torch.is_grad_enabled() and output.grad_fn is not None:
                output.grad_fn.register_prehook(functools.partial(self.notes.count_backward, number))


class _Recorder(Onlooker):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return function(*args, **kwargs)
        name, call = "", None
        try:
            name, path = _names(function)
            if path and (notes := npucompat_notes.current()):
                call = _Call(notes, name, path, args, kwargs)
        except Exception as error:
            npucompat_notes.report_loss(error)
        try:
            result = function(*args, **kwargs)
        except RuntimeError:
            # The program may catch this, and take another path than it would on another release.
            if call and call.tensors and not any(tensor.is_meta for tensor in call.tensors):
                npucompat_notes.count_unrecorded(call.path, "it raised an error", call.is_on_cpu())
            raise
        try:
            if call:
                call.count(result)
            npucompat_blanks.note(name, args, kwargs, result)
        except Exception as error:
            npucompat_notes.report_loss(error)
        return result


class _Engine(torch._C._ImperativeEngine):
    """torch switches a mode off inside `backward`, which would hide the calls of hooks and of custom functions."""

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("create_graph", args[3:4] == (True,)):
            npucompat_notes.count_unrecorded("double_backward", "the gradient of a gradient is not replayed")
        is_on = any(isinstance(mode, _Recorder) for mode in torch.overrides._get_current_function_mode_stack())  # type: ignore[no-untyped-call]
        with contextlib.nullcontext() if is_on else _Recorder():
            return super().run_backward(*args, **kwargs)


def start() -> None:
    npucompat_notes.note_endings()
    _Recorder.start()
    torch.autograd.Variable._execution_engine = _Engine()
    npucompat_unseen.start()
