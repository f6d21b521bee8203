"""Builds phrases in English and in Chinese from the table in phrases.toml."""

import functools
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npucompat.analysis.changes import Cause
from npucompat.analysis.columns import Column
from npucompat.analysis.explain.conditions import Clause, Condition, Extent
from npucompat.analysis.explain.faults import Fault
from npucompat.analysis.explain.traits import PLACED_LAYOUTS, Aspect
from npucompat.analysis.findings import Topic
from npucompat.analysis.grid import Grid
from npucompat.matrix.model import Expansion
from npucompat.model.facts import Evidence, Route

TABLE: dict[str, dict[str, Any]] = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes())


class Phrase(NamedTuple):
    en: str
    zh: str

    def of(self, *facts: object) -> "Phrase":
        """Returns the phrase with its gaps filled."""
        parts = [fact if isinstance(fact, Phrase) else (fact, fact) for fact in facts]
        return Phrase(*(text.format(*(part[language] for part in parts)) for language, text in enumerate(self)))


def key_of(subject: str | Enum) -> str:
    return str(subject) if isinstance(subject, str) else subject.name.lower().replace("_", "-")


def phrase(section: str, subject: str | Enum, default: str = "") -> Phrase:
    """`default` is the key to take if the section has nothing for the subject."""
    entry = TABLE[section].get(key_of(subject)) or TABLE[section][default]
    return Phrase(entry, entry) if isinstance(entry, str) else Phrase(*entry)


def _joined(parts: Iterable[Phrase], en: str, zh: str) -> Phrase:
    english, chinese = zip(*parts, strict=True)
    return Phrase(en.join(english), zh.join(chinese))


def _term(aspect: Aspect, values: tuple[str, ...]) -> Phrase:
    section = key_of(Aspect.LAYOUT if aspect in PLACED_LAYOUTS else aspect)
    words = TABLE["layout"] | TABLE["out"] if aspect is Aspect.OUT else TABLE.get(section, {})
    ordered = sorted(values, key=int) if aspect is Aspect.RANK else values
    *first, last = (Phrase(*words.get(value, (value, f" {value}"))) for value in ordered)
    return phrase("aspect", aspect).of(_joined((_joined(first, ", ", "、"), last), " or ", "或") if first else last)


@functools.cache
def clause(told: Clause) -> Phrase:
    parts = [_term(*term) for term in told.terms]
    if told.extent is not Extent.ALL or not parts:
        parts.insert(0, phrase("extent", told.extent))
    whole = _joined(parts, " ", "，")
    # A space sets Latin letters apart from Chinese ones, but not from punctuation.
    return whole._replace(zh=re.sub(r"(?<=[!-~])或", " 或", whole.zh.replace("、 ", "、")))


def condition(told: Condition) -> str:
    return "; ".join(clause(one).en for one in told)


def fault(told: Fault) -> Phrase:
    return phrase("fault", told.kind, default="other").of(told.kind)


def topic(told: Topic) -> Phrase:
    change = told.change
    if change.cause is Cause.OTHER_ROUTE:
        why = phrase("change", "to-aclop" if change.route is Route.ACLOP else f"from-{change.was}", "other-kernels")
        return phrase("change", "other-route-of-edges" if told.edge else "other-route").of(
            change.was, change.route, why
        )
    if any(told.kernels):
        went, came = (", ".join(names) or "none" for names in told.kernels)
        return Phrase(*[f"{went} → {came}"] * 2)
    if told.fault and change.cause is Cause.NO_VERDICT:
        return phrase("change", "perhaps-refused-before").of(fault(told.fault))
    return phrase("change", change.cause).of(told.fault and fault(told.fault))


def versions(column: Column) -> Phrase:
    source = column.loaded or column.asked
    named = {"torch": source.torch, "torch_npu": source.torch_npu, "CANN": source.cann}
    text = ", ".join(f"{name} {version}" for name, version in named.items() if version)
    return (
        phrase("page", "simulated").of(text) if source.cann and column.evidence == Evidence.DRY else Phrase(text, text)
    )


def caveats(grid: Grid) -> list[Phrase]:
    evidence = [phrase("evidence", kind) for kind in grid.evidence]
    return evidence + [phrase("caveat", caveat).of(*facts) for caveat, facts in grid.caveats()]


def expansion(found: Expansion) -> Phrase:
    """Tells what a range of releases became."""
    told = phrase("range", "one" if len(found.releases) == 1 else "many").of(found.range, len(found.releases))
    return phrase("range", "remembered").of(told, found.remembered_on) if found.remembered_on else told
