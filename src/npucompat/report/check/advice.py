"""Writes the answer of `npucompat advise`, as text, Markdown and JSON."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from npucompat.analysis.advice import TO_REVIEW, Advice, Trial
from npucompat.analysis.changes import BLOCKING
from npucompat.analysis.compare import CANNOT_TELL, NO_REGRESSION, REGRESSED, Reason
from npucompat.analysis.program.compare import ProgramComparison
from npucompat.report import markdown, words
from npucompat.report.check import content, program_content
from npucompat.report.check.trials import brief
from npucompat.report.data import column_facts, pretty_json
from npucompat.report.phrases import phrase
from npucompat.report.plain import printable

_OUTCOMES = {NO_REGRESSION: "no-regression", REGRESSED: "blocked", CANNOT_TELL: "not-judged"}
_ROOM_IN_MARKDOWN, _ROOM_FOR_OPERATORS = 400, 40


class Search(NamedTuple):
    """Tells how the releases were searched."""

    # Each release that can be named to `check` has the command that compares it with the old one.
    checks: dict[str, str]
    # The list of releases was remembered on this day, if the index did not answer.
    remembered_on: str = ""
    # The search was confined to this range.
    within: str = ""
    shapes_only: bool = False


def _why_blocked(trial: Trial, room: int) -> str:
    told = brief(trial.comparison)
    if trial.outcome == CANNOT_TELL:
        doubts = " ".join(told.doubts)
        return textwrap.shorten(f"Cannot be judged. {doubts}", room, placeholder=" …")
    causes = [f"{title} ({words.listed(ops, _ROOM_FOR_OPERATORS)})" for title, ops in told.causes]
    text = words.listed(causes, room, "; ")
    return f"{text}. Its run was cut short, so there may be more." if told.was_cut_short else text


def _blockers(advice: Advice, room: int) -> Iterator[tuple[str, str]]:
    """Yields releases, and what blocks them. Neighbours that are blocked alike come together."""
    stopped = (trial for trial in advice.trials if trial.outcome != NO_REGRESSION)
    for why, alike in itertools.groupby(stopped, lambda trial: _why_blocked(trial, room)):
        yield ", ".join(f"{trial.release}*" if trial.only else trial.release for trial in alike), why


def _answer(advice: Advice, found: Trial | None, releases: list[str]) -> str:
    if found:
        asked = found.comparison.new.asked
        python = f", Python {asked.python}" if asked.python != advice.old.asked.python else ""
        unlisted = f" (unlisted: {asked.unlisted})" if asked.unlisted else ""
        return f"torch_npu {found.release}, with torch {asked.torch}{python} and CANN {asked.cann}{unlisted}"
    if not releases:
        return "none: there is no newer release"
    if advice.obstacle or any(trial.release in releases for trial in advice.unjudged):
        return "none that could be judged"
    return "none: every newer release has a regression"


def _headline(advice: Advice, search: Search) -> str:
    found, loaded = advice.overall, advice.old.loaded
    if advice.exit_code == CANNOT_TELL:
        return f"CANNOT TELL for sure, but no regression was seen in {found.release}" if found else "CANNOT TELL"
    if found and loaded:
        if isinstance(found.comparison, ProgramComparison):
            return f"MOVE TO {found.release}: {program_content.no_regression(found.comparison)}"
        return f"MOVE TO {found.release}: {content.no_regression(found.comparison, loaded.evidence)}"
    newer = f"newer release in {search.within}" if search.within else "newer release"
    why = f"every {newer} has a regression" if advice.releases else f"there is no {newer}"
    return f"STAY ON {advice.old.asked.torch_npu}: {why}"


def _doubts(advice: Advice) -> Iterator[str]:
    if advice.obstacle:
        yield from brief(advice.obstacle, "The new side").doubts
        if advice.obstacle.of_kind(*BLOCKING):
            yield "To judge the rest, accept these in matrix.toml. `npucompat check OLD OLD --all` prints the entries."
    if advice.unjudged:
        yield f"These could not be judged, and may be fine: {', '.join(trial.release for trial in advice.unjudged)}."
    if advice.needs_hardware and advice.overall:
        yield phrase("doubt", Reason.DRY).en


def _caveats(advice: Advice, search: Search) -> Iterator[str]:
    yield from words.caveats(content.sides(advice.old))
    if search.shapes_only:
        yield phrase("caveat", "shapes-only").en
    if search.within:
        yield f"Only the releases in {search.within} were considered."
    if search.remembered_on:
        yield f"The index did not answer. The list of releases is the one remembered from {search.remembered_on}."


def _opening(advice: Advice, search: Search) -> Iterator[str]:
    yield from content.side_lines(content.sides(advice.old))
    same_torch = [release for release in advice.releases if advice.has_same_torch(release)]
    yield f"Newest for torch {advice.old.asked.torch}: {_answer(advice, advice.same_torch, same_torch)}"
    yield f"Newest overall: {_answer(advice, advice.overall, list(advice.releases))}"
    yield from (f"Cannot tell: {doubt}" for doubt in _doubts(advice))
    yield from _caveats(advice, search)


def _closing(advice: Advice) -> Iterator[str]:
    partial = sum(bool(trial.only) for trial in advice.trials)
    if partial:
        yield "* There may be more: only the operators that blocked a newer release were measured."
    for trial in {one.release: one for one in (advice.same_torch, advice.overall) if one}.values():
        parts, to_review = [], brief(trial.comparison).to_review
        for kind in TO_REVIEW:
            if ops := list(dict.fromkeys(op for own, op, _ in to_review if own is kind)):
                parts.append(f"{phrase('kind', kind).en.lower()} ({words.listed(ops, _ROOM_FOR_OPERATORS)})")
        if parts:
            yield f"To review in {trial.release}: {', '.join(parts)}."
    if advice.trials:
        tried = f"Tried {len(advice.trials)} of {words.counted(len(advice.releases), 'newer release')}"
        yield f"{tried}, {partial} of them in part." if partial else f"{tried}."


def _check_command(advice: Advice, search: Search) -> str:
    """Returns the command that tells all about the most telling release."""
    return search.checks.get((advice.overall or advice.trials[0]).release, "") if advice.trials else ""


def as_text(advice: Advice, search: Search, width: int) -> str:
    def wrapped(text: str, indent: str = "") -> list[str]:
        return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)

    width = max(width, 40)
    lines = [_headline(advice, search), *(line for note in _opening(advice, search) for line in wrapped(note))]
    # A cause gets two lines, less what wrapping loses.
    if blockers := list(_blockers(advice, 2 * (width - 4) - 16)):
        lines.append("What blocks the newer releases:")
    for releases, why in blockers:
        lines += [*wrapped(releases, "  "), *wrapped(why, "    ")]
    lines += [line for note in _closing(advice) for line in wrapped(note)]
    if command := _check_command(advice, search):
        lines.append(f"The details of one: {command}")
    return "".join(f"{printable(line)}\n" for line in lines)


def as_markdown(advice: Advice, search: Search) -> str:
    text = markdown.text
    lines = [f"### npucompat: {text(_headline(advice, search))}", ""]
    lines += [*(f"- {text(note)}" for note in _opening(advice, search)), ""]
    if rows := [[text(releases), text(why)] for releases, why in _blockers(advice, _ROOM_IN_MARKDOWN)]:
        lines += markdown.table(["Newer release", "What blocks it"], rows)
    lines += [line for note in _closing(advice) for line in (text(note), "")]
    if command := _check_command(advice, search):
        lines += ["The details of one:", "", f"    {printable(command)}", ""]
    return "\n".join(lines)


def _described(trial: Trial) -> dict[str, Any]:
    found, told = trial.comparison, brief(trial.comparison)
    return {
        "torch_npu": trial.release,
        **{name: getattr(found.new.asked, name) for name in ("torch", "cann", "python", "unlisted")},
        "combination": found.new.asked.id,
        "outcome": _OUTCOMES[trial.outcome],
        "compared_cases": told.compared_cases,
        "without_verdict": told.without_verdict,
        "partial": bool(trial.only) or told.was_cut_short,
        "measured_only": trial.only,
        "blockers": [{"cause": title, "operators": ops} for title, ops in told.causes],
        "doubts": told.doubts,
        "to_review": [{"kind": kind, "op": op, "cause": cause} for kind, op, cause in told.to_review],
    }


def as_json(advice: Advice, search: Search) -> str:
    tried = {trial.release: _described(trial) for trial in advice.trials}
    return pretty_json(
        advice_format=1,
        verdict=_headline(advice, search),
        exit_code=advice.exit_code,
        old=column_facts(content.sides(advice.old).columns[0]),
        same_torch=advice.same_torch and tried[advice.same_torch.release],
        overall=advice.overall and tried[advice.overall.release],
        doubts=list(_doubts(advice)),
        caveats=list(_caveats(advice, search)),
        releases=[tried.get(one, {"torch_npu": one, "outcome": "not-measured"}) for one in advice.releases],
    )
