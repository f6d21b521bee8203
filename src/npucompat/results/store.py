"""Decides where a run's file goes in a results folder, so that it replaces only a run that it is as good as."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from npucompat import files
from npucompat.errors import InputError
from npucompat.model.facts import Evidence
from npucompat.model.records import Asked, Run, Selection
from npucompat.results.files import SUFFIX, read_run, write_run
from npucompat.results.parts import ResultFile

_INCOMPLETE, _NOT_RUN = "incomplete", "not-run"


class ResultStore:
    """Keeps the files of one combination, device and selection."""

    def __init__(self, folder: Path, asked: Asked, selection: Selection) -> None:
        self.folder, self.asked, self.selection = folder, asked, selection
        parts = [asked.id, str(asked.device)]
        narrowed = msgspec.structs.replace(selection, shard=None)
        if narrowed != Selection():
            digest = hashlib.sha256(msgspec.json.encode(narrowed)).hexdigest()[:8]
            parts.append(f"{'workload' if selection.workload else 'part'}-{digest}")
        if selection.shard:
            parts.append("shard-{}-of-{}".format(*selection.shard))
        self.stem = ".".join(parts)
        # The journals of unfinished runs go here.
        self.work = folder.absolute() / ".work" / self.stem

    def locked(self, waiting: str) -> contextlib.AbstractContextManager[None]:
        try:
            self.work.parent.mkdir(parents=True, exist_ok=True)
            (self.work.parent / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Choose another with --out.") from None
        return files.locked(Path(f"{self.work}.lock"), waiting)

    def _path(self, mark: str) -> Path:
        # No id holds an @, so no name can be another combination's.
        return self.folder / (self.stem + (f"@{mark}" if mark else "") + SUFFIX)

    def _read(self, *patterns: str, ops: Collection[str] = ()) -> Iterator[Run]:
        for path in sorted(path for pattern in patterns for path in self.folder.glob(pattern + SUFFIX)):
            with contextlib.suppress(InputError, FileNotFoundError):
                file = ResultFile(path)
                yield file.read({*ops, *file.unfinished()} if ops else None)

    def stored(self) -> Iterator[Run]:
        """Yields one run for each chip, and those that did not finish."""
        return self._read(self.stem, f"{self.stem}@*")

    def of_any_selection(self) -> Iterator[Run]:
        """A run may lack the cases of operators that this selection does not name."""
        runs = self._read(f"{self.asked.id}.{self.asked.device}*", ops=self.selection.ops)
        return (
            run for run in runs if (run.asked.id, run.selection.workload) == (self.asked.id, self.selection.workload)
        )

    def put(self, run: Run) -> list[Path]:
        """Returns where the files went that had to make way, but could not be done without."""
        if run.complete and run.loaded:
            chip = run.loaded.chip
            marks = {Evidence.NPU: chip, Evidence.CUDA: chip, Evidence.TEST_KERNELS: "test-kernels"}
            path = self._path(re.sub(r"[^\w-]", "_", marks.get(run.loaded.evidence, "")))
        elif run.measured() or self._is_dispensable(self._path(_INCOMPLETE), run):
            path = self._path(_INCOMPLETE)
        else:
            path = self._path(_NOT_RUN)
        kept = [] if self._is_dispensable(path, run) else [self._set_aside(path)]
        write_run(path, run)
        return kept if path == self._path(_NOT_RUN) else kept + self._forget_failures(run, path)

    def _forget_failures(self, run: Run, but: Path) -> list[Path]:
        paths = [path for path in map(self._path, (_INCOMPLETE, _NOT_RUN)) if path != but]
        kept = [self._set_aside(path) for path in paths if not self._is_dispensable(path, run)]
        for path in paths:
            path.unlink(missing_ok=True)
        return kept

    @staticmethod
    def _is_dispensable(path: Path, run: Run) -> bool:
        """Tells whether `run` has all that this file has measured, on the very same stack."""
        try:
            old = read_run(path)
        except FileNotFoundError:
            return True
        except InputError:
            return False
        measured = old.measured()
        same_stack = (old.asked, old.loaded, old.reuse_key) == (run.asked, run.loaded, run.reuse_key)
        return not measured or (same_stack and measured <= run.measured())

    @staticmethod
    def _set_aside(path: Path) -> Path:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        (path.parent / ".replaced").mkdir(exist_ok=True)
        return path.replace(path.parent / ".replaced" / f"{digest}-{path.name}")
