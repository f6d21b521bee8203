"""Finds the known fault that a case shows. A wrong cause is worse than none, so each doubt ends in None."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from npucompat.known.patterns import Pattern
from npucompat.model.facts import BROKEN, Evidence, Text
from npucompat.model.records import CaseResult, Loaded

# tools/write_findings.py compiles this from the TOML files, which are too slow to read for every command.
INDEX = Path(__file__).with_name("index.json")
TRACED_CHIP = "Ascend910B3"
_ANY_OPERATOR = ""

# This is a text in English and in Chinese.
Words = tuple[str, str]


class Reach(Text):
    """Tells where a sign is proof of its fault."""

    # It needs a release that is known to have the fault, on the emulator as the chip on which it was traced.
    EMULATOR = "emulator"
    # It needs such a release, on any chip or card. torch_npu's own code makes the call fail, whatever CANN does.
    RELEASE = "release"
    # It also holds on releases that were not tried, since no other fault would look the same.
    ANYWHERE = "anywhere"


class Sign(Pattern, frozen=True, kw_only=True):
    """Describes the broken cases that show a fault."""

    reach: Reach = Reach.EMULATOR
    invalid: bool = False


class KnownWorkaround(Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: Words
    # This is one line of Python or shell.
    code: str = ""
    # It was run on these releases, and holds for these cases.
    releases: tuple[str, ...]
    suits: Pattern


class KnownFault(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    id: str
    title: Words
    cause: Words
    # This is its section of docs/findings.md.
    anchor: str
    # The first releases have the fault. The second were tried, and do not.
    releases: tuple[str, ...]
    free_releases: tuple[str, ...] = ()
    signs: tuple[Sign, ...] = ()
    workarounds: tuple[KnownWorkaround, ...] = ()

    def workaround_for(self, cases: Sequence[CaseResult], loaded: Loaded) -> KnownWorkaround | None:
        """Returns the first workaround that was run on this release, and that suits all of these cases."""
        for way in self.workarounds:
            if cases and loaded.torch_npu in way.releases and all(map(way.suits.fits, cases)):
                return way
        return None


@functools.cache
def all_faults() -> list[KnownFault]:
    return msgspec.json.decode(INDEX.read_bytes(), type=list[KnownFault])


@functools.cache
def _signs_by_operator(release: str, is_as_traced: bool) -> dict[str, list[tuple[Sign, KnownFault]]]:
    signs = defaultdict(list)
    for fault in all_faults():
        if release in fault.free_releases:
            continue
        reaches = {Reach.ANYWHERE}
        if release in fault.releases:
            reaches = set(Reach) if is_as_traced else {Reach.ANYWHERE, Reach.RELEASE}
        for sign in fault.signs:
            if sign.reach in reaches:
                for op in sign.ops or (_ANY_OPERATOR,):
                    signs[op].append((sign, fault))
    return dict(signs)


def known_fault_of(case: CaseResult, loaded: Loaded) -> KnownFault | None:
    """Returns the fault that explains a broken case. A sign that names the operator comes before a general one."""
    if case.status not in BROKEN or loaded.evidence in (Evidence.CPU, Evidence.CUDA):
        return None
    # A user's test may do anything, and a failure that comes and goes is not that of a fixed piece of code.
    if case.is_test or case.flaky:
        return None
    signs = _signs_by_operator(loaded.torch_npu, loaded.evidence is Evidence.DRY and loaded.chip == TRACED_CHIP)
    for op in (case.op, _ANY_OPERATOR):
        for sign, fault in signs.get(op, ()):
            if sign.invalid == case.invalid and sign.fits(case):
                return fault
    return None
