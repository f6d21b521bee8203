"""Keeps an install within the disk and the limit, by freeing the least recently used environments as it grows.

Few indexes tell a wheel's size, and none its unpacked size. So nothing is estimated: the install is watched.
"""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator

from npucompat.environment import storage, wheels
from npucompat.errors import InputError, SetupError
from npucompat.files import cache_folder

LIMIT_VARIABLE = "NPUCOMPAT_DISK_LIMIT"
# Two CUDA builds of torch, one in use and one coming, with their releases of torch_npu.
DEFAULT_LIMIT = 20e9
# Stays free on the disk, for the bytecode, the results and everyone else.
RESERVE = 1e9


class NoRoomError(SetupError):
    """The install does not fit, although all that is idle was freed."""


def chosen_limit() -> float | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if text.lower() in ("", "off"):
        return math.inf if text else None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])B?", text.upper())
    if not match or not float(match[1]):
        raise InputError(f"{LIMIT_VARIABLE} is {text!r}. Give a size such as 25GB or 800MB, or off.")
    return float(match[1]) * {"M": 1e6, "G": 1e9, "T": 1e12}[match[2]]


def _disk_free() -> int:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return shutil.disk_usage(cache_folder()).free


class Room:
    """For one install. `stop` marks it as one ahead of its turn, and ends it."""

    def __init__(self, tell: Callable[[str], None] = lambda _: None, stop: threading.Event | None = None) -> None:
        self.tell, self.stop = tell, stop
        chosen = chosen_limit()
        self.limit = chosen or DEFAULT_LIMIT
        # The default limit never keeps a combination from being measured.
        self.limit_binds = bool(chosen or stop)
        # Below the limit, for what is written between two looks, and for the bytecode.
        self.margin = min(RESERVE, self.limit / 20)
        # The bytes that may be written before everything is counted again.
        self.allowance = self.margin / 4
        self.last_free = _disk_free()

    def could_hold(self, size: int) -> bool:
        """If everything else were freed."""
        used = storage.size(storage.everything(), exclusive=True)
        return size <= min(self.limit - self.margin, used + _disk_free() - RESERVE)

    def make_if_full(self) -> None:
        """Before it is known which wheels are worth keeping."""
        if _disk_free() < RESERVE / 2:
            self.make()

    def make(self) -> None:
        with storage.freeing():
            in_limit = self.limit - self.margin - storage.size(storage.everything(), exclusive=True)
            on_disk = _disk_free() - RESERVE
            if min(in_limit, on_disk) < 0:
                for freed in self._free_stepwise():
                    in_limit, on_disk = in_limit + freed, on_disk + freed
                    if min(in_limit, on_disk) >= self.margin:
                        break
        if on_disk < 0:
            raise NoRoomError(
                f"It does not fit on the disk of {cache_folder()}, although every idle environment was freed: less "
                f"than {RESERVE / 1e9:g} GB would be left. A CUDA build of torch takes 5 to 7 GB. Make room (your own "
                "uv cache is left for `uv cache clean`), or set NPUCOMPAT_CACHE to a folder on another disk."
            )
        if in_limit < 0 and self.limit_binds:
            raise NoRoomError(
                f"It does not fit in the disk limit of {self.limit / 1e9:g} GB, although every idle environment was "
                f"freed. Raise {LIMIT_VARIABLE}. A CUDA build of torch takes 5 to 7 GB."
            )
        self.allowance = max(on_disk if in_limit < 0 else min(in_limit, on_disk), self.margin / 4)
        self.last_free = _disk_free()

    def after_install(self) -> None:
        """uv may have been faster than the watch."""
        self._look()
        if self.allowance < RESERVE:
            self.make()

    def _look(self) -> None:
        free = _disk_free()
        self.allowance -= max(self.last_free - free, 0)
        self.last_free = free

    def _free_stepwise(self) -> Iterator[int]:
        yield wheels.remove_unused()
        for folder in sorted(storage.environments(), key=storage.last_use):
            # It is in use, or another user's.
            with contextlib.suppress(BlockingIOError, PermissionError):
                freed = storage.free_environment(folder)
                self.tell(f"to make room, freed {folder.name}")
                yield freed + wheels.remove_unused()

    def watch(self, installer: subprocess.Popen[str]) -> None:
        """Counting takes long. Until the disk has lost as much as the allowance, there is no need to."""
        if self.stop and self.stop.is_set():
            raise SetupError("The install was stopped.")
        self._look()
        if self.allowance < 0:
            installer.send_signal(signal.SIGSTOP)
            self.make()
            installer.send_signal(signal.SIGCONT)
