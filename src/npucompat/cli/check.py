"""npucompat check: tells whether an upgrade is safe."""

import argparse
import glob
import shutil
from pathlib import Path
from typing import NamedTuple

from npucompat.analysis.compare import Doubt, Reason, compare
from npucompat.analysis.merge import merge, never_measured
from npucompat.analysis.program.compare import compare as compare_program
from npucompat.cli import options, programs, setup, stored
from npucompat.environment.launching.stack import CURRENT
from npucompat.errors import InputError
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import DeviceName
from npucompat.model.names import USER_OPERATORS, USER_TESTS
from npucompat.model.records import Run, Selection, cell_key
from npucompat.plan.cache import plan_of
from npucompat.report.check import documents, program, text
from npucompat.report.plain import SIZE_IN_A_LOG
from npucompat.results.parts import read_to_merge

SIDE = "a combination's id, a torch_npu version, `current`, or a result file or folder"


def configure(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        parser.add_argument(name, metavar=name.upper(), help=SIDE)
    options.add_measuring(parser, shards=False)
    parser.add_argument("--own", action="store_true", help="only the tests and operators that matrix.toml names")
    programs.configure(parser, "OLD NEW")
    options.add_answer(parser)
    parser.add_argument("--all", action="store_true", help="text: list everything, however long")


class Stored(NamedTuple):
    run: Run
    doubts: list[Doubt]


def _with_cases(gaps: list[tuple[str, str]], matrix: Matrix, args: argparse.Namespace) -> list[str]:
    """Names the gaps, but for the dtypes in which an operator has no case."""
    from npucompat.plan.batches import batches_of

    ops, workload = {op for op, _ in gaps}, str(args.workload or "")
    # The plan of the whole suite is kept, but takes seconds to make.
    named = tuple(ops & batches_of(Selection(), matrix.extras, workload).keys()) if args.op else ()
    plan = plan_of(Selection(ops=named), matrix.extras, workload)
    dtypes = {op: {cell_key(key).dtype for key in plan.cases[op]} for op in ops & plan.cases.keys()}
    return [
        (op or "the other operators") + (f" in {dtype}" if dtype else "")
        for op, dtype in sorted(gaps, key=lambda gap: bool(gap[0]))
        if op not in dtypes or dtype in dtypes[op]
    ]


def _users_rows(matrix: Matrix, dtypes: tuple[str, ...]) -> list[str]:
    if not (matrix.extras.operators or matrix.extras.tests):
        return []
    from npucompat.plan.batches import batches_of

    batches = batches_of(Selection(dtypes=dtypes), matrix.extras).values()
    return [batch.name for batch in batches if batch.family in (USER_OPERATORS, USER_TESTS)]


def _users_rows_not_in(column: Run, selection: Selection, matrix: Matrix) -> list[str]:
    own = [] if selection.workload else _users_rows(matrix, selection.dtypes)
    return [name for name in own if selection.includes(name) and name not in column.families]


def _stored(path: Path, matrix: Matrix, args: argparse.Namespace) -> Stored:
    selection = setup.selection_from(args)
    files = stored.of_one_column(path, selection.workload)
    selection = setup.among([file.head for file in files], selection)
    runs = read_to_merge(files, selection.ops)
    column, *others = merge(runs, selection)
    if others:
        raise stored.several_columns(path, (run.asked.id for run in (column, *others)))
    doubts = []
    gaps = (
        never_measured([run for run in runs if run.judging_version == column.judging_version], selection)
        if column.loaded
        else []
    )
    if column.selection.workload != selection.workload:
        doubts.append(Doubt(Reason.NOT_THE_SUITE, (path.name,)))
    elif gaps and (named := _with_cases(gaps, matrix, args)):
        doubts.append(Doubt(Reason.NEVER_MEASURED, (path.name, named)))
    elif column.loaded and (lacking := _users_rows_not_in(column, selection, matrix)):
        doubts.append(Doubt(Reason.LACKS_USERS_ROWS, (path.name, lacking)))
    # A result from an NPU says all that a dry run would.
    stands_in = (column.asked.device, args.device) == (DeviceName.NPU, DeviceName.DRY)
    if column.loaded and args.device not in ("auto", column.asked.device) and not stands_in:
        doubts.append(Doubt(Reason.OTHER_DEVICE, (path.name, column.loaded.evidence, args.device)))
    return Stored(column, doubts)


def side_named(name: str, matrix: Matrix, args: argparse.Namespace) -> Combination | Stored:
    names = {CURRENT, *(combination.id.casefold() for combination in matrix.combinations)}
    if Path(name).exists() and name.casefold() not in names:
        return _stored(Path(name), matrix, args)
    return setup.combination_named(name, matrix, ", no file or folder,")


def _screen(args: argparse.Namespace) -> tuple[int, int | None]:
    width, height = shutil.get_terminal_size(SIZE_IN_A_LOG)
    return width, None if args.all or args.output else height


def _check_program(users_program: programs.Program, args: argparse.Namespace, matrix: Matrix) -> int:
    combinations = [setup.combination_named(name.strip(), matrix) for name in (args.old, args.new)]
    old, new = map(users_program.side, combinations)
    found = compare_program(old, new, matrix.accepted, args.device == DeviceName.DRY)
    if args.format == "text":
        answer = program.as_text(found, *_screen(args))
    else:
        answer = program.as_markdown(found) if args.format == "md" else program.as_json(found)
    options.emit(answer, args.output)
    return found.exit_code


@options.without_gc()
def run(args: argparse.Namespace) -> int:
    matrix = read_optional_matrix(args.matrix)
    if args.own:
        if not (own := _users_rows(matrix, tuple(args.dtype))):
            raise InputError("--own: matrix.toml names no tests and no operators under [suite].")
        args.op += map(glob.escape, own)
    if users_program := programs.named_in(args, matrix):
        return _check_program(users_program, args, matrix)
    sides = [side_named(name.strip(), matrix, args) for name in (args.old, args.new)]
    runs = [side.run if isinstance(side, Stored) else None for side in sides]
    if combinations := [side for side in sides if isinstance(side, Combination)]:
        pipeline = setup.pipeline_from(args, matrix)
        measured = iter([pipeline.result(combination, combinations[-1:]) for combination in combinations])
    old, new = (run or next(measured) for run in runs)
    doubts = [doubt for side in sides if isinstance(side, Stored) for doubt in side.doubts]
    comparison = compare(old, new, matrix.accepted, args.device == DeviceName.DRY, doubts)
    if args.format == "text":
        answer = text.as_text(comparison, *_screen(args))
    else:
        answer = documents.as_markdown(comparison) if args.format == "md" else documents.as_json(comparison)
    options.emit(answer, args.output)
    return comparison.exit_code
