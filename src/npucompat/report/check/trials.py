"""Sums up one comparison in a few words for `advise`, whether it is of the suite or of the user's program."""

from typing import NamedTuple

from npucompat.analysis.advice import TO_REVIEW
from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import Comparison, Reason
from npucompat.analysis.explain.entries import BothSides
from npucompat.analysis.program.compare import ProgramComparison
from npucompat.analysis.program.numbers import distinct_calls
from npucompat.report import phrases, words
from npucompat.report.check import content, program_content


class Brief(NamedTuple):
    # Each cause of a regression comes with the operators, or the source lines, that it affects.
    causes: list[tuple[str, list[str]]]
    doubts: list[str]
    # Each of these has a kind, an operator and a cause.
    to_review: list[tuple[Kind, str, str]]
    was_cut_short: bool
    compared_cases: int
    without_verdict: int


def _of_suite(found: Comparison, new_side: str) -> Brief:
    entries = BothSides(found.old, found.new).entries(found.of_kind(Kind.REGRESSION))
    return Brief(
        causes=[(content.title(entry), [finding.op for finding in entry.findings]) for entry in entries],
        doubts=words.doubts(found, new_side),
        to_review=[(one.kind, one.op, phrases.topic(one.topic).en) for one in found.of_kind(*TO_REVIEW)],
        was_cut_short=any(doubt.reason in (Reason.INCOMPLETE, Reason.NOT_RUN) for doubt in found.doubts),
        compared_cases=found.compared_cases,
        without_verdict=len(found.without_verdict),
    )


def _of_program(found: ProgramComparison) -> Brief:
    told: dict[Kind, list[tuple[str, list[str]]]] = {Kind.REGRESSION: [], Kind.UNJUDGED: []}
    for first, others in (entry for answer in found.answers for entry in program_content.entries(answer)):
        lines = [program_content.in_brief(finding) for finding in (first, *others)]
        told.setdefault(first.kind, []).append((program_content.what(first).removesuffix("."), lines))
    return Brief(
        causes=told[Kind.REGRESSION],
        doubts=[*program_content.doubts(found), *(f"{what} ({lines[0]})." for what, lines in told[Kind.UNJUDGED])],
        to_review=[
            (one.kind, program_content.in_brief(one), program_content.what(one)) for one in found.of_kind(*TO_REVIEW)
        ],
        was_cut_short=not found.new.ran_to_its_end,
        compared_cases=len(distinct_calls(found.new)),
        without_verdict=len(found.of_kind(Kind.UNJUDGED)),
    )


def brief(found: Comparison | ProgramComparison, new_side: str = "It") -> Brief:
    return _of_suite(found, new_side) if isinstance(found, Comparison) else _of_program(found)
