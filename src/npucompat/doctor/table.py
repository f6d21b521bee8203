"""The signs of known failures. docs/doctor.md describes their files."""

import functools
import re
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import msgspec

from npucompat.doctor import codes
from npucompat.matrix import toml

_FOLDER = Path(__file__).parent / "signs"
_TOPICS = (
    "frameworks", "install", "python", "build", "device", "graphs", "distributed", "operators", "crashes",
    "unexplained",
)  # fmt: skip
# People retype messages, and set them among Chinese characters, which must end a word.
_FLAGS = re.ASCII | re.IGNORECASE


class Rank(Enum):
    """How much a sign tells. Of those in one message, the first in this order wins."""

    SPECIFIC = "specific"
    # It names the step that failed, which a specific sign of the same topic explains.
    GENERAL = "general"
    # It usually follows from a failure in another process.
    CONSEQUENCE = "consequence"
    # The cause is the stack's own sentence.
    QUOTED = "quoted"
    # No cause is known, only where to look for it.
    STEP = "step"
    WARNING = "warning"


class Sign(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cause: str
    fix: str
    source: tuple[str, ...]
    sign: str = ""
    # Separated by spaces. Each counts as the sign does, however it is printed.
    codes: str = ""
    rank: Rank = Rank.SPECIFIC
    # A pattern beside which the sign misleads.
    unless: str = ""
    # Added to the fix only if the message names an operator of the suite.
    command: str = ""
    # If torch and torch_npu do not match, that is the cause.
    or_mismatch: bool = False
    topic: str = ""


class Found(NamedTuple):
    sign: Sign
    groups: Mapping[str, str | None]
    # Where in the text it ends.
    end: int


@functools.cache
def signs() -> list[tuple[re.Pattern[str] | None, Sign]]:
    found = [
        msgspec.convert({**entry, "topic": topic}, Sign)
        for topic in _TOPICS
        for entry in toml.loads((_FOLDER / f"{topic}.toml").read_text(encoding="utf-8"))["known"]
    ]
    found.sort(key=lambda sign: list(Rank).index(sign.rank))
    return [(re.compile(sign.sign, _FLAGS) if sign.sign else None, sign) for sign in found]


def best(text: str, is_warning: bool = False) -> Found | None:
    places = codes.found(text)
    for pattern, sign in signs():
        if is_warning and sign.rank is not Rank.WARNING:
            continue
        if pattern and (match := pattern.search(text)):
            found = Found(sign, match.groupdict(), match.end())
        elif places and (ends := [places[code] for code in sign.codes.split() if code in places]):
            found = Found(sign, {}, min(ends))
        else:
            continue
        if not (sign.unless and re.search(sign.unless, text, _FLAGS)):
            return found
    return None
