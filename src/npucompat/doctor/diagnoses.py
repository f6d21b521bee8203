"""Tells which errors a log has and, where the table knows them, their causes and fixes."""

import re
from collections import OrderedDict
from typing import NamedTuple

from npucompat.doctor import codes, table
from npucompat.doctor.logs import Level, Log, Message, is_report, messages
from npucompat.doctor.remedies import KERNEL, Diagnosis, Fields, mismatch
from npucompat.doctor.table import Rank, Sign
from npucompat.model.records import Asked

# Every rank and step repeats a line, with numbers of its own. Those of six digits are the codes.
_NUMBERS = re.compile(r"\b0x\w+|\b\d{1,5}\b|\d{7,}|PID: ?\d+")
_DIGITS = str.maketrans("", "", "0123456789")
_WITH_CAUSE, _WITHOUT_CAUSE = (Rank.SPECIFIC, Rank.GENERAL), (Rank.QUOTED, Rank.STEP)
_MOST_COMPARED, _MOST_AT_EACH_END = 100, 1000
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
    # These are `lines` and CANN's report, without the program's other output among them.
    recognised: tuple[str, ...]

    @property
    def is_warning(self) -> bool:
        return self.sign is not None and self.sign.rank is Rank.WARNING


def _explained(message: Message, stack: Asked) -> LoggedError:
    text = _ADVICE.sub("", "\n".join(message.lines))
    meanings = {code: meaning for code, meaning in codes.meanings(text) if meaning}
    marks = {*KERNEL.findall(text), *(code for code in meanings if code.isdigit() or len(message.lines) == 1)}
    report = list(filter(is_report, message.lines))
    if not (best := table.best(text, message.level is Level.WARNING)):
        reports = [line for line in message.lines if re.search(r"\bE[A-Z\d]\d{4}\b(?!: Inner Error)", line)]
        lines = dict.fromkeys([message.lines[0], *reports[:1]])
        return LoggedError(
            message.number, tuple(lines), None, None, meanings, marks, tuple(lines | dict.fromkeys(report))
        )
    sign, fields = best.sign, Fields(stack, text, best.groups)
    fix = f"{sign.fix}; {sign.command}" if sign.command and fields.op() else sign.fix
    diagnosis = Diagnosis(sign.cause.format_map(fields), fix.format_map(fields))
    if sign.or_mismatch:
        diagnosis = mismatch(stack) or diagnosis
    lines = dict.fromkeys([message.lines[0], message.lines[text.count("\n", 0, best.end)]])
    return LoggedError(
        message.number, tuple(lines), sign, diagnosis, meanings, marks, tuple(lines | dict.fromkeys(report))
    )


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


def _unrepeated(log: Log) -> list[Message]:
    """The first of each set of messages that differ only in their numbers."""
    # A model's answers can fill a log with lines that look like trouble. A failure stands near one of its ends.
    first: dict[Level, dict[int, Message]] = {level: {} for level in Level}
    last: dict[Level, OrderedDict[int, Message]] = {level: OrderedDict() for level in Level}
    for message in messages(log):
        level, text = message.level, "\n".join(message.lines)
        key = hash(_NUMBERS.sub("", text) if level is Level.ERROR else text.translate(_DIGITS))
        kept = first[level] if key in first[level] or len(first[level]) < _MOST_AT_EACH_END else last[level]
        if key not in kept or message.number < kept[key].number:
            kept[key] = message
        if len(last[level]) > _MOST_AT_EACH_END:
            last[level].popitem(last=False)
    found = [message for kept in (*first.values(), *last.values()) for message in kept.values()]
    return sorted(found, key=lambda message: message.number)


def explain(log: Log, stack: Asked) -> list[LoggedError]:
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


def explain_text(text: str, stack: Asked) -> list[LoggedError]:
    return explain(enumerate(text.split("\n"), 1), stack)


def diagnose(text: str, stack: Asked) -> list[Diagnosis]:
    """What an error of these very versions means."""
    errors = explain_text(text, stack)
    known = [error.diagnosis for error in errors if error.diagnosis]
    # A mismatch breaks the import in many ways, not all with a known sign.
    is_unexplained = all(not error.sign or error.sign.rank in _WITHOUT_CAUSE for error in errors)
    return [wrong] if errors and is_unexplained and (wrong := mismatch(stack)) else known
