"""What `check` learns of the user's program on one side. The tracer writes it as notes, and the host side reads it."""

import struct
from pathlib import Path

import msgspec
from msgspec import Struct

from npucompat.model.facts import Status, Text
from npucompat.model.notes import Notes
from npucompat.model.records import CaseResult, Loaded


class Gap(Text):
    """Tells why the values of a call were not judged."""

    NONE = ""
    RANDOM = "random"
    SHAPES_ONLY = "shapes-only"
    COLLECTIVE = "collective"
    NO_REFERENCE = "no-reference"
    ARGUMENT = "argument"
    TOO_LARGE = "too-large"
    TOO_MANY = "too-many"
    CAPTURED = "captured"
    COMPILED = "compiled"
    GRADIENT = "gradient"
    UNSEEN = "unseen"


class _Note(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    def note(self, notes: Notes) -> None:
        notes.add(msgspec.to_builtins(self))


class JudgedCall(_Note, frozen=True, kw_only=True):
    """One distinct call of one source line, forward or backward. It holds no value of a tensor."""

    # Its id ends with the user's source line, so the calls of one operator on one line have the same.
    result: CaseResult
    # This tells those calls apart. It is the same on both sides.
    key: str = ""
    # This is the same for equal calls of different lines.
    signature: str = ""
    # These are source lines, as in `Incident.places`.
    places: tuple[str, ...] = ()
    # This names the dtype and shape of each tensor argument.
    operands: str = ""
    gap: Gap = Gap.NONE
    # These hash the contents of its inputs and of its results. They are empty where those were not read.
    inputs: str = ""
    outputs: str = ""
    output_dtypes: tuple[str, ...] = ()
    requires_grad: bool = False
    # It is no call in place, yet its result shares memory with an input.
    is_alias: bool = False
    # The first result has this NPU format.
    npu_format: int | None = None


class Overwritten(_Note, frozen=True, kw_only=True):
    """The program has written to memory that the call with this key left shared."""

    key: str


class Uncaught(_Note, frozen=True, kw_only=True):
    """An exception has ended a process."""

    detail: str
    places: tuple[str, ...] = ()


class EndedTest(_Note, frozen=True, kw_only=True):
    """One of pytest's tests has passed or failed. A skipped one is absent."""

    name: str
    status: Status
    detail: str = ""
    places: tuple[str, ...] = ()


class Opened(_Note, frozen=True, kw_only=True):
    """A process has made its first call on the device."""

    loaded: Loaded


class Modules(_Note, frozen=True, kw_only=True):
    """A process has imported these installed modules, so they need not be tried again."""

    names: list[str]


class CallUnderWay(Struct, frozen=True):
    """A process keeps this in a mapped file while a call runs, since it can write no note once it has crashed."""

    op: str
    places: tuple[str, ...]
    # The call had not begun or had returned, and the judge was at work.
    is_judging: bool = False


# Such a file begins with the seconds that judging has taken, and the length of the JSON that follows.
PROGRESS_HEADER, PROGRESS_SUFFIX = struct.Struct("dq"), ".progress"


class Verdicts(Struct, frozen=True, kw_only=True):
    """Holds the notes of all processes, each list in the order in which they were made."""

    loaded: Loaded | None = None
    calls: list[JudgedCall] = []
    overwritten: frozenset[str] = frozenset()
    uncaught: list[Uncaught] = []
    tests: list[EndedTest] = []
    modules: frozenset[str] = frozenset()
    # A process ended in the middle of each of these.
    interrupted: list[CallUnderWay] = []
    # This is the longest time that judging took in any process.
    seconds: float = 0.0


def _progress(file: Path) -> tuple[float, CallUnderWay | None]:
    content = file.read_bytes().ljust(PROGRESS_HEADER.size, b"\0")
    seconds, length = PROGRESS_HEADER.unpack_from(content)
    try:
        return seconds, msgspec.json.decode(content[PROGRESS_HEADER.size :][:length], type=CallUnderWay)
    except msgspec.DecodeError:
        return seconds, None


def read_verdicts(notes: Notes) -> tuple[Verdicts, bool]:
    """Also returns whether the notes are complete."""
    lines, is_complete = notes.read()
    found = msgspec.convert(lines, list[JudgedCall | Overwritten | Uncaught | EndedTest | Opened | Modules])
    progress = [_progress(file) for file in sorted(notes.file.parent.glob(f"*{PROGRESS_SUFFIX}"))]
    verdicts = Verdicts(
        loaded=next((note.loaded for note in found if isinstance(note, Opened)), None),
        calls=[note for note in found if isinstance(note, JudgedCall)],
        overwritten=frozenset(note.key for note in found if isinstance(note, Overwritten)),
        uncaught=[note for note in found if isinstance(note, Uncaught)],
        tests=[note for note in found if isinstance(note, EndedTest)],
        modules=frozenset(name for note in found if isinstance(note, Modules) for name in note.names),
        interrupted=[call for _, call in progress if call],
        seconds=max((seconds for seconds, _ in progress), default=0.0),
    )
    return verdicts, is_complete


def line_of(places: tuple[str, ...]) -> str:
    """Returns the user's "file:number", without the line's text."""
    return places[0].partition(": ")[0] if places else "unknown-line"


def identity_of(places: tuple[str, ...]) -> tuple[str, ...]:
    """Names source lines alike on both sides. Another version of a library has the same text under another number."""
    return line_of(places), *(place.partition(": ")[2] for place in places)
