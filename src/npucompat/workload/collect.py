"""Makes a workload of calls, and reads the notes that the recorder's processes left."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from npucompat.workload import privacy
from npucompat.workload.allowed import name_of
from npucompat.workload.format import FORMAT, Call, WorkloadFile, tensors_in
from npucompat.workload.hook.npucompat_notes import FAILED, INTACT, PROGRAM, RUNNING

_INCOMPLETE = f"{PROGRAM}: some calls could not be noted, as happens on a full disk"
_ENDINGS = {
    RUNNING: f"{PROGRAM}: one of its processes was killed, or had not ended",
    FAILED: f"{PROGRAM}: one of its processes failed",
}


def _joined(calls: Iterable[Call]) -> list[Call]:
    """Calls that differ only in their ranges become one. The most frequent come first."""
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


def workload_of(lines: Iterable[list[Call]], problems: Counter[str]) -> WorkloadFile:
    """Takes the calls of each source line, and returns them without the program's data."""
    kept, not_recorded = [], problems.copy()
    for line in lines:
        calls = []
        for call in line:
            if reason := privacy.why_not_kept(call):
                not_recorded[f"{name_of(call.op)}: {reason}"] += call.count + call.backward
            else:
                calls.append(call)
        privacy.hide_numbers(calls)
        calls = _joined(calls)
        privacy.hide_small_tensors(calls)
        kept += calls
    return WorkloadFile(FORMAT, _joined(kept), dict(sorted(not_recorded.items())))


def _entries(counts_file: Path, problems: Counter[str]) -> Iterator[dict[str, Any]]:
    """Reads the calls of one process, and adds to `problems` what its notes lack."""
    content, calls_file = counts_file.read_bytes(), counts_file.with_suffix(".calls")
    state, *counts = memoryview(content[: len(content) // 8 * 8] or bytes(8)).cast("q")
    if state in _ENDINGS:
        problems[_ENDINGS[state]] += 1
    sites: dict[int, str] = {}
    for line in calls_file.read_bytes().splitlines() if calls_file.exists() else ():
        # A process may have died within a line. The count of that call is then left over.
        with contextlib.suppress(ValueError, IndexError):
            entry = json.loads(line)
            at = 2 * entry["number"]
            site = sites.setdefault(at, entry.get("site", ""))
            yield entry | {"count": counts[at], "backward": counts[at + 1], "site": site}
            # Later lines of this call only widen its ranges.
            counts[at] = counts[at + 1] = 0
    if any(counts) or not counts:
        problems[_INCOMPLETE] = 1


def collect(folder: Path, failure: str) -> WorkloadFile:
    """Makes a workload of a folder of notes. `failure` tells why the program did not reach its end, if it did not."""
    problems: Counter[str] = Counter()
    entries = [entry for file in sorted(folder.glob("*.counts")) for entry in _entries(file, problems)]
    if not (folder / INTACT).exists():
        problems[_INCOMPLETE] = 1
    if failure:
        problems[f"{PROGRAM}: {failure}"] = 1
        for ending in _ENDINGS.values():
            del problems[ending]
    # A program that has a device prepares its data on the CPU, and that is not the device's work.
    has_device = any(not entry["on_cpu"] for entry in entries if "problem" not in entry)
    lines = defaultdict(list)
    for entry in entries:
        if has_device and entry.get("on_cpu"):
            continue
        if "problem" in entry:
            problems[f"{name_of(entry['op'])}: {entry['problem']}"] += entry["count"]
            continue
        for tensor in tensors_in([entry["args"], entry["kwargs"]]):
            if entry["cast"] and "float" in tensor["dtype"]:
                tensor["dtype"] = entry["cast"]
        call = Call(entry["op"], entry["args"], entry["kwargs"], entry["count"], entry["backward"])
        lines[entry["site"]].append(call)
    return workload_of(lines.values(), problems)
