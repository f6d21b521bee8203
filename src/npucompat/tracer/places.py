"""Finds the source lines that made a call: the user's own line, and the library's if a library made it."""

import functools
import linecache
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from npucompat.tracer.calls import is_machinery

# Each line is a file and a number.
Lines = tuple[tuple[str, int], ...]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@functools.cache
def _is_users_own(filename: str) -> bool:
    return "-packages/" not in filename and not filename.startswith(_STANDARD_LIBRARY)


def lines_of(frame: FrameType | None) -> Lines:
    return lines_among(traceback.walk_stack(frame)) if frame else ()


def lines_among(frames: Iterable[tuple[FrameType, int]]) -> Lines:
    """The frames go from the innermost outwards, each with its line. In the result, the user's line comes first."""
    library: Lines = ()
    for frame, number in frames:
        if not is_machinery(filename := frame.f_code.co_filename):
            if _is_users_own(filename):
                return ((filename, number), *library)
            # A context manager or a thread of the standard library only passes the call on.
            if not library and "-packages/" in filename:
                library = ((filename, number),)
    return library


@functools.cache
def places_of(lines: Lines) -> tuple[str, ...]:
    """Writes each line as "file:number: text"."""
    return tuple(
        f"{file.rpartition('-packages/')[2].removeprefix(f'{Path.cwd()}/')}:{number}: "
        + linecache.getline(file, number or 0).strip()
        for file, number in lines
    )
