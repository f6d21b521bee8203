"""Restores the lines that a program wrote, however they were prefixed, escaped, joined or pasted."""

import html
import re
import unicodedata
from collections.abc import Iterator

LONGEST_LINE = 10_000
# A pasted page can have lost the escape character, or hold its picture.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\x1b|\\u001b|\\033|[\ufffd\u241b])\[[\d;]*[a-zA-Z]|\[\d\d?(?:;\d\d?){0,3}m|[\u200b\ufeff]"
)
_ENTITY = re.compile(r"&(?:[lg]t|quot|amp|nbsp|apos|#39|#x27);")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_BREAK = re.compile(r"\\{1,8}[nr]|\r|<br ?/?>")
_MARKUP = re.compile(r"""\\{1,8}(?=['"_\[\]])|^ {0,8}`{1,3}(?:[a-z]+$)?|`{3}$""")
_PREFIX = re.compile(
    r"""(?:
        # Only the first line of a message from C++ has the rank.
        [ ]*\[rank\d+\]:(?=\[[EW]\d)
      | [ ]*(?P<process>\([^()]{0,80}\bpid=[^()]{0,80}\)|\[(?:rank|default)\d+\]:|\[Stage-\d+\]
                        |[\w.-]{1,80}[ ]+\|(?=[ ]))
      | [ ]*(?P<level>ERROR|WARNING|INFO|DEBUG)[ ][\d-]+[ ][\d:.]+[ ]\[?[\w./]+:\d+\]
      | (?P<letter>[EWI])\d{4,8}[ ][\d:.]+[ ]+\d+[ ][\w./-]+:\d+\]
      | \[?\d{4}-\d\d-\d\d[T ]\d\d:[\d:.,+]+Z?(?:[ ][\w ]{1,40}\]|\])?
      # These mark a quotation, an exception group, `cat -n`, and grep in CANN's logs.
      | [ ]*[>|] | [ ]*\d+\t | plog-\w+\.log:(?:\d+:)?
    )[ ]?""",
    re.VERBOSE,
)
_LEVELS = {"E": "ERROR", "W": "WARNING", "I": "INFO"}
# Only a line starts with these, so a line break was lost before them.
_NEXT_PREFIX = re.compile(
    r"\(\w[\w =]{0,60} pid=\d+[^()]{0,40}\)|\[rank\d+\]:|(?:ERROR|WARNING|INFO) \d\d-\d\d \d\d:"
    r"|\[E\d* [^\]]{1,80}:\d+\]"
)
_NEXT_REPORT = re.compile(r"(?<=\S) +(?=\[ERROR\] (?:\d{4}-|ERR\d))")
_FRAME = re.compile(r'File "[^"]{1,500}", line \d+(?:, in [\w<>.]+)?')
_RAISED = re.compile(
    r" (?<!except )(?=(?:\w+\.)*[A-Z]\w*(?:Error|Exception): |[A-Z]+ function error|E[A-Z\d]\d{4}[:\[]|\[ERROR\] )"
)
_QUOTED_BY_CANN = re.compile(r"errormsg/stack: *$")


def _plain(raw: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _COLOUR.sub("", raw))
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_QUOTES)
    return text.rstrip()


def _unjoined(text: str) -> Iterator[str]:
    """Splits a traceback that was pasted as one line, and leaves out its source code."""
    head, *rests = _FRAME.split(text)
    if not rests or _QUOTED_BY_CANN.search(head[-40:]) or not (head.strip() or rests[0].strip()):
        yield from _NEXT_REPORT.split(text)
        return
    yield head
    for rest in rests:
        yield '  File "", line 0'
        if raised := _RAISED.search(rest):
            yield from _NEXT_REPORT.split(rest[raised.end() :])


def restored(raw: str) -> Iterator[tuple[str, str, str]]:
    """Yields the program's lines in one line of a log. Each comes after its process and its logger's level."""
    process = level = ""
    for part in _BREAK.split(_plain(raw)):
        text, start = _MARKUP.sub("", part), 0
        while start < len(text):
            writers = []
            while prefix := _PREFIX.match(text, start):
                writers.append(prefix["process"] or "")
                level, start = prefix["level"] or _LEVELS.get(prefix["letter"], level), prefix.end()
            process = "".join(writers) or process
            following = _NEXT_PREFIX.search(text, start + 1)
            end = following.start() if following else len(text)
            for piece in _unjoined(text[start : min(end, start + LONGEST_LINE)]):
                if piece.strip():
                    yield process, level, piece
            start = end
            if following:
                level = ""
