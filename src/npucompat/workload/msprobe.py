"""Reads the dump.json of msprobe's statistics task as a workload."""

import math
from collections import Counter
from typing import Any

import numpy as np

from npucompat.model.notes import PROGRAM
from npucompat.workload.allowed import UNKNOWN
from npucompat.workload.collect import workload_of
from npucompat.workload.format import RecordedCall, WorkloadFile
from npucompat.workload.harmless import HARMLESS

_MODULES = {"Functional": "torch.nn.functional", "Torch": "torch", "Tensor": "torch.Tensor", "NPU": "torch_npu"}


def _end(entry: dict[str, Any], name: str, default: float) -> float:
    for value in (entry.get(f"{name}_except_inf_nan"), entry.get(name)):
        if isinstance(value, (int, float)) and math.isfinite(value):
            return float(value)
    return default


def _argument(entry: Any) -> Any:
    if isinstance(entry, list):
        return [_argument(item) for item in entry]
    if not isinstance(entry, dict):
        return entry
    kind = str(entry.get("type"))
    value = entry.get("format" if kind == "torch.memory_format" and "format" in entry else "value")
    if "shape" in entry and "dtype" in entry:
        high = _end(entry, "Max", max(_end(entry, "Min", 0), 0) + 1)
        tensor = {"shape": entry["shape"], "dtype": str(entry["dtype"]).removeprefix("torch.")}
        ends = [_end(entry, "Min", min(high, 0)), high]
        return {"tensor": {**tensor, "range": ends, "grad": bool(entry.get("requires_grad"))}}
    if kind in ("torch.dtype", "torch.memory_format", "torch.layout"):
        # msprobe gives this type to whatever is passed as `dtype=`.
        if kind == "torch.dtype" and value == "None":
            return None
        return {"dtype" if kind == "torch.dtype" else "constant": str(value).removeprefix("torch.")}
    if kind in ("torch.device", "ellipsis", "slice"):
        return {kind.removeprefix("torch."): value if kind == "slice" else True}
    if kind.startswith("float") and not math.isfinite(float(value or 0)):
        return {"float": str(float(value or 0))}
    if "value" not in entry or isinstance(value, dict):
        raise LookupError(f"an argument of type {kind}")
    return value


def _index_part(part: Any) -> Any:
    if not isinstance(part, list):
        return part
    array = np.array(part, None if part else np.int64)
    if array.dtype.kind not in "bi":
        raise LookupError("an index that is no list of numbers")
    ends = [int(array.min()), int(array.max())] if array.size else [0, 0]
    return {"tensor": {"shape": list(array.shape), "dtype": array.dtype.name, "range": ends, "host": True}}


def _with_tensors_for_lists(index: Any, rank: int) -> Any:
    """The lists in an index are contents, such as token ids, so they are treated as tensors."""
    if not isinstance(index, list):
        return index
    if not all(isinstance(part, int) for part in index):
        return list(map(_index_part, index))
    # The dump shows x[1, 2] and x[[1, 2]] alike. What may be either is taken for x[1, 2].
    return _index_part(index) if len(index) > rank else index


def from_dump(data: dict[str, Any]) -> WorkloadFile:
    calls = []
    problems: Counter[tuple[str, str]] = Counter()
    for key, entry in data.items():
        stem, _, direction = key.rpartition(".")
        kind, _, name = stem.rpartition(".")[0].partition(".")
        # A module's own calls have entries too, and a backward is counted with its call.
        if key.startswith("Module.") or name in HARMLESS or (direction == "backward" and f"{stem}.forward" in data):
            continue
        path = f"{_MODULES.get(kind, kind.lower())}.{name}" if name else PROGRAM
        try:
            if direction != "forward":
                raise LookupError("an entry of the dump that is not a forward call")
            if kind not in _MODULES:
                raise LookupError("a collective is not replayed" if kind == "Distributed" else UNKNOWN)
            args = _argument(entry.get("input_args") or [])
            kwargs = {word: _argument(value) for word, value in (entry.get("input_kwargs") or {}).items()}
            if name in ("__getitem__", "__setitem__"):
                args[1] = _with_tensors_for_lists(args[1], len(args[0]["tensor"]["shape"]))
            calls.append(RecordedCall(path, args, kwargs, 1, int(f"{stem}.backward" in data)))
        except LookupError as error:
            problems[path, str(error)] += 1
    return workload_of([calls], problems)
