"""Failures that reach the user as a message, with no traceback."""

import difflib
import traceback
from collections.abc import Iterable


class InputError(Exception):
    """A file or an option is wrong. The exit code is 2."""


class SetupError(Exception):
    """A combination cannot be measured. The message becomes the cause of a `not-run` column."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Returns a sentence for the message about an unknown name, or nothing if no known name is near."""
    near = difflib.get_close_matches(typed, list(map(str, known)), n=2)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def cause_of(error: BaseException) -> str:
    """Describes an error and the errors behind it, since torch_npu wraps the one that tells."""
    if isinstance(error, SetupError):
        return str(error)
    behind = error.__cause__ or error.__context__
    own = "".join(traceback.format_exception_only(type(error), error)).strip()
    return f"{cause_of(behind)}\n{own}" if behind else own
