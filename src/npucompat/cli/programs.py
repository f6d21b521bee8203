"""Holds what `check`, `advise` and `bisect` share when they are given a command of the user's."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from npucompat.analysis.program.findings import Side
from npucompat.cli import options, setup
from npucompat.environment.python.requirements import read_requirements
from npucompat.errors import InputError
from npucompat.matrix.model import Combination, Matrix
from npucompat.model.privacy import for_publishing
from npucompat.pipeline import Options
from npucompat.program_pipeline import ProgramPipeline


class Program:
    """Runs the user's command in any combination."""

    def __init__(self, args: argparse.Namespace, matrix: Matrix) -> None:
        if args.op or args.dtype or args.workload:
            raise InputError(
                "A command is checked as a whole. Leave out --op, --own, --dtype and --workload, or the command."
            )
        self._args = args
        self._requirements = read_requirements(args.packages, args.requirements)
        self._first: Side | None = None
        wanted = Options(out=Path(), device=args.device, shapes_only=args.shapes_only)
        self._pipeline = ProgramPipeline(setup.with_licence(matrix, args), wanted)

    def side(self, combination: Combination) -> Side:
        """Runs the command once. The running environment is left untouched, and so gets no packages."""
        combination = replace(combination, requirements=self._requirements)
        side = self._pipeline.check_command(combination, self._args.program, self._first)
        self._first = self._first or side
        return side


def configure(parser: argparse.ArgumentParser, before_options: str) -> None:
    parser.usage = f"%(prog)s {before_options} [OPTIONS] [-- COMMAND]"
    parser.epilog = "With -- COMMAND, your own program takes the place of the suite. It runs once for each side."
    options.add_packages(parser)
    options.add_shapes_only(parser)


def named_in(args: argparse.Namespace, matrix: Matrix) -> Program | None:
    if not args.program and (args.packages or args.requirements or args.shapes_only):
        raise InputError(
            "--with, --with-requirements and --shapes-only need a command: "
            f"npucompat {args.command} ... -- python train.py"
        )
    return Program(args, matrix) if args.program else None


def as_words(args: argparse.Namespace) -> list[str]:
    """Returns these options for a command line in a report. The command itself may hold a prompt or a secret."""
    words = [word for package in args.packages for word in ("--with", for_publishing(package))]
    words += [word for file in args.requirements for word in ("--with-requirements", for_publishing(str(file)))]
    return [*words, *["--shapes-only"] * args.shapes_only, "--", "COMMAND"] if args.program else []
