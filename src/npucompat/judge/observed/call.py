"""Holds one call of the program as a case of the suite, with the contents that its tensors really had."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from npucompat import torch_internals
from npucompat.judge.observed.snapshots import Snapshot, snapshot
from npucompat.judge.tensors import dtype_name, outputs_of, readable
from npucompat.model.facts import Variant
from npucompat.model.program import Gap
from npucompat.suite import catalogue
from npucompat.suite.cases import Case, Constant, Dtype, Operator, Placeholder, Sample, Tensor, leaves
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.limits import LIMITS
from npucompat.workload.allowed import name_of
from npucompat.workload.definite import RANKING
from npucompat.workload.replay import recorded_operator

# These tell where a result goes, and not what it is.
_LEFT_OUT = ("out", "pin_memory", "requires_grad", "non_blocking", "workspace")
_IN_PLACE = re.compile(r"\w*[^_]_|__setitem__|__i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|[lr]shift)__")
_DEVICE = re.compile(r"(cpu|cuda|npu)(:\d+)?")
_LONG_LISTS = 2**22
_AUTOCAST_DTYPES = ("float16", "bfloat16", "float32")


class NotJudged(Exception):
    def __init__(self, gap: Gap, detail: str = "") -> None:
        self.gap, self.detail = gap, detail


@functools.cache
def operator_name(path: str) -> str:
    """Returns the name under which a function is shown and accepted."""
    return name_of(path.replace("torch.ops.aten.", "torch.")).lower().replace("/", ":")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def written_by(name: str, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Returns the tensors that a call's name or keywords say it writes to. torch.nn.init passes its one by keyword."""
    if kwargs.get("inplace") is True or _IN_PLACE.fullmatch(name):
        return tensors_in(args[0] if args else kwargs.get("tensor"))
    return tensors_in(kwargs.get("out"))


def _chosen_of_lists(name: str, args: Any, most_elements: int) -> list[int] | None:
    """An optimiser's call on all of a large model is judged on one tensor of each shape, the smallest first."""
    if not name.startswith(("_foreach_", "_fused_")) or sum(one.numel() for one in tensors_in(args)) <= _LONG_LISTS:
        return None
    first, lists = args[0], sum(isinstance(argument, (list, tuple)) for argument in args)
    of_shapes = {(tensor.numel(), tensor.shape, str(tensor.dtype)): index for index, tensor in enumerate(first)}
    chosen: list[int] = []
    room = min(most_elements, _LONG_LISTS) // lists
    for (size, *_), index in sorted(of_shapes.items()):
        if size <= room or not chosen:
            chosen.append(index)
            room -= size
    return chosen


