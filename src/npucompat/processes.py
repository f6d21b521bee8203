"""Starts child processes that never outlive their parent, however it ends."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npucompat.errors import InputError

_PR_SET_PDEATHSIG = 1
_STOPS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_prctl = ctypes.CDLL(None).prctl


def die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    # The parent may have died before the request was made.
    if os.getppid() != parent:
        os._exit(1)


def start(command: Sequence[object], env: Mapping[str, str] | None = None, **options: Any) -> subprocess.Popen[Any]:
    parent = os.getpid()
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen([str(word) for word in command], env=env, preexec_fn=lambda: die_with(parent), **options)


def run(
    command: Sequence[object], env: Mapping[str, str] | None = None, timeout: float | None = None
) -> tuple[int, str]:
    """Returns the exit code, and everything that the command printed."""
    with start(command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace") as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return process.returncode, output


def run_in_foreground(command: Sequence[object], env: Mapping[str, str], **streams: Any) -> tuple[int, bool]:
    """Returns the exit code as a shell gives it, and whether the program was stopped from outside."""
    try:
        process = start(command, env, **{"stdin": None, **streams})
    except OSError as error:
        raise InputError(f"Cannot start {command[0]!r}: {error.strerror}.") from None
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        # The terminal sends its keys' signals to the program as well.
        if number in (signal.SIGTERM, signal.SIGHUP):
            process.send_signal(number)

    for number in _STOPS:
        # What nohup ignores stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    code = int(process.wait())
    return 128 - code if code < 0 else code, bool(stops)


@contextlib.contextmanager
def restoring_signals() -> Iterator[None]:
    """`run_in_foreground` leaves its handlers in place. With this, the work after it can be interrupted again."""
    handlers = {number: signal.getsignal(number) for number in _STOPS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def ending(code: int) -> str:
    """Tells in words how a process ended."""
    names = {-int(number): number.name for number in signal.Signals}
    return f"killed by {names[code]}" if code in names else f"exit code {code}"


def last_lines(output: str, most: int) -> str:
    """Cuts the output between words, because half of a secret would no longer be recognised."""
    return (output if len(output) <= most else re.sub(r"^\S*", "", output[-most:])).strip()
