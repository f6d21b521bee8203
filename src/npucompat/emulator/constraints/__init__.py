"""Tells what CANN's kernels refuse, as the vendor's published source has it. Nothing here was measured.

tools/derive_constraints.py writes table.txt. After its head comes a block for each kernel. A block's first line has the
parameters ("_" for one that has no dtype). Each other line has releases, chips ("*" for all) and a constraint.
kernel.py says what a constraint means.
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from npucompat.emulator.constraints.kernel import KernelConstraints
from npucompat.model.chips import CHIPS, package_family

_TABLE = Path(__file__).with_name("table.txt")
_RELEASE = re.compile(r"\nrelease (\S+) (.*)")


class Constraints:
    """The constraints of one release on one family of chips."""

    def __init__(self, table: str, source: str, family: str) -> None:
        head, *blocks = table.split("\n\n")
        self.source, self._family = source, family
        self.missing = frozenset(re.findall(rf"missing {re.escape(source)} (\w+)", head))
        self._dtypes = dict(re.findall(r"(\w+)=(\w+)", head))
        # A kernel whose parameters changed has several blocks.
        self._blocks: dict[str, list[str]] = {}
        for block in blocks:
            self._blocks.setdefault(block[: block.index(" ")], []).append(block)
        self.of_kernel = cache(self._read)

    def _applies(self, sources: str, families: str) -> bool:
        return bool({"*", self.source} & {*sources.split(",")} and {"*", self._family} & {*families.split(",")})

    def _read(self, kernel: str) -> KernelConstraints | None:
        for block in self._blocks.get(kernel, ()):
            heading, *lines = (line.split() for line in block.splitlines())
            if own := [conditions for sources, families, *conditions in lines if self._applies(sources, families)]:
                return KernelConstraints(heading[1:], own, self._dtypes)
        return None

    def refusal(self, kernel: str, arguments: Sequence[object]) -> str:
        """Returns why the kernel's planner refuses these arguments, or "" unless it certainly does."""
        return found.refusal(arguments) if (found := self.of_kernel(kernel)) else ""


def constraints_of(cann: str, soc: str, table: Path = _TABLE) -> Constraints | None:
    """Returns None if no source was read for this version or this chip."""
    text, family = table.read_text("utf-8"), package_family(soc)
    # The vendor cuts patch releases from the branch of x.y.0. Other previews come from branches of their own.
    patch = re.fullmatch(r"(\d+\.\d+\.)\d+", cann)
    for source, families in _RELEASE.findall(text):
        if (cann == source or (patch and source.startswith(patch[1]))) and family in families.split():
            return Constraints(text, source, family) if soc.startswith(CHIPS) else None
    return None


def nearest_constraints(cann: str, soc: str) -> Constraints | None:
    """Returns the constraints of the next release that has any, or else those of the last."""

    def series(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    releases = _RELEASE.findall(_TABLE.read_text("utf-8"))
    known = [found for source, _ in releases if (found := constraints_of(source, soc))]
    return next((one for one in known if series(one.source) >= series(cann)), known[-1] if known else None)
