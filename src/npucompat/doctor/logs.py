"""Cuts a program's output into messages, and leaves out its chatter and source code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from npucompat.doctor import codes
from npucompat.doctor.lines import LONGEST_LINE, restored
from npucompat.doctor.shutdown import Shutdown

# A log is its lines with their numbers.
Log = Iterable[tuple[int, str]]


class Level(Enum):
    # An exception, or a line of CANN's own report.
    ERROR = auto()
    # It is marked as an error and no more, like "the engine failed to start".
    NOTICE = auto()
    WARNING = auto()
    OTHER = auto()


@dataclass
class Message:
    # Where it starts in the log.
    number: int
    level: Level
    lines: list[str]


_FRAME = re.compile(r'\s*(?:File "[^"]*", line \d|File \S+:\d+, in )')
# Under FAILURES, pytest shows source code, and marks the error's lines with an E.
_PYTEST_RULE = re.compile(r"([_=-])\1{2,200} (.*) \1{3,200}$")
_PYTEST_ERROR = re.compile(r"E |\S+:\d+: (?=\S+: )")
# A fragment can have lost the frame above a source line.
_BACKTRACE = re.compile(
    r"\s*(?:frame #\d|Exception raised from |Traceback \(most recent call last\):?\s*$|[~^]+\s*$|[│└]"
    r"|(?:-*> ?)?(?:\d+ +)?(?:raise [\w.]+\(|assert |warnings\.warn\(|TORCH_CHECK\())"
)
# These patterns are ASCII so that a Chinese character ends a word.
_EXCEPTION = re.compile(
    r"""(?<![\w.'\[])(?:\w+\.)*(?:[A-Z]\w*(?:Error|Exception)|Exception|(?<=\.)(?:Unsupported|Invalid\w+|\w+Failed))"""
    r"""(?::(?!:)|\(['"]|$)""",
    re.ASCII,
)
_RAISED = re.compile(r"[\w.]+(?:Error|Exception): |\[ERROR\] |E[A-Z\d]\d{4}[:\[ ]")
_NATIVE_ERROR = re.compile(r"\[E\d* [^\]]{0,200}\]|NPU warning, error code|Warning: E[A-Z\d]\d{4}|what\(\):")
_FAILED_CALL = re.compile(r"(?:NPU|OPS|HCCL) function error|call aclnn\w+ fail")
_REPORT = re.compile(r"\[FUNC:|\[ERROR\] [A-Z]+\(\d|\[Error\]: ")
_NOTICE = re.compile(
    r"\bERROR\b|\bFATAL\b|\bCRITICAL\b|\[error\]|^(?:[Ee]rror|fatal):|^Killed|Segmentation fault|core dumped|killed by"
    r"|Fatal Python error|CANN error|HCCL error|SIGSEGV|CMake Error|: (?:fatal )?error: |\bACL(?:NN)?_ERR"
    r"|\b(?:acl|ACL|rt[A-Z]|[Hh]ccl)\w{0,80} (?:\w{1,20} ){0,2}failed",
    re.ASCII,
)
_WARNING = re.compile(r"\bWARN(?:ING)?\b|\[W\d* |Warning\]?:", re.ASCII)
# Failures that a program reports and goes on from, whatever level it gives them.
_HANDLED = re.compile(r"Ignore import error|Failed to import (?:Triton kernels|from vllm\._C|'?[\w.]*vllm_ascend_C)")
_GOES_ON = re.compile(r"(?i)fall(?:ing|s)? ?back|skipping|ignoring|will be disabled|(?:proceeding|continuing) without")
_CHATTER = re.compile(r"\b(?:INFO|DEBUG|EVENT|TRACE)\b")
# A line with none of these can match none of the patterns above, which are slow.
_MARKED = re.compile(
    r"rror|ERR|Exception|\[[EW]|E[A-Z\d]\d{4}|\d{6}|FUNC:|WARN|Warning|what\(|FATAL|CRITICAL|atal|illed|[fF]ail|fault"
    r"|dumped|SIGSEGV|\.Unsupported|\.Invalid"
)
# Trying every sign on each ordinary line of a long log would take minutes. A fragment gets them all.
_TROUBLE = re.compile(
    r"error|fail|\bno|n't|cannot|\bun[a-z]+(?:ed|ble|own)\b|invalid|out of|must|should|only|too |exce[pe]"
    r"|time[sd]? ?out|overflow|mismatch|abnormal|insufficient|exhausted|conflict|missing|oom"
    r"|please|two accel|cuda build|错|失败|异常|不"
)
_FRAGMENT, _LONGEST_MESSAGE = 200, 60
# These bound the memory that a log can take.
_MOST_CHARACTERS, _MOST_PROCESSES, _MOST_SHAPES = 30_000, 1000, 100_000
# Request ids are hexadecimal.
_TO_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)


def is_report(text: str) -> bool:
    return bool(_REPORT.search(text) or any(codes.printed(text)))


