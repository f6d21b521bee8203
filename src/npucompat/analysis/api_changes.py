"""Finds how torch_npu's settings, functions and schemas differ between two runs."""

import re
from typing import NamedTuple

from npucompat.model.records import Run

_UNKNOWN_SIGNATURE = "(...)"
_ATB_FUNCTIONS = ("torch_npu.atb.", "torch_npu._npu_")
# Newer releases load these on first use. A result that has no `other_names` missed them for that reason.
_LAZY = ("torch_npu.HiFloat8Tensor", "torch_npu.erase_stream", "torch_npu.matmul_checksum")


class ApiChange(NamedTuple):
    """None stands for what a side lacks."""

    name: str
    old: str | None
    new: str | None
    is_setting: bool = False


def _parameters(signature: str) -> list[str]:
    inside = signature[signature.find("(") + 1 :].rpartition(")")[0]
    return [part.strip() for part in re.split(r",(?![^\[(]*[\])])", inside) if part.strip()]


def _is_compatible(old: str, new: str) -> bool:
    """Tells whether a signature has gained no more than optional parameters."""
    (before, _, old_result), (after, _, new_result) = old.partition(" -> "), new.partition(" -> ")
    kept, found = _parameters(before), _parameters(after)
    optional = all("=" in added or added[0] == "*" for added in found[len(kept) :])
    return _UNKNOWN_SIGNATURE in (old, new) or (old_result == new_result and found[: len(kept)] == kept and optional)


def _operator(name: str) -> str:
    """Returns the bare name of a function, of a schema, or of a workload's operator."""
    return name.partition("::")[2].partition(".")[0].rstrip("_") or name.rpartition(".")[2].rstrip("_")


def _called_in(run: Run) -> set[str]:
    return set(map(_operator, (*run.families, *(call.op for call in run.skipped_calls))))


def api_changes(old: Run, new: Run) -> list[ApiChange]:
    """Returns the changed settings, then the removed functions, and then the changed signatures.

    For a workload, only the functions that it calls are compared.
    """
    if not (old.loaded and new.loaded and old.loaded.torch_npu and new.loaded.torch_npu):
        return []
    was, now = old.loaded.settings, new.loaded.settings
    before, after = old.api.functions | old.api.schemas, new.api.functions | new.api.schemas
    if old.selection.workload:
        called = _called_in(old) | _called_in(new)
        before = {name: text for name, text in before.items() if _operator(name) in called}
    # Not every schema of ATB can be read, and an earlier npucompat did not list its functions either.
    unknown = ("atb::", *(() if any(name.startswith(_ATB_FUNCTIONS) for name in after) else _ATB_FUNCTIONS))
    present = {*after, *(new.api.other_names or _LAZY)}
    found = [ApiChange(key, was.get(key), now.get(key), True) for key in sorted(was | now)]
    found = [change for change in found if change.old != change.new]
    for name, text in before.items():
        if name not in present and not name.startswith(unknown):
            found.append(ApiChange(name, text, None))
    for name, text in before.items():
        if after.get(name, text) != text and not _is_compatible(text, after[name]):
            found.append(ApiChange(name, text, after[name]))
    return found
