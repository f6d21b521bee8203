"""Joins calls that differ only in their ranges, and reads what the recorder's processes left."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from npucompat.suite.workload.format import FORMAT, Call, WorkloadFile, tensors_in


def joined(calls: Iterable[Call]) -> list[Call]:
    """The most frequent first."""
    found: dict[str, Call] = {}
    for call in calls:
        tensors = list(tensors_in([call.args, call.kwargs]))
        ranges = [tensor.pop("range", [-1.0, 1.0]) for tensor in tensors]
        known = found.setdefault(json.dumps([call.op, call.args, call.kwargs], sort_keys=True), call)
        for tensor, (low, high) in zip(tensors_in([known.args, known.kwargs]), ranges, strict=True):
            before = tensor.get("range", (low, high))
            tensor["range"] = [min(low, before[0]), max(high, before[1])]
        if known is not call:
            known.count += call.count
            known.backward += call.backward
    return [call for _, call in sorted(found.items(), key=lambda entry: (-entry[1].count, entry[0]))]


def _entries(folder: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(folder.glob("*.calls")):
        counted = file.with_suffix(".counts")
        counts = memoryview(bytearray(counted.read_bytes() if counted.exists() else b"")).cast("q")
        for line in file.read_text().splitlines():
            # A process may have died within a line.
            with contextlib.suppress(ValueError):
                entry = json.loads(line)
                place = 2 * entry["number"]
                yield entry | {"count": counts[place], "backward": counts[place + 1]}
                # Later lines of this call only widen its ranges.
                counts[place] = counts[place + 1] = 0


def collect(folder: Path) -> WorkloadFile:
    entries = list(_entries(folder))
    problems: Counter[str] = Counter()
    # A program that has a device prepares its data on the CPU, and that is not the device's work.
    has_device = any(not entry.get("on_cpu", True) for entry in entries)
    calls = []
    for entry in entries:
        if "problem" in entry:
            problems[entry["problem"]] += entry["count"]
        elif not (has_device and entry["on_cpu"]):
            for tensor in tensors_in([entry["args"], entry["kwargs"]]) if entry["cast"] else ():
                tensor["dtype"] = entry["cast"] if "float" in tensor["dtype"] else tensor["dtype"]
            calls.append(Call(entry["op"], entry["args"], entry["kwargs"], entry["count"], entry["backward"]))
    return WorkloadFile(FORMAT, joined(calls), dict(sorted(problems.items())))
