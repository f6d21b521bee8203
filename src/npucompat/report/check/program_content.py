"""Decides what the answer of `check -- COMMAND` says, in whichever format. All its texts are masked here."""

from typing import NamedTuple

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.compare import CANNOT_TELL, REGRESSED
from npucompat.analysis.grid import Grid
from npucompat.analysis.program.compare import ProgramComparison
from npucompat.analysis.program.costs import Bytes
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement
from npucompat.model.facts import Evidence, Variant
from npucompat.model.names import PROGRAM
from npucompat.model.privacy import for_publishing, source_without_data, without_data
from npucompat.model.program import line_of
from npucompat.report import words
from npucompat.report.check import content
from npucompat.report.costs import size
from npucompat.report.phrases import phrase

_ROOM_FOR_NAMES = 70
_ORDER = (Kind.REGRESSION, Kind.UNJUDGED, Kind.BEHAVIOUR, Kind.ACCEPTED, Kind.FIX)


class Entry(NamedTuple):
    """Holds the findings of one cause. The first is told in full."""

    first: Finding
    others: list[Finding]


def _fact(fact: object, section: str, room: int | None) -> object:
    if isinstance(fact, Statement):
        return told("program-part", fact)
    if isinstance(fact, list):
        names = [told(section, one) if isinstance(one, Statement) else one for one in fact]
        return words.listed(names, None if isinstance(fact[0], Statement) else room)
    return size(fact) if isinstance(fact, Bytes) else fact


def told(section: str, statement: Statement, room: int | None = _ROOM_FOR_NAMES) -> str:
    facts = (_fact(fact, section, room) for fact in statement.facts)
    return for_publishing(phrase(section, statement.key, default="other").en.format(*facts).replace(" ()", ""))


def what(finding: Finding) -> str:
    return told("program-finding", finding.what)


def detail(finding: Finding) -> str:
    return for_publishing(finding.accepted_by.text if finding.accepted_by else without_data(finding.detail))


def advice(finding: Finding) -> str:
    return "" if finding.kind in (Kind.ACCEPTED, Kind.FIX) else told("program-advice", finding.what)


def places(finding: Finding) -> list[str]:
    parts = (place.partition(": ") for place in finding.places)
    return [for_publishing(f"{line}: {source_without_data(text)}".removesuffix(": ")) for line, _, text in parts]


def in_brief(finding: Finding) -> str:
    subject, variant, _, label = finding.id.split("/", 3)
    if label != for_publishing(line_of(finding.places)):
        return label if subject == PROGRAM else subject
    return f"{subject}{' (backward)' if variant == Variant.BACKWARD else ''} at {label}"


def label(finding: Finding) -> str:
    return phrase("program-kind", finding.kind).en


def entries(answer: Answer) -> list[Entry]:
    """Errors have one cause if they have one message. Other findings have one if they are of one sort."""
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(answer.findings, key=lambda finding: _ORDER.index(finding.kind)):
        message = "" if answer.question is Question.NUMBERS else finding.detail
        groups.setdefault((finding.kind, finding.what.key, finding.accepted_by, message), []).append(finding)
    return [Entry(first, others) for first, *others in groups.values()]


def question(answer: Answer) -> str:
    """Returns the question with its short answer."""
    kinds = {finding.kind for finding in answer.findings}
    state = "good"
    if Kind.REGRESSION in kinds:
        state = "bad"
    elif Kind.UNJUDGED in kinds or answer.doubts or answer.is_partial:
        state = "unknown"
    elif Kind.BEHAVIOUR in kinds or Kind.ACCEPTED in kinds:
        state = "mixed"
    key = answer.question.name.lower()
    reply = phrase("program-reply", f"{key}-{state}", default=state).en
    return f"{answer.question.value}. {phrase('program-question', key).en} {reply}"


def summary(answer: Answer, room: int | None = _ROOM_FOR_NAMES) -> list[str]:
    return [told("program-summary", statement, room) for statement in answer.summary]


def sides(*shown: Side) -> Grid:
    return content.sides(*(side.column for side in shown))


def caveats(found: ProgramComparison) -> list[str]:
    shapes_only = [phrase("caveat", "shapes-only").en] if found.new.ran.shapes_only else []
    return [*words.caveats(sides(found.old, found.new)), *shapes_only]


def doubts(found: ProgramComparison) -> list[str]:
    return [told("program-doubt", doubt) for doubt in found.doubts]


def no_regression(found: ProgramComparison) -> str:
    assert found.new.verdicts.loaded
    text = f"{phrase('no-regression', found.new.verdicts.loaded.evidence).en} in this run of your program"
    return f"{text}; no value was checked" if found.new.ran.shapes_only else text


def headline(found: ProgramComparison) -> str:
    if found.exit_code == REGRESSED:
        return f"REGRESSIONS: {len(found.of_kind(Kind.REGRESSION))} in your program"
    if found.exit_code == CANNOT_TELL or not found.new.verdicts.loaded:
        return "CANNOT TELL"
    is_measured = found.new.verdicts.loaded.evidence is Evidence.NPU
    text = f"{'SAFE on an NPU' if is_measured else 'Result'}: {no_regression(found)}."
    return f"{text} Review the changes." if found.of_kind(Kind.BEHAVIOUR) else text


def accept_entries(found: ProgramComparison) -> list[str]:
    findings = sorted(found.of_kind(*BLOCKING), key=lambda finding: _ORDER.index(finding.kind))
    return list(dict.fromkeys(content.accept_entry(content.naming(one.id), one.failure) for one in findings))


def unused_acceptances(found: ProgramComparison) -> list[str]:
    return [for_publishing(f"{remark.case} ({remark.text})") for remark in found.unused_acceptances]
