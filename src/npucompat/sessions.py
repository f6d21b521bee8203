"""Defines the nox sessions. `matrix` queues one `measure` session for each combination, and then `grid`."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import nox

from npucompat import cli
from npucompat.cli import matrix as matrix_command
from npucompat.cli.matrix import MatrixRun
from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError, SetupError
from npucompat.matrix.reader import DEFAULT_PATH, read_matrix

# nox imports the noxfile from within its folder.
_BESIDE_NOXFILE = DEFAULT_PATH.absolute()


@contextlib.contextmanager
def _as_the_user_called(session: nox.Session) -> Iterator[None]:
    """Paths count from where nox was started, and bad input ends it with an exit code and no traceback."""
    os.chdir(session.invoked_from)
    try:
        yield
    except (InputError, OSError, SetupError) as error:
        raise SystemExit(cli.report_error(error)) from None


def _matrix_file(started_in: Path, given: Path | None) -> Path:
    path = started_in / (given or DEFAULT_PATH)
    return _BESIDE_NOXFILE if not given and not path.is_file() and _BESIDE_NOXFILE.is_file() else path


@functools.cache
def _matrix_run(*arguments: str) -> MatrixRun:
    """Returns the run that the sessions of one call of nox share."""
    parser = argparse.ArgumentParser(prog="nox -s matrix --")
    matrix_command.configure(parser)
    args = parser.parse_intermixed_args(arguments)
    args.matrix = _matrix_file(Path(), args.matrix)
    return MatrixRun(args)


def _ids() -> list[str]:
    """nox needs the sessions' names before any of them runs. `matrix` reports what is wrong with the file."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--matrix", type=Path)
    try:
        given = parser.parse_known_args(sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else [])[0].matrix
        path = _matrix_file(Path(os.environ.get("PWD", "")), given)
        found = read_matrix(path)
        # Every call of nox comes here. `check` needs no names, and `nox -l` makes do with the remembered releases.
        is_listing = {"-l", "--list", "--list-sessions"} & {*sys.argv} and all(one.releases for one in found.ranges)
        if found.ranges and not is_listing and "check" not in sys.argv:
            found = read_matrix(path, published)
        return [combination.id for combination in found.combinations]
    except (argparse.ArgumentError, InputError, OSError, SetupError):
        return []


_IDS = _ids()


@nox.session(python=False)
def matrix(session: nox.Session) -> None:
    """Install and measure the combinations of matrix.toml, then draw the grid."""
    with _as_the_user_called(session):
        matrix_run = _matrix_run(*session.posargs)
        matrix_run.in_full = True
        # A parallel nox cannot queue sessions, and without a true $PWD they may have been named from another matrix.
        if session.parallel or any(combination.id not in _IDS for combination in matrix_run.chosen):
            for combination in matrix_run.chosen:
                matrix_run.measure(combination)
            grid.func(session)
            return
    for combination in matrix_run.chosen:
        session.notify(f"measure({combination.id})")
    session.notify("grid")


@nox.session(python=False, default=False)
@nox.parametrize("name", _IDS, ids=_IDS)
def measure(session: nox.Session, name: str = "") -> None:
    """Install and measure one combination."""
    with _as_the_user_called(session):
        matrix_run = _matrix_run(*session.posargs)
        combination = matrix_run.matrix.named(name)[0]
        run = matrix_run.measure(combination)
    if not run.complete:
        # A failed session would, under -x, cost the other columns and the grid, which sets the exit code anyway.
        (session.skip if matrix_run.in_full else session.error)("not-run")


@nox.session(python=False, default=False)
def grid(session: nox.Session) -> None:
    """Draw the grid at the end of `matrix`."""
    with _as_the_user_called(session):
        whole = _matrix_run(*session.posargs).draw()
    if not whole:
        session.error("Not everything was measured.")


@nox.session(python=False, default=False)
def check(session: nox.Session) -> None:
    """Tell whether an upgrade is safe: nox -s check -- OLD NEW"""
    with _as_the_user_called(session):
        code = cli.main(["check", *session.posargs])
    # nox itself knows only the exit codes 0 and 1.
    if code:
        raise SystemExit(code)
