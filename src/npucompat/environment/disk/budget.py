"""Frees the least recently used torch versions, before and after an install."""

import math
import os
import re
import shutil

from npucompat.environment.disk import storage
from npucompat.errors import InputError, SetupError
from npucompat.files import cache_folder
from npucompat.matrix.model import Combination

LIMIT_VARIABLE = "NPUCOMPAT_DISK_LIMIT"
# This holds two CUDA builds of torch, the one in use and the next, with their releases of torch_npu.
DEFAULT_LIMIT = 20e9
# This much of the disk stays free, for the bytecode, the results and everyone else.
RESERVE = 1e9


class NoSpaceError(SetupError):
    def __init__(self, limit: float | None = None) -> None:
        if limit:
            bound, fix = f"in the disk limit of {limit / 1e9:g} GB", f"Raise {LIMIT_VARIABLE}"
        else:
            bound = f"on the disk of {cache_folder()} with {RESERVE / 1e9:g} GB to spare"
            fix = "Make room (`uv cache clean` frees your own uv cache), or set NPUCOMPAT_CACHE to another disk"
        super().__init__(
            f"It does not fit {bound}, although every idle torch version was freed. A CUDA build of torch takes 5 to "
            f"7 GB. {fix}."
        )


def chosen_limit() -> float | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if text.lower() in ("", "off"):
        return math.inf if text else None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])B?", text.upper())
    if not match or not float(match[1]):
        raise InputError(f"{LIMIT_VARIABLE} is {text!r}. Give a size such as 25GB or 800MB, or off.")
    return float(match[1]) * {"M": 1e6, "G": 1e9, "T": 1e12}[match[2]]


def _spare_bytes() -> float:
    return shutil.disk_usage(cache_folder()).free - RESERVE


def _size_of(torch: str) -> int:
    return storage.size([storage.uv_cache(torch), *storage.environments(torch)], exclusive=True)


class DiskBudget:
    """Makes room for one install. If that runs ahead of its turn, `measuring` is the torch version now in use."""

    def __init__(self, combination: Combination, measuring: str = "") -> None:
        self.combination, self.torch, self.measuring = combination, combination.asked.torch, measuring
        self.limit = chosen_limit() or DEFAULT_LIMIT
        # The default limit never keeps a combination from being measured.
        self.limit_binds = bool(chosen_limit() or measuring)

    def before_install(self) -> None:
        """No index tells the unpacked size of a wheel. So a new torch is taken to be as large as the largest here."""
        if storage.environments(self.torch) and _spare_bytes() >= 0:
            return
        expected = max(map(_size_of, storage.torch_versions()), default=0) - _size_of(self.torch)
        try:
            self.make_room(expected)
        except NoSpaceError:
            # In its own turn it is tried all the same, because it may be smaller.
            if self.measuring or _spare_bytes() < 0:
                raise

    def make_room(self, needed: int = 0) -> None:
        """Frees other torch versions until `needed` more bytes fit, and raises if they never do."""
        used = storage.size(storage.everything(), exclusive=True)
        for torch in storage.torch_versions():
            if needed <= min(self.limit - used, _spare_bytes()):
                return
            if torch != self.torch and self._free(torch):
                used = storage.size(storage.everything(), exclusive=True)
        if needed > _spare_bytes():
            raise NoSpaceError
        if needed > self.limit - used and self.limit_binds:
            raise NoSpaceError(self.limit)

    def free_all_idle(self) -> bool:
        """Frees the install's own torch version too. Returns whether any environment was removed."""
        before = storage.environments()
        for torch in storage.torch_versions():
            self._free(torch)
        return storage.environments() != before

    def _free(self, torch: str) -> bool:
        if torch == self.measuring or not storage.free_torch(torch):
            return False
        self.combination.say(f"to make room, freed torch {torch}")
        return True