def _level(logged_as: str, text: str) -> Level | None:
    """None for a program's ordinary chatter."""
    start = f"{logged_as} {text[:120]}"
    if not logged_as and not _MARKED.search(text):
        return None if _CHATTER.search(start) else Level.OTHER
    if _NATIVE_ERROR.search(text) or _FAILED_CALL.search(text):
        return Level.ERROR
    # A progress bar can stand before torch's warning, in the same line.
    if _WARNING.search(start) or "] Warning: " in text or _HANDLED.search(text):
        return Level.WARNING
    # A server logs its prompts, and those can quote anything.
    if logged_as in ("INFO", "DEBUG"):
        return None
    if _EXCEPTION.search(text):
        return Level.ERROR
    if _CHATTER.search(start):
        return Level.ERROR if "error" in text.lower() and is_report(text) else None
    if is_report(text):
        return Level.ERROR
    return Level.NOTICE if logged_as == "ERROR" or _NOTICE.search(text) else Level.OTHER


def _starts_an_error(text: str) -> bool:
    """CANN's report belongs to the exception above it, even where it quotes another."""
    head = _EXCEPTION.search(text) or _NATIVE_ERROR.search(text)
    return head is not None and not is_report(text[: head.start()])


def _ends_a_traceback(text: str) -> bool:
    """Whether a line cannot be source code, however it is indented."""
    return bool(_RAISED.match(text.lstrip()))


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


class _Repeats:
    """Finds the lines that differ from an earlier one only in their digits. Most of a long log is such lines."""

    def __init__(self) -> None:
        self.shapes: set[int] = set()
        self.last_needed = _FRAGMENT

    def keep_lines_after(self, number: int) -> None:
        """In and below an error, a line's meaning depends on the lines above it, so all of them are read."""
        self.last_needed = number + _FRAGMENT

    def left_out_of(self, log: Log) -> Log:
        for number, raw in log:
            shape = raw.encode(errors="replace").translate(_TO_ZEROS)
            may_have_code = b"000000" in shape and codes.NUMBER.search(raw)
            if number <= self.last_needed or may_have_code or hash(shape) not in self.shapes:
                yield number, raw
                if len(self.shapes) > _MOST_SHAPES:
                    self.shapes.clear()
                if number > self.last_needed:
                    self.shapes.add(hash(shape))


def _without_source(log: Log) -> Iterator[tuple[int, str, Level | None, str]]:
    """Each line's number, process, level and text. A traceback's frames stay, as chatter, since they end a message."""
    frames: dict[str, int] = {}
    in_pytest_failure = False
    repeats, shutdown = _Repeats(), Shutdown()
    for number, raw in repeats.left_out_of(log):
        for process, logged_as, text in restored(raw):
            is_shutdown = shutdown.explains(number, text)
            level = _level(logged_as, text)
            if number == shutdown.last_sign or in_pytest_failure or level is Level.ERROR:
                repeats.keep_lines_after(number)
            if rule := _PYTEST_RULE.match(text):
                repeats.keep_lines_after(number)
                in_pytest_failure = rule[1] == "_" or rule[2] in ("FAILURES", "ERRORS")
                yield number, process, None, text
            elif _FRAME.match(text):
                repeats.keep_lines_after(number)
                if len(frames) > _MOST_PROCESSES:
                    frames.clear()
                frames[process] = _indent(text)
                yield number, process, None, text
            elif in_pytest_failure:
                if mark := _PYTEST_ERROR.match(text):
                    yield number, process, level, text[mark.end() :]
            elif _indent(text) <= frames.get(process, LONGEST_LINE) or _ends_a_traceback(text):
                # A pasted traceback may have lost its indentation.
                is_source = frames.pop(process, None) == 0 and not (_starts_an_error(text) or _ends_a_traceback(text))
                if not is_source and not _BACKTRACE.match(text):
                    yield number, process, None if is_shutdown else level, text


def messages(log: Log) -> Iterator[Message]:
    """An error comes once it has ended, which can be out of order."""
    unfinished: dict[str, Message] = {}
    for number, process, level, text in _without_source(log):
        error = unfinished.get(process)
        if error and level is not Level.WARNING:
            has_room = len(error.lines) < _LONGEST_MESSAGE and sum(map(len, error.lines)) < _MOST_CHARACTERS
            if level and has_room and not _starts_an_error(text):
                error.lines.append(text.strip())
                continue
            yield unfinished.pop(process)
        if level is Level.ERROR:
            if len(unfinished) > _MOST_PROCESSES:
                yield unfinished.pop(next(iter(unfinished)))
            unfinished[process] = Message(number, level, [text.strip()])
        elif level is Level.OTHER:
            if number <= _FRAGMENT or _TROUBLE.search(text.lower()):
                yield Message(number, Level.WARNING if _GOES_ON.search(text) else level, [text.strip()])
        elif level:
            yield Message(number, level, [text.strip()])
    yield from unfinished.values()
