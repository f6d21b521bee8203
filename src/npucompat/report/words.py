"""Puts together the English sentences that several output formats share."""

import fnmatch
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import zip_longest

from npucompat.analysis.account import has_verdict
from npucompat.analysis.changes import OPEN, Cause, Kind, has_larger_error
from npucompat.analysis.columns import Column
from npucompat.analysis.compare import Comparison, names_of
from npucompat.analysis.findings import Finding
from npucompat.analysis.grid import Grid
from npucompat.analysis.support.answers import Mark
from npucompat.errors import suggestion
from npucompat.matrix.model import Expansion
from npucompat.model.facts import Evidence
from npucompat.model.privacy import for_publishing
from npucompat.model.records import INFINITE, Selection
from npucompat.report import phrases
from npucompat.report.phrases import phrase

_SYMBOLS = {Mark.WORKS: "✓", Mark.EXCEPTIONS: "◐", Mark.FAILS: "✗", Mark.UNKNOWN: "?"}
_EMULATED = (Evidence.DRY, Evidence.TEST_KERNELS)
_ROOM_FOR_NAMES = 200


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(names: Sequence[str], room: int | None, separator: str = ", ", measure: Callable[[str], int] = len) -> str:
    """Lists as many names as fit into `room`, and at least one, and counts the others."""
    text = separator.join(names)
    if room is not None:
        for count in range(min(len(names) - 1, room), 0, -1):
            if measure(text) <= room:
                break
            text = f"{separator.join(names[:count])} +{len(names) - count}"
    return text


def stack(column: Column) -> str:
    """Names a column's versions, and what they ran on."""
    device = f"{column.evidence} {column.chip}".strip() if column.loaded else "not-run"
    return f"{phrases.versions(column).en or column.name} [{device}]"


def caveats(grid: Grid) -> list[str]:
    return [caveat.en for caveat in phrases.caveats(grid)]


def expansion(found: Expansion) -> str:
    return f"{phrases.expansion(found).en}: {', '.join(found.releases)}."


def symbol(mark: Mark, evidence: str) -> str:
    return "≈" if mark is Mark.WORKS and evidence in _EMULATED else _SYMBOLS[mark]


def marked(mark: Mark, evidence: str) -> str:
    return f"{symbol(mark, evidence)} {phrases.mark(mark, evidence).en}"


def legend(evidence: Collection[str]) -> list[str]:
    """Names the four marks, and the sign that an emulated column has for the first."""
    emulated = [marked(Mark.WORKS, Evidence.DRY)] if set(evidence) & set(_EMULATED) else []
    measured = [marked(Mark.WORKS, "")] if set(evidence) - set(_EMULATED) else []
    return [*measured, *emulated, *(marked(mark, "") for mark in Mark if mark is not Mark.WORKS)]


def idle_notes(grid: Grid) -> Iterator[str]:
    """Warns of the notes whose operator no whole column has."""
    is_whole = any(column.loaded and column.selection == Selection() for column in grid.columns)
    for note in grid.notes:
        if is_whole and not fnmatch.filter(grid.families, note.op):
            yield f"npucompat: [[note]]: no operator is named {note.op!r}.{suggestion(note.op, grid.families)}\n"


def detail(finding: Finding) -> str:
    """Tells what happened to a finding's first case."""
    old, new = finding.pairs[0]
    match finding.change.cause:
        case _ if finding.accepted_by:
            return for_publishing(finding.accepted_by.text)
        case Cause.MORE_WRONG if old.worst and new.worst:
            if has_larger_error(old.worst, new.worst):
                now = math.inf if new.worst.error >= INFINITE else new.worst.error
                return f"the error grew from {old.worst.error:g} to {now:g}"
            return f"{old.worst.wrong} wrong elements became {new.worst.wrong}"
        case Cause.LARGER_ERROR if new.worst:
            return f"{old.worst.ulps if old.worst else 0:g} ULP became {new.worst.ulps:g} ULP"
        case Cause.OTHER_DTYPE:
            return f"{old.autocast_dtype} → {new.autocast_dtype}"
        case Cause.OTHER_STRIDES:
            for number, pair in enumerate(zip_longest(old.strides, new.strides, fillvalue=())):
                if pair[0] != pair[1]:
                    return f"output {number}: " + " → ".join(str(list(strides) or "contiguous") for strides in pair)
        case Cause.NOT_JUDGED | Cause.NOT_REPLAYED if old is not new:
            where, case = ("the old side", old) if has_verdict(new) else ("the new side", new)
            where = "both sides" if old.status is new.status else where
            return for_publishing(f"{case.status} on {where}: {case.detail}".removesuffix(": "))
        case Cause.ON_THE_CPU:
            return f"was {old.route}"
        case Cause.OFF_THE_CPU:
            return f"is now {new.route}"
        case Cause.OTHER_ROUTE:
            return " ".join(new.kernels)
        case Cause.OTHER_KERNELS | Cause.NOW_ACCEPTED | Cause.NOW_INVALID | Cause.OTHER_REFERENCE | Cause.NOT_COMPARED:
            return ""
    return for_publishing(finding.with_fault[0].detail)


def _open_cases(findings: list[Finding]) -> str:
    first, cases = findings[0], [case for finding in findings for case in finding.cases]
    cause = first.change.cause
    if cause is Cause.NOT_REPLAYED:
        count = counted(sum(case.calls for case in cases), "call")
    else:
        count = counted(len(cases), "case")
    text = phrase("doubt", cause, default="other").of(count, listed(names_of(cases), _ROOM_FOR_NAMES)).en
    example = detail(first) if cause in OPEN else f"{cases[0].id}: {phrases.topic(first.topic).en}"
    return f"{text} The first: {example}" if example else text


def doubts(comparison: Comparison, new_side: str = "The new side") -> list[str]:
    """Tells why a comparison cannot tell."""
    told = []
    for reason, facts, side in comparison.doubts:
        filled = [listed(fact, _ROOM_FOR_NAMES) if isinstance(fact, list) else fact for fact in facts]
        told.append(phrase("doubt", reason).en.format(*filled, side=new_side if side == "new" else "The old side"))
    findings = comparison.of_kind(Kind.UNJUDGED, Kind.OTHER_FAILURE, Kind.FLAKY)
    for cause in dict.fromkeys(finding.change.cause for finding in findings):
        told.append(_open_cases([finding for finding in findings if finding.change.cause is cause]))
    return [for_publishing(text) for text in told]
