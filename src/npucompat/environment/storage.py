"""What npucompat keeps in its cache folder: how large it is, who is using it, and how it is removed."""

import contextlib
import fcntl
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from npucompat.files import cache_folder

# Written last and removed first: without it, an environment is unfinished.
STAMP = "npucompat.json"
# What results depend on, as it was installed. It outlives an environment that npucompat frees.
BUILD = "npucompat-build.json"

# The folder may hold the files of others too, so only these names count.
_HEX = "[0-9a-f]"
_ENVIRONMENTS = f"envs/torch*-{_HEX * 10}"
EMULATORS = (f"emulator/{_HEX * 16}", f"standin/{_HEX * 16}")
KERNELS = (f"compiled/cann-*-{_HEX * 8}",)
DOWNLOADS = ("download-????????",)
NOTES = (
    f"{_ENVIRONMENTS}.freed", f"code/{_HEX * 12}", f"digests/{_HEX * 64}", f"digests/{_HEX * 16}.plan",
    f"digests/{_HEX * 16}.paths",
)  # fmt: skip


def wheels_folder() -> Path:
    return cache_folder() / "npucompat-wheels"


def found(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in cache_folder().glob(pattern) if not path.is_symlink())


def environments() -> list[Path]:
    return [path for path in found(_ENVIRONMENTS) if path.is_dir()]


def everything() -> list[Path]:
    return [wheels_folder(), *found(_ENVIRONMENTS, *EMULATORS, *KERNELS, *DOWNLOADS, *NOTES)]


def freed_build(environment: Path) -> Path:
    return Path(f"{environment}.freed")


@contextlib.contextmanager
def in_use(folder: Path, alone: bool = False) -> Iterator[None]:
    """Any number of runs may use a folder; whoever removes it must be alone, or gets BlockingIOError."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Truncating it notes the time of use.
    with Path(f"{folder}.use").open("a" if alone else "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield


def cache_in_use(alone: bool = False) -> contextlib.AbstractContextManager[None]:
    """For what has no lock of its own."""
    return in_use(cache_folder() / "npucompat", alone)


def freeing() -> FileLock:
    """One at a time counts and frees."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return FileLock(cache_folder() / "npucompat.lock")


def last_use(environment: Path) -> int:
    try:
        return Path(f"{environment}.use").stat().st_mtime_ns
    except OSError:
        return 0


def _has_process(environment: Path) -> bool:
    """A program that was started by hand, or that `exec` left behind, holds no lock."""
    mark = os.fsencode(f"/envs/{environment.name}/")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            program = (process / "cmdline").read_bytes().partition(b"\0")[0]
            if mark in program or mark in (process / "maps").read_bytes():
                return True
    return False


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """A folder comes after its contents. Another run may be changing them."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path)
        yield entry


def size(paths: Iterable[Path], exclusive: bool = False) -> int:
    """Hard links count once. `exclusive` leaves out files with a link elsewhere, which removing would not free."""
    links: Counter[int] = Counter()
    files: dict[int, tuple[int, int]] = {}
    total = 0
    for path in paths:
        with contextlib.suppress(OSError):
            total += path.lstat().st_blocks * 512
        for entry in _entries(path):
            links[inode := entry.inode()] += 1
            if inode not in files:
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    files[inode] = status.st_blocks * 512, 1 if entry.is_dir(follow_symlinks=False) else status.st_nlink
    return total + sum(taken for inode, (taken, count) in files.items() if not exclusive or links[inode] >= count)


def remove(path: Path) -> int:
    """As much as can be removed. Returns the bytes that came back."""
    freed = 0
    below = [] if path.is_symlink() else [entry.path for entry in _entries(path)]
    for name in (*below, str(path)):
        with contextlib.suppress(OSError):
            status = os.lstat(name)
            is_folder = stat.S_ISDIR(status.st_mode)
            (os.rmdir if is_folder else os.unlink)(name)
            freed += status.st_blocks * 512 if is_folder or status.st_nlink == 1 else 0
    return freed


def free_environment(folder: Path) -> int:
    """Raises BlockingIOError if it is in use. Cut short at any point, it leaves a whole or an unfinished one."""
    with in_use(folder, alone=True):
        if _has_process(folder):
            raise BlockingIOError
        with contextlib.suppress(FileNotFoundError):
            if (folder / STAMP).exists():
                (folder / BUILD).replace(freed_build(folder))
        (folder / STAMP).unlink(missing_ok=True)
        return remove(folder)
