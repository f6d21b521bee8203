"""Holds the torch_npu releases that the index has. A copy of the list serves while the index is down."""

import contextlib
import platform
from pathlib import Path

import msgspec
from packaging.version import Version

from npucompat.files import cache_folder, write_atomically
from npucompat.matrix.pairings import is_preview, release_order
from npucompat.matrix.pythons import minor_version, python_among, python_for


class Published(msgspec.Struct, frozen=True, kw_only=True):
    # This maps each release to the Pythons for which it has a wheel on this machine, the oldest first.
    wheels: dict[str, tuple[str, ...]] = {}
    # The index gave this list on this day.
    date: str = ""
    # This repeats the date if the index was asked just now, and did not answer.
    remembered_on: str = ""

    def releases(self, betas: bool) -> list[str]:
        """Lists the releases in the vendor's order."""
        return sorted((version for version in self.wheels if betas or not is_preview(version)), key=release_order)

    def has_wheel(self, release: str, python: str = "") -> bool:
        """Tells whether the release has a wheel for that Python, or for any if none is given."""
        pythons = self.wheels.get(release, ())
        return minor_version(python) in pythons if python else bool(pythons)

    def python_for(self, release: str) -> str:
        """Chooses the Python as for an exact version, unless the index knows better than the pairings."""
        usual, pythons = python_for(release), self.wheels.get(release)
        return python_among(pythons) if pythons and usual not in pythons else usual


def _file() -> Path:
    return cache_folder() / f"releases-{platform.machine()}.json"


def remembered() -> Published:
    """Returns the index's last answer. It has no releases if the index was never asked."""
    with contextlib.suppress(OSError, ValueError):
        found = msgspec.json.decode(_file().read_bytes(), type=Published)
        if all(map(Version, found.wheels)):
            return found
    return Published()


def remember(published: Published) -> None:
    with contextlib.suppress(OSError):
        write_atomically(_file(), msgspec.json.encode(published))
