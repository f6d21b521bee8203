"""Gathers the constraints of each release, and the kernels that it lacks."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from . import kernels
from .calls import CHIPS
from .declared import generated_kernels
from .kernels import KernelConstraints
from .parsing.program import Program
from .parsing.sources import Source
from .table import Release

# The sources of one state of a release's branch.
Snapshot = Sequence[Source]
_MAY_NAME_KERNELS = r"(^|/)(acl[^/]*\.(h|cpp|md)|op_api_list\.md)$|^op_plugin/.*\.(cpp|h|yaml)$"


def _agreed(versions: Sequence[KernelConstraints]) -> KernelConstraints | None:
    first, *others = versions
    if any(other.parameters != first.parameters for other in others):
        return None
    constraints = {
        chip: [r for r in first.constraints[chip] if all(r in other.constraints[chip] for other in others)]
        for chip in CHIPS
    }
    return KernelConstraints(first.parameters, constraints)


def _generated(snapshots: Sequence[Snapshot]) -> dict[str, KernelConstraints | None]:
    generated: dict[str, list[KernelConstraints]] = {}
    for source in (source for sources in snapshots for source in sources):
        for name, kernel in generated_kernels(source):
            generated.setdefault(name, []).append(kernel)
    return {name: _agreed(versions) for name, versions in generated.items()}


def _written(snapshots: Sequence[Snapshot]) -> dict[str, KernelConstraints | None]:
    programs = [Program(sources) for sources in snapshots]
    return {name: kernels.derive(name, programs) for name in sorted({n for p in programs for n in p.entries})}


def _named(sources: Iterable[Source]) -> set[str]:
    texts = (text for source in sources for text in source.read(_MAY_NAME_KERNELS).values())
    return {name.removesuffix("GetWorkspaceSize") for text in texts for name in re.findall(r"\bacl\w+", text)}


def releases(snapshots: Mapping[str, Sequence[Snapshot]], witnesses: Mapping[str, Sequence[Source]]) -> list[Release]:
    """Returns the releases from the oldest to the newest."""
    found: list[Release] = []
    later: set[str] = set()
    for name in reversed(list(snapshots)):
        written = _written(snapshots[name])
        every = _generated(snapshots[name]) | written
        read = {kernel: constraints for kernel, constraints in every.items() if constraints}
        missing: set[str] = set()
        if name in witnesses:
            own = [source for sources in snapshots[name] for source in sources]
            missing = later - set(every) - _named([*own, *witnesses[name]])
        # Support for the 950 was still being written in 8.5.
        chips = [chip for chip in CHIPS if chip != "950" or not name.startswith("8.")]
        found.insert(0, Release(name, chips, read, sorted(missing)))
        # A generated kernel leaves too few traces to show that it was not there before.
        later |= set(written)
        print(f"{name}: read {len(read)} of {len(every)} kernels; {len(missing)} are missing", file=sys.stderr)
    return found