def _plainly(function: Callable[..., Any], torch: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _on_copies(function: Callable[..., Any], torch: Any, targets: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call in place as a function, so that it has a result and a gradient like any other."""
    copies = targets.clone() if isinstance(targets, torch.Tensor) else [target.clone() for target in targets]
    function(copies, *args, **kwargs)
    return copies


class ObservedCall:
    """It is made before the call, and `finish` follows the call. Nothing in it refers to the device's memory then."""

    def __init__(self, path: str, function: Any, args: Any, kwargs: dict[str, Any], most_elements: int) -> None:
        self.name, self.path, self.most_elements = operator_name(path), path, most_elements
        self.own_name = getattr(function, "__name__", "").partition(".")[0]
        self._chosen = _chosen_of_lists(self.own_name, args, most_elements)
        args = [self._part_of(argument) for argument in args]
        self.targets = written_by(self.own_name, args, kwargs)
        self.has_out = kwargs.get("out") is not None
        self.is_in_place = bool(self.targets) and not self.has_out
        self.is_autocast = torch._C._is_any_autocast_enabled()
        self.operator = self._operator(function)
        self.tensors: list[torch.Tensor] = []
        self.sample = self._sample(list(args), {name: kwargs[name] for name in kwargs if name not in _LEFT_OUT})
        self._check_readable(self.tensors)
        self.inputs = [snapshot(tensor) for tensor in self.tensors]
        self.outputs: list[Snapshot] = []

    def _part_of(self, value: Any) -> Any:
        is_cut = self._chosen and isinstance(value, (list, tuple)) and value
        return [value[index] for index in self._chosen or ()] if is_cut else value

    def _operator(self, function: Any) -> Operator:
        operator = recorded_operator(self.name, "", inplace=False)
        self.is_elementwise = catalogue.operators().get(self.name, operator).elementwise
        self.has_reference = bool(operator.reference) or not torch_internals.is_custom_operator(function)
        if operator.reference:
            known = catalogue.operators()[self.name]
            # A fused operator's reference writes to its arguments as the operator does.
            return replace(operator, differentiable=known.differentiable, accuracy=known.accuracy)
        return replace(operator, program=functools.partial(_on_copies if self.is_in_place else _plainly, function))

    def _check_readable(self, tensors: list[torch.Tensor]) -> None:
        if not all(torch_internals.has_storage(tensor) for tensor in tensors):
            raise NotJudged(Gap.ARGUMENT, "a tensor of torch.func")
        # FSDP frees a weight's memory and keeps its shape. A copy of it would read from nowhere.
        if any(tensor.numel() and not tensor.untyped_storage().nbytes() for tensor in tensors):
            raise NotJudged(Gap.ARGUMENT, "a tensor whose memory was freed")
        if not all(readable(tensor.dtype) for tensor in tensors):
            raise NotJudged(Gap.ARGUMENT, "a dtype that the suite cannot read")
        if sum(tensor.numel() for tensor in tensors) > self.most_elements:
            raise NotJudged(Gap.TOO_LARGE)

    def _described(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return Tensor(tuple(value.shape), dtype=dtype_name(value.dtype), grad=value.requires_grad)
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)(map(self._described, value))
        if isinstance(value, slice):
            ends = (value.start, value.stop, value.step)
            return slice(*(int(snapshot(end).stored) if isinstance(end, torch.Tensor) else end for end in ends))
        if isinstance(value, torch.dtype):
            # A constant is not widened for the reference.
            return (Dtype if dtype_name(value) in FORMATS else Constant)(dtype_name(value))
        if isinstance(value, torch.device) or (isinstance(value, str) and _DEVICE.fullmatch(value)):
            return Placeholder.DEVICE
        return None if isinstance(value, torch.Generator) else value

    def _sample(self, args: list[Any], kwargs: dict[str, Any]) -> Sample:
        if not args and (first := next((word for word in ("tensor", "input") if word in kwargs), None)):
            args = [kwargs.pop(first)]
        # A number stands for a device here.
        if self.name == "to" and len(args) > 1 and type(args[1]) is int:
            args[1] = "cpu"
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if self.name in RANKING:
            args, kwargs = args[:1], dict(zip(RANKING[self.name], args[1:], strict=False)) | kwargs
        return Sample(self._described(tuple(args)), {name: self._described(value) for name, value in kwargs.items()})

    def _changed_inputs(self) -> dict[int, Snapshot]:
        """Finds what a call updates beside its result, such as a running mean, or changes by mistake."""
        written = {torch_internals.storage_identity(target) for target in self.targets}
        changed = {}
        for index, (tensor, before) in enumerate(zip(self.tensors, self.inputs, strict=True)):
            is_target = torch_internals.storage_identity(tensor) in written
            if is_target and self.is_in_place and self.operator.reference:
                changed[index] = snapshot(tensor)
            elif not is_target and not (after := snapshot(tensor)).has_bits_of(before):
                changed[index] = after
        return changed

    def results_in(self, result: Any) -> list[torch.Tensor]:
        if self.operator.reference and self.is_in_place:
            return []
        return self.targets or outputs_of(self._part_of(result), self.operator.outputs)

    def finish(self, result: Any) -> None:
        results = self.results_in(result)
        self._check_readable(results)
        # Reading the inputs also waits for a copy to the host that does not block.
        changed = self._changed_inputs()
        self.result_count = len(results)
        self.outputs = [*map(snapshot, results), *changed.values()]
        self.tensors, self.targets = [], []
        # No result need be better than the coarsest dtype that took part.
        floating = [taken.dtype for taken in (*self.inputs, *self.outputs) if taken.is_floating()]
        self.dtype = max(floating, key=lambda dtype: LIMITS[dtype].rtol, default="float32")
        self._describe_inputs(changed)

    def _describe_inputs(self, changed: dict[int, Snapshot]) -> None:
        """Under autocast, the call has computed on inputs in the dtype of its result."""
        dtype = self.outputs[0].dtype if self.is_autocast and self.outputs else ""
        if dtype in _AUTOCAST_DTYPES:
            self.inputs = [
                taken.cast(dtype) if taken.dtype in _AUTOCAST_DTYPES and index not in changed else taken
                for index, taken in enumerate(self.inputs)
            ]
        numbered = enumerate(self.inputs)

        def described(leaf: Any) -> Any:
            if type(leaf) is not Tensor:
                return leaf
            index, taken = next(numbered)
            return replace(leaf, dtype=taken.dtype, updated=index in changed)

        self.sample = Sample(*self.sample.map(described))

    def case(self, variant: Variant) -> Case:
        return Case(
            f"{self.name}/{variant}/{self.dtype}/", self.operator, variant, self.dtype, self.sample, self.name, calls=1
        )

    def is_trivial(self) -> bool:
        """Tells whether its tensors gave only zeros, which hide most faults. A LoRA's second matrix begins so."""
        has_values = any(math.prod(taken.stored.shape) for taken in self.inputs)
        return has_values and not any(taken.stored.any() for taken in self.outputs)
