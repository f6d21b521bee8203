"""Finds all requirements that do not fit a combination, and versions that would. It only resolves."""

import contextlib
import re
import subprocess

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from npucompat.environment.python import recipe
from npucompat.environment.python.recipe import Recipe
from npucompat.environment.python.venv import Environment
from npucompat.errors import SetupError
from npucompat.model.requirements import Conflict, Line

# uv tells of one conflict at a time.
_MOST_ROUNDS = 8


def _named_in(output: str, lines: list[Line]) -> list[Line]:
    """Returns the lines whose packages uv names, in the order in which it first names them."""
    words = [str(canonicalize_name(word)) for word in re.findall(r"[A-Za-z][\w.-]*\w|[A-Za-z]", output)]
    return sorted((line for line in lines if line.name in words), key=lambda line: words.index(line.name))


def _is_pinned(line: Line) -> bool:
    return bool(line.name and Requirement(line.text).specifier)


def _conflict_in(output: str, wanted: Recipe, lines: list[Line]) -> Conflict:
    named = _named_in(output, lines)
    conflict = Conflict(detail=recipe.summary(output))
    if pin := recipe.unmet_pin(wanted, output):
        conflict = replace(conflict, name=pin.package, asked=pin.package, needs=pin.needs, has=pin.has)
        named.sort(key=lambda line: (line.name != pin.package, not _is_pinned(line)))
    else:
        named.sort(key=lambda line: not _is_pinned(line))
    if not named:
        return conflict
    line = named[0]
    asked = f"{line.name}{Requirement(line.text).specifier}"
    if pin and pin.package != line.name:
        asked += f", through {pin.package},"
    return replace(conflict, name=line.name, asked=asked, place=line.place)


def _versions_in(pin: str) -> list[Version]:
    return sorted(map(Version, re.findall(r"[=<>~](\d+(?:\.\d+)*)", pin)))


def _without_pin(line: Line, conflict: Conflict) -> Line:
    """A release from years ago may resolve only because it pins nothing. That is no answer to a newer torch."""
    parsed = Requirement(line.text)
    is_upgrade = _versions_in(conflict.needs) < _versions_in(conflict.has)
    lowest = _versions_in(str(parsed.specifier))[:1] if is_upgrade else []
    parsed.specifier = SpecifierSet("".join(f">={version}" for version in lowest))
    return replace(line, text=str(parsed), hashes=())


def find(wanted: Recipe, lines: list[Line], output: str) -> list[Conflict]:
    """`lines` are all that the user asked for, and `output` is that of the install that could not be resolved."""
    base = tuple(text for text in wanted.packages if text not in {line.text for line in lines})
    conflicts: dict[str, Conflict] = {}
    # A search through many releases can be slow, and the conflicts found so far are worth telling.
    with contextlib.suppress(subprocess.TimeoutExpired, SetupError):
        for _ in range(_MOST_ROUNDS):
            conflict = _conflict_in(output, wanted, lines)
            conflicts.setdefault(conflict.name, conflict)
            culprits = [line for line in lines if line.name == conflict.name]
            if not culprits:
                break
            # The pin goes first. If no version fits, the package goes, so that further conflicts show.
            is_first_try = conflicts[conflict.name] is conflict and any(map(_is_pinned, culprits))
            freed = [_without_pin(line, conflict) for line in culprits if is_first_try]
            lines = [line for line in lines if line not in culprits] + freed
            attempt = recipe.with_lines(replace(wanted, packages=base), lines)
            versions, output = Environment(attempt).resolve(only_wheels=[name for name in conflicts if name])
            if recipe.UNRESOLVABLE not in output:
                return [replace(one, fitting=versions.get(one.name, "")) for one in conflicts.values()]
    return list(conflicts.values())
