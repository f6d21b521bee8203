"""The raw outcome of OpInfo's samples, as a file with one trial in each line."""

from pathlib import Path

import msgspec

from npucompat.model.facts import Check, Status, Text


class Direction(Text):
    FORWARD = "forward"
    BACKWARD = "backward"
    # The sample is one of OpInfo's error inputs.
    INVALID = "invalid"


class Trial(msgspec.Struct, frozen=True, omit_defaults=True):
    """Holds the verdict on one sample in one direction. Its status and check mean what those of a case do."""

    name: str
    variant: str
    dtype: str
    direction: Direction
    number: int
    status: Status = Status.NOT_RUN
    check: Check = Check.NONE
    detail: str = ""
    # Only a trial that disagrees with the CPU has these.
    call: str = ""
    kernels: tuple[str, ...] = ()

    @property
    def entry(self):
        return f"{self.name}.{self.variant}" if self.variant else self.name


def append(path: Path, trial: Trial):
    with path.open("ab") as file:
        file.write(msgspec.json.encode(trial) + b"\n")


def read(path: Path):
    return msgspec.json.Decoder(Trial).decode_lines(path.read_bytes())
