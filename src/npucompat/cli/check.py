"""npucompat check: tells whether an upgrade is safe."""

import argparse
import shutil
from pathlib import Path

from npucompat.cli import options, setup
from npucompat.environment.stack import CURRENT, current_combination
from npucompat.errors import InputError, suggestion
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.reader import read_optional_matrix
from npucompat.matrix.versions import package_version
from npucompat.report import verdict
from npucompat.results.compare import compare
from npucompat.results.merge import merge, narrowed, of_workload, read_runs
from npucompat.results.records import Run, Selection

_SIZE_IN_A_LOG = (160, 60)


def configure(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        parser.add_argument(
            name,
            metavar=name.upper(),
            help="a combination's id, a torch_npu version, `current`, or a result file or folder",
        )
    options.add_measuring(parser, shards=False)
    parser.add_argument("--format", type=str.lower, choices=("text", "md", "json"), default="text")
    parser.add_argument("--output", type=Path, metavar="PATH", help="default: standard output")
    parser.add_argument("--all", action="store_true", help="text: list everything, however long")


def _stored(place: Path, selection: Selection) -> Run:
    runs = merge(of_workload(list(read_runs([place])), selection.workload))
    if len(runs) > 1:
        names = ", ".join(dict.fromkeys(run.asked.id for run in runs))
        raise InputError(f"{place} holds {len(runs)} columns ({names}). Name one result file, or a combination's id.")
    for op in (op for op in selection.ops if runs[0].loaded and op not in runs[0].families):
        raise InputError(f"--op: {place} has no operator {op!r}.{suggestion(op, runs[0].families)}")
    return runs[0]


def _side(text: str, matrix: Matrix, selection: Selection) -> Combination | Run:
    for combination in matrix.combinations:
        if combination.id.casefold() == text.casefold():
            return combination
    if text.lower() == CURRENT:
        return current_combination(matrix.defaults)
    if Path(text).exists():
        return _stored(Path(text), selection)
    try:
        version = package_version(text)
    except ValueError:
        hint = suggestion(text, [CURRENT, *(combination.id for combination in matrix.combinations)])
        raise InputError(
            f"{text!r} is no combination's id, no torch_npu version, and no file or folder.{hint}"
        ) from None
    return from_command_line({"torch_npu": version}, matrix.defaults)


def run(args: argparse.Namespace) -> int:
    matrix, selection = read_optional_matrix(args.matrix), setup.selection_from(args)
    texts = (args.old.strip(), args.new.strip())
    sides = [_side(text, matrix, selection) for text in texts]
    is_current = [
        text.lower() == CURRENT and side not in matrix.combinations for text, side in zip(texts, sides, strict=True)
    ]
    to_install = [
        side for side, current in zip(sides, is_current, strict=True) if isinstance(side, Combination) and not current
    ]
    bench = None
    runs: list[Run] = []
    doubts = []
    for text, side, current in zip(texts, sides, is_current, strict=True):
        if isinstance(side, Combination):
            bench = bench or setup.bench_from(args, matrix)
            runs.append(bench.result(side, current, ahead=to_install[-1:]))
            continue
        covered = side.selection
        if (covered.ops and not selection.ops) or (
            covered.dtypes and not set(selection.dtypes or "*") <= set(covered.dtypes)
        ):
            doubts.append(
                f"{Path(text).name} covers only a selection of the suite. Repeat its --op and --dtype to judge "
                "just that."
            )
        runs.append(narrowed(side, selection.ops, selection.dtypes))
    comparison = compare(runs[0], runs[1], matrix.accepted, args.device == "dry", doubts)
    told = verdict.Verdict.of(comparison, *runs)
    if args.format == "text":
        width, height = shutil.get_terminal_size(_SIZE_IN_A_LOG)
        options.emit(verdict.as_text(told, width, None if args.all or args.output else height), args.output)
    else:
        options.emit({"md": verdict.as_markdown, "json": verdict.as_json}[args.format](told), args.output)
    return comparison.exit_code
