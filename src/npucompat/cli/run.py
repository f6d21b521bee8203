"""npucompat run: measures the current Python environment."""

import argparse

from npucompat.cli import options, setup
from npucompat.environment.launching.stack import current_combination
from npucompat.matrix.reader import read_optional_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_measuring(parser)
    parser.add_argument("--soc", help="the chip that a dry run simulates")
    parser.add_argument("--cann", help="the CANN version that a dry run simulates, or that must be active on an NPU")


def run(args: argparse.Namespace) -> int:
    matrix = read_optional_matrix(args.matrix)
    combination = current_combination(matrix.defaults, args.soc, args.cann)
    pipeline = setup.pipeline_from(args, matrix)
    result = pipeline.result(combination)
    setup.draw(pipeline, [result], "current")
    return 0 if result.complete else 1
