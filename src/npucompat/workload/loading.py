"""Loads a workload as data. Nothing in the file is imported, evaluated or called here."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npucompat.errors import InputError
from npucompat.workload.format import FORMAT, RecordedTensor, WorkloadFile
from npucompat.workload.msprobe import from_dump

MAX_BYTES = 512 * 2**20
MAX_CALLS = 200_000
MAX_DEPTH = 32


class Workload(NamedTuple):
    content: WorkloadFile
    # The digest covers the calls, so it is the same however the file was saved.
    digest: str


def _check_depth(value: Any, levels: int) -> None:
    """Later steps go through a call's arguments by recursion."""
    if isinstance(value, (dict, list)):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)


def _parsed(path: Path) -> WorkloadFile:
    document = json.loads(path.read_bytes())
    _check_depth(document, MAX_DEPTH)
    if isinstance(document, dict) and isinstance(document.get("data"), dict):
        return from_dump(document["data"])
    if not isinstance(document, dict) or "workload_format" not in document:
        raise InputError(f"{path}: neither a recording by `npucompat record` nor msprobe's dump.json.")
    if document["workload_format"] != FORMAT:
        raise InputError(f"{path}: this npucompat reads workload format {FORMAT}, not {document['workload_format']!r}.")
    return msgspec.convert(document, WorkloadFile)


@functools.cache
def load_workload(path: Path) -> Workload:
    if not path.is_file():
        raise InputError(f"{path}: there is no such workload file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a workload may have at most {MAX_BYTES // 2**20} MiB.")
    try:
        content = _parsed(path)
    except RecursionError:
        raise InputError(f"{path}: nested too deeply. A workload may have {MAX_DEPTH} levels.") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, LookupError) as error:
        raise InputError(f"{path}: cut short, damaged or not a workload ({error}).") from None
    if not 0 < len(content.calls) <= MAX_CALLS:
        raise InputError(f"{path}: a workload needs 1 to {MAX_CALLS} different calls, not {len(content.calls)}.")
    for number, call in enumerate(content.calls, 1):
        try:
            msgspec.convert(call.tensors(), list[RecordedTensor])
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: call {number} ({call.op[:80]}): {error}.") from None
    return Workload(content, hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:16])
