"""Reads the dump.json of msprobe's statistics task as a workload."""

import math
from collections import Counter
from typing import Any

from npucompat.workload.allowed import UNKNOWN, name_of
from npucompat.workload.collect import workload_of
from npucompat.workload.format import Call, WorkloadFile
from npucompat.workload.hook.npucompat_harmless import HARMLESS
from npucompat.workload.hook.npucompat_notes import PROGRAM
from npucompat.workload.hook.npucompat_ranges import of_floats, of_integers

_HOMES = {"Functional": "torch.nn.functional", "Torch": "torch", "Tensor": "torch.Tensor", "NPU": "torch_npu"}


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
        low, dtype = _end(entry, "Min", min(high, 0)), str(entry["dtype"]).removeprefix("torch.")
        return {
            "tensor": {
                "shape": entry["shape"],
                "dtype": dtype,
                "range": of_integers(int(low), int(high))
                if "int" in dtype or dtype == "bool"
                else of_floats(low, high),
                "grad": bool(entry.get("requires_grad")),
            }
        }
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
    shape, items = [len(part)], part
    while items and all(isinstance(item, list) for item in items):
        shape.append(len(items[0]))
        items = [inner for item in items for inner in item]
    if not all(isinstance(item, int) for item in items):
        raise LookupError("an index that is no list of numbers")
    dtype = "bool" if items and all(isinstance(item, bool) for item in items) else "int64"
    ends = of_integers(min(items, default=0), max(items, default=0))
    return {"tensor": {"shape": shape, "dtype": dtype, "range": ends, "host": True}}


def _index(index: Any, rank: int) -> Any:
    """With tensors in place of its lists, which are contents such as token ids."""
    if not isinstance(index, list):
        return index
    if not all(isinstance(part, int) for part in index):
        return list(map(_index_part, index))
    # The dump shows x[1, 2] and x[[1, 2]] alike. What may be either is taken for x[1, 2].
    return _index_part(index) if len(index) > rank else index


def from_dump(data: dict[str, Any]) -> WorkloadFile:
    calls = []
    problems: Counter[str] = Counter()
    for key, entry in data.items():
        stem, _, direction = key.rpartition(".")
        kind, _, name = stem.rpartition(".")[0].partition(".")
        # A module's own calls have entries too, and a backward is counted with its call.
        if key.startswith("Module.") or name in HARMLESS or (direction == "backward" and f"{stem}.forward" in data):
            continue
        path = f"{_HOMES.get(kind, kind.lower())}.{name}" if name else PROGRAM
        try:
            if direction != "forward":
                raise LookupError("an entry of the dump that is not a forward call")
            if kind not in _HOMES:
                raise LookupError("a collective is not replayed" if kind == "Distributed" else UNKNOWN)
            args = _argument(entry.get("input_args") or [])
            kwargs = {word: _argument(value) for word, value in (entry.get("input_kwargs") or {}).items()}
            if name in ("__getitem__", "__setitem__"):
                args[1] = _index(args[1], len(args[0]["tensor"]["shape"]))
            calls.append(Call(path, args, kwargs, 1, int(f"{stem}.backward" in data)))
        except LookupError as error:
            problems[f"{name_of(path)}: {error}"] += 1
    return workload_of([calls], problems)
