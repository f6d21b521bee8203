"""Turns all [[combination]] entries into combinations, and notes what each range became."""

import platform
from collections.abc import Callable, Collection

from npucompat.errors import InputError
from npucompat.matrix.combinations import KEYS, MAX_COMBINATIONS, Entry
from npucompat.matrix.model import Combination, Expansion
from npucompat.matrix.published import Published, remembered
from npucompat.matrix.ranges import Range
from npucompat.matrix.tables import Table

# Asks the user's index for the wheels of some Pythons, which is the business of a higher layer.
Index = Callable[[frozenset[str]], Published]


def why_empty(wanted: Range, published: Published, betas: bool, pythons: Collection[str]) -> str:
    if matching := list(filter(wanted.admits, published.releases(betas))):
        python = f"Python {' or '.join(pythons)} on " * all(pythons)
        hint = f"Its releases, such as {matching[-1]}, have no wheel for {python}{platform.machine()}."
    elif previews := list(filter(wanted.admits, published.releases(True))):
        hint = f"It has only betas, such as {previews[-1]}, and those count only with `betas`."
    else:
        releases = published.releases(betas) or published.releases(True)
        hint = f"They go from {releases[0]} to {releases[-1]}."
    source = f"release in the list remembered from {published.date}" if published.index_is_down else "published release"
    return f"{wanted.text!r} matches no {source}. {hint}"


def _expansion(entry: Entry, wanted: Range, published: Published, own: list[Combination]) -> Expansion:
    releases = entry.releases_in(wanted, published)
    return Expansion(
        range=wanted.text,
        releases=tuple(releases),
        combinations=tuple(one.id for one in own if one.asked.torch_npu in releases),
        remembered_on=published.remembered_on,
    )


def expand(top: Table, defaults: Table, index: Index | None) -> tuple[tuple[Combination, ...], tuple[Expansion, ...]]:
    entries = [Entry(table, defaults) for table in top.entries("combination", KEYS)]
    pythons = frozenset(python for entry in entries if entry.ranges for python in entry.pythons)
    published = Published() if not pythons else index(pythons) if index else remembered()
    found: dict[str, Combination] = {}
    spelt_out, expansions = set[str](), []
    for entry in entries:
        own = list(entry.combinations(published))
        for combination in own:
            first = found.setdefault(key := combination.id.casefold(), combination)
            is_exact = not entry.ranges or combination.asked.torch_npu in entry.exact
            # Ranges may overlap each other and exact versions. An id that was not given tells all that was asked for.
            if (is_exact and key in spelt_out) or (entry.name and first != combination):
                raise entry.table.error(
                    "id", f"{combination.id!r} is there already. Remove one, or give this one an id."
                )
            spelt_out.update([key] * is_exact)
        for wanted in entry.ranges:
            expansions.append(_expansion(entry, wanted, published, own))
            if index and not expansions[-1].releases:
                raise entry.table.error("torch_npu", why_empty(wanted, published, entry.betas, entry.pythons))
        if len(found) > MAX_COMBINATIONS:
            raise InputError(f"{top.where}: a matrix may have at most {MAX_COMBINATIONS} combinations.")
    return tuple(found.values()), tuple(dict.fromkeys(expansions))
