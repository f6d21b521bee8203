"""Which versions the user's index has. uv lists none, so they are found by what it resolves."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from npucompat.environment.indexes import uv_variables
from npucompat.environment.resolver import ANYWHERE, Resolver
from npucompat.errors import SetupError
from npucompat.hashing import digest_of
from npucompat.matrix import pairings
from npucompat.matrix.published import Published, remember, remembered
from npucompat.matrix.pythons import RUNNING_PYTHON, every_python, minor_version, python_for
from npucompat.matrix.versions import package_version
from npucompat.model.records import now

# Seconds for one answer of the index, with a remembered list to fall back on, and without.
_SHORT_WAIT, _LONG_WAIT = 8, 45
_AT_A_TIME = 8

# A release, and a Python for which it has a wheel on this machine.
Wheel = tuple[str, str]


def nearest(package: str, version: str, python: str) -> list[str]:
    """The versions on either side that have a wheel for this machine."""
    resolver = Resolver(_LONG_WAIT)
    below = resolver.versions([f"{package}<={version}"], python)
    return [*below, *resolver.versions([f"{package}>={version}"], python, lowest=True)]


def _all_but(releases: Iterable[str]) -> str:
    return "torch_npu" + ",".join(f"!={release}" for release in releases)


def _up_to_each(bounds: Iterable[str]) -> list[str]:
    """Their markers exclude each other, so that one call resolves them all."""
    # From the top down, since uv prefers what it chose for the requirement before.
    ordered = sorted(bounds, key=Version, reverse=True)
    return [f"torch_npu<={bound}; platform_version == '{number}'" for number, bound in enumerate(ordered)]


def _listed(resolver: Resolver, guesses: Iterable[str]) -> tuple[set[str], str]:
    """The releases with a wheel for any machine, and the Python that was asked about. Guesses only save calls."""
    for python in dict.fromkeys((every_python()[0], RUNNING_PYTHON)):
        if found := resolver.versions(["torch_npu"], python, *ANYWHERE, lowest=True):
            break
    else:
        # uv takes a refused login for a package that is not there.
        raise SetupError("The package index has no wheel of torch_npu, or refuses your login.")
    # It is never excluded, so that every requirement has a solution.
    lowest = min(found, key=Version)
    bounds = {bound for guess in guesses for bound in (guess, f"{pairings.torch_for(guess)}rc999")}
    forks = _up_to_each(bound for bound in bounds if Version(bound) > Version(lowest))
    while True:
        found |= resolver.versions([_all_but(found - {lowest}), *forks], python, *ANYWHERE)
        if (more := resolver.versions([_all_but(found - {lowest})], python, *ANYWHERE)) <= found:
            return found, python
        found |= more


def _for_this_machine(names: Collection[str]) -> set[Wheel]:
    platforms, found = set(tags.platform_tags()), set[Wheel]()
    for name in names:
        with contextlib.suppress(ValueError):
            _, version, _, offered = parse_wheel_filename(name)
            found.update(
                (package_version(str(version)), f"3.{tag.abi[3:]}")
                for tag in offered
                if tag.platform in platforms and f"3.{tag.abi[3:]}" in every_python()
            )
    return found


def _existing(resolver: Resolver, wheels: set[Wheel], listed: set[str]) -> set[Wheel]:
    def exists(wheel: Wheel) -> bool:
        return bool(resolver.versions([f"torch_npu=={wheel[0]}"], wheel[1]))

    def any_exists(python: str) -> bool:
        others = (release for release in listed if (release, python) not in wheels)
        return bool(resolver.versions([_all_but(others)], python, "--prerelease", "allow"))

    with ThreadPoolExecutor(_AT_A_TIME) as pool:
        # Mostly none of them does, which one call for each Python confirms.
        pythons = list({python for _, python in wheels})
        promising = set(itertools.compress(pythons, pool.map(any_exists, pythons)))
        doubtful = [wheel for wheel in wheels if wheel[1] in promising]
        return set(itertools.compress(doubtful, pool.map(exists, doubtful)))


def _from_index(pythons: Collection[str], earlier: Published) -> Published:
    resolver = Resolver(_SHORT_WAIT if earlier.wheels else _LONG_WAIT)
    listed, oldest_python = _listed(resolver, [*pairings.lines(), *earlier.wheels])
    source = digest_of({name: value for name, value in uv_variables().items() if name.startswith("UV_")})
    # A wheel that was seen in this index stays for as long as its release is listed.
    seen = earlier.wheels if earlier.source == source else {}
    found = {(release, python) for release in listed for python in seen.get(release, ())}
    if new := listed - seen.keys():
        found |= _for_this_machine(resolver.wheel_names(_up_to_each(new), oldest_python))
    wanted = {(release, minor_version(python or python_for(release))) for release in listed for python in pythons}
    found |= _existing(resolver, wanted - found, listed)
    if "" in pythons:
        lacking = listed - {release for release, _ in found}
        found |= _existing(resolver, set(itertools.product(lacking, every_python())) - wanted, listed)
    wheels = {one: tuple(sorted(python for release, python in found if release == one)) for one in sorted(listed)}
    return Published(wheels=wheels, date=now()[:10], source=source)


@functools.cache
def published(pythons: frozenset[str]) -> Published:
    """The releases of torch_npu, with their wheels for these Pythons; "" stands for each release's default one.

    While the index is down, the remembered list, and a warning.
    """
    earlier = remembered()
    try:
        remember(fresh := _from_index(pythons, earlier))
    except SetupError as error:
        cause = str(error).rstrip(".")
        if not earlier.wheels:
            raise SetupError(f"The releases of torch_npu cannot be listed, and none are remembered. {cause}.") from None
        print(f"npucompat: Using the list of releases remembered from {earlier.date}. {cause}.", file=sys.stderr)
        return replace(earlier, index_is_down=True)
    return fresh
