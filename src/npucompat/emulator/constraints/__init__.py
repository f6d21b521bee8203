"""Tells what CANN's kernels refuse, as the vendor's published source has it. Nothing here was measured.

tools/derive_constraints.py writes two tables, and written/ has what it cannot derive. After its head, a table has a
block for each kernel. A block's first line has the parameters. Each other line has releases, chips ("*" for all) and a
constraint. kernel.py says what a constraint of table.txt means, and sizes.py what one of sizes.txt does.

A constraint reads only the descriptions of a call's arguments, and never the contents of a tensor.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from npucompat.emulator.constraints.kernel import Cast, Head, KernelConstraints
from npucompat.emulator.constraints.sizes import SizeConstraints
from npucompat.emulator.constraints.written import written_for
from npucompat.model.chips import CHIPS, package_family

_FOLDER = Path(__file__).parent
_RELEASE = re.compile(r"\nrelease (\S+) (.*)")
# This returns why it refuses a call's arguments, or "".
_Check = Callable[[Sequence[object]], str]


def _series(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


class _Table:
    def __init__(self, text: str, source: str, family: str) -> None:
        self.head, *blocks = text.split("\n\n")
        self._source, self._family = source, family
        # A kernel whose parameters changed has several blocks.
        self._blocks: dict[str, list[str]] = {}
        for block in blocks:
            self._blocks.setdefault(block[: block.index(" ")], []).append(block)

    def _applies(self, sources: str, families: str) -> bool:
        return bool({"*", self._source} & {*sources.split(",")} and {"*", self._family} & {*families.split(",")})

    def of(self, kernel: str) -> tuple[list[str], list[str]] | None:
        """Returns the kernel's parameters and its constraints, if it has any."""
        for block in self._blocks.get(kernel, ()):
            heading, *lines = block.splitlines()
            parts = (line.split(maxsplit=2) for line in lines)
            if own := [constraint for sources, families, constraint in parts if self._applies(sources, families)]:
                return heading.split()[1:], own
        return None


class Constraints:
    """The constraints of one release on one family of chips."""

    def __init__(self, folder: Path, table: str, source: str, family: str) -> None:
        self.source, self._family, self._folder = source, family, folder
        self._dtypes = _Table(table, source, family)
        self._head = Head.of(self._dtypes.head)
        self.missing = frozenset(re.findall(rf"missing {re.escape(source)} (\w+)", self._dtypes.head))
        self.of_kernel, self._checks = cache(self._read), cache(self._gather)

    @cached_property
    def _sizes(self) -> _Table:
        return _Table((self._folder / "sizes.txt").read_text("utf-8"), self.source, self._family)

    def _read(self, kernel: str) -> KernelConstraints | None:
        return KernelConstraints(*found, self._head) if (found := self._dtypes.of(kernel)) else None

    def _written(self, kernel: str) -> list[_Check]:
        return [one.refusal for one in written_for(kernel, _series(self.source), self._family)]

    def _gather(self, kernel: str) -> list[_Check]:
        """A written constraint words its refusal better than a derived one on sizes, so it comes before."""
        dtypes, sizes = self.of_kernel(kernel), self._sizes.of(kernel)
        checks = self._written(kernel)
        if dtypes:
            checks.insert(0, dtypes.refusal)
        if sizes:
            checks.append(SizeConstraints(*sizes).refusal)
        return checks

    def has_any_for(self, kernel: str) -> bool:
        return bool(self._checks(kernel))

    def casts(self, kernel: str, arguments: Sequence[object]) -> Sequence[Cast]:
        """Returns the casts to a narrower dtype that the kernel makes of these arguments."""
        found = self.of_kernel(kernel)
        return found.casts_of(arguments) if found and found.casts else ()

    def refusal(self, kernel: str, arguments: Sequence[object]) -> str:
        """Returns why the kernel's planner refuses these arguments, or "" unless it certainly does."""
        for check in self._checks(kernel):
            if reason := check(arguments):
                return reason
        return ""


def constraints_of(cann: str, soc: str, folder: Path = _FOLDER) -> Constraints | None:
    """Returns None if no source was read for this version or this chip."""
    text, family = (folder / "table.txt").read_text("utf-8"), package_family(soc)
    # The vendor cuts patch releases from the branch of x.y.0. Other previews come from branches of their own.
    patch = re.fullmatch(r"(\d+\.\d+\.)\d+", cann)
    for source, families in _RELEASE.findall(text):
        if (cann == source or (patch and source.startswith(patch[1]))) and family in families.split():
            return Constraints(folder, text, source, family) if soc.startswith(CHIPS) else None
    return None


def nearest_constraints(cann: str, soc: str) -> Constraints | None:
    """Returns the constraints of the next release that has any, or else those of the last."""
    releases = _RELEASE.findall((_FOLDER / "table.txt").read_text("utf-8"))
    known = [found for source, _ in releases if (found := constraints_of(source, soc))]
    return next((one for one in known if _series(one.source) >= _series(cann)), known[-1] if known else None)
