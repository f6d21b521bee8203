"""Keeps the names of people and machines out of error texts, which are stored and published."""

import functools
import getpass
import platform
import re
from pathlib import Path

_PUBLIC_HOSTS = ("pypi.org", "pytorch.org", "hiascend.com", "github.com", "gitcode.com", "gitee.com")
_URL = re.compile(
    r"\b(?P<scheme>https?://)(?:[^\s/]*@)?(?P<host>[\w.-]+)(?::\d+)?(?P<path>[^\s'\"`)?]*)(?:\?[^\s'\"`)]*)?"
)
_LOGIN = re.compile(r"(?<=://)[^\s/]*@")
_HOME = re.compile(r"(?:/[\w.-]+)*?/(?:home|Users)/[^/\s'\"]+|(?<![\w.])/root(?![\w.-])")


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def _url(match: re.Match[str]) -> str:
    public = any(f".{match['host']}".endswith(f".{host}") for host in _PUBLIC_HOSTS)
    return match["scheme"] + match["host"] + match["path"] if public else "<url>"


@functools.lru_cache(maxsize=2**14)
def for_publishing(text: str) -> str:
    """Gives the same text on every machine."""
    return _HOME.sub("~", _URL.sub(_url, without_login(text)))


@functools.cache
def _own_names() -> dict[str, str]:
    names = {str(Path.home()): "~", platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    try:
        names.setdefault(getpass.getuser(), "<user>")
    except (KeyError, OSError):
        # A container's user may have no name.
        return names
    return names


def for_storing(text: str) -> str:
    """Also removes what only the measuring machine can recognise."""
    text = for_publishing(text)
    for name, mask in _own_names().items() if text else ():
        if len(name) > 2 and name != "root" and name in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", mask, text)
    return text
