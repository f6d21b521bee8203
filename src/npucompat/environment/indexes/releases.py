"""Tells which versions of torch and torch_npu the user's indexes have for this machine."""

import contextlib
import functools
import sys

from msgspec.structs import replace
from packaging import tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from npucompat.errors import SetupError
from npucompat.matrix.published import Published, remember, remembered
from npucompat.matrix.pythons import PYTHONS, minor_version
from npucompat.matrix.versions import package_version
from npucompat.model.records import now

# The index has this many seconds for its answer. The wait is short if there is a remembered list to fall back on.
_SHORT_WAIT, _LONG_WAIT = 8, 45


@functools.cache
def _tags_for(python: str) -> set[tags.Tag]:
    version, platforms = tuple(map(int, python.split("."))), list(tags.platform_tags())
    return {*tags.cpython_tags(version, None, platforms), *tags.compatible_tags(version, None, platforms)}


def _releases(package: str, seconds: float) -> dict[str, tuple[str, ...]]:
    """Maps each release to the Pythons for which it has a wheel on this machine."""
    # The HTTP client takes longer to import than most commands take to run.
    from npucompat.environment.indexes.pages import wheel_names

    offered: dict[str, set[tags.Tag]] = {}
    for file in wheel_names(canonicalize_name(package), seconds):
        with contextlib.suppress(ValueError):
            name, version, _, own = parse_wheel_filename(file)
            if name == canonicalize_name(package):
                offered.setdefault(package_version(str(version)), set()).update(own)
    return {release: tuple(one for one in PYTHONS if own & _tags_for(one)) for release, own in offered.items()}


def nearest(package: str, version: str, python: str) -> list[str]:
    """Returns the closest versions on either side that have a wheel for this machine, or the version itself."""
    found = [one for one, pythons in _releases(package, _LONG_WAIT).items() if minor_version(python) in pythons]
    found.sort(key=Version)
    below = [one for one in found if Version(one) <= Version(version)]
    above = [one for one in found if Version(one) >= Version(version)]
    return [*below[-1:], *above[:1]]


@functools.cache
def published() -> Published:
    """Returns the releases of torch_npu. While the index is down, it warns and returns the remembered list."""
    earlier = remembered()
    try:
        if not (wheels := _releases("torch_npu", _SHORT_WAIT if earlier.wheels else _LONG_WAIT)):
            raise SetupError("The package index has no wheel of torch_npu.")
    except SetupError as error:
        cause = str(error).rstrip(".")
        if not earlier.wheels:
            raise SetupError(f"The releases of torch_npu cannot be listed, and none are remembered. {cause}.") from None
        print(f"npucompat: Using the list of releases remembered from {earlier.date}. {cause}.", file=sys.stderr)
        return replace(earlier, remembered_on=earlier.date)
    remember(fresh := Published(wheels=wheels, date=now()[:10]))
    return fresh
