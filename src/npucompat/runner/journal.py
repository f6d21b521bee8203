"""Keeps each case's result as soon as it exists, so that no death of a process loses one."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from npucompat.files import write_atomically
from npucompat.model.job import Measured, Timing
from npucompat.model.records import CaseResult

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(CaseResult).decode


class Page:
    """The results of one batch, a line each. A later line replaces an earlier one with the same id."""

    def __init__(self, folder: Path, batch: str) -> None:
        self.path = folder / f"{hashlib.sha256(batch.encode()).hexdigest()[:16]}.jsonl"
        # Empty, or the environment fault for which the rest of the batch was left.
        self.finished = self.path.with_suffix(".done")
        self.timing = self.path.with_suffix(".timing")

    def read(self) -> dict[str, CaseResult]:
        results = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            try:
                result = _decode(line)
            except msgspec.DecodeError:
                # The writer died within this line, so the case is measured again.
                continue
            results[result.id] = result
        return results

    def finish(self, fault: str) -> None:
        if fault:
            write_atomically(self.finished, fault.encode())
        else:
            # Waiting for the disk would cost more than a small operator's cases.
            self.finished.write_bytes(b"")

    def fault(self) -> str:
        return self.finished.read_text(encoding="utf-8") if self.finished.exists() else ""

    def append(self, results: Iterable[CaseResult]) -> None:
        with self.path.open("ab") as stream:
            for result in results:
                stream.write(b"\n" + _encode(result))
                stream.flush()


class Journal:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.began = self.folder / "began"
        self.log = self.folder / "pytest.log"
        self.probe_file = self.folder / "probed.json"
        self.failure_file = self.folder / "failure.txt"
        self.files_read = self.folder / "files-read"

    def page(self, batch: str) -> Page:
        return Page(self.folder, batch)

    def finished_batches(self) -> int:
        return sum(name.endswith(".done") for name in os.listdir(self.folder))  # noqa: PTH208

    def timings(self) -> list[Timing]:
        return [msgspec.json.decode(path.read_bytes(), type=Timing) for path in self.folder.glob("*.timing")]

    def user_files(self) -> dict[str, list[str]]:
        """What each of the user's test files, and the user's operators, have read or looked for."""
        found: dict[str, set[str]] = {}
        for line in self.files_read.read_text().splitlines() if self.files_read.exists() else ():
            reader, path = json.loads(line)
            found.setdefault(reader, set()).update([path] if Path(path).is_file() or not Path(path).exists() else [])
        return {reader: sorted(paths) for reader, paths in found.items()}

    def begin(self) -> None:
        """A resumed job proves its set-up again, and starts anew if a file of the user's has changed."""
        read = [Path(path) for paths in self.user_files().values() for path in paths]
        outdated = any(path.exists() and path.stat().st_mtime_ns > self.began.stat().st_mtime_ns for path in read)
        pages = [*self.folder.glob("*.done"), *self.folder.glob("*.jsonl"), self.files_read] if outdated else []
        for path in (*pages, self.failure_file, self.probe_file):
            path.unlink(missing_ok=True)
        self.began.touch()

    def note_probe(self, probed: Measured) -> None:
        write_atomically(self.probe_file, _encode(probed))

    def probed(self) -> Measured | None:
        return msgspec.json.decode(self.probe_file.read_bytes(), type=Measured) if self.probe_file.exists() else None

    def note_failure(self, cause: str) -> None:
        write_atomically(self.failure_file, cause.encode(errors="replace"))

    def failure(self) -> str:
        return self.failure_file.read_text(encoding="utf-8") if self.failure_file.exists() else ""
