"""Cuts a program's output into messages, and leaves out its chatter and source code."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from npucompat.doctor import codes
from npucompat.doctor.lines import LONGEST_LINE, restored
from npucompat.doctor.shutdown import Shutdown

# A log is its lines with their numbers.
Log = Iterable[tuple[int, str]]


class Level(Enum):
    # The line is an exception, or part of CANN's own report.
    ERROR = auto()
    # The line is marked as an error and says no more, like "the engine failed to start".
    NOTICE = auto()
    WARNING = auto()
    OTHER = auto()


class Message(NamedTuple):
    number: int
    level: Level
    lines: list[str]


_FRAME = re.compile(r'\s*(?:File "[^"]*", line \d|File \S+:\d+, in )')
# Under FAILURES, pytest shows source code, and marks the error's lines with an E.
_PYTEST_HEADING = re.compile(r"([_=-])\1{2,200} (.*) \1{3,200}$")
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
# Such a line cannot be source code, however it is indented.
_RAISED = re.compile(r"\s*(?:[\w.]+(?:Error|Exception): |\[ERROR\] |E[A-Z\d]\d{4}[:\[ ])")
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
# A program reports these failures and goes on, whatever level it gives them.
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
_MOST_CHARACTERS, _MOST_PROCESSES, _MOST_REMEMBERED = 30_000, 1000, 100_000
# Request ids are hexadecimal.
_TO_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)


def is_report(text: str) -> bool:
    return bool(_REPORT.search(text) or any(codes.printed(text)))


def _level(logged_as: str, text: str) -> Level | None:
    """Returns None for a program's ordinary chatter."""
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


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _without_source(log: Log) -> Iterator[tuple[int, str, Level | None, str]]:
    """Yields each line's number, process, level and text. Frames stay, as chatter, since they end a message."""
    frames: dict[str, int] = {}
    in_pytest_failure, shutdown = False, Shutdown()
    # Most lines of a long log differ from an earlier one only in their digits, and are skipped. But near the start and
    # below an error, a line's meaning depends on the lines above it, so all lines are read there.
    seen_shapes: set[int] = set()
    last_trouble = 0
    for number, raw in log:
        shape = raw.encode(errors="replace").translate(_TO_ZEROS)
        may_have_code = b"000000" in shape and codes.NUMBER.search(raw)
        if number > last_trouble + _FRAGMENT and hash(shape) in seen_shapes and not may_have_code:
            continue
        for process, logged_as, text in restored(raw):
            level = None if shutdown.explains(number, text) else _level(logged_as, text)
            heading, is_frame = _PYTEST_HEADING.match(text), _FRAME.match(text)
            if heading or is_frame or in_pytest_failure or level is Level.ERROR or shutdown.last_sign == number:
                last_trouble = number
            if heading:
                in_pytest_failure = heading[1] == "_" or heading[2] in ("FAILURES", "ERRORS")
                yield number, process, None, text
            elif is_frame:
                frames[process] = _indent(text)
                yield number, process, None, text
            elif in_pytest_failure:
                if mark := _PYTEST_ERROR.match(text):
                    yield number, process, level, text[mark.end() :]
            elif _indent(text) <= frames.get(process, LONGEST_LINE) or _RAISED.match(text):
                # A pasted traceback may have lost its indentation.
                is_source = frames.pop(process, None) == 0 and not (_starts_an_error(text) or _RAISED.match(text))
                if not is_source and not _BACKTRACE.match(text):
                    yield number, process, level, text
        if number > last_trouble + _FRAGMENT:
            seen_shapes.add(hash(shape))
        if len(seen_shapes) + len(frames) > _MOST_REMEMBERED:
            seen_shapes, frames = set(), {}


def messages(log: Log) -> Iterator[Message]:
    """Yields an error once it has ended, so the errors of several processes can come out of order."""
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
        elif level is Level.OTHER and number > _FRAGMENT and not _TROUBLE.search(text.lower()):
            continue
        elif level is Level.OTHER and _GOES_ON.search(text):
            yield Message(number, Level.WARNING, [text.strip()])
        elif level:
            yield Message(number, level, [text.strip()])
    yield from unfinished.values()
