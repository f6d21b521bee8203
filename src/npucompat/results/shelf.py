"""Where a run's file goes in a results folder, so that it replaces only a run that it is as good as."""

import glob
import hashlib
import re
from pathlib import Path

import msgspec

from npucompat.errors import InputError
from npucompat.results.privacy import for_storing
from npucompat.results.records import Asked, Evidence, Run, Selection
from npucompat.results.store import SUFFIX, read_run, write_run

_INCOMPLETE = "incomplete"


class Shelf:
    """The files of one combination, device and selection."""

    def __init__(self, folder: Path, asked: Asked, selection: Selection) -> None:
        self.folder = folder
        parts = [asked.id, asked.device]
        narrowed = msgspec.structs.replace(selection, shard=None)
        if narrowed != Selection():
            digest = hashlib.sha256(msgspec.json.encode(narrowed)).hexdigest()[:8]
            parts.append(f"{'workload' if selection.workload else 'part'}-{digest}")
        if selection.shard:
            parts.append("shard-{}-of-{}".format(*selection.shard))
        self.stem = ".".join(parts)

    def _path(self, mark: str) -> Path:
        # No id holds an @, so no name can be another combination's.
        return self.folder / (self.stem + (f"@{mark}" if mark else "") + SUFFIX)

    def stored(self) -> list[Path]:
        """The complete runs: one, or one for each chip."""
        paths = [self._path(""), *sorted(self.folder.glob(f"{glob.escape(self.stem)}@*{SUFFIX}"))]
        return [path for path in paths if path.is_file() and path != self._path(_INCOMPLETE)]

    def reusable(self, key: str) -> Run | None:
        for path in self.stored():
            try:
                run = read_run(path)
            except InputError:
                continue
            if run.reuse_key == key and run.complete:
                return run
        return None

    def put(self, run: Run) -> None:
        run.not_run = for_storing(run.not_run)
        for case in run.cases:
            case.detail = case.detail and for_storing(case.detail)
        if run.loaded:
            settings = {name: for_storing(value) for name, value in run.loaded.settings.items()}
            run.loaded = msgspec.structs.replace(run.loaded, settings=settings)
        if not run.complete or run.loaded is None:
            write_run(self._path(_INCOMPLETE), run)
            return
        marks = {Evidence.NPU: run.loaded.chip, Evidence.CUDA: run.loaded.chip, Evidence.TEST_KERNELS: "test-kernels"}
        path = self._path(re.sub(r"[^\w-]", "_", marks.get(run.loaded.evidence, "")))
        self._set_aside_if_foreign(path, run)
        write_run(path, run)
        self._path(_INCOMPLETE).unlink(missing_ok=True)

    @staticmethod
    def _set_aside_if_foreign(path: Path, run: Run) -> None:
        """A file of a newer format, or of other versions under the same id, is not ours to replace."""
        try:
            if not path.exists() or read_run(path).asked == run.asked:
                return
        except InputError:
            pass
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        (path.parent / ".replaced").mkdir(exist_ok=True)
        path.replace(path.parent / ".replaced" / f"{digest}-{path.name}")
