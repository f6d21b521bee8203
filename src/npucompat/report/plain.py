"""Makes text safe to print. It imports no library, so that a command that draws no table starts quickly."""

import re

SIZE_IN_A_LOG = (160, 60)
# JSON escapes the other control characters by itself.
_CONTROL_IN_JSON = re.compile(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Replaces control characters, which could steer a terminal or reorder the text of a page."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def printable_json(document: str) -> str:
    """Escapes control characters, so that a program still reads the same values."""
    if document.isascii() and "\x7f" not in document:
        return document
    return _CONTROL_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", document)
