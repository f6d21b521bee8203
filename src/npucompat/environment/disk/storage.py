"""Measures, locks and removes what npucompat keeps in its cache folder.

Each torch version has a uv cache of its own. The files of its environments are hard links into that cache, so the space
comes back only when the cache and all of those environments are gone.
"""

import contextlib
import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from npucompat.files import cache_folder, locked

# This file describes an environment. It is written last and moved away first, so one without it is unfinished.
MANIFEST = "npucompat.json"

# The folder may hold the files of others too, so only these names count.
_HEX = "[0-9a-f]"
_ENVIRONMENTS = f"envs/torch*-{_HEX * 10}"
WHEELS = ("wheels/torch[0-9]*",)
EMULATORS = (f"emulator/{_HEX * 16}",)
KERNELS = (f"compiled/cann-*-{_HEX * 8}",)
MEMOS = (f"memos/{_HEX * 16}",)
DOWNLOADS = ("download-????????",)
NOTES = (f"{_ENVIRONMENTS}.freed", f"code/{_HEX * 16}", f"digests/{_HEX * 64}", f"digests/{_HEX * 16}.plan")

# Each version of npucompat has a folder of memos, and one more for each build of torch.
_MOST_MEMO_FOLDERS = 5


def found(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in cache_folder().glob(pattern) if not path.is_symlink())


def everything() -> list[Path]:
    return found(_ENVIRONMENTS, *WHEELS, *EMULATORS, *KERNELS, *MEMOS, *DOWNLOADS, *NOTES)


def _torch_of(folder: Path) -> str:
    return folder.name.removeprefix("torch").partition("-")[0]


def environments(torch: str = "") -> list[Path]:
    """Returns the environments of one torch version, or of all."""
    return [folder for folder in found(_ENVIRONMENTS) if torch in ("", _torch_of(folder))]


def uv_cache(torch: str) -> Path:
    return cache_folder() / "wheels" / f"torch{torch}"


def torch_versions() -> list[str]:
    """Returns the torch versions that take space, the least recently used first."""
    last_use = {_torch_of(folder): 0 for folder in found(_ENVIRONMENTS, *WHEELS)}
    for lock in found(f"{_ENVIRONMENTS}.use"):
        if (torch := _torch_of(lock)) in last_use:
            last_use[torch] = max(last_use[torch], lock.stat().st_mtime_ns)
    return sorted(last_use, key=last_use.__getitem__)


def freed_manifest(environment: Path) -> Path:
    return Path(f"{environment}.freed")


@contextlib.contextmanager
def in_use(folder: Path, alone: bool = False) -> Iterator[None]:
    """Any number of runs may use a folder. Whoever removes it must be alone, or gets BlockingIOError."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Truncating the file notes the time of use.
    with Path(f"{folder}.use").open("a" if alone else "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield


def cache_in_use(alone: bool = False) -> contextlib.AbstractContextManager[None]:
    """Guards all that has no lock of its own, such as the compiled emulators."""
    return in_use(cache_folder() / "npucompat", alone)


def changing(waiting: str = "") -> contextlib.AbstractContextManager[None]:
    """One thread at a time installs or frees. So two installs never take each other's space."""
    return locked(cache_folder() / "npucompat.lock", waiting)


def _has_process(environment: Path) -> bool:
    """A program that was started by hand, or that `exec` left behind, holds no lock."""
    mark = os.fsencode(f"/envs/{environment.name}/")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            program = (process / "cmdline").read_bytes().partition(b"\0")[0]
            if mark in program and not _is_of_another_cache(program, mark, environment):
                return True
            mapped = (
                line.split(maxsplit=5)[-1] for line in (process / "maps").read_bytes().splitlines() if mark in line
            )
            if not all(_is_of_another_cache(file, mark, environment) for file in mapped):
                return True
    return False


def _is_of_another_cache(file: bytes, mark: bytes, environment: Path) -> bool:
    """Each cache gives an environment the same name. A path that cannot be followed from here may be this one's."""
    folder = Path(os.fsdecode(file.partition(mark)[0] + mark))
    try:
        return folder.is_absolute() and not folder.samefile(environment)
    except OSError:
        return False


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    folders = [folder]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as listing:
            for entry in listing:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


class Tally:
    """Measures several sets of paths, and looks at a file that they share only once."""

    def __init__(self) -> None:
        # This has the bytes and the number of links of each inode.
        self._files: dict[int, tuple[int, int]] = {}

    def add(self, paths: Iterable[Path], exclusive: bool = False) -> int:
        """Hard links count once. `exclusive` leaves out files with a link elsewhere, which removing would not free."""
        inodes, files = [], self._files
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.lstat()
                files[status.st_ino] = status.st_blocks * 512, 0
                inodes.append(status.st_ino)
            for entry in _entries(path):
                inodes.append(inode := entry.inode())
                if inode not in files:
                    files[inode] = _bytes_and_links(entry)
        return sum(
            files[inode][0] for inode, seen in Counter(inodes).items() if not exclusive or seen >= files[inode][1]
        )

    @property
    def total(self) -> int:
        return sum(taken for taken, _ in self._files.values())


def _bytes_and_links(entry: os.DirEntry[str]) -> tuple[int, int]:
    try:
        status = entry.stat(follow_symlinks=False)
    except OSError:
        return 0, 0
    return status.st_blocks * 512, 1 if entry.is_dir(follow_symlinks=False) else status.st_nlink


def size(paths: Iterable[Path], exclusive: bool = False) -> int:
    return Tally().add(paths, exclusive)


def remove(path: Path) -> None:
    """Removes a file or a folder, or as much of it as this user may."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def memo_folder(name: str) -> Path:
    """Makes room for a folder of memos. A run whose folder is removed meanwhile only takes longer."""
    folder = cache_folder() / "memos" / name
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        for old in sorted(found(*MEMOS), key=os.path.getmtime)[:-_MOST_MEMO_FOLDERS]:
            remove(old)
    return folder


def free_environments(folders: list[Path]) -> bool:
    """Removes all of the environments, or none if one of them is in use or is another user's."""
    with contextlib.suppress(BlockingIOError, PermissionError), contextlib.ExitStack() as held:
        for folder in folders:
            held.enter_context(in_use(folder, alone=True))
        if any(map(_has_process, folders)):
            return False
        for folder in folders:
            with contextlib.suppress(FileNotFoundError):
                (folder / MANIFEST).replace(freed_manifest(folder))
            remove(folder)
        return True
    return False


def free_torch(torch: str) -> bool:
    """Removes a torch version's environments and its uv cache, unless one is in use. The caller holds `changing`."""
    if not free_environments(environments(torch)):
        return False
    # uv would take a half removed cache for a whole one. Under this name, it is only ever freed again.
    doomed = uv_cache(f"{torch}.removed")
    remove(doomed)
    with contextlib.suppress(FileNotFoundError):
        uv_cache(torch).rename(doomed)
    remove(doomed)
    return True
