"""Writes the constraints of all releases as one table. npucompat.emulator.constraints describes its lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .evaluation.calls import CHIPS, DTYPES, PLACEHOLDERS
from .kernels import KernelConstraints


class Release(NamedTuple):
    source: str
    chips: Sequence[str]
    kernels: Mapping[str, KernelConstraints]
    missing: Sequence[str]


def _among(some: Sequence[str], every: Sequence[str]) -> str:
    return "*" if list(some) == list(every) else ",".join(some)


def _block(name: str, parameters: tuple[str, ...], releases: Sequence[Release], every: Sequence[str]) -> Iterator[str]:
    chips: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for release in releases:
        for chip in release.chips:
            for constraint in release.kernels[name].constraints[chip]:
                chips[constraint][release.source].append(chip)
    if chips:
        yield f"\n{name} {' '.join(parameters)}"
    for constraint, by_source in chips.items():
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for release in releases:
            if found := by_source.get(release.source):
                groups[_among(found, release.chips)].append(release.source)
        for group, sources in groups.items():
            yield f" {_among(sources, every)} {group} {constraint}"


def head(releases: Sequence[Release]) -> Iterator[str]:
    yield f"placeholders {' '.join(PLACEHOLDERS)}"
    yield "dtypes " + " ".join(f"{short}={name}" for short, (name, _) in DTYPES.items())
    for release in releases:
        yield f"release {release.source} {' '.join(chip for chip in CHIPS if chip in release.chips)}"
    for release in releases:
        yield from (f"missing {release.source} {name}" for name in release.missing)


def blocks(releases: Sequence[Release]) -> Iterator[str]:
    for name in sorted({name for release in releases for name in release.kernels}):
        by_parameters = defaultdict(list)
        for release in releases:
            if name in release.kernels:
                by_parameters[release.kernels[name].parameters].append(release)
        for parameters, alike in by_parameters.items():
            yield from _block(name, parameters, alike, [release.source for release in releases])
