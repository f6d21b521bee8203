"""Finds what a long log repeats with other numbers, so that it is read only once."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npucompat.doctor import codes

# Request ids are hexadecimal.
_TO_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
# These digits tell errors apart, as in EZ1001, aclnnFooV2, DT_INT64 and float16.
_IN_A_NAME = re.compile(r"[A-Zt]\d+", re.ASCII)
# A number is told from an equal one by so many characters before it.
_BEFORE = 20
# This bounds the memory that a log can take.
MOST_REMEMBERED = 20_000


class Block(NamedTuple):
    first_number: int
    content: bytes
    # An earlier block had each of its lines. It is read only as the surroundings of a new block.
    is_repeat: bool


def shape_of(content: bytes) -> bytes:
    return content.translate(_TO_ZEROS)


def _telling_numbers(content: bytes) -> set[int]:
    keys, text = set(), content.decode(errors="replace")
    for number in (*codes.candidates(text), *_IN_A_NAME.finditer(text)):
        before = text[max(number.start() - _BEFORE, 0) : number.start()].rpartition("\n")[2]
        keys.add(hash((number[0], shape_of(before.encode()))))
    return keys


class Repeats:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        # The reader sets this if a line of the block at hand might mean something else in another place.
        self.depends_on_place = False

    def worth_reading(self, contents: Iterable[bytes]) -> Iterator[Block]:
        """Yields each block that has a new line, and the block on each side of it."""
        number, skipped, follows_new = 1, None, False
        for content in contents:
            keys = set(map(hash, set(shape_of(content).splitlines())))
            if keys <= self._seen:
                keys = _telling_numbers(content)
            block = Block(number, content, keys <= self._seen and not self.depends_on_place)
            if block.is_repeat and not follows_new:
                skipped = block
            else:
                yield from (skipped, block) if skipped else (block,)
                skipped, follows_new = None, not block.is_repeat
                if not self.depends_on_place:
                    self._seen |= keys
                if len(self._seen) > MOST_REMEMBERED:
                    self._seen = set()
            number += content.count(b"\n")
