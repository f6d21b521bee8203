"""npucompat show: tells of one operator across the stored results."""

import argparse
import shutil
from pathlib import Path

from npucompat.analysis.grid import Grid
from npucompat.analysis.search import index_of, operators_named, search_key
from npucompat.cli import options, stored
from npucompat.errors import InputError, suggestion
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.names import dtype_name
from npucompat.report import show
from npucompat.report.plain import SIZE_IN_A_LOG
from npucompat.report.repro.calls import other_names
from npucompat.results.parts import kernels_by_operator, open_results
from npucompat.results.sharing import CasePool

# A kernel such as aclnnCast serves hundreds.
_MOST_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operator", metavar="OPERATOR", help="such as gelu, F.gelu, aten::gelu, nn.GELU or aclnnGelu")
    parser.add_argument(
        "--dtype", action="append", default=[], type=options.checked(dtype_name), help="only this dtype (repeats)"
    )
    options.add_combinations(parser)
    parser.add_argument("--results", type=Path, default=options.RESULTS, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--matrix", type=Path, metavar="FILE", help="take notes from it; default: matrix.toml")


@options.without_gc()
def run(args: argparse.Namespace) -> int:
    files = stored.chosen(open_results([args.results], CasePool()), "", args.combination)
    kernels = kernels_by_operator(files)
    ops = operators_named(args.operator, index_of(dict.fromkeys(kernels, ()), {})[:1])
    ops = ops or operators_named(args.operator, index_of(kernels, other_names()))
    grid = Grid(stored.columns_with(files, ops), read_optional_matrix(args.matrix).notes)
    if not (ops := [op for op in grid.outcomes if op in ops]):
        hint = suggestion(search_key(args.operator), kernels)
        raise InputError(f"{args.operator!r} was not tested, so these results do not tell whether it works.{hint}")
    text = show.as_text(grid, ops[:_MOST_SHOWN], args.dtype, shutil.get_terminal_size(SIZE_IN_A_LOG).columns)
    others = f"That name also stands for: {', '.join(ops[_MOST_SHOWN:])}.\n" if ops[_MOST_SHOWN:] else ""
    options.emit(text + others, None)
    return 0
