"""Reads a log as numbered lines of UTF-8, in memory that does not grow with it."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from npucompat.errors import InputError

_LONGEST_READ = 2**20
# The first pattern also finds a compressed file. The second finds UTF-16 that was appended to other text.
_BINARY_START, _UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|[^\0]{0,100}\0"), re.compile(rb"(?:[ -~]\0){3}")
# These are two common characters or a punctuation mark. A cut UTF-8 character or a stray byte is neither.
_GBK = re.compile(rb"[\xb0-\xd7][\xa1-\xfe]{3}|(?<![\x80-\xff])[\xa1\xa3][\xa1-\xbf]")
_CHINESE = re.compile("[\u4e00-\u9fff]")


def _pieces(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """A line with carriage returns, or a huge one, comes in several pieces with one number."""
    number, rest = 1, b""
    while read := stream.readline(_LONGEST_READ):
        *pieces, rest = (rest + read).split(b"\r")
        for piece in pieces:
            yield number, piece
        if read.endswith(b"\n"):
            yield number, rest
            number, rest = number + 1, b""
        elif len(rest) > _LONGEST_READ:
            # The cut is made between words, since half of a secret could not be masked.
            end = rest.rfind(b" ") + 1 or len(rest)
            yield number, rest[:end]
            rest = rest[end:]
    yield number, rest


def numbered_lines(stream: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """A few broken bytes are replaced. Another encoding is refused, since it would hide errors."""
    is_empty = True
    for number, raw in _pieces(stream):
        text = raw.decode(errors="replace")
        if (is_empty and _BINARY_START.match(raw)) or ("\0" in text and _UTF16.search(raw)):
            raise InputError(
                f"{name}: line {number} is UTF-16 or binary data, not UTF-8. Unpack the log, or convert it: "
                "iconv -f UTF-16 -t UTF-8"
            )
        if "\ufffd" in text and text.encode() != raw and _GBK.search(raw) and not _CHINESE.search(text):
            raise InputError(
                f"{name}: line {number} is not UTF-8, and looks like GBK. Convert the log: iconv -c -f GBK -t UTF-8"
            )
        is_empty = is_empty and not text.strip("\ufeff \t\r\n")
        yield number, text
    if is_empty:
        raise InputError(f"{name}: the log is empty. Errors go to standard error: add 2>&1.")
