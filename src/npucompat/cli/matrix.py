"""npucompat matrix: installs and measures the combinations, then draws the grid."""

import argparse

from packaging.version import Version

from npucompat.cli import options, setup
from npucompat.environment.indexes.releases import published
from npucompat.matrix.model import Combination
from npucompat.matrix.reader import read_matrix
from npucompat.model.records import Run
from npucompat.results.sharing import CasePool


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these combinations: ids or torch_npu versions")
    options.add_measuring(parser)


class MatrixRun:
    """Measures the matrix once. Under nox, each step is a session."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.matrix = read_matrix(args.matrix, published)
        named = {entry.id for name in args.ids for entry in self.matrix.named(name)}
        chosen = (entry for entry in self.matrix.combinations if entry.id in named or not named)
        # They are measured in this order, so that each torch is downloaded once.
        self.chosen = sorted(chosen, key=lambda entry: (Version(entry.asked.torch), entry.asked.python))
        self.pipeline = setup.pipeline_from(args, self.matrix)
        self.runs: dict[str, Run] = {}
        self.pool = CasePool()
        # This is false if a nox session measures one combination alone.
        self.in_full = False

    def measure(self, combination: Combination) -> Run:
        following = self.chosen[self.chosen.index(combination) + 1 :] if self.in_full else []
        run = self.pipeline.result(combination, following)
        self.runs[combination.id] = self.pool.slimmed(run)
        return self.runs[combination.id]

    def draw(self) -> bool:
        """Returns whether everything asked for was measured. The other combinations keep their stored columns."""
        others = (entry for entry in self.matrix.combinations if entry not in self.chosen)
        stored = [self.pool.slimmed(run) for entry in others for run in self.pipeline.store_of(entry).stored()]
        setup.draw(self.pipeline, [*self.runs.values(), *stored])
        return all(entry.id in self.runs and self.runs[entry.id].complete for entry in self.chosen)


def run(args: argparse.Namespace) -> int:
    matrix_run = MatrixRun(args)
    matrix_run.in_full = True
    for combination in matrix_run.chosen:
        matrix_run.measure(combination)
    return 0 if matrix_run.draw() else 1
