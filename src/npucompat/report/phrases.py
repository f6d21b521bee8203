"""Builds phrases in English and in Chinese from the tables in wording/."""

import functools
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from npucompat.analysis.changes import Cause
from npucompat.analysis.columns import Column
from npucompat.analysis.explain.faults import ColumnWide, Fault, Refusal
from npucompat.analysis.findings import Topic
from npucompat.analysis.grid import Caveat, Grid
from npucompat.analysis.support.answers import Mark
from npucompat.matrix.model import Expansion
from npucompat.model.facts import Check, Evidence, Status

_FILES = "phrases.toml", "conditions.toml", "page.toml", "program.toml"


@functools.cache
def _tables(name: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = msgspec.toml.decode(
        Path(__file__).with_name("wording").joinpath(name).read_bytes()
    )
    return found


@functools.cache
def table(section: str) -> dict[str, Any]:
    """Reads the files in turn until one has the section, since most commands need only the first."""
    return next((_tables(name)[section] for name in _FILES if section in _tables(name)), {})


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
    entry = table(section).get(key_of(subject)) or table(section)[default]
    return Phrase(entry, entry) if isinstance(entry, str) else Phrase(*entry)


def joined(parts: Iterable[Phrase], en: str, zh: str) -> Phrase:
    english, chinese = zip(*parts, strict=True)
    return Phrase(en.join(english), zh.join(chinese))


def fault(told: Fault) -> Phrase:
    if not told.known:
        return phrase("fault", told.kind, default="other").of(told.kind)
    title = Phrase(*told.known.title)
    return (
        phrase("fault", "known-and-documented").of(title)
        if told.is_documented or told.kind is Refusal.NARROWED
        else title
    )


def topic(told: Topic) -> Phrase:
    change = told.change
    if change.cause is Cause.OTHER_ROUTE:
        return phrase("change", change.cause).of(*(phrase("route", str(route)) for route in (change.was, change.route)))
    if any(told.kernels):
        went, came = (", ".join(names) or "none" for names in told.kernels)
        return Phrase(*[f"{went} → {came}"] * 2)
    if told.fault and change.cause is Cause.NO_VERDICT:
        return phrase("change", "perhaps-refused-before").of(fault(told.fault))
    if change.cause is Cause.BROKE_OTHERWISE and told.fault and isinstance(change.was, (Check, Status)):
        return phrase("change", change.cause).of(fault(told.fault), fault(Fault(change.was)))
    return phrase("change", change.cause).of(told.fault and fault(told.fault))


def in_a_sentence(title: Phrase) -> Phrase:
    """Takes the capital from the first word, unless that is a name such as CANN."""
    return title._replace(en=title.en[0].lower() + title.en[1:]) if re.match(r"[A-Z][a-z]* ", title.en) else title


def mark(told: Mark, evidence: str) -> Phrase:
    """Only what an NPU did is said without a reservation."""
    said = phrase("mark", told)
    return (
        phrase("reservation", evidence).of(said)
        if evidence in table("reservation") and told is not Mark.UNKNOWN
        else said
    )


def versions(column: Column) -> Phrase:
    source = column.loaded or column.asked
    named = {"torch": source.torch, "torch_npu": source.torch_npu, "CANN": source.cann}
    text = ", ".join(f"{name} {version}" for name, version in named.items() if version)
    return (
        phrase("operator", "simulated").of(text)
        if source.cann and column.evidence == Evidence.DRY
        else Phrase(text, text)
    )


def caveats(grid: Grid, warnings: bool = True, notes: bool = True) -> list[Phrase]:
    """A reader needs the warnings to read any mark rightly. The notes are about single operators or rare cases."""
    found = [phrase("evidence", kind) for kind in grid.evidence if warnings]
    for caveat, facts in grid.caveats():
        if notes if isinstance(caveat, ColumnWide) or caveat is Caveat.UNCONSTRAINED_KERNELS else warnings:
            found.append(phrase("caveat", caveat).of(*facts))
    return found


def expansion(found: Expansion) -> Phrase:
    """Tells what a range of releases became."""
    told = phrase("range", "one" if len(found.releases) == 1 else "many").of(found.range, len(found.releases))
    return phrase("range", "remembered").of(told, found.remembered_on) if found.remembered_on else told
