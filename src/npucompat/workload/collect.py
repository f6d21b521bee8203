"""Makes a workload of a program's calls, and reads those from the notes that its processes left."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from npucompat.model.notes import FAILED, PROGRAM, RUNNING, Notes
from npucompat.workload import privacy
from npucompat.workload.allowed import name_of
from npucompat.workload.format import FORMAT, RecordedCall, WorkloadFile, tensors_in

_INCOMPLETE = "some calls could not be noted, as happens on a full disk"
_ENDINGS = {RUNNING: "one of its processes was killed, or had not ended", FAILED: "one of its processes failed"}


def _joined(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    """Joins the calls that differ only in their ranges. The most frequent come first, so their order is not kept."""
    found: dict[str, RecordedCall] = {}
    for call in calls:
        ranges = [tensor.pop("range", [-1.0, 1.0]) for tensor in call.tensors()]
        known = found.setdefault(json.dumps([call.op, call.args, call.kwargs], sort_keys=True), call)
        for tensor, (low, high) in zip(known.tensors(), ranges, strict=True):
            before = tensor.get("range", (low, high))
            tensor["range"] = [min(low, before[0]), max(high, before[1])]
        if known is not call:
            known.count += call.count
            known.backward += call.backward
    return [call for _, call in sorted(found.items(), key=lambda entry: (-entry[1].count, entry[0]))]


def workload_of(lines: Iterable[list[RecordedCall]], problems: Counter[tuple[str, str]]) -> WorkloadFile:
    """Takes the calls of each source line, and counts by path and reason what is missing. The program's data goes."""
    kept = []
    for line in lines:
        calls = []
        for call in line:
            if reason := privacy.why_not_kept(call):
                problems[call.op, reason] += call.count + call.backward
            else:
                calls.append(call)
        privacy.hide_numbers(calls)
        calls = _joined(calls)
        privacy.round_ranges(calls)
        kept += calls
    not_recorded: Counter[str] = Counter()
    for (path, reason), count in problems.items():
        not_recorded[f"{name_of(path)}: {reason}"] += count
    return WorkloadFile(FORMAT, _joined(kept), dict(sorted(not_recorded.items())))


def _add_counts(entries: list[dict[str, Any]], content: bytes) -> list[str]:
    """Gives the entries of one process their counts, and returns what is wrong with that process."""
    state, *counts = memoryview(content.ljust(8, b"\0")).cast("q")
    sites: dict[int, str] = {}
    for entry in entries:
        index = 2 * entry["number"]
        entry["count"], entry["backward"] = counts[index : index + 2]
        entry["site"] = sites.setdefault(index, entry.get("site", ""))
        # Later entries of this call only widen its ranges.
        counts[index : index + 2] = 0, 0
    reasons = [_INCOMPLETE] if any(counts) else []
    return [*reasons, _ENDINGS[state]] if state in _ENDINGS else reasons


def _of_the_model(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leaves out the calls that only prepare the model's work."""
    calls = [entry for entry in entries if "problem" not in entry]
    # A program that has a device prepares its data on the CPU, and that is not the device's work.
    if any(not (call["on_cpu"] or call.get("on_meta")) for call in calls):
        return [entry for entry in entries if not (entry.get("on_cpu") or entry.get("on_meta"))]
    # Many programs only build their model on the meta device. One that runs there combines tensors.
    on_meta = [call for call in calls if call.get("on_meta")]
    combines = any(len(list(tensors_in([call["args"], call["kwargs"]]))) > 1 for call in on_meta)
    return entries if combines or on_meta == calls else [entry for entry in entries if not entry.get("on_meta")]


def collect(notes: Notes, failure: str) -> WorkloadFile:
    """Makes a workload of the notes. `failure` tells why the program did not reach its end, if it did not."""
    entries, is_complete = notes.read()
    by_process = defaultdict(list)
    for entry in entries:
        by_process[notes.counts_of(entry["process"])].append(entry)
    reasons = set() if is_complete else {_INCOMPLETE}
    for file in {*by_process, *notes.file.parent.glob("*.counts")}:
        reasons.update(_add_counts(by_process[file], file.read_bytes()))
    if failure:
        reasons = reasons.difference(_ENDINGS.values()) | {failure}
    problems = Counter((PROGRAM, reason) for reason in reasons)
    lines = defaultdict(list)
    for entry in _of_the_model(entries):
        if "problem" in entry:
            problems[entry["op"], entry["problem"]] += entry["count"]
            continue
        call = RecordedCall(entry["op"], entry["args"], entry["kwargs"], entry["count"], entry["backward"])
        for tensor in call.tensors():
            if entry["cast"] and "float" in tensor["dtype"]:
                tensor["dtype"] = entry["cast"]
        lines[entry["site"]].append(call)
    return workload_of(lines.values(), problems)
