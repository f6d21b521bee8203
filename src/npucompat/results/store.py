"""Reading and writing one result file."""

from datetime import datetime, timezone
from pathlib import Path

import msgspec

from npucompat.errors import InputError
from npucompat.files import write_atomically
from npucompat.results.records import FORMAT, Run

SUFFIX = ".result.json"
MAX_BYTES = 512 * 2**20


class _Stamp(msgspec.Struct):
    format: int


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def write_run(path: Path, run: Run) -> None:
    write_atomically(path, msgspec.json.encode(run) + b"\n")


def read_run(path: Path) -> Run:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a result file may have at most {MAX_BYTES // 2**20} MiB.")
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(content, type=_Stamp).format
        if version > FORMAT:
            raise InputError(f"{path}: result format {version} is newer than this npucompat ({FORMAT}). Upgrade it.")
        run = msgspec.json.decode(content, type=Run)
        if any(case.id.count("/") < 3 for case in run.cases) or (run.cases and run.loaded is None):
            raise ValueError("a case has no proper id or no evidence")
    except ValueError as error:
        raise InputError(f"{path}: cut short, damaged or not a result file ({error}). Measure it again.") from None
    return run
