"""Reads the dump.json of msprobe's statistics task as a workload."""

import math
from collections import Counter
from typing import Any

from npucompat.suite.workload.collect import joined
from npucompat.suite.workload.format import FORMAT, Call, WorkloadFile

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
    kind, value = str(entry.get("type")), entry.get("value")
    if "shape" in entry and "dtype" in entry:
        high = _end(entry, "Max", max(_end(entry, "Min", 0), 0) + 1)
        return {
            "tensor": {
                "shape": entry["shape"],
                "dtype": str(entry["dtype"]).removeprefix("torch."),
                "range": [_end(entry, "Min", min(high, 0)), high],
                "grad": bool(entry.get("requires_grad")),
            }
        }
    if kind in ("torch.dtype", "torch.memory_format", "torch.layout"):
        return {"dtype" if kind == "torch.dtype" else "constant": str(value).removeprefix("torch.")}
    if kind in ("torch.device", "ellipsis", "slice"):
        return {kind.removeprefix("torch."): value if kind == "slice" else True}
    if kind.startswith("float") and not math.isfinite(float(value or 0)):
        return {"float": str(float(value or 0))}
    if "value" not in entry or isinstance(value, dict):
        raise LookupError(f"an argument of type {kind}")
    return value


def from_dump(data: dict[str, Any]) -> WorkloadFile:
    calls = []
    problems: Counter[str] = Counter()
    for key, entry in data.items():
        stem, _, direction = key.rpartition(".")
        if direction != "forward" or "Module" in key:
            continue
        kind, _, name = stem.rpartition(".")[0].partition(".")
        try:
            if kind not in _HOMES:
                raise LookupError(f"{kind} calls are no tensor operators")
            args = _argument(entry.get("input_args") or [])
            kwargs = {word: _argument(value) for word, value in (entry.get("input_kwargs") or {}).items()}
            calls.append(Call(f"{_HOMES[kind]}.{name}", args, kwargs, 1, int(f"{stem}.backward" in data)))
        except LookupError as error:
            problems[f"{name}: {error}"] += 1
    return WorkloadFile(FORMAT, joined(calls), dict(problems))
