"""Digests of what a result depends on. They follow content, so that an equal install in another place is equal."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path

import msgspec

from npucompat.files import cache_folder, write_atomically

# Compiled bytecode and C++ headers decide nothing.
_IDLE_FOLDERS = ("__pycache__", "include")


def digest_of(facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:16]


def files_below(folder: Path | str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=attrgetter("name"))
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield entry.path
        elif entry.name not in _IDLE_FOLDERS:
            yield from files_below(entry.path)


def content_digest(path: Path | str) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 (for the ten thousand files of torch, Path takes as long again)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK) and Path(path).is_file()


def files_digest(paths: Iterable[Path | str]) -> str:
    """Digests the files' names and contents. Like git, it reads them only if a file's size or time is new."""
    stamps = [(os.path.basename(path), _stamp(path), path) for path in map(str, paths)]  # noqa: PTH119
    known = cache_folder() / "digests" / hashlib.sha256(repr([entry[:2] for entry in stamps]).encode()).hexdigest()
    if not known.is_file():
        contents = [(ascii(name), _is_readable(path) and content_digest(path)) for name, _, path in stamps]
        write_atomically(known, digest_of(contents).encode())
    return known.read_text()


@functools.cache
def own_source_digest() -> str:
    return files_digest(files_below(Path(__file__).parent))
