"""Builds the table from names to operators. It needs only the operators' names, so that `show` starts quickly."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from npucompat.analysis.grid import Grid
from npucompat.analysis.search import dtypes, patterns
from npucompat.analysis.support.outcomes import Outcome

FLAGS = re.ASCII | re.IGNORECASE
Table = dict[str, list[str]]

_SPELLING = re.compile(patterns.SPELLING)
# A kernel's name is its operator's, with a prefix and with words on its arguments.
_AROUND_A_KERNEL = re.compile(r"^aclnn(?:inplace)?"), re.compile(r"(?:v\d|backward|grad|tensor|scalar|list|dim|s)$")


def plain(name: str) -> str:
    return _SPELLING.sub("", name.lower()) or name


def _table(ops: list[str]) -> Table:
    known = msgspec.toml.decode(Path(__file__).with_name("names.toml").read_bytes())
    own: Table = defaultdict(list)
    for op in ops:
        own[plain(op)].append(op)
    by_pattern: Table = defaultdict(list)
    for pattern, names in known["patterns"].items():
        for match in filter(None, map(re.compile(pattern).fullmatch, ops)):
            for name in dict.fromkeys(map(plain, match.expand(names).split())):
                by_pattern[name].append(match[0])
    # A name stays though its operators were not tested, or a simpler form of it would lead to another operator.
    tested = set(ops)
    listed = {
        plain(name): [op for op in meant.split() if op in tested]
        for meant, names in known["names"].items()
        for name in names.split()
    }
    return {**by_pattern, **own, **listed, **{op.lower(): [op] for op in ops}}


class Index:
    """Has the operators for each name."""

    def __init__(self, kernels_by_operator: Mapping[str, Iterable[str]]) -> None:
        self.ops, self._kernels_by_operator = list(kernels_by_operator), kernels_by_operator
        self.names = _table(self.ops)

    def _named_like(self, kernel: str) -> Iterator[str]:
        prefix, suffix = _AROUND_A_KERNEL
        name, longer = prefix.sub("", kernel), ""
        while name != longer:
            yield from (*self.names.get(f"aten.{name}", ()), *self.names.get(name, ()))
            name, longer = suffix.sub("", name), name

    @functools.cached_property
    def kernels(self) -> Table:
        """Has the operators that launch each kernel. Hundreds launch aclnnMul, so it stands for `mul` alone."""
        launching: Table = defaultdict(list)
        for op, kernels in self._kernels_by_operator.items():
            for key in sorted(set(map(plain, kernels))):
                launching[key].append(op)
        return {
            key: [op for op in dict.fromkeys(self._named_like(key)) if op in ops] or ops
            for key, ops in launching.items()
        }


def index_of(grid: Grid) -> Index:
    def kernels(outcomes: Iterable[Outcome]) -> set[str]:
        return set().union(*{cell.kernels for outcome in set(outcomes) for cell in outcome.cells.values()})

    return Index({op: kernels(outcomes) for op, outcomes in grid.outcomes.items()})


def for_the_page(grid: Grid, family_names: Mapping[str, str]) -> dict[str, Any]:
    """Returns all that search.js needs. `family_names` has the families' Chinese names."""

    def for_javascript(rules: Iterable[tuple[str, ...]]) -> list[list[str]]:
        return [[*rule[:-1], rule[-1].replace("\\1", "$1")] for rule in rules]

    index = index_of(grid)
    return {
        "names": index.names,
        "kernels": index.kernels,
        "families": family_names,
        "patterns": {name: text for name, text in vars(patterns).items() if name[0] != "_" and isinstance(text, str)},
        "cleaning": for_javascript(patterns.CLEANING),
        "simplifying": for_javascript(patterns.SIMPLIFYING),
        "dtypes": {"words": dtypes.WORDS, "pattern": dtypes.PATTERN},
        "limits": patterns.LIMITS,
    }
