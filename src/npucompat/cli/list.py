"""npucompat list: shows the combinations."""

import argparse
import textwrap
from operator import attrgetter
from pathlib import Path

import msgspec

from npucompat.cli import options
from npucompat.environment.indexes.releases import published
from npucompat.matrix.combinations import MAX_COMBINATIONS
from npucompat.matrix.images import vendor_image
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.reader import read_matrix
from npucompat.model.records import Selection
from npucompat.report import words

_FIELDS = ("id", "torch", "torch_npu", "cann", "python", "soc", "unlisted")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_matrix(parser)
    parser.add_argument("--json", action="store_true", help="as a list of objects on one line, for a CI job matrix")
    parser.add_argument(
        "--missing", type=Path, metavar="DIR", help="only those that have no whole, up-to-date result in this folder"
    )
    parser.add_argument("--limit", type=options.whole_number(MAX_COMBINATIONS), metavar="N", help="only the last N")


def _entry(combination: Combination, matrix: Matrix) -> dict[str, str]:
    """Adds a container image: the vendor's, or else a plain one, in which CANN is then installed."""
    asked = combination.asked
    return {name: getattr(asked, name) for name in _FIELDS} | {
        "image": vendor_image(asked) or f"python:{asked.python}",
        "range": next((found.range for found in matrix.ranges if asked.id in found.combinations), ""),
    }


def _missing(matrix: Matrix, folder: Path) -> list[Combination]:
    from npucompat.plan.cache import suite_hash
    from npucompat.results.files import SUFFIX
    from npucompat.results.parts import open_results

    # A pipeline's first run has no folder yet.
    if not (folder.is_file() or any(folder.rglob(f"*{SUFFIX}"))):
        return list(matrix.combinations)
    # The Python is left out, since it may be that of the host that measured.
    key, suite = attrgetter("id", "torch", "torch_npu", "cann", "soc"), suite_hash(matrix.extras)
    runs = (file.read(file.unfinished()) for file in open_results([folder]))
    done = {key(run.asked) for run in runs if run.is_up_to_date(suite, Selection())}
    return [combination for combination in matrix.combinations if key(combination.asked) not in done]


def run(args: argparse.Namespace) -> int:
    matrix = read_matrix(args.matrix, published)
    chosen = _missing(matrix, args.missing) if args.missing else matrix.combinations
    listed = [_entry(combination, matrix) for combination in chosen[-(args.limit or 0) :]]
    if args.json:
        options.emit(msgspec.json.encode(listed).decode() + "\n", None)
        return 0
    rows = [_FIELDS, *([entry[name] for name in _FIELDS] for entry in listed)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [f"\n{textwrap.fill(words.expansion(found), 120, subsequent_indent='  ')}" for found in matrix.ranges]
    options.emit("\n".join(lines) + "\n", None)
    return 0
