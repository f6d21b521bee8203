"""Tells at a glance how much a line can matter, since reading each line of a long log closely would take a minute.

A search for plain words, or for a pattern that begins with a rare character, is several times as fast as any other.
"""

import re
from enum import Enum, auto

from npucompat.doctor import codes


class Glance(Enum):
    """Names the most that a line can be."""

    NOTHING = auto()
    # It has no mark, but a word such as "cannot".
    TROUBLE = auto()
    WARNING = auto()
    ANYTHING = auto()


_PROCESS = r"(?:[\x1b\[\d;m]{0,30}\(\w[\w =]{0,60} pid=\d+[^()]{0,40}\)[\x1b\[\d;m]{0,10} )?"
_LOGGED_AS_CHATTER = re.compile(rf"{_PROCESS}(?:INFO|DEBUG) [\d-]+ [\d:.]+ \[?[\w./]+:\d+\]")
_AFTER_PROCESS = re.compile(_PROCESS)
_CHATTER = re.compile(r"(?:INFO(?<!\w....)|DEBUG(?<!\w.....)|EVENT(?<!\w.....)|TRACE(?<!\w.....))\b(?! \d\d-\d\d )")
# These are the marks of an exception, and of a frame, a heading of pytest or a shutdown, which colour the next lines.
_SERIOUS = re.compile(
    r"E(?:RR|rror|xception|[A-Z\d]\d{3})|F(?:ailed|ile |UNC:|ATAL|atal)|\[(?:E\d* |shutdown)|\.(?:Unsupported|Invalid)"
    r"|CRITICAL|Killed|S(?:IGSEGV|egmentation|hutting|tarted)|Processed|Initializing|___|===|---|\(\):"
)
_SERIOUS_WORDS = ("error", "failed", "call aclnn", "fatal", "killed by", "dumped")
_WARNING = re.compile(r"W(?:ARN|arning|\d{4}|(?<=\[W))")
_TROUBLE_WORDS = (
    "error", "fail", "n't", "n\u2019t", "cannot", "invalid", "out of", "must", "should", "only", "too ", "excep",
    "excee", "overflow", "mismatch", "abnormal", "insufficient", "exhausted", "conflict", "missing", "oom", "please",
    "two accel", "cuda build", "错", "失败", "异常", "不",
)  # fmt: skip
# A word can also begin after the m of a colour, or the n of an escaped line break.
_TROUBLE = tuple(map(re.compile, (r"no(?<![a-lo-z]..)", r"un(?<![a-lo-z]..)[a-z]+(?:ed|ble|own)\b", r"time[sd]? ?out")))


def tells_of_trouble(text: str) -> bool:
    lower = text.lower()
    return any(map(lower.__contains__, _TROUBLE_WORDS)) or any(pattern.search(lower) for pattern in _TROUBLE)


def _is_chatter(line: str) -> bool:
    """A logger's level holds up to the next process's prefix. Any other mark holds only up to a line break."""
    start = _LOGGED_AS_CHATTER.match(line)
    if not start and _CHATTER.search(line, 0, 120) and "\\" not in line and "<br" not in line:
        start = _AFTER_PROCESS.match(line)
    return bool(start and line.find("pid=", start.end()) < 0 and line.find("[rank", start.end() + 1) < 0)


def glance_at(line: str) -> Glance:
    if _SERIOUS.search(line) or any(map(line.__contains__, _SERIOUS_WORDS)):
        return Glance.ANYTHING
    is_warning = _WARNING.search(line)
    if not is_warning and _is_chatter(line):
        return Glance.NOTHING
    if any(codes.candidates(line)):
        return Glance.ANYTHING
    if is_warning:
        return Glance.WARNING
    return Glance.TROUBLE if tells_of_trouble(line) else Glance.NOTHING
