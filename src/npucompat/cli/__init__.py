"""Runs the command line. A command's module has `configure(parser)` and `run(args)`, and loads only when used."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType

from npucompat.errors import InputError, SetupError

COMMANDS = {
    "init": "write a starter matrix.toml and noxfile.py, or a CI pipeline",
    "list": "show the combinations",
    "smoke": "prove the set-up of an Ascend host in about a minute, and estimate the time of a run",
    "matrix": "install and measure the combinations, then draw the grid",
    "run": "measure the current Python environment",
    "grid": "draw the grid from stored results",
    "show": "tell where one operator works, from stored results",
    "check": "tell whether an upgrade is safe",
    "advise": "name the newest torch_npu release with no regression against yours",
    "bisect": "find the torch_npu release in which an operator changed",
    "exec": "run your own command in a combination, on its CANN or on the emulator",
    "record": "note the operator calls that a program makes",
    "repro": "write a script that shows one case's fault",
    "doctor": "diagnose the current environment",
    "disk": "show or free the disk space in use",
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _with_editables_joined(arguments: list[str]) -> list[str]:
    """argparse would take the `-e` of `--with -e .` for an option."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if (before, word) not in (("--with", "-e"), ("--with", "--editable"))]


def _load(command: str) -> ModuleType:
    """Modules stay for good. Searching them for garbage, now and at the exit, would take a fifth of a short command."""
    gc.disable()
    try:
        return importlib.import_module(f"npucompat.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="npucompat", description="Which operators work on which torch / torch_npu / CANN combination."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = _load(name)
            module.configure(command)
            command.set_defaults(handler=module.run)
    # argparse would take the program's options for npucompat's.
    has_program = "--" in arguments and arguments[0] in ("exec", "check", "advise", "bisect", "init")
    end = arguments.index("--") if has_program else len(arguments)
    if end == len(arguments) - 1 and arguments[0] != "exec":
        raise InputError("Name the command after --, such as: -- python train.py")
    args = parser.parse_args(_with_editables_joined(arguments[:end]))
    args.program = getattr(args, "program", arguments[end + 1 :])
    return int(args.handler(args))


def report_error(error: Exception) -> int:
    """Prints an error that needs no traceback, and returns its exit code."""
    print(_CONTROL_CHARACTER.sub(" ", f"npucompat: {error}"), file=sys.stderr)
    return 1 if isinstance(error, SetupError) else 2


def _restart_in_utf8() -> None:
    """In an ASCII locale, Python can open no file with a Chinese name. Its UTF-8 mode can only be set at its start."""
    os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], {**os.environ, "PYTHONUTF8": "1"})


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and sys.getfilesystemencoding() == "ascii":
        _restart_in_utf8()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(sys.argv[1:] if argv is None else [*argv])
    except BrokenPipeError:
        # The reader has gone, as with `| head`; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, SetupError) as error:
        return report_error(error)
    except KeyboardInterrupt:
        print("npucompat: interrupted", file=sys.stderr)
        return 130
