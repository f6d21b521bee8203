"""What the host side, the runner and the program's processes share of --shapes-only."""

import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

from npucompat.errors import InputError
from npucompat.model.notes import INCIDENTS_VARIABLE, Notes

# A tensor with more elements than this is large. The user's variable chooses another number.
LARGE_ABOVE, THRESHOLD_VARIABLE = 2**16, "NPUCOMPAT_SHAPES_ONLY_ABOVE"
_HIGHEST_THRESHOLD = 2**22


def chosen_threshold() -> int:
    text = os.environ.get(THRESHOLD_VARIABLE, "").strip() or str(LARGE_ABOVE)
    if not text.isdecimal() or len(text) > 9 or not 1 <= int(text) <= _HIGHEST_THRESHOLD:
        raise InputError(f"{THRESHOLD_VARIABLE} is {text!r}. Give a number of elements from 1 to {_HIGHEST_THRESHOLD}.")
    return int(text)


class ChangedFiles:
    """The layers of an overlay file system, which take the program's changes in place of the user's folders."""

    def __init__(self, scratch: Path) -> None:
        self._layers = scratch / "layers"

    def new_layer(self, covered: Path) -> tuple[Path, Path]:
        """Returns the folder for the changes, and the one in which Linux prepares them."""
        layer = self._layers / uuid.uuid4().hex
        for name in ("changes", "work"):
            (layer / name).mkdir(parents=True)
        (layer / "covered").write_bytes(os.fsencode(covered))
        return layer / "changes", layer / "work"

    def _sizes(self) -> Iterator[tuple[int, Path]]:
        for layer in self._layers.glob("*"):
            covered, changes = Path(os.fsdecode((layer / "covered").read_bytes())), layer / "changes"
            for folder, _, names in os.walk(changes):
                for file in (Path(folder, name) for name in names if not name.endswith(".pyc")):
                    if not stat.S_ISSOCK((status := file.lstat()).st_mode):
                        yield status.st_size, covered / file.relative_to(changes)

    def paths(self) -> list[str]:
        """Returns what the program has written or deleted, with the largest file first."""
        return [str(path).removeprefix(f"{Path.cwd()}/") for _, path in sorted(self._sizes(), reverse=True)]


class Recording(msgspec.Struct, frozen=True):
    """`record` cannot write its workload under --shapes-only, so it hands that to the npucompat outside."""

    output: bytes
    workload: bytes
    # This is None if the recorded program was stopped.
    code: int | None

    def hand_over(self) -> None:
        if not (notes := Notes.named_by(INCIDENTS_VARIABLE)):
            raise FileNotFoundError("The npucompat that set --shapes-only has ended")
        draft = notes.file.with_name(f"{uuid.uuid4().hex}.draft")
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(draft.with_suffix(".recording"))


def handed_over(notes: Notes) -> list[Recording]:
    files = sorted(notes.file.parent.glob("*.recording"), key=lambda file: file.stat().st_mtime_ns)
    return [msgspec.json.decode(file.read_bytes(), type=Recording) for file in files]
