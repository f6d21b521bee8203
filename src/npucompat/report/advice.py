"""The answer of `npucompat advise`, as text, Markdown and JSON."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from npucompat.analysis.advice import TO_REVIEW, Advice, Trial
from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import CANNOT_TELL, REGRESSED, SAFE, Comparison, Doubt, Reason
from npucompat.analysis.explain.topics import Entries
from npucompat.analysis.grid import Grid
from npucompat.report import markdown, words
from npucompat.report.check.entries import listed, title_of
from npucompat.report.check.upgrade import compared
from npucompat.report.terminal import printable, printable_json

_OUTCOMES = {SAFE: "no-regression", REGRESSED: "blocked", CANNOT_TELL: "not-judged"}
_ROOM_IN_MARKDOWN = 400


class Setting(NamedTuple):
    """What the answer says besides the search's result."""

    # For each release that can be named to `check`, the command that compares it with the old one.
    checks: dict[str, str]
    # The day of the remembered list of releases, if the index did not answer.
    remembered_on: str = ""
    # The range to which the search was confined.
    within: str = ""


def _causes(trial: Trial) -> list[tuple[str, list[str]]]:
    entries = Entries(trial.comparison).of_kind(Kind.REGRESSION)
    return [(title_of(entry), list(dict.fromkeys(share.finding.op for share in entry.shares))) for entry in entries]


def _doubts(found: Comparison) -> list[str]:
    return [doubt.replace("The new side is", "It is") for doubt in words.doubts(found)]


def _was_cut_short(trial: Trial) -> bool:
    return any(doubt.reason in (Reason.INCOMPLETE, Reason.NOT_RUN) for doubt in trial.comparison.doubts)


def _why(trial: Trial, room: int) -> str:
    """The worst causes that fit, and a count of the others."""
    if trial.outcome == CANNOT_TELL:
        return textwrap.shorten(f"Cannot be judged. {' '.join(_doubts(trial.comparison))}", room, placeholder=" …")
    causes = [f"{title} ({listed(ops, 40)})" for title, ops in _causes(trial)]
    for count in range(len(causes), 0, -1):
        more = [words.counted(len(causes) - count, "more cause")] if causes[count:] else []
        if len(text := "; ".join([*causes[:count], *more])) <= room:
            break
    return text + ". Its run was cut short, so there may be more." * _was_cut_short(trial)


def _blockers(advice: Advice, room: int) -> Iterator[tuple[list[str], str]]:
    """Neighbours that are blocked alike are told together."""
    stopped = (trial for trial in advice.trials if trial.outcome != SAFE)
    for why, alike in itertools.groupby(stopped, lambda trial: _why(trial, room)):
        yield [one.release + "*" * bool(one.only) for one in alike], why


def _release(trial: Trial, advice: Advice) -> str:
    asked = trial.comparison.new.asked
    python = f", Python {asked.python}" * (asked.python != advice.old.asked.python)
    unlisted = f" (unlisted: {asked.unlisted})" * bool(asked.unlisted)
    return f"torch_npu {trial.release}, with torch {asked.torch}{python} and CANN {asked.cann}{unlisted}"


def _answer(advice: Advice, found: Trial | None, same_torch: bool) -> str:
    if found:
        return _release(found, advice)
    if not any(advice.has_same_torch(one) or not same_torch for one in advice.releases):
        return "none: there is no newer release"
    if advice.obstacle or any(advice.has_same_torch(one.release) or not same_torch for one in advice.unjudged):
        return "none that could be judged"
    return "none: every newer release has a regression"


def _answers(advice: Advice) -> list[str]:
    return [
        f"Newest for torch {advice.old.asked.torch}: {_answer(advice, advice.same_torch, True)}",
        f"Newest overall: {_answer(advice, advice.overall, False)}",
    ]


def _headline(advice: Advice, setting: Setting) -> str:
    found, loaded = advice.overall, advice.old.loaded
    if advice.exit_code == CANNOT_TELL:
        return "CANNOT TELL" + (f" for sure, but no regression was seen in {found.release}" if found else "")
    if found and loaded:
        return f"MOVE TO {found.release}: {words.no_regression(loaded.evidence)} in {compared(found.comparison)}"
    newer = "newer release" + f" in {setting.within}" * bool(setting.within)
    why = f"every {newer} has a regression" if advice.releases else f"there is no {newer}"
    return f"STAY ON {advice.old.asked.torch_npu}: {why}"


def _old(advice: Advice) -> Grid:
    return Grid([msgspec.structs.replace(advice.old, cases=[])])


def _open_questions(advice: Advice) -> list[str]:
    told = words.doubts(advice.obstacle) if advice.obstacle else []
    if advice.obstacle and advice.obstacle.findings:
        told.append(
            "To judge the rest, accept these in matrix.toml. `npucompat check OLD OLD --all` prints the entries."
        )
    if advice.unjudged:
        told.append(f"These could not be judged, and may be fine: {', '.join(one.release for one in advice.unjudged)}.")
    if advice.needs_hardware and advice.overall:
        told += words.doubts(advice.overall.comparison._replace(doubts=[Doubt(Reason.DRY)]))
    return told


