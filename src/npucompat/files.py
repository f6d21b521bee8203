"""Where npucompat keeps files, and how it writes them."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path


def cache_folder() -> Path:
    """Returns npucompat's cache, which holds only what can be built again."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NPUCOMPAT_CACHE") or Path(base, "npucompat")).absolute()


@contextlib.contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Holds the lock file. If someone else has it, `waiting` is printed first."""
    # It takes 20 ms to import, and most commands lock nothing.
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        if waiting:
            print(waiting, file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        yield


def copy_access(source: Path, target: Path) -> None:
    """Gives `target` the mode and the owner of `source`, as far as this user may give a file away."""
    try:
        status = source.stat()
    except FileNotFoundError:
        return
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(target, owner, group)
    # The mode comes last, since chown clears the set-id bits.
    target.chmod(status.st_mode)


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Writes a file so that readers see the old one or the new one, whenever this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        with draft.open("wb") as stream:
            copy_access(path, draft)
            stream.writelines([content] if isinstance(content, bytes) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
