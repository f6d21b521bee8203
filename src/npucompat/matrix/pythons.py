"""Chooses the Python of a combination that names none."""

import functools
import sys
from collections.abc import Sequence

from npucompat import processes
from npucompat.matrix import pairings

RUNNING_PYTHON = "{}.{}".format(*sys.version_info)
# The suite runs on these, or will once they exist.
PYTHONS = [f"3.{minor}" for minor in range(10, 21)]


@functools.cache
def _is_installed(python: str) -> bool:
    import uv

    return not processes.run([uv.find_uv_bin(), "python", "find", "--no-project", python])[0]


def minor_version(python: str) -> str:
    return ".".join(python.split(".")[:2])


def python_among(with_wheels: Sequence[str]) -> str:
    """Returns the newest Python that is installed, or else the newest of all, which uv fetches."""
    return next(filter(_is_installed, reversed(with_wheels)), with_wheels[-1])


def python_for(torch_npu: str, running: str = RUNNING_PYTHON) -> str:
    """Returns the running Python if the pairings say that the release has a wheel for it."""
    if not torch_npu:
        return running
    with_wheels = PYTHONS[: PYTHONS.index(pairings.newest_python(torch_npu)) + 1]
    return running if running in with_wheels else python_among(with_wheels)
