"""Finds the sign of a known failure in an error. docs/doctor.md describes the signs' files, keys and ranks."""

import functools
import re
from enum import Enum
from pathlib import Path

import msgspec

_FOLDER = Path(__file__).parent / "signs"
_TOPICS = (
    "frameworks", "install", "python", "build", "device", "graphs", "distributed", "operators", "crashes",
    "unexplained",
)  # fmt: skip
# People retype messages, and set them among Chinese characters, which must end a word.
_FLAGS = re.ASCII | re.IGNORECASE


class Rank(Enum):
    """A rank says how much a sign tells. Of the signs in one message, the first in this order wins."""

    SPECIFIC = "specific"
    GENERAL = "general"
    CONSEQUENCE = "consequence"
    QUOTED = "quoted"
    STEP = "step"
    WARNING = "warning"
    UNKNOWN = "unknown"


class Sign(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cause: str
    fix: str
    source: str
    sign: str = ""
    codes: str = ""
    rank: Rank = Rank.SPECIFIC
    unless: str = ""
    command: str = ""
    or_mismatch: bool = False
    # The topic is the name of the sign's file.
    topic: str = ""


@functools.cache
def signs() -> list[tuple[re.Pattern[str] | None, Sign]]:
    found = [
        msgspec.convert({**entry, "topic": topic}, Sign)
        for topic in _TOPICS
        for entry in msgspec.toml.decode((_FOLDER / f"{topic}.toml").read_bytes())["known"]
    ]
    found.sort(key=lambda sign: list(Rank).index(sign.rank))
    return [(re.compile(sign.sign, _FLAGS) if sign.sign else None, sign) for sign in found]


def best(text: str, code_ends: dict[str, int], is_warning: bool) -> tuple[Sign, dict[str, str], int]:
    """Returns the sign that tells most, the groups that its pattern matched, and where in the text it ends."""
    for pattern, sign in signs():
        if is_warning and sign.rank is not Rank.WARNING:
            continue
        if pattern and (match := pattern.search(text)):
            groups, end = {name: value for name, value in match.groupdict().items() if value}, match.end()
        elif code_ends and (ends := [code_ends[code] for code in sign.codes.split() if code in code_ends]):
            groups, end = {}, min(ends)
        else:
            continue
        if not (sign.unless and re.search(sign.unless, text, _FLAGS)):
            return sign, groups, end
    return Sign("", "", "", rank=Rank.UNKNOWN), {}, 0
