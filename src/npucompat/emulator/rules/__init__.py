"""What CANN's kernels refuse, as the vendor's published source has it. Nothing here was measured.

tools/derive_rules.py writes table.txt. After its head comes a block for each kernel: a line with the parameters
("_" for one that has no dtype), then rules, each after the releases and the chips that it holds for ("*" for all).
kernel.py says what a rule means.
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from npucompat.emulator.rules.kernel import Kernel
from npucompat.model.chips import CHIPS, package_family

_VERSION = re.compile(r"(\d+\.\d+)\.\d+")


class Rules:
    """Those of one release on one family of chips."""

    def __init__(self, table: "Table", source: str, family: str) -> None:
        self.source = source
        self.missing = frozenset(name for release, name in table.head("missing") if release == source)
        self._table, self._family = table, family
        self._kernels: dict[str, Kernel | None] = {}

    def _kernel(self, name: str) -> Kernel | None:
        if name not in self._kernels:
            self._kernels[name] = self._table.kernel(name, self.source, self._family)
        return self._kernels[name]

    def covers(self, kernel: str) -> bool:
        return self._kernel(kernel) is not None

    def refusal(self, kernel: str, arguments: Sequence[object]) -> str:
        """Why the kernel refuses these arguments of its GetWorkspaceSize, or "" unless it certainly does."""
        return found.refusal(arguments) if (found := self._kernel(kernel)) else ""


class Table:
    def __init__(self, text: str) -> None:
        head, *blocks = text.split("\n\n")
        self._head = [line.split() for line in head.splitlines()]
        self._dtypes = {short: name for short, _, name in (pair.partition("=") for pair in self.head("dtypes")[0])}
        # A kernel whose parameters changed has several.
        self._blocks: dict[str, list[str]] = {}
        for block in blocks:
            self._blocks.setdefault(block[: block.index(" ")], []).append(block)

    def head(self, word: str) -> list[list[str]]:
        return [words[1:] for words in self._head if words[0] == word]

    def kernel(self, name: str, source: str, family: str) -> Kernel | None:
        for block in self._blocks.get(name, ()):
            heading, *lines = (line.split() for line in block.splitlines())
            rules = [rule for sources, families, *rule in lines if _has(sources, source) and _has(families, family)]
            if rules:
                return Kernel(heading[1:], rules, self._dtypes)
        return None

    def rules(self, cann: str, soc: str) -> Rules | None:
        family = package_family(soc)
        for source, *families in self.head("release"):
            if _shares_rules(cann, source) and family in families and soc.startswith(CHIPS):
                return Rules(self, source, family)
        return None


def _has(listing: str, name: str) -> bool:
    return listing == "*" or name in listing.split(",")


def _shares_rules(cann: str, source: str) -> bool:
    """The vendor cuts patch releases from the branch of x.y.0. Other previews come from branches of their own."""
    version = _VERSION.fullmatch(cann)
    return cann == source or (version is not None and source.startswith(f"{version[1]}."))


@cache
def _shipped() -> Table:
    return Table(Path(__file__).with_name("table.txt").read_text("utf-8"))


@cache
def rules_of(cann: str, soc: str) -> Rules | None:
    """None where no source was read for this version or this chip."""
    return _shipped().rules(cann, soc)


def nearest_rules(cann: str, soc: str) -> Rules | None:
    """For a version without rules of its own: those of the next release that has any, or else of the last."""

    def series(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    known = [rules for source, *_ in _shipped().head("release") if (rules := rules_of(source, soc))]
    return next((rules for rules in known if series(rules.source) >= series(cann)), known[-1] if known else None)
