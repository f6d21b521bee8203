"""Reads the TOML files in data/, which are the source of docs/findings.md and of index.json."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct, field
from packaging.version import Version

from npucompat.known.faults import KnownFault, KnownWorkaround, Sign, Words
from npucompat.known.patterns import Pattern

_DATA = Path(__file__).with_name("data")
ALL = "all"


class Trial(Struct, kw_only=True, forbid_unknown_fields=True):
    """Holds a workaround, with all that a test needs to run it in each of the dtypes and variants that it suits."""

    text: Words
    # An expression takes the place of the call. A statement, or a shell's `export`, comes before the calls.
    code: str
    # It works on these releases. The default is each release that has the fault, of those on which workarounds run.
    releases: str = ""
    # These statements make the inputs. These expressions are what the user wants, as the CPU computes them.
    inputs: str
    calls: tuple[str, ...]
    suits: Pattern


class Entry(Struct, kw_only=True, forbid_unknown_fields=True):
    id: str
    # The heading names the operator, for the document. The title stands in the operator's row, and so does not.
    heading: str
    title: Words
    cause: Words
    # The document adds these details to the cause.
    notes: str = ""
    # The snippet succeeds on these releases, and fails on the other ones that were tried.
    releases: str
    tried: str = ALL
    source: str
    snippet: str
    signs: tuple[Sign, ...] = field(default=(), name="sign")
    workarounds: tuple[Trial, ...] = field(default=(), name="workaround")

    @property
    def anchor(self) -> str:
        """Returns the anchor that GitHub gives to the heading."""
        return re.sub(r"[^\w -]", "", self.heading.lower()).replace(" ", "-")


class Section(Struct, forbid_unknown_fields=True):
    heading: str
    entries: list[Entry] = field(name="fault")


class Branch(Struct, forbid_unknown_fields=True):
    releases: list[str]
    op_plugin: str
    cann: str


class Contents(Struct, forbid_unknown_fields=True):
    sections: list[str]
    workarounds_tried: list[str]
    preamble: str
    branches: list[Branch] = field(name="branch")


class Findings:
    def __init__(self) -> None:
        self.contents = msgspec.toml.decode((_DATA / "contents.toml").read_bytes(), type=Contents)
        files = (_DATA / f"{name}.toml" for name in self.contents.sections)
        self.sections = [msgspec.toml.decode(file.read_bytes(), type=Section) for file in files]
        self.entries = [entry for section in self.sections for entry in section.entries]
        self.releases = sorted((one for branch in self.contents.branches for one in branch.releases), key=Version)

    def expanded(self, releases: str) -> tuple[str, ...]:
        """Returns the releases that a text such as "2.1.0.post8 to 2.9.0, 2.12.0" names."""
        if releases == ALL:
            return tuple(self.releases)
        ends = (part.split(" to ") for part in releases.split(", "))
        spans = (slice(self.releases.index(end[0]), self.releases.index(end[-1]) + 1) for end in ends)
        return tuple(release for span in spans for release in self.releases[span])

    def releases_of(self, trial: Trial, entry: Entry) -> tuple[str, ...]:
        named = self.expanded(trial.releases or entry.releases)
        return tuple(release for release in named if release in self.contents.workarounds_tried)

    def compiled(self, entry: Entry) -> KnownFault:
        """Returns the part of an entry that the reports need."""
        releases = self.expanded(entry.releases)
        workarounds = (
            KnownWorkaround(text=one.text, code=one.code, releases=self.releases_of(one, entry), suits=one.suits)
            for one in entry.workarounds
        )
        return KnownFault(
            id=entry.id,
            title=entry.title,
            cause=entry.cause,
            anchor=entry.anchor,
            releases=releases,
            free_releases=tuple(release for release in self.expanded(entry.tried) if release not in releases),
            signs=entry.signs,
            workarounds=tuple(workarounds),
        )
