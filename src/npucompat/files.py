"""Where npucompat keeps files, and how it writes them."""

import contextlib
import os
from pathlib import Path


def cache_folder() -> Path:
    """Holds only what can be built again."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NPUCOMPAT_CACHE") or Path(base, "npucompat")).absolute()


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, whenever this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as stream:
            # A private file stays private.
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(path.stat().st_mode)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
