"""`python -m npucompat.runner JOB.json`: measures the job, and writes what it found.

With a command after that, it becomes that command, on the job's device.
"""

import gc
import os
import sys
from pathlib import Path

import msgspec

from npucompat.devices.variables import variables_for
from npucompat.errors import InputError, SetupError
from npucompat.files import cache_folder
from npucompat.model.job import Job
from npucompat.model.notes import CALLS_VARIABLE, INCIDENTS_VARIABLE, VERDICTS_VARIABLE, Notes
from npucompat.runner.file_protection import protect_files
from npucompat.runner.launch import measure


def _become(command: list[str], variables: dict[str, str]) -> None:
    # This variable was set for this module alone.
    del variables["PYTHONSAFEPATH"]
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise InputError(f"Cannot start {command[0]!r}: {error.strerror}.") from None


def _own_folders() -> list[Path]:
    """Returns the folders of the notes, and an environment that npucompat has installed, which keeps its bytecode."""
    notes = filter(None, map(Notes.named_by, (CALLS_VARIABLE, INCIDENTS_VARIABLE, VERDICTS_VARIABLE)))
    is_installed = Path(sys.prefix).is_relative_to(cache_folder())
    return [*(one.file.parent for one in notes), *([Path(sys.prefix)] if is_installed else [])]


def main() -> int:
    try:
        job = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Job)
        if sys.argv[2:]:
            variables = variables_for(job, for_suite=False)
            if job.shapes_only:
                variables |= protect_files(Path(job.folder), _own_folders())
            _become(sys.argv[2:], variables)
        # Results hold no cycles.
        gc.disable()
        job.output.write_bytes(msgspec.json.encode(measure(job)))
    except (InputError, SetupError, OSError) as error:
        print(f"npucompat: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


raise SystemExit(main())
