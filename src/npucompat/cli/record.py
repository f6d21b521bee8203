"""npucompat record: notes the operator calls that a program makes."""

import argparse
import contextlib
import itertools
import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import msgspec

from npucompat import processes
from npucompat.errors import InputError
from npucompat.files import copy_access, write_atomically
from npucompat.model.notes import CALLS_VARIABLE, SHAPES_ONLY_VARIABLE, Notes
from npucompat.model.shapes_only import Recording
from npucompat.workload.collect import collect
from npucompat.workload.loading import MAX_BYTES

# A file beside the notes tells by its name how the program ended, since a file can be renamed even on a full disk.
_STOPPED, _EXITED = "stopped", "exit-code-"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("workload.json"), metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument(
        "--from-notes", type=Path, metavar="FOLDER", help="run nothing, and finish a recording that was cut short"
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as: -- python train.py")


def _say(message: str) -> None:
    # The terminal may be gone, and what is left in sys.stderr's buffer would change the exit code.
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"npucompat: {message}\n"))


def _is_vacant(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def _is_recording(path: Path) -> bool:
    try:
        document = path.is_file() and path.stat().st_size <= MAX_BYTES and json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(document, dict) and "workload_format" in document


def _write_beside(path: Path, word: str, content: bytes) -> Path:
    """Writes a file whose name nothing has yet, and which is as private as `path`."""
    for number in itertools.count(1):
        beside = path.with_name(f"{path.stem}.{word}{f'-{number}' if number > 1 else ''}{path.suffix}")
        with contextlib.suppress(FileExistsError):
            beside.touch(exist_ok=False)
            break
    try:
        copy_access(path, beside)
        write_atomically(beside, content)
    except OSError:
        beside.unlink()
        raise
    return beside


def _save(recording: bytes, output: Path, code: int | None) -> Path:
    """Returns where the recording went. Only a program that ran to its end discards an earlier recording."""
    if not _is_vacant(output):
        if code or not _is_recording(output):
            _say(f"{output} was left as it is.")
            return _write_beside(output, "partial" if code else "new", recording)
        if code is None:
            _say(f"the recording before this one is kept as {_write_beside(output, 'previous', output.read_bytes())}.")
    write_atomically(output, recording)
    return output


def _run_program(program: list[str], notes: Notes) -> int:
    variables = notes.begin(CALLS_VARIABLE, os.environ)
    (ending := notes.file.with_name(_STOPPED)).touch()
    code, stopped = processes.run_in_foreground(program, variables)
    # The program may have emptied the folder for temporary files.
    if not stopped and ending.exists():
        ending.rename(ending.with_name(f"{_EXITED}{code}"))
    return code


def _write_workload(notes: Notes, output: Path) -> bool:
    """Returns whether the notes held any call."""
    code, failure = None, "it was stopped before its end"
    for ending in notes.file.parent.glob(f"{_EXITED}*"):
        code = int(ending.name.removeprefix(_EXITED))
        failure = f"it failed with exit code {code}, so the recording may be partial" if code else ""
    content = collect(notes, failure)
    if content.not_recorded:
        reasons = "".join(f"\n  {reason} ({count})" for reason, count in content.not_recorded.items())
        _say(f"these are not in the recording, and `check` cannot tell until you accept them:{reasons}")
    if not content.calls:
        _say("no operator call was recorded, so nothing was written. Python's -E, -I and -S stop the recorder.")
        return False
    recording = msgspec.json.encode(content).replace(b'{"op":', b'\n{"op":') + b"\n"
    calls = f"{sum(call.count for call in content.calls)} calls, {len(content.calls)} of them different"
    if SHAPES_ONLY_VARIABLE in os.environ:
        Recording(os.fsencode(output.absolute()), recording, code).hand_over()
        _say(f"recorded {calls}. Under --shapes-only no value was checked, and the ranges of floats are made up.")
    else:
        _say(f"{_save(recording, output, code)} has {calls}.")
    return True


def save_handed_over(recording: Recording) -> None:
    _say(f"the recording is in {_save(recording.workload, Path(os.fsdecode(recording.output)), recording.code)}.")


def run(args: argparse.Namespace) -> int:
    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if bool(program) == bool(args.from_notes):
        raise InputError("Name the program to record, or else --from-notes: npucompat record -- python train.py")
    if program and not shutil.which(program[0]):
        raise InputError(f"Cannot start {program[0]!r}: there is no such program.")
    output = Path(os.path.realpath(args.output)) if args.output.is_symlink() else args.output
    if not (_is_vacant(output) or _is_recording(output)):
        raise InputError(f"{args.output} is there already, and is no recording. Choose another file with -o.")
    # Under --shapes-only, the npucompat outside writes the file.
    if SHAPES_ONLY_VARIABLE not in os.environ:
        output.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(output.parent, os.W_OK):
            raise InputError(f"Cannot write {args.output}. Choose another file with -o.")
    # The folder outlives this process unless the workload has been written.
    folder = args.from_notes or Path(tempfile.mkdtemp(prefix="npucompat-record-")).absolute()
    notes, code = Notes(folder / "calls.jsonl"), 0
    rescue = shlex.join(["npucompat", "record", "--from-notes", str(folder), "-o", str(output)])
    if program:
        _say(f"recording. If npucompat is killed, this saves what was recorded: {rescue}")
        code = _run_program(program, notes)
    if not notes.file.is_file():
        raise InputError(f"{folder} holds no notes of `npucompat record`.")
    try:
        is_written = _write_workload(notes, output)
    except OSError as error:
        _say(f"{error}. The recording is kept in {folder}. Make room or choose another file, and run: {rescue}")
        return code or 2
    if program:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        _say(f"you can now delete {folder}. It holds values of the program's data, so do not share it.")
    return code if is_written else code or 1
