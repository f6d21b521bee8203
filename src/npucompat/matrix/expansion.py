"""Turns all [[combination]] entries into combinations, and notes what each range became."""

import platform
from collections.abc import Callable, Collection

from npucompat.errors import InputError
from npucompat.matrix.combinations import KEYS, MAX_COMBINATIONS, Entry
from npucompat.matrix.model import Combination, Expansion
from npucompat.matrix.published import Published, remembered
from npucompat.matrix.ranges import Range
from npucompat.matrix.tables import Table

# A higher layer asks the user's index.
Index = Callable[[], Published]


def why_empty(wanted: Range, published: Published, betas: bool, pythons: Collection[str]) -> str:
    if matching := list(filter(wanted.admits, published.releases(betas))):
        python = f"Python {' or '.join(pythons)} on " if pythons and all(pythons) else ""
        hint = f"Its releases, such as {matching[-1]}, have no wheel for {python}{platform.machine()}."
    elif previews := list(filter(wanted.admits, published.releases(True))):
        hint = f"It has only betas, such as {previews[-1]}, and those count only with `betas`."
    else:
        releases = published.releases(betas) or published.releases(True)
        hint = f"They go from {releases[0]} to {releases[-1]}."
    source = f"release in the list remembered from {published.date}" if published.remembered_on else "published release"
    return f"{wanted.text!r} matches no {source}. {hint}"


def expand(top: Table, defaults: Table, index: Index | None) -> tuple[tuple[Combination, ...], tuple[Expansion, ...]]:
    entries = [Entry(table, defaults) for table in top.entries("combination", KEYS)]
    published = Published()
    if any(entry.ranges for entry in entries):
        published = index() if index else remembered()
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
            if is_exact:
                spelt_out.add(key)
        for wanted in entry.ranges:
            releases = tuple(entry.releases_in(wanted, published))
            ids = tuple(one.id for one in own if one.asked.torch_npu in releases)
            expansions.append(Expansion(wanted.text, releases, ids, published.remembered_on))
            if index and not releases:
                raise entry.table.error("torch_npu", why_empty(wanted, published, entry.betas, entry.pythons))
        if len(found) > MAX_COMBINATIONS:
            raise InputError(f"{top.where}: a matrix may have at most {MAX_COMBINATIONS} combinations.")
    return tuple(found.values()), tuple(dict.fromkeys(expansions))
