"""npucompat show: tells of one operator across the stored results."""

import argparse
import shutil
from pathlib import Path

from npucompat.analysis.grid import Grid
from npucompat.analysis.search.dtypes import without_dtype
from npucompat.analysis.search.index import Index
from npucompat.analysis.search.lookup import Named, look_up
from npucompat.analysis.search.patterns import LIMITS
from npucompat.cli import options, stored
from npucompat.errors import InputError
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.names import dtype_name
from npucompat.report import show
from npucompat.report.plain import SIZE_IN_A_LOG
from npucompat.results.parts import kernels_by_operator, open_results
from npucompat.results.sharing import CasePool

# A kernel such as aclnnCast serves hundreds.
_MOST_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operator", metavar="OPERATOR", help="such as F.gelu, aclnnGelu, a list, or a line of code")
    parser.add_argument(
        "--dtype", action="append", default=[], type=options.checked(dtype_name), help="only this dtype (repeats)"
    )
    parser.add_argument("--all", action="store_true", help="also tell of rare cases and invalid calls")
    options.add_combinations(parser)
    parser.add_argument("--results", type=Path, default=options.RESULTS, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--matrix", type=Path, metavar="FILE", help="take notes from it; default: matrix.toml")


def _not_shown(named: Named) -> str:
    others = ", ".join(named.ops[_MOST_SHOWN:])
    return others and f"{named.typed!r} also stands for: {others}.\n"


def _not_tested(named: Named) -> str:
    hint = f" Did you mean {' or '.join(map(repr, named.near[:2]))}?" if named.near else ""
    return f"{named.typed[:80]!r} was not tested, so these results do not tell whether it works.{hint}"


@options.without_gc()
def run(args: argparse.Namespace) -> int:
    if len(args.operator) > (most := LIMITS["characters"]):
        raise InputError(f"show takes at most {most:,} characters. Pass only the names, or the line with the error.")
    files = stored.chosen(open_results([args.results], CasePool()), "", args.combination)
    query, typed_dtype = without_dtype(args.operator)
    dtypes = list(dict.fromkeys(filter(None, [*args.dtype, typed_dtype])))
    names = look_up(query, Index(kernels_by_operator(files)))
    if ops := list(dict.fromkeys(op for named in names for op in named.ops[:_MOST_SHOWN])):
        grid = Grid(stored.columns_with(files, ops), read_optional_matrix(args.matrix).notes)
        # The columns may lack an operator that only a file which they replace has.
        names = [named._replace(ops=[]) if grid.outcomes.keys().isdisjoint(named.ops) else named for named in names]
        ops = [op for op in ops if op in grid.outcomes]
        text = show.as_text(grid, ops, dtypes, shutil.get_terminal_size(SIZE_IN_A_LOG).columns, args.all)
        options.emit(text + "".join(map(_not_shown, names)), None)
    if not names or not all(named.ops for named in names):
        raise InputError("\n".join(_not_tested(named) for named in names if not named.ops) or "name an operator.")
    return 0
