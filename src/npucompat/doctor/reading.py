"""Reads a log as blocks of UTF-8 lines, in memory that does not grow with it."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from npucompat.errors import InputError

_BLOCK, _LONGEST_READ = 2**17, 2**20
# The first pattern also finds a compressed file. The second finds UTF-16 that was appended to other text.
_BINARY_START, _UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|[^\0]{0,100}\0"), re.compile(rb"(?:[ -~]\0){3}")
# These are two common characters or a punctuation mark. A cut UTF-8 character or a stray byte is neither.
_GBK = re.compile(rb"[\xb0-\xd7][\xa1-\xfe]{3}|(?<![\x80-\xff])[\xa1\xa3][\xa1-\xbf]")
_CHINESE = re.compile("[\u4e00-\u9fff]")
_BLANK = "\ufeff \t\r\n"


def _raw_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """A block ends with a line, unless that line is huge."""
    rest = b""
    while read := stream.read(_BLOCK):
        rest += read
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        if not end and len(rest) > _LONGEST_READ:
            # The cut is made between words, since half of a secret could not be masked.
            end = rest.rfind(b" ") + 1 or len(rest)
        if end:
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest


def _refuse_other_encodings(block: bytes, number: int, is_empty: bool, name: str) -> None:
    for raw in block.splitlines(keepends=True):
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
        is_empty = is_empty and not text.strip(_BLANK)
        number += raw.endswith(b"\n")


def blocks_of(stream: BinaryIO, name: str) -> Iterator[bytes]:
    """A few broken bytes do no harm. Another encoding is refused, since it would hide errors."""
    number, is_empty = 1, True
    for raw in _raw_blocks(stream):
        text = raw.decode(errors="replace")
        if "\0" in text or "\ufffd" in text:
            _refuse_other_encodings(raw, number, is_empty, name)
        number, is_empty = number + raw.count(b"\n"), is_empty and not text.strip(_BLANK)
        yield raw
    if is_empty:
        raise InputError(f"{name}: the log is empty. Errors go to standard error: add 2>&1.")
