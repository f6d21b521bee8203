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
from npucompat.workload import with_hook
from npucompat.workload.collect import collect
from npucompat.workload.hook.npucompat_notes import INTACT, VARIABLE
from npucompat.workload.loading import MAX_BYTES

# A file among the notes tells by its name how the program ended, since a file can be renamed even on a full disk.
_STOPPED, _EXITED = "ending-stopped", "ending-exit-"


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
    """Under a name that nothing has yet, and as private as `path`."""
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


def _keep(recording: bytes, output: Path, code: int, stopped: bool) -> tuple[Path, str]:
    """Where the recording went, and a remark. Only a program that ran to its end discards an earlier recording."""
    failed = bool(code) and not stopped
    remark = f" The program failed with exit code {code}, so the recording may be partial." if failed else ""
    if not _is_vacant(output):
        if failed or not _is_recording(output):
            beside = _write_beside(output, "partial" if failed else "new", recording)
            return beside, f"{remark} {output} was left as it is."
        if stopped:
            previous = _write_beside(output, "previous", output.read_bytes())
            remark = f" The program was stopped, so the recording before this one is kept as {previous}."
    write_atomically(output, recording)
    return output, remark


def _checked_output(named: Path) -> Path:
    output = Path(os.path.realpath(named)) if named.is_symlink() else named
    if not (_is_vacant(output) or _is_recording(output)):
        raise InputError(f"{named} is there already, and is no recording. Choose another file with -o.")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise InputError(f"Cannot write {named}. Choose another file with -o.")
    return output


def _command_to_finish(notes: Path, output: Path) -> str:
    return shlex.join(["npucompat", "record", "--from-notes", str(notes), "-o", str(output)])


def _run_program(program: list[str], output: Path) -> tuple[Path, int]:
    """Returns the folder of notes, which outlives this process, and the program's exit code."""
    notes = Path(tempfile.mkdtemp(prefix="npucompat-record-")).absolute()
    (notes / INTACT).touch()
    (notes / _STOPPED).touch()
    _say(f"recording. If npucompat is killed, this saves what was recorded: {_command_to_finish(notes, output)}")
    try:
        code, stopped = processes.run_in_foreground(program, with_hook(os.environ) | {VARIABLE: str(notes)})
    except InputError:
        shutil.rmtree(notes)
        raise
    if not stopped:
        # The program may have emptied the folder for temporary files.
        with contextlib.suppress(OSError):
            (notes / _STOPPED).rename(notes / f"{_EXITED}{code}")
    return notes, code


def _write_workload(notes: Path, output: Path) -> bool:
    """Returns whether the notes held any call."""
    codes = [int(file.name.removeprefix(_EXITED)) for file in notes.glob(f"{_EXITED}*")]
    code, stopped = sum(codes), not codes
    failure = f"it failed with exit code {code}" if code else ""
    content = collect(notes, "it was stopped before its end" if stopped else failure)
    reasons = "".join(f"\n  {reason} ({count})" for reason, count in content.not_recorded.items())
    missing = f"\nThese are not in the recording, and `check` cannot tell until you accept them:{reasons}"
    if not content.calls:
        _say(
            f"no call could be recorded, so nothing was written.{reasons}"
            if reasons
            else "no operator call was seen, so nothing was written. Python's -E, -I and -S stop the recorder."
        )
        return False
    path, remark = _keep(msgspec.json.encode(content).replace(b'{"op":', b'\n{"op":') + b"\n", output, code, stopped)
    total = sum(call.count for call in content.calls)
    _say(f"{path} has {total} calls, {len(content.calls)} of them different.{remark}{missing if reasons else ''}")
    return True


def run(args: argparse.Namespace) -> int:
    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if program and args.from_notes:
        raise InputError("--from-notes runs no program. Leave out either of the two.")
    if not program and not args.from_notes:
        raise InputError("Name the program to record: npucompat record -o workload.json -- python train.py")
    if args.from_notes and not any(args.from_notes.glob("ending-*")):
        raise InputError(f"{args.from_notes} is not a folder of notes that `npucompat record` left.")
    output = _checked_output(args.output)
    notes, code = (args.from_notes, 0) if args.from_notes else _run_program(program, output)
    try:
        written = _write_workload(notes, output)
    except OSError as error:
        _say(
            f"cannot write {output}: {error.strerror}. The recording is kept in {notes}. "
            f"Make room or choose another file, and run: {_command_to_finish(notes, output)}"
        )
        return code or 2
    if args.from_notes:
        _say(f"you can now delete {notes}. It may hold values of the program's data, so do not share it.")
    else:
        shutil.rmtree(notes, ignore_errors=True)
    return code if written else code or 1
