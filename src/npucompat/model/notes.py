"""A traced program leaves notes for npucompat. They are lines of JSON, which all its processes append to one file."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Each of these variables names a file of notes. `record` sets the first, and `exec` sets the second.
CALLS_VARIABLE, INCIDENTS_VARIABLE = "NPUCOMPAT_CALLS_TO", "NPUCOMPAT_INCIDENTS_TO"
# `check` also sets these: the file of its verdicts, and its `Judging` as JSON.
VERDICTS_VARIABLE, JUDGING_VARIABLE = "NPUCOMPAT_VERDICTS_TO", "NPUCOMPAT_JUDGING"
# This variable holds the `Settings` for a program under `exec`, as JSON.
SWITCHES_VARIABLE = "NPUCOMPAT_SWITCHES"
# This variable is set under --shapes-only. It holds the number of elements above which floats are not computed.
SHAPES_ONLY_VARIABLE = "NPUCOMPAT_EMULATOR_SHAPES_ONLY"
# This variable is set for a program in a dry run. It names the dtype in which large launches are computed.
PRECISION_VARIABLE = "NPUCOMPAT_EMULATOR_PRECISION"
# This variable names a module that the program must not find, since no Ascend host has it.
HIDDEN_VARIABLE = "NPUCOMPAT_HIDDEN_MODULE"
# This name stands for the whole program where no operator is at fault.
PROGRAM = "program"
# A recorded process also has a file of counts. It holds one of these states, and then two numbers for each call.
RUNNING, ENDED, FAILED = 1, 2, 3


class Notes:
    def __init__(self, file: Path) -> None:
        self.file = file
        # A process that loses a note deletes this file, which it can do even on a full disk.
        self._intact = file.with_name("intact")

    @classmethod
    def named_by(cls, variable: str) -> "Notes | None":
        """Returns None also if the file is gone: a daemon that the program started may outlive it."""
        file = Path(os.environ.get(variable, ""))
        return cls(file) if file.is_file() else None

    def begin(self, variable: str, variables: Mapping[str, str]) -> dict[str, str]:
        """Creates the files, and returns the variables with which every Python process starts the tracer."""
        self.file.touch()
        self._intact.touch()
        path = [str(Path(__file__).parents[1] / "tracer/startup"), variables.get("PYTHONPATH")]
        return {**variables, variable: str(self.file), "PYTHONPATH": os.pathsep.join(filter(None, path))}

    def counts_of(self, process: str) -> Path:
        return self.file.with_name(f"{process}.counts")

    def add(self, note: dict[str, Any]) -> None:
        # No file stays open, since the program may close descriptors and use their numbers again.
        try:
            with self.file.open("ab", buffering=0) as stream:
                stream.write(json.dumps(note).encode() + b"\n")
        except OSError:
            self.mark_incomplete()

    def mark_incomplete(self) -> None:
        with contextlib.suppress(OSError):
            self._intact.unlink()

    def read(self) -> tuple[list[dict[str, Any]], bool]:
        """Returns the notes, and whether they are complete. A process may have died within a line."""
        notes, lines = [], self.file.read_bytes().splitlines()
        for line in lines:
            with contextlib.suppress(ValueError):
                notes.append(json.loads(line))
        return notes, len(notes) == len(lines) and self._intact.exists()
