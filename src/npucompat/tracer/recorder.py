"""Describes and counts the program's calls for `record`. It needs no package but torch."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import torch

from npucompat.model.notes import SHAPES_ONLY_VARIABLE, Notes
from npucompat.tracer import unwritten
from npucompat.tracer.calls import BACKWARD_PASSES, PLAIN_TYPES, TracedCall, reraise_if_from_program
from npucompat.tracer.counts import CallCounts
from npucompat.tracer.mode import add_watcher
from npucompat.tracer.untraced import count_untraced_work

_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA", "npu": "AutocastPrivateUse1"}
_LARGE_ABOVE = float(os.environ.get(SHAPES_ONLY_VARIABLE, math.inf))
_operator_names = functools.cache(lambda: frozenset(torch._C._dispatch_get_all_op_names()))


def _range(tensor: torch.Tensor, unread: list[Any]) -> list[float]:
    # A copy to the CPU would break the capture of a graph.
    is_capturing = getattr(getattr(torch, tensor.device.type, None), "is_current_stream_capturing", bool)
    # Under --shapes-only, large tensors have no values. Of whole numbers, far more are computed than of floats.
    lacks_values = tensor.is_meta or tensor.numel() > _LARGE_ABOVE * (1 if tensor.is_floating_point() else 256)
    if lacks_values or any(tensor is one for one in unread) or unwritten.is_unwritten(tensor) or is_capturing():
        # These ranges are valid for nearly every operator, and as an index.
        return [0.0, 1.0] if tensor.is_floating_point() else [0, 0]
    if not tensor.numel() or tensor.is_complex():
        return [-1.0, 1.0]
    # The CPU finds the range, since a kernel that the device lacks could end the program.
    values = tensor.detach().cpu()
    if not tensor.is_floating_point():
        values = values.long()
    elif values.element_size() == 1:
        values = values.float()
    ends = [values.min().item(), values.max().item()]
    if all(map(math.isfinite, ends)):
        return ends
    return _range(values.nan_to_num(0.0, 0.0, 0.0), [])


def _described(value: Any, on_cpu: bool, unread: list[Any]) -> Any:
    """Returns an argument as it stands in a workload file."""
    if isinstance(value, torch.Tensor):
        tensor = {"shape": list(value.shape), "dtype": str(value.dtype)[6:], "range": _range(value, unread)}
        if not value.is_contiguous():
            tensor["strides"] = list(value.stride())
        return {"tensor": {**tensor, "grad": value.requires_grad, "host": value.is_cpu and not on_cpu}}
    if isinstance(value, (tuple, list)):
        items = [_described(item, on_cpu, unread) for item in value]
        return {"list": items} if isinstance(value, list) else items
    if isinstance(value, slice):
        return {"slice": [end if end is None else int(end) for end in (value.start, value.stop, value.step)]}
    if isinstance(value, torch.device) or (isinstance(value, str) and value.partition(":")[0] in _AUTOCAST_KEYS):
        return {"device": True}
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return {"dtype" if isinstance(value, torch.dtype) else "constant": str(value)[6:]}
    if type(value) not in PLAIN_TYPES:
        value = None if isinstance(value, torch.Generator) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"ellipsis": True} if value is ... else value


def _are_on_cpu(*tensors: torch.Tensor) -> bool:
    return all(tensor.is_cpu for tensor in tensors)


def _description(call: TracedCall) -> dict[str, Any] | None:
    on_cpu, unread = _are_on_cpu(*call.tensors), unwritten.unread_arguments(call)
    try:
        args = _described(call.args, on_cpu, unread)
        kwargs = {name: _described(value, on_cpu, unread) for name, value in call.kwargs.items()}
        return {"op": call.path, "args": args, "kwargs": kwargs, "site": str(call.site())}
    except Exception as error:
        reraise_if_from_program(error)
        call.problem = "a tensor whose range cannot be read"
        return None


def _autocast_dtype(call: TracedCall, output: torch.Tensor) -> str:
    """Returns the dtype that autocast gave the call's floating inputs. It is empty if autocast left them alone."""
    key = _AUTOCAST_KEYS.get(output.device.type)
    if key and torch._C._is_any_autocast_enabled() and output.is_floating_point():
        name = "aten::" + call.path.rpartition(".")[2].strip("_").replace("cross_entropy", "cross_entropy_loss")
        for overload in {name, f"{name}.int"} & _operator_names():
            if torch._C._dispatch_has_kernel_for_dispatch_key(overload, key):
                return str(output.dtype)[6:]
    return ""


def _output(call: TracedCall) -> torch.Tensor | None:
    """Returns the call's first result, or else its first input. It returns None if the call ran no kernel."""
    output = call.result
    if not isinstance(output, torch.Tensor):
        outputs = output if isinstance(output, (tuple, list)) else ()
        output = next((one for one in (*outputs, *call.tensors) if isinstance(one, torch.Tensor)), None)
    # `x.type()` gives only a name.
    return None if type(call.result) is str else output


def _watch(counts: CallCounts, call: TracedCall) -> Iterator[None]:
    def description_if_due(on_meta: bool) -> dict[str, Any] | None:
        is_due = call.path and not call.problem and counts.needs_description((call.key, on_meta))
        return _description(call) if is_due else None

    # The call is described before it runs, since it may overwrite its inputs.
    on_meta = any(tensor.is_meta for tensor in call.tensors)
    description = description_if_due(on_meta) if call.tensors else None
    yield
    if call.error is None:
        unwritten.note_writes(call)
    elif isinstance(call.error, RuntimeError):
        # The program may catch this error, and take another path than it would on another release.
        call.problem = "it raised an error"
    else:
        return
    if call.name in BACKWARD_PASSES and call.kwargs.get("create_graph"):
        counts.count_unrecorded("double_backward", "the gradient of a gradient is not replayed")
    if not call.path or (output := _output(call)) is None:
        return
    if not call.tensors:
        # Only its result tells where a factory has worked.
        description = description_if_due(on_meta := output.is_meta)
    if output.is_meta and not on_meta:
        return
    on_cpu = _are_on_cpu(output, *call.tensors)
    if call.problem:
        counts.count_unrecorded(call.path, call.problem, on_cpu, on_meta)
        return
    if description:
        description |= {"cast": _autocast_dtype(call, output), "on_cpu": on_cpu, "on_meta": on_meta}
    number = counts.count((call.key, on_meta), description)
    if output.requires_grad and torch.is_grad_enabled():
        # A leaf has no node. torch refuses to name that of a view that was made without gradients and written to since.
        with contextlib.suppress(AttributeError, RuntimeError):
            output.grad_fn.register_prehook(functools.partial(counts.count_backward, number))  # type: ignore[union-attr]


def start(notes: Notes) -> None:
    counts = CallCounts(notes)
    add_watcher(functools.partial(_watch, counts), notes)
    count_untraced_work(counts.count_unrecorded)
