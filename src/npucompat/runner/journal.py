"""Keeps each case's result as soon as it exists, so that no death of a process loses one."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from npucompat.files import write_atomically
from npucompat.model.job import Measured, Timing
from npucompat.model.records import CaseResult

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(CaseResult).decode


def encodable(text: str) -> str:
    """Escapes what UTF-8 cannot hold, such as the bytes of a file name in GBK."""
    return text.encode(errors="backslashreplace").decode()


class Page:
    """The results of one batch, a line each. A later line replaces an earlier one with the same id."""

    def __init__(self, folder: Path, batch: str) -> None:
        self.path = folder / f"{hashlib.sha256(batch.encode()).hexdigest()[:16]}.jsonl"
        # Empty, or the environment fault for which the rest of the batch was left.
        self.finished = self.path.with_suffix(".done")
        self.timing = self.path.with_suffix(".timing")
        # The ids of the tests that pytest collected, each of which must end with a result.
        self._collected = self.path.with_suffix(".collected")

    def read(self) -> dict[str, CaseResult]:
        results = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            try:
                result = _decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                # The writer died within this line, so the case is measured again.
                continue
            results[result.id] = result
        return results

    def collected(self) -> list[str]:
        return msgspec.json.decode(self._collected.read_bytes(), type=list[str]) if self._collected.exists() else []

    def note_collected(self, ids: Iterable[str]) -> None:
        write_atomically(self._collected, _encode(list(dict.fromkeys((*self.collected(), *ids)))))

    def clear(self) -> None:
        for path in (self.finished, self.path, self._collected):
            path.unlink(missing_ok=True)

    def finish(self, fault: str) -> None:
        if fault:
            write_atomically(self.finished, encodable(fault).encode())
        else:
            # Waiting for the disk would cost more than a small operator's cases.
            self.finished.write_bytes(b"")

    def fault(self) -> str:
        return self.finished.read_text(encoding="utf-8") if self.finished.exists() else ""

    def append(self, results: Iterable[CaseResult]) -> None:
        with self.path.open("ab") as stream:
            for result in results:
                result.detail = encodable(result.detail)
                stream.write(b"\n" + _encode(result))
                stream.flush()


class Journal:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.began = self.folder / "began"
        # It is touched for as long as the job runs, so it tells when the job was interrupted.
        self.heartbeat = self.folder / "heartbeat"
        self.log = self.folder / "pytest.log"
        self.probe_file = self.folder / "probed.json"
        self.failure_file = self.folder / "failure.txt"

    def page(self, batch: str) -> Page:
        return Page(self.folder, batch)

    def retry_page(self, batch: str) -> Page:
        """Holds the second results of the cases that may be flaky."""
        return Page(self.folder, f"{batch}/again")

    def finished_batches(self) -> int:
        return sum(name.endswith(".done") for name in os.listdir(self.folder))  # noqa: PTH208

    def timings(self) -> list[Timing]:
        return [msgspec.json.decode(path.read_bytes(), type=Timing) for path in self.folder.glob("*.timing")]

    def begin(self) -> None:
        """A resumed job proves its set-up again."""
        for path in (self.failure_file, self.probe_file):
            path.unlink(missing_ok=True)
        self.heartbeat.touch()
        self.began.touch()

    def note_probe(self, probed: Measured) -> None:
        write_atomically(self.probe_file, _encode(probed))

    def probed(self) -> Measured | None:
        return msgspec.json.decode(self.probe_file.read_bytes(), type=Measured) if self.probe_file.exists() else None

    def note_failure(self, cause: str) -> None:
        write_atomically(self.failure_file, cause.encode(errors="replace"))

    def failure(self) -> str:
        return self.failure_file.read_text(encoding="utf-8") if self.failure_file.exists() else ""
