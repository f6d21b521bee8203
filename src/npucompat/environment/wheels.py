"""npucompat's own uv cache. An environment's files are hard links into it, so space comes back only when both let go.

`uv cache clean` drops every version of a package, and waits for running installs. So single wheels are removed here,
and uv downloads again what it finds missing.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from npucompat.environment import indexes, storage

# In an environment that is installed from this cache: the wheels that it takes.
_CLAIM = "npucompat-wheels.txt"


def choices() -> list[bool]:
    """Whether to install from this cache or from the user's, in the order to try."""
    if indexes.uv_has_cache_setting():
        return [False]
    return [True, False] if indexes.uv_is_offline() else [True]


def options(own: bool) -> list[object]:
    # Clones could not be told from copies when counting, and symbolic links would break.
    return ["--cache-dir", storage.wheels_folder(), "--link-mode", "hardlink"] if own else []


def claim(environment: Path, dry_run: str | None) -> None:
    """The wheels that uv's dry run lists stay, although the environment lacks them as yet. None: another cache."""
    if dry_run is None:
        (environment / _CLAIM).unlink(missing_ok=True)
        return
    listed = re.findall(r"^ \+ ([\w.-]+)(?:==(\S+))?", dry_run, re.MULTILINE)
    (environment / _CLAIM).write_text("\n".join(f"{canonicalize_name(name)}=={version}" for name, version in listed))


def serves(environment: Path) -> bool:
    return (environment / _CLAIM).exists()


@contextlib.contextmanager
def installing() -> Iterator[None]:
    remove_partial_downloads()
    with storage.in_use(storage.wheels_folder()):
        yield


def remove_partial_downloads() -> int:
    """Those of a uv that was killed."""
    with contextlib.suppress(BlockingIOError), storage.in_use(storage.wheels_folder(), alone=True):
        return sum(map(storage.remove, list(storage.wheels_folder().glob(".tmp*"))))
    return 0


def _wheel(info: Path) -> tuple[str, str, bytes]:
    """Its name, its version, and its tags, which tell the builds for each Python apart."""
    name, _, version = info.stem.rpartition("-")
    with contextlib.suppress(OSError):
        return canonicalize_name(name), version, (info / "WHEEL").read_bytes()
    return canonicalize_name(name), version, b""


def _unused() -> list[Path]:
    claimed: set[str] = set()
    installed: set[tuple[str, str, bytes]] = set()
    for folder in filter(serves, storage.environments()):
        if (folder / storage.STAMP).exists():
            installed.update(map(_wheel, folder.glob("lib/*/site-packages/*.dist-info")))
        else:
            with contextlib.suppress(FileNotFoundError):
                claimed.update((folder / _CLAIM).read_text().split())
    unpacked = {info.parent: _wheel(info) for info in storage.wheels_folder().glob("archive-v*/*/*.dist-info")}
    return [
        folder
        for folder, (name, version, tags) in unpacked.items()
        if (name, version, tags) not in installed and not claimed & {f"{name}=={version}", f"{name}=="}
    ]


def _remove_pointers(unpacked: Collection[str]) -> None:
    """uv fails if it finds a link or a note that names a wheel which is gone."""
    cache = storage.wheels_folder()
    notes = list(cache.glob("wheels-v*/**/*"))
    for path in (*notes, *cache.glob("sdists-v*/**/*")):
        with contextlib.suppress(FileNotFoundError):
            if path.is_symlink() and path.readlink().name in unpacked:
                path.unlink()
    for path in notes:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            content = path.read_bytes()
            if any(name.encode() in content for name in unpacked):
                path.unlink()


def _files() -> Iterator[tuple[Path, os.stat_result]]:
    """uv's further link to each file, by which it shares equal files between wheels."""
    for file in storage.wheels_folder().glob("files-v*/*/*"):
        with contextlib.suppress(FileNotFoundError):
            yield file, file.lstat()


def forget(packages: Collection[str], damaged: Collection[Path], environment: Path) -> None:
    """The files are hard links into uv's cache, which is therefore damaged too."""
    inodes = {file.stat().st_ino for file in damaged if file.is_file()}
    for file, status in _files():
        if status.st_ino in inodes:
            file.unlink(missing_ok=True)
    # In the user's cache, uv keeps a file for as long as an environment has it.
    storage.remove(environment / "lib")
    cache = ["--cache-dir", storage.wheels_folder()] if serves(environment) else []
    indexes.run_uv("cache", "clean", *cache, *sorted(packages))


def remove_unused() -> int:
    """The caller holds `storage.freeing`. Returns the bytes that came back."""
    cache = storage.wheels_folder()
    freed = remove_partial_downloads()
    trash = cache / "removed"
    if unused := _unused():
        _remove_pointers({folder.name for folder in unused})
    for folder in unused:
        trash.mkdir(exist_ok=True)
        freed += storage.remove(trash / folder.name)
        # uv would take a wheel that is half removed for a whole one.
        folder.rename(trash / folder.name)
    if not trash.exists():
        return freed
    for folder in list(trash.iterdir()):
        freed += storage.remove(folder)
    freed += sum(storage.remove(file) for file, status in _files() if status.st_nlink == 1)
    # Last, so that a removal that was cut short is finished by the next.
    return freed + storage.remove(trash)


def remove_all() -> None:
    """With the indexes' pages and the wheels built from source. Nothing, while an install is running."""
    cache = storage.wheels_folder()
    with contextlib.suppress(BlockingIOError, FileNotFoundError), storage.in_use(cache, alone=True):
        # At once, so that no kill leaves half of it in service. `remove_partial_downloads` finishes the work.
        for bucket in (bucket for kind in ("wheels", "sdists", "archive") for bucket in list(cache.glob(f"{kind}-v*"))):
            storage.remove(doomed := cache / f".tmp-{bucket.name}")
            bucket.rename(doomed)
        for path in list(cache.iterdir()):
            storage.remove(path)