def _caveats(advice: Advice, setting: Setting) -> list[str]:
    told = words.caveats(_old(advice))
    if setting.within:
        told.append(f"Only the releases in {setting.within} were considered.")
    if setting.remembered_on:
        told.append(
            f"The index did not answer. The list of releases is the one remembered from {setting.remembered_on}."
        )
    return told


def _closing(advice: Advice) -> Iterator[str]:
    if any(trial.only for trial in advice.trials):
        yield "* There may be more: only the operators that blocked a newer release were measured."
    for trial in {one.release: one for one in (advice.same_torch, advice.overall) if one}.values():
        kinds = {kind: list(dict.fromkeys(one.op for one in trial.comparison.of_kind(kind))) for kind in TO_REVIEW}
        if parts := [f"{words.KINDS[kind].lower()} ({listed(ops, 40)})" for kind, ops in kinds.items() if ops]:
            yield f"To review in {trial.release}: {', '.join(parts)}."
    if advice.trials:
        part = sum(bool(trial.only) for trial in advice.trials)
        tried = f"Tried {len(advice.trials)} of {words.counted(len(advice.releases), 'newer release')}"
        yield tried + f", {part} of them in part" * bool(part) + "."


def _check(advice: Advice, setting: Setting) -> str:
    """The command that tells all of the most telling release."""
    return setting.checks.get((advice.overall or advice.trials[0]).release, "") if advice.trials else ""


def _old_line(advice: Advice) -> str:
    column = _old(advice).columns[0]
    evidence = f" [{f'{column.evidence} {column.chip}'.strip()}]" * bool(column.loaded)
    return f"old: {words.versions(column) or column.name}{evidence}"


def as_text(advice: Advice, setting: Setting, width: int) -> str:
    def wrapped(text: str, first: str = "", others: str = "") -> list[str]:
        return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)

    width = max(width, 40)
    lines = [_headline(advice, setting), _old_line(advice)]
    lines += [line for answer in _answers(advice) for line in wrapped(answer, others="  ")]
    notes = [*(f"Cannot tell: {one}" for one in _open_questions(advice)), *_caveats(advice, setting)]
    lines += [line for note in notes for line in wrapped(note)]
    # Two lines for each, less what wrapping loses.
    if blockers := list(_blockers(advice, 2 * (width - 4) - 16)):
        lines.append("What blocks the newer releases:")
    for releases, why in blockers:
        lines += [*wrapped(", ".join(releases), "  ", "  "), *wrapped(why, "    ", "    ")]
    lines += [line for note in _closing(advice) for line in wrapped(note)]
    lines += [f"The details of one: {check}"] if (check := _check(advice, setting)) else []
    return "".join(f"{printable(line)}\n" for line in lines)


def as_markdown(advice: Advice, setting: Setting) -> str:
    text = markdown.text
    notes = [_old_line(advice), *_answers(advice), *_open_questions(advice), *_caveats(advice, setting)]
    lines = [f"### npucompat: {text(_headline(advice, setting))}", "", *(f"- {text(note)}" for note in notes), ""]
    if rows := [[text(", ".join(releases)), text(why)] for releases, why in _blockers(advice, _ROOM_IN_MARKDOWN)]:
        lines += markdown.table(["Newer release", "What blocks it"], rows)
    lines += [line for note in _closing(advice) for line in (text(note), "")]
    lines += ["The details of one:", "", f"    {printable(check)}", ""] if (check := _check(advice, setting)) else []
    return "\n".join(lines)


def _described(trial: Trial) -> dict[str, Any]:
    found = trial.comparison
    return {
        "torch_npu": trial.release,
        **{name: getattr(found.new.asked, name) for name in ("torch", "cann", "python", "unlisted")},
        "combination": found.new.asked.id,
        "outcome": _OUTCOMES[trial.outcome],
        "compared_cases": found.compared_cases,
        "without_verdict": len(found.without_verdict),
        "partial": bool(trial.only) or _was_cut_short(trial),
        "measured_only": trial.only,
        "blockers": [{"cause": title, "operators": ops} for title, ops in _causes(trial)],
        "doubts": _doubts(found),
        "to_review": [{"kind": one.kind, "op": one.op, "cause": words.cause(one)} for one in found.of_kind(*TO_REVIEW)],
    }


def as_json(advice: Advice, setting: Setting) -> str:
    tried, old = {trial.release: _described(trial) for trial in advice.trials}, _old(advice).columns[0]
    document = {
        "advice_format": 1,
        "verdict": _headline(advice, setting),
        "exit_code": advice.exit_code,
        "old": {"combination": old.asked.id, "evidence": old.evidence, "asked": old.asked, "loaded": old.loaded},
        "same_torch": advice.same_torch and tried[advice.same_torch.release],
        "overall": advice.overall and tried[advice.overall.release],
        "doubts": _open_questions(advice),
        "caveats": _caveats(advice, setting),
        "releases": [tried.get(one, {"torch_npu": one, "outcome": "not-measured"}) for one in advice.releases],
    }
    return printable_json(msgspec.json.format(msgspec.json.encode(document)).decode()) + "\n"
