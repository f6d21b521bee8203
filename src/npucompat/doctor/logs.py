"""Cuts a program's output into messages, and leaves out its chatter and source code."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from npucompat.doctor import codes
from npucompat.doctor.glance import Glance, glance_at, tells_of_trouble
from npucompat.doctor.lines import LONGEST_LINE, restored
from npucompat.doctor.repeats import MOST_REMEMBERED, Block, Repeats, shape_of
from npucompat.doctor.shutdown import Shutdown

# A log is its UTF-8 text, in blocks of whole lines.
Log = Iterable[bytes]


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
_FRAGMENT, _LONGEST_MESSAGE = 200, 60
# These bound the memory that a log can take.
_MOST_CHARACTERS, _MOST_PROCESSES, _AT_EACH_END, _LONGEST_PUT_OFF = 30_000, 1000, 3000, 2000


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


class _Reader:
    """Reads the lines of a log in their order, since a line's meaning can depend on those above it."""

    def __init__(self) -> None:
        self.frames: dict[str, int] = {}
        self.in_pytest_failure, self.shutdown = False, Shutdown()
        self.last_trouble = self.last_heading = 0
        self.seen_shapes: set[int] = set()
        self.counts: Counter[Glance] = Counter()
        self.put_off: dict[Glance, deque[tuple[int, str]]] = {kind: deque(maxlen=_AT_EACH_END) for kind in Glance}

    def telling_lines(self, block: Block) -> Iterator[tuple[int, str]]:
        """Leaves out chatter and repeated lines. But near the start and below an error, all lines are read."""
        number = block.first_number
        for encoded, shape in zip(block.content.splitlines(True), shape_of(block.content).splitlines(), strict=True):
            raw = encoded.decode(errors="replace")
            if number <= self.last_trouble + _FRAGMENT:
                yield number, raw
            elif hash(shape) not in self.seen_shapes or (b"000000" in shape and any(codes.candidates(raw))):
                if self._is_due(number, raw):
                    yield number, raw
                if number > self.last_trouble + _FRAGMENT:
                    self.seen_shapes.add(hash(shape))
            number += raw[-1] == "\n"
        if len(self.seen_shapes) + len(self.frames) > MOST_REMEMBERED:
            self.seen_shapes, self.frames = set(), {}

    def _is_due(self, number: int, raw: str) -> bool:
        """Of thousands of warnings, or of unmarked lines, only the first and the last ones count."""
        kind = glance_at(raw)
        if kind is Glance.NOTHING:
            return False
        self.counts[kind] += 1
        if kind is Glance.ANYTHING or self.counts[kind] <= _AT_EACH_END or len(raw) > _LONGEST_PUT_OFF:
            return True
        self.put_off[kind].append((number, raw))
        return False

    def without_source(self, number: int, raw: str) -> Iterator[tuple[str, Level | None, str]]:
        """Yields a line's process, level and text. Frames stay, as chatter, since they end a message."""
        for process, logged_as, text in restored(raw):
            level = None if self.shutdown.explains(number, text) else _level(logged_as, text)
            heading, is_frame = _PYTEST_HEADING.match(text), _FRAME.match(text)
            if is_frame or level is Level.ERROR or self.shutdown.last_sign == number:
                self.last_trouble = number
            if heading or self.in_pytest_failure:
                self.last_trouble = self.last_heading = number
            if heading:
                self.in_pytest_failure = heading[1] == "_" or heading[2] in ("FAILURES", "ERRORS")
                yield process, None, text
            elif is_frame:
                self.frames[process] = _indent(text)
                yield process, None, text
            elif self.in_pytest_failure:
                if mark := _PYTEST_ERROR.match(text):
                    yield process, level, text[mark.end() :]
            elif _indent(text) <= self.frames.get(process, LONGEST_LINE) or _RAISED.match(text):
                # A pasted traceback may have lost its indentation.
                is_source = self.frames.pop(process, None) == 0 and not (_starts_an_error(text) or _RAISED.match(text))
                if not is_source and not _BACKTRACE.match(text):
                    yield process, level, text

    def was_in_a_section(self, block: Block) -> bool:
        """Tells whether the block lay in pytest's report or in a shutdown, where errors are read differently."""
        return max(self.last_heading, self.shutdown.last_sign_ever) >= block.first_number


# A line has its number, whether it is in a repeated block, and its process, level and text.
_Line = tuple[int, bool, str, Level | None, str]


def _lines(log: Log, reader: _Reader) -> Iterator[_Line]:
    repeats = Repeats()
    for block in repeats.worth_reading(log):
        for number, raw in reader.telling_lines(block):
            for process, level, text in reader.without_source(number, raw):
                yield number, block.is_repeat, process, level, text
        repeats.depends_on_place = reader.was_in_a_section(block)


def messages(log: Log) -> Iterator[Message]:
    """Yields an error once it has ended, and the last minor lines of a long log at its end."""
    yield from _grouped(_lines(log, reader := _Reader()))
    for number, raw in itertools.chain(*reader.put_off.values()):
        yield from _grouped((number, False, *line) for line in _Reader().without_source(number, raw))


def _grouped(lines: Iterable[_Line]) -> Iterator[Message]:
    unfinished: dict[str, Message] = {}
    # These processes' errors have only repeated lines so far. Such an error may be cut where a block was skipped.
    repeating: set[str] = set()

    def ended(process: str) -> list[Message]:
        error, is_new = unfinished.pop(process), process not in repeating
        repeating.discard(process)
        return [error] if is_new else []

    for number, is_repeat, process, level, text in lines:
        error = unfinished.get(process)
        if error and level is not Level.WARNING:
            has_room = len(error.lines) < _LONGEST_MESSAGE and sum(map(len, error.lines)) < _MOST_CHARACTERS
            if level and has_room and not _starts_an_error(text):
                error.lines.append(text.strip())
                if not is_repeat:
                    repeating.discard(process)
                continue
            yield from ended(process)
        if level is Level.ERROR:
            if len(unfinished) > _MOST_PROCESSES:
                yield from ended(next(iter(unfinished)))
            unfinished[process] = Message(number, level, [text.strip()])
            if is_repeat:
                repeating.add(process)
        elif is_repeat or (level is Level.OTHER and number > _FRAGMENT and not tells_of_trouble(text)):
            continue
        elif level is Level.OTHER and _GOES_ON.search(text):
            yield Message(number, Level.WARNING, [text.strip()])
        elif level:
            yield Message(number, level, [text.strip()])
    for process in list(unfinished):
        yield from ended(process)
