"""npucompat exec: runs the user's own command in a combination."""

import argparse
import sys
from pathlib import Path

from msgspec.structs import replace

from npucompat.cli import options, setup
from npucompat.environment.python.requirements import read_requirements
from npucompat.errors import InputError
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import DeviceName
from npucompat.pipeline import Options, Pipeline
from npucompat.report.phrases import phrase
from npucompat.report.program import is_inconclusive, summary

# `check` gives the same code where it cannot tell.
_CANNOT_TELL = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s COMBINATION [OPTIONS] -- COMMAND"
    parser.add_argument("combination", metavar="COMBINATION", help="an id, a torch_npu version, or `current`")
    options.add_packages(parser)
    options.add_matrix(parser)
    options.add_device(parser)
    options.add_shapes_only(parser)


def run(args: argparse.Namespace) -> int:
    if not args.program:
        raise InputError("Name the command after --: npucompat exec 2.9.0 -- python infer.py")
    matrix = read_optional_matrix(args.matrix)
    combination = setup.combination_named(args.combination.strip(), matrix)
    if combination.current and (args.packages or args.requirements):
        raise InputError("The current environment is left untouched. Install these packages yourself, without --with.")
    chosen = Options(out=Path(), device=args.device, shapes_only=args.shapes_only)
    pipeline = Pipeline(setup.with_licence(matrix, args), chosen)
    requirements = read_requirements(args.packages, args.requirements)
    combination = pipeline.resolve(replace(combination, requirements=requirements))
    if args.shapes_only:
        combination.say(phrase("caveat", "shapes-only").en)
    ran = pipeline.run_command(combination, args.program)
    for recording in ran.recordings:
        # This module loads the catalogue and numpy, which would slow every other start.
        from npucompat.cli.record import save_handed_over

        save_handed_over(recording)
    text = summary(ran, is_dry=combination.device is DeviceName.DRY)
    print(file=sys.stderr)
    combination.say(f"exit code {ran.code} ({combination.device})\n{text}")
    return _CANNOT_TELL if not ran.code and is_inconclusive(ran.incidents) else ran.code
