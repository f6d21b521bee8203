"""Tells which errors a log has and, where the table knows them, their causes and fixes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from npucompat.doctor import codes, table
from npucompat.doctor.logs import Level, Message, messages
from npucompat.doctor.remedies import KERNEL, Diagnosis, Fields, mismatch
from npucompat.doctor.table import Rank, Sign
from npucompat.model.records import Asked

# Every rank and step repeats a line, with numbers of its own. Those of six digits are the codes.
_NUMBERS = re.compile(r"\b0x\w+|\b\d{1,5}\b|\d{7,}|PID: ?\d+")
_DIGITS = str.maketrans("", "", "0123456789")
_WITH_CAUSE, _WITHOUT_CAUSE = (Rank.SPECIFIC, Rank.GENERAL), (Rank.QUOTED, Rank.STEP)
_MOST_COMPARED, _MOST_ORDINARY = 100, 1000
# CANN's stock advice names failures that did not happen.
_ADVICE = re.compile(r"(?m)(?:Solution|Possible Cause): .*?(?=TraceBack|$)")


class LoggedError(NamedTuple):
    number: int
    # Its first line, and the one that tells most if that is another.
    lines: tuple[str, ...]
    # Both are missing for an error that the table does not know.
    sign: Sign | None
    diagnosis: Diagnosis | None
    codes: dict[str, str]
    # The kernels and codes by which another report of the same failure is told.
    marks: set[str]

    @property
    def is_warning(self) -> bool:
        return self.sign is not None and self.sign.rank is Rank.WARNING


def _explained(message: Message, stack: Asked) -> LoggedError:
    text = _ADVICE.sub("", "\n".join(message.lines))
    meanings = {code: meaning for code, meaning in codes.meanings(text) if meaning}
    marks = {*KERNEL.findall(text), *(code for code in meanings if code.isdigit() or len(message.lines) == 1)}
    if not (best := table.best(text, message.level is Level.WARNING)):
        reports = [line for line in message.lines if re.search(r"\bE[A-Z\d]\d{4}\b(?!: Inner Error)", line)]
        lines = dict.fromkeys([message.lines[0], *reports[:1]])
        return LoggedError(message.number, tuple(lines), None, None, meanings, marks)
    sign, fields = best.sign, Fields(stack, text, best.groups)
    fix = f"{sign.fix}; {sign.command}" if sign.command and fields.op() else sign.fix
    diagnosis = Diagnosis(sign.cause.format_map(fields), fix.format_map(fields))
    if sign.or_mismatch:
        diagnosis = mismatch(stack) or diagnosis
    lines = dict.fromkeys([message.lines[0], message.lines[text.count("\n", 0, best.end)]])
    return LoggedError(message.number, tuple(lines), sign, diagnosis, meanings, marks)


def _retells(error: LoggedError, other: LoggedError) -> bool:
    """The first report of a failure is often a bare code or kernel, and the full one follows."""
    return other is not error and not error.marks.isdisjoint({*other.marks, *other.codes})


def _is_explained_by(error: LoggedError, others: list[LoggedError]) -> bool:
    if error.sign is None or error.sign.rank is Rank.STEP:
        return any(_retells(error, other) for other in others)
    causes = [(other, other.sign) for other in others if other.sign and other.sign.rank in _WITH_CAUSE]
    if error.sign.rank is Rank.GENERAL:
        return any(
            sign.rank is Rank.SPECIFIC and (sign.topic == error.sign.topic or _retells(error, other))
            for other, sign in causes
        )
    if error.sign.rank is Rank.QUOTED:
        return len(error.lines) == 1 and any(_retells(error, other) for other, _ in causes)
    return error.sign.rank is Rank.CONSEQUENCE and bool(causes)


def _order(error: LoggedError) -> tuple[bool, int]:
    return error.is_warning, error.number


def _unrepeated(log: Iterable[str]) -> list[Message]:
    """The first of each set of messages that differ only in their numbers."""
    first: dict[tuple[Level, str], Message] = {}
    for message in messages(log):
        text = "\n".join(message.lines)
        key = message.level, _NUMBERS.sub("", text) if message.level is Level.ERROR else text.translate(_DIGITS)
        if key not in first or message.number < first[key].number:
            first[key] = message
    ordinary = [message for message in first.values() if message.level is Level.OTHER]
    marked = [message for message in first.values() if message.level is not Level.OTHER]
    # A model's answers can fill a log with lines that look like trouble. A failure stands near one of its ends.
    del ordinary[_MOST_ORDINARY:-_MOST_ORDINARY]
    return sorted([*marked, *ordinary], key=lambda message: message.number)


def explain(log: Iterable[str], stack: Asked) -> list[LoggedError]:
    """Each distinct error once, the first one first. Warnings come last."""
    distinct: dict[object, LoggedError] = {}
    vague: list[Message] = []
    for message in _unrepeated(log):
        error = _explained(message, stack)
        is_vague = message.level is not Level.ERROR or codes.is_wrapper(message.lines[0])
        if is_vague and (not error.sign or error.sign.rank is Rank.STEP):
            if error.sign or message.level in (Level.ERROR, Level.NOTICE):
                vague = [min([*vague, message], key=lambda one: (one.level is not Level.ERROR, one.number))]
            continue
        distinct.setdefault(_NUMBERS.sub("", error.diagnosis.cause if error.diagnosis else error.lines[0]), error)
    found = list(distinct.values())
    if all(error.is_warning for error in found):
        found += [_explained(message, stack) for message in vague]
    known = [error for error in found if error.sign and error.sign.rank is not Rank.STEP][:_MOST_COMPARED]
    return sorted((error for error in found if not _is_explained_by(error, known)), key=_order)


def diagnose(text: str, stack: Asked) -> list[Diagnosis]:
    """What an error of these very versions means."""
    errors = explain(text.splitlines(), stack)
    known = [error.diagnosis for error in errors if error.diagnosis]
    # A mismatch breaks the import in many ways, not all with a known sign.
    is_unexplained = all(not error.sign or error.sign.rank in _WITHOUT_CAUSE for error in errors)
    return [wrong] if errors and is_unexplained and (wrong := mismatch(stack)) else known
