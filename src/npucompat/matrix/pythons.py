"""Chooses the Python of a combination that names none."""

import functools
import sys
from collections.abc import Sequence

from npucompat import processes
from npucompat.matrix import pairings

RUNNING_PYTHON = "{}.{}".format(*sys.version_info)
_OLDEST_MINOR = 10


@functools.cache
def _is_installed(python: str) -> bool:
    import uv

    return not processes.run([uv.find_uv_bin(), "python", "find", "--no-project", python])[0]


def minor_version(python: str) -> str:
    return ".".join(python.split(".")[:2])


@functools.cache
def every_python() -> list[str]:
    """That the suite runs on and a wheel may be for, the oldest first."""
    newest = max(int(one.partition(".")[2]) for one in (RUNNING_PYTHON, *map(pairings.newest_python, pairings.lines())))
    return [f"3.{minor}" for minor in range(_OLDEST_MINOR, newest + 1)]


def python_among(with_wheels: Sequence[str]) -> str:
    """The newest that is installed, or else the newest, for uv to fetch."""
    return next(filter(_is_installed, reversed(with_wheels)), with_wheels[-1])


def python_for(torch_npu: str, running: str = RUNNING_PYTHON) -> str:
    """The running one if, by the pairings, it has a wheel."""
    newest = int(pairings.newest_python(torch_npu).partition(".")[2]) if torch_npu else None
    if newest is None or int(running.partition(".")[2]) <= newest:
        return running
    return python_among([f"3.{minor}" for minor in range(_OLDEST_MINOR, newest + 1)])
