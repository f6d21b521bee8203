"""npucompat record: notes the operator calls that a program makes."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import msgspec

from npucompat import processes
from npucompat.errors import InputError
from npucompat.files import write_atomically
from npucompat.suite import workload
from npucompat.suite.workload.collect import collect


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("workload.json"), metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as: -- python train.py")


def _run_recorded(command: list[str], folder: str) -> int:
    hook = Path(workload.__file__).with_name("hook")
    path = os.pathsep.join(filter(None, [str(hook), os.environ.get("PYTHONPATH")]))
    try:
        process = processes.start(
            command, {**os.environ, "PYTHONPATH": path, "NPUCOMPAT_RECORD_TO": folder}, stdin=None
        )
    except OSError as error:
        raise InputError(f"Cannot start {command[0]!r}: {error.strerror}.") from None
    # Stopping a long program is the usual way to end a recording. The terminal sends Ctrl-C to the program as well.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    return int(process.wait())


def run(args: argparse.Namespace) -> int:
    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command:
        raise InputError("Name the program to record: npucompat record -o workload.json -- python train.py")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if args.output.is_dir() or not os.access(args.output.parent, os.W_OK):
        raise InputError(f"Cannot write {args.output}. Choose another file with -o.")
    with tempfile.TemporaryDirectory(prefix="npucompat-record-", ignore_cleanup_errors=True) as folder:
        code = _run_recorded(command, folder)
        content = collect(Path(folder))
    code = 128 - code if code < 0 else code
    if not content.calls:
        print(
            "npucompat: no operator call was seen, so nothing was written. Python's -E, -I and -S stop the recorder.",
            file=sys.stderr,
        )
        return code or 1
    write_atomically(args.output, msgspec.json.encode(content).replace(b'{"op":', b'\n{"op":') + b"\n")
    total, lost = sum(call.count for call in content.calls), sum(content.not_recorded.values())
    print(
        f"npucompat: {args.output} has {total} calls, {len(content.calls)} of them different; {lost} could not "
        "be recorded.",
        file=sys.stderr,
    )
    return code
