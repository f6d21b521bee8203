"""Compiling torch takes longer than linking it. Environments that share a source file share its bytecode."""

import contextlib
import os
from pathlib import Path

from npucompat.environment import storage

_HAS_RUN = "npucompat-has-run"


def has_run(environment: Path) -> bool:
    return (environment / _HAS_RUN).exists()


def _link(source: Path, target: Path) -> list[Path]:
    others = []
    for parent, folders, names in os.walk(source):
        folders[:] = [name for name in folders if name != "include"]
        if not parent.endswith("__pycache__"):
            continue
        theirs = Path(parent)
        ours = target / theirs.relative_to(source)
        for name in (name for name in names if name.endswith(".pyc")):
            module = name.partition(".")[0] + ".py"
            with contextlib.suppress(OSError):
                if theirs.with_name(module).samefile(ours.with_name(module)):
                    ours.mkdir(exist_ok=True)
                    (ours / name).hardlink_to(theirs / name)
                else:
                    others.append(ours.with_name(module))
    return others


def borrow(environment: Path) -> list[Path]:
    """From the one that ran last, of the same torch if there is one.

    Returns the modules that were loaded there, but differ here.
    """
    torch = environment.name.partition("-")[0]
    for own in environment.glob("lib/*/site-packages"):
        inside = own.relative_to(environment)
        if others := [one for one in storage.environments() if has_run(one) and (one / inside).is_dir()]:
            nearest = max(others, key=lambda one: (one.name.partition("-")[0] == torch, storage.last_use(one)))
            return _link(nearest / inside, own)
    return []


def before_running(environment: Path) -> None:
    if not has_run(environment):
        borrow(environment)
        (environment / _HAS_RUN).touch()
