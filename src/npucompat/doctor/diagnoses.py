"""Tells which errors a log has and, where the table knows them, their causes and fixes."""

import re
from collections import defaultdict
from typing import NamedTuple

from npucompat.doctor import codes, remedies, table
from npucompat.doctor.logs import Level, Log, Message, is_report, messages
from npucompat.doctor.remedies import Diagnosis
from npucompat.doctor.table import Rank, Sign
from npucompat.model.records import Asked

# Every rank and step repeats a line, with numbers of its own. Those of six digits are the codes.
_NUMBERS = re.compile(r"\b0x\w+|\b\d{1,5}\b|\d{7,}|PID: ?\d+")
_DIGITS = str.maketrans("", "", "0123456789")
# CANN's stock advice names failures that did not happen.
_ADVICE = re.compile(r"(?m)(?:Solution|Possible Cause): .*?(?=TraceBack|$)")
_TELLING_CODE = re.compile(r"\bE[A-Z\d]\d{4}\b(?!: Inner Error)")
WITHOUT_CAUSE = (Rank.STEP, Rank.UNKNOWN)
_MOST_COMPARED, _MOST_AT_EACH_END = 100, 1000


class LoggedError(NamedTuple):
    number: int
    # These are the error's first line, and the one that tells most if that is another.
    lines: tuple[str, ...]
    # These are the lines of CANN's report, without the program's other output among them.
    report: tuple[str, ...]
    sign: Sign
    diagnosis: Diagnosis | None
    codes: dict[str, str]
    # These kernels and codes identify another report of the same failure.
    marks: set[str]

    @property
    def is_warning(self) -> bool:
        return self.sign.rank is Rank.WARNING

    def is_repeated_by(self, other: "LoggedError") -> bool:
        """The first report of a failure is often a bare code or kernel, and the full one follows."""
        return other is not self and not self.marks.isdisjoint({*other.marks, *other.codes})


def _diagnosis(sign: Sign, fields: dict[str, str], stack: Asked) -> Diagnosis:
    if sign.or_mismatch and (mismatch := remedies.mismatch(stack)):
        return mismatch
    fix = sign.fix.format_map(fields)
    if sign.command and (op := remedies.suite_operator(fields)):
        fix += "; " + sign.command.format(op=op, **fields)
    return Diagnosis(sign.cause.format_map(fields), fix)


def _explained(message: Message, stack: Asked) -> LoggedError:
    text = _ADVICE.sub("", "\n".join(message.lines))
    meanings = {code: meaning for code, meaning in codes.meanings(text) if meaning}
    marks = {*remedies.KERNEL.findall(text), *(code for code in meanings if code.isdigit() or len(message.lines) == 1)}
    sign, groups, end = table.best(text, codes.found(text), message.level is Level.WARNING)
    if sign.rank is Rank.UNKNOWN:
        diagnosis = None
        telling_line = next(filter(_TELLING_CODE.search, message.lines), message.lines[0])
    else:
        diagnosis = _diagnosis(sign, remedies.fields_for(stack, text, groups), stack)
        telling_line = message.lines[text.count("\n", 0, end)]
    lines = tuple(dict.fromkeys([message.lines[0], telling_line]))
    return LoggedError(message.number, lines, tuple(filter(is_report, message.lines)), sign, diagnosis, meanings, marks)


def _is_explained_by(error: LoggedError, other: LoggedError) -> bool:
    if error.sign.rank in WITHOUT_CAUSE:
        return error.is_repeated_by(other)
    if error.sign.rank is Rank.GENERAL and other.sign.rank is Rank.SPECIFIC:
        return other.sign.topic == error.sign.topic or error.is_repeated_by(other)
    if other.sign.rank not in (Rank.SPECIFIC, Rank.GENERAL):
        return False
    if error.sign.rank is Rank.QUOTED:
        return len(error.lines) == 1 and error.is_repeated_by(other)
    return error.sign.rank is Rank.CONSEQUENCE


def _unrepeated(log: Log) -> list[Message]:
    """Returns the first of each set of messages that differ only in their numbers."""
    by_level: dict[Level, dict[int, Message]] = defaultdict(dict)
    for message in messages(log):
        kept, text = by_level[message.level], "\n".join(message.lines)
        key = hash(_NUMBERS.sub("", text) if message.level is Level.ERROR else text.translate(_DIGITS))
        if key not in kept or message.number < kept[key].number:
            kept[key] = message
        # A model's answers can fill a log with lines that look like trouble. A failure stands near one of its ends.
        if len(kept) > 3 * _MOST_AT_EACH_END:
            for middle in list(kept)[_MOST_AT_EACH_END:-_MOST_AT_EACH_END]:
                del kept[middle]
    return sorted((one for kept in by_level.values() for one in kept.values()), key=lambda one: one.number)


def explain(log: Log, stack: Asked) -> list[LoggedError]:
    """Returns each distinct error once, in the log's order. Warnings come last."""
    distinct: dict[str, LoggedError] = {}
    # These only say that something failed. One of them is shown if there is no better error.
    vague: dict[Level, LoggedError] = {}
    for message in _unrepeated(log):
        error, is_error = _explained(message, stack), message.level is Level.ERROR
        if error.sign.rank not in WITHOUT_CAUSE or (is_error and not codes.is_wrapper(message.lines[0])):
            distinct.setdefault(_NUMBERS.sub("", error.diagnosis.cause if error.diagnosis else error.lines[0]), error)
        elif error.diagnosis or message.level in (Level.ERROR, Level.NOTICE):
            vague.setdefault(message.level, error)
    found = list(distinct.values())
    if vague and all(error.is_warning for error in found):
        found.append(vague.get(Level.ERROR) or next(iter(vague.values())))
    known = [error for error in found if error.sign.rank not in WITHOUT_CAUSE][:_MOST_COMPARED]
    shown = [error for error in found if not any(_is_explained_by(error, other) for other in known)]
    return sorted(shown, key=lambda error: (error.is_warning, error.number))


def explain_text(text: str, stack: Asked) -> list[LoggedError]:
    return explain([text.encode(errors="replace")], stack)


def diagnose(text: str, stack: Asked) -> list[Diagnosis]:
    """Explains the output of a program that ran with exactly the versions of `stack`."""
    errors = explain_text(text, stack)
    # A mismatch breaks the import in many ways, not all with a known sign.
    is_unexplained = all(error.sign.rank in (Rank.QUOTED, *WITHOUT_CAUSE) for error in errors)
    if errors and is_unexplained and (mismatch := remedies.mismatch(stack)):
        return [mismatch]
    return [error.diagnosis for error in errors if error.diagnosis]
