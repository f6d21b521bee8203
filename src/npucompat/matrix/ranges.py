"""Reads ranges of releases, such as "2.9.*". They are written as for pip, and docs/matrix.md has the differences."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from npucompat.matrix.versions import package_version

_CLAUSE = re.compile(r"(?P<sign>[<>=!~]=|[<>]|)(?P<number>[\w.+-]+?)(?P<wildcard>\.[*x])?")
_ORDERS: dict[str, Callable[[Version, Version], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


def _series(version: Version, length: int) -> Version:
    return Version(".".join(map(str, version.release[:length])))


class _Clause(NamedTuple):
    sign: str
    bound: Version
    # The bound stands for every release whose number begins with it.
    is_series: bool

    def admits(self, version: Version) -> bool:
        if self.is_series:
            version = _series(version, len(self.bound.release))
        # For pip, ">2.9.0" leaves out 2.9.0.post2. Here it does not, since the vendor's .postN are full releases.
        return _ORDERS[self.sign](version, self.bound)


class Range(NamedTuple):
    text: str
    clauses: tuple[_Clause, ...]

    def admits(self, release: str) -> bool:
        return all(clause.admits(Version(release)) for clause in self.clauses)


def _clauses(word: str) -> list[_Clause]:
    if word == "*":
        return []
    if not (parts := _CLAUSE.fullmatch(word)):
        raise InvalidVersion(word)
    sign, bound = parts["sign"] or "==", Version(Version(parts["number"]).public)
    is_plain = bound.public == bound.base_version
    if (parts["wildcard"] and (sign == "~=" or not is_plain)) or (sign == "~=" and len(bound.release) < 2):
        raise InvalidVersion(word)
    if sign == "~=":
        return [_Clause(">=", bound, is_plain), _Clause("==", _series(bound, len(bound.release) - 1), True)]
    # "<2.10" ends before 2.10's release candidates, and "<=2.9" after the last 2.9.
    is_series = sign in ("<", ">=") or (sign in ("<=", ">") and len(bound.release) < 3)
    return [_Clause(sign, bound, bool(parts["wildcard"]) or (is_plain and is_series))]


def release_range(text: str) -> Range:
    """Reads a range, or raises ValueError with the fix."""
    closed_up = re.sub(r"(?<=[<>=!~.])\s+|\s+(?=\.)", "", text.lower())
    words = re.findall(r"[^\s,]+", closed_up)
    try:
        clauses = [clause for word in words or [""] for clause in _clauses(word)]
    except InvalidVersion:
        raise ValueError(
            f'{text!r} is not a version or a range. Write it as "2.9.0.post2", "2.9.*" or ">=2.6,<2.10".'
        ) from None
    if sum(word[0] not in "<>!~*" for word in words) > 1:
        raise ValueError(f'{text!r} asks for a release that is each of these. Write a list, as in ["2.9.*", "2.10.0"].')
    return Range(",".join(words), tuple(clauses))


def release_or_range(text: str) -> str | Range:
    try:
        return package_version(text)
    except ValueError:
        return release_range(text)
