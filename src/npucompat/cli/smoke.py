"""npucompat smoke: proves the set-up of an Ascend host, and estimates how long a run takes."""

import argparse

from npucompat.cli import options, setup
from npucompat.environment.indexes.releases import published
from npucompat.environment.launching.stack import CURRENT
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import DeviceName


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="COMBINATION",
        help="an id, a torch_npu version, or `current`; default: those of matrix.toml, or `current` without one",
    )
    options.add_matrix(parser)
    options.add_selection(parser)
    options.add_licence(parser)
    options.add_workers(parser)
    parser.set_defaults(device=DeviceName.NPU, out=options.RESULTS, fresh=False, smoke_test=True)


def run(args: argparse.Namespace) -> int:
    matrix = read_optional_matrix(args.matrix, None if args.names else published)
    listed = [one for one in matrix.combinations if one.asked.torch_npu]
    chosen = []
    for name in map(str.strip, args.names):
        chosen += [one for one in listed if one.asked.torch_npu == name] or [setup.combination_named(name, matrix)]
    chosen = chosen or listed or [setup.combination_named(CURRENT, matrix)]
    pipeline = setup.pipeline_from(args, matrix)
    passed = [pipeline.smoke_test(combination) for combination in chosen]
    return 0 if all(passed) else 1
