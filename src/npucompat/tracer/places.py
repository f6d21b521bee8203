"""Finds the source lines that made a call: the user's own line, and the library's if a library made it."""

import functools
import linecache
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FrameType, MappingProxyType

# Each line is a file and a number.
Lines = tuple[tuple[str, int], ...]
_INSTALLED = (sysconfig.get_path("stdlib"), f"{sysconfig.get_path('scripts')}/")


@functools.cache
def is_machinery(filename: str) -> bool:
    """Tells whether the code in a file only passes calls on, and is not where the program made them."""
    return any(part in filename for part in ("/torch/", "/torch_npu/", f"{Path(__file__).parents[1]}/", "<frozen "))


@functools.cache
def is_users_own(filename: str) -> bool:
    is_generated = filename.startswith("<") and filename not in ("<string>", "<stdin>")
    return not (is_generated or "-packages/" in filename or filename.startswith(_INSTALLED))


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Returns the frame and its callers. `traceback.walk_stack` also finds the line of each, which takes far longer."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def lines_among(frames: Iterable[FrameType], left_at: Mapping[FrameType, int] = MappingProxyType({})) -> Lines:
    """The frames go from the innermost outwards. The user's line comes first in the result.

    `left_at` has the lines of frames that have ended or moved on.
    """
    library: Lines = ()
    for frame in frames:
        if not is_machinery(filename := frame.f_code.co_filename):
            if is_users_own(filename):
                return ((filename, left_at.get(frame) or frame.f_lineno), *library)
            # A context manager or a thread of the standard library only passes the call on.
            if not library and "-packages/" in filename:
                library = ((filename, left_at.get(frame) or frame.f_lineno),)
    return library


def lines_of(frame: FrameType | None) -> Lines:
    return lines_among(stack_of(frame))


@functools.cache
def places_of(lines: Lines) -> tuple[str, ...]:
    """Writes each line as "file:number: text"."""
    return tuple(
        f"{file.rpartition('-packages/')[2].removeprefix(f'{Path.cwd()}/')}:{number}: "
        + linecache.getline(file, number or 0).strip()
        for file, number in lines
    )
