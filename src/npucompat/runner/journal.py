"""Keeps each case's result as soon as it exists, so that no death of a process loses one."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from npucompat.files import write_atomically
from npucompat.model.facts import BROKEN
from npucompat.model.job import Measured, Timing
from npucompat.model.records import CaseResult

# A result, and whether its case deserves a second run in a new process.
Entry = tuple[CaseResult, bool]

_BROKEN = re.compile(f'"status":"({"|".join(BROKEN)})"'.encode())
_encode = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(Entry).decode


def encodable(text: str) -> str:
    """Escapes what UTF-8 cannot hold, such as the bytes of a file name in GBK."""
    return text.encode(errors="backslashreplace").decode()


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


class BatchLog:
    """The results of one batch, one in each line. A later line replaces an earlier one with the same id."""

    def __init__(self, folder: Path, batch: str) -> None:
        self.path = folder / f"{hashlib.sha256(batch.encode()).hexdigest()[:16]}.jsonl"
        # This file is empty, or has the environment fault for which the rest of the batch was left.
        self.finished = self.path.with_suffix(".done")
        self.timing = self.path.with_suffix(".timing")
        # This file has the ids of the tests that pytest collected. Each of them must end with a result.
        self._collected = self.path.with_suffix(".collected")

    def entries(self) -> dict[str, Entry]:
        entries = {}
        for line in _read(self.path).splitlines():
            try:
                entry = _decode_entry(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                # The writer died within this line, so the case is measured again.
                continue
            entries[entry[0].id] = entry
        return entries

    def doubtful(self) -> dict[str, CaseResult]:
        """Returns the results that deserve a second run. Most logs have none, and are not decoded."""
        entries = self.entries() if b",true]" in _read(self.path) else {}
        return {case_id: result for case_id, (result, retry) in entries.items() if retry}

    def results(self) -> dict[str, CaseResult]:
        return {case_id: result for case_id, (result, _) in self.entries().items()}

    def append(self, entries: Iterable[Entry]) -> None:
        with self.path.open("ab") as stream:
            for result, retry in entries:
                result.detail = result.detail and encodable(result.detail)
                stream.write(b"\n" + _encode((result, retry)))
                stream.flush()

    def broken(self) -> dict[str, CaseResult]:
        """Most batches have no broken case, which shows without decoding them."""
        if not _BROKEN.search(_read(self.path)):
            return {}
        return {case_id: result for case_id, result in self.results().items() if result.status in BROKEN}

    def collected(self) -> list[str]:
        return msgspec.json.decode(_read(self._collected) or b"[]", type=list[str])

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
        return _read(self.finished).decode()


class Journal:
    """The files through which the processes of one job talk, and from which an interrupted job goes on."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.began = self.folder / "began"
        # This file is touched for as long as the job runs, so it tells when the job was interrupted.
        self.heartbeat = self.folder / "heartbeat"
        self.pytest_output = self.folder / "pytest.log"
        self.probe_file = self.folder / "probed.json"
        self.failure_file = self.folder / "failure.txt"

    def log(self, batch: str) -> BatchLog:
        return BatchLog(self.folder, batch)

    def retry_log(self, batch: str) -> BatchLog:
        return BatchLog(self.folder, f"{batch}/again")

    def finished_batches(self) -> int:
        return sum(name.endswith(".done") for name in os.listdir(self.folder))  # noqa: PTH208

    def timings(self) -> list[Timing]:
        return [msgspec.json.decode(path.read_bytes(), type=Timing) for path in self.folder.glob("*.timing")]

    def begin(self) -> None:
        """Forgets the probe and the failure of an earlier start, since a resumed job proves its set-up again."""
        for path in (self.failure_file, self.probe_file):
            path.unlink(missing_ok=True)
        self.heartbeat.touch()
        self.began.touch()

    def note_probe(self, probed: Measured) -> None:
        write_atomically(self.probe_file, _encode(probed))

    def probed(self) -> Measured:
        return msgspec.json.decode(_read(self.probe_file) or b"{}", type=Measured)

    def note_failure(self, cause: str) -> None:
        write_atomically(self.failure_file, cause.encode(errors="replace"))

    def failure(self) -> str:
        return _read(self.failure_file).decode()
