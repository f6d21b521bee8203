"""Loads a workload as data. Nothing in the file is imported, evaluated or called here."""

import functools
import hashlib
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npucompat.errors import InputError
from npucompat.workload.format import FORMAT, MAX_ELEMENTS, RecordedTensor, WorkloadFile, tensors_in
from npucompat.workload.msprobe import from_dump

MAX_BYTES = 512 * 2**20
MAX_CALLS = 200_000
MAX_DEPTH = 32


class Workload(NamedTuple):
    content: WorkloadFile
    # Of the calls, not of the bytes: the same however the file was saved.
    digest: str


def _document(path: Path) -> Any:
    too_deep = InputError(f"{path}: nested too deeply. A workload may have {MAX_DEPTH} levels of lists and objects.")
    try:
        document = json.loads(path.read_bytes())
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MAX_DEPTH):
        holders = (one.values() if type(one) is dict else one for one in level if type(one) in (dict, list))
        level = [item for holder in holders for item in holder]
    if level:
        raise too_deep
    return document


def _parsed(path: Path) -> WorkloadFile:
    document = _document(path)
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
        if not 0 < len(content.calls) <= MAX_CALLS:
            raise InputError(
                f"{path}: a workload needs from 1 to {MAX_CALLS} different calls, and this has {len(content.calls)}."
            )
        for number, call in enumerate(content.calls, 1):
            for described in tensors_in([call.args, call.kwargs]):
                tensor = msgspec.convert(described, RecordedTensor)
                where = f"{path}: call {number} ({call.op[:80]})"
                if math.prod(tensor.shape) > MAX_ELEMENTS:
                    raise InputError(f"{where}: a tensor may have at most 2^40 elements.")
                if (
                    len(tensor.strides or tensor.shape) != len(tensor.shape)
                    or not -math.inf < tensor.range[0] <= tensor.range[1] < math.inf
                ):
                    raise InputError(
                        f"{where}: a tensor needs a stride for each size, and a finite range from low to high."
                    )
        return Workload(content, hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:16])
    except (ValueError, TypeError, AttributeError, ArithmeticError, LookupError) as error:
        raise InputError(f"{path}: cut short, damaged or not a workload ({error}).") from None
