"""Holds the steps that the measuring commands take before and after they measure."""

import argparse
import fnmatch
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from npucompat.analysis.merge import merge
from npucompat.cli.options import without_gc
from npucompat.environment.indexes.releases import published
from npucompat.environment.launching.stack import CURRENT, current_combination
from npucompat.errors import InputError, SetupError, suggestion
from npucompat.files import write_atomically
from npucompat.hashing import digest_of, files_below, files_digest
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.reader import read_matrix
from npucompat.matrix.versions import package_version
from npucompat.model.job import Extras
from npucompat.model.records import Run, Selection
from npucompat.pipeline import Options, Pipeline
from npucompat.results.files import SUFFIX


def selection_from(args: argparse.Namespace) -> Selection:
    workload = ""
    if args.workload:
        from npucompat.workload.loading import load_workload

        workload = load_workload(args.workload).digest
    ops, dtypes = (tuple(sorted(set(names))) for names in (args.op, args.dtype))
    return Selection(ops=ops, dtypes=dtypes, shard=getattr(args, "shard", None), workload=workload)


def _matched(patterns: Sequence[str], names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({name for pattern in patterns for name in fnmatch.filter(names, pattern) or [pattern]}))


def among(runs: Sequence[Run], selection: Selection) -> Selection:
    """Replaces the selection's patterns by the operators of stored runs."""
    known = {op for run in runs for op in run.families}
    ops = _matched(selection.ops, known)
    for op in ops:
        if known and op not in known:
            raise InputError(f"--op: these results have no operator {op!r}.{suggestion(op, known)}")
    return replace(selection, ops=ops)


def pipeline_from(args: argparse.Namespace, matrix: Matrix) -> Pipeline:
    selection, workload = selection_from(args), str(args.workload.absolute()) if args.workload else ""
    if selection.ops:
        from npucompat.plan.batches import batches_of

        names = batches_of(replace(selection, ops=()), matrix.extras, workload)
        selection = replace(selection, ops=_matched(selection.ops, names))
    options = Options(
        out=args.out,
        device=args.device,
        selection=selection,
        workload=workload,
        workers=args.workers,
        fresh=args.fresh,
        smoke_test=args.smoke_test,
    )
    pipeline = Pipeline(with_licence(matrix, args), options)
    # Unknown operators and broken operator files are refused before anything is installed.
    if selection != Selection() or matrix.extras != Extras():
        _ = pipeline.plan
    return pipeline


def with_licence(matrix: Matrix, args: argparse.Namespace) -> Matrix:
    return replace(matrix, accept_cann_licence=matrix.accept_cann_licence or args.accept_cann_licence)


def combination_named(text: str, matrix: Matrix, or_else: str = "") -> Combination:
    if found := matrix.with_id(text):
        return found
    if text.lower() == CURRENT:
        return current_combination(matrix.defaults)
    try:
        return from_command_line({"torch_npu": package_version(text)}, matrix.defaults)
    except ValueError:
        # Only now is the index asked: it may be the id of a release that is not remembered.
        if matrix.ranges and "npu" in text.lower():
            try:
                matrix = read_matrix(matrix.path, published)
            except SetupError as error:
                raise InputError(f"{text!r} may be an id from a range. {error}") from None
    if found := matrix.with_id(text):
        return found
    hint = suggestion(text, [CURRENT, *(combination.id for combination in matrix.combinations)])
    raise InputError(f"{text!r} is no combination's id{or_else} and no torch_npu version.{hint}")


def _digest_of_drawing(pipeline: Pipeline, runs: Sequence[Run], drawn: Sequence[Path]) -> bytes:
    """Digests the grid's files and all that they are made from, npucompat's own source included."""
    results = sorted(pipeline.options.out.glob(f"*{SUFFIX}"))
    files: list[Path | str] = [*drawn, *results, *files_below(Path(__file__).parents[1])]
    facts = [replace(run, cases=[]) for run in runs], pipeline.matrix.notes, pipeline.matrix.ranges
    return digest_of((files_digest(files), facts)).encode()


@without_gc()
def draw(pipeline: Pipeline, runs: Sequence[Run], stem: str = "grid") -> None:
    from npucompat.analysis.grid import Grid
    from npucompat.report import formats, terminal, words

    selection, out = pipeline.options.selection, pipeline.options.out
    # The grid of a whole run stays in place.
    if selection.workload:
        stem += "-workload"
    elif selection != Selection():
        stem += "-part"
    grid = Grid(merge(runs), pipeline.matrix.notes, ranges=pipeline.matrix.ranges)
    sys.stderr.writelines(words.idle_notes(grid))
    terminal.show(grid, f"All of it: {out / stem}.html, .md, .csv, .json")
    drawn, stamp = [out / f"{stem}.{name}" for name in ("md", "csv", "json", "html")], out / ".work" / f"{stem}.drawn"
    if not stamp.is_file() or stamp.read_bytes() != _digest_of_drawing(pipeline, runs, drawn):
        for path in drawn:
            write_atomically(path, map(str.encode, formats.FORMATS[path.suffix[1:]].pieces(grid, None)))
        write_atomically(stamp, _digest_of_drawing(pipeline, runs, drawn))
