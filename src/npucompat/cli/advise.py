"""npucompat advise: names the newest release with no regression against the old one."""

import argparse
import shlex
import shutil
import sys

from msgspec.structs import replace

from npucompat.analysis.advice import Advice, advise, advise_on_program
from npucompat.analysis.compare import CANNOT_TELL, Doubt, Reason
from npucompat.analysis.program.findings import Side
from npucompat.cli import options, programs, setup
from npucompat.cli.check import SIDE, Stored, side_named
from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError, SetupError
from npucompat.matrix.expansion import why_empty
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.published import Published
from npucompat.matrix.ranges import release_range
from npucompat.matrix.reader import read_optional_matrix
from npucompat.matrix.successors import Successors
from npucompat.model.facts import DeviceName
from npucompat.model.records import FORMAT, Run, judging_version_for
from npucompat.pipeline import Pipeline
from npucompat.report.check import advice as report
from npucompat.report.plain import SIZE_IN_A_LOG


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=str.strip, help=SIDE)
    options.add_measuring(parser, shards=False)
    options.add_betas(parser)
    parser.add_argument(
        "--within", type=options.checked(release_range), metavar="RANGE", help='only these releases, such as "<2.12"'
    )
    programs.configure(parser, "OLD")
    options.add_answer(parser)


def _check_command(args: argparse.Namespace, new: str) -> str:
    given = [
        ("--workload", args.workload),
        *(("--op", op) for op in args.op),
        *(("--dtype", one) for one in args.dtype),
    ]
    given += [("--device", args.device != "auto" and args.device), ("--matrix", args.matrix)]
    given += [("--out", args.out != options.RESULTS and args.out)]
    words = (str(word) for pair in given if pair[1] for word in pair)
    return shlex.join(["npucompat", "check", args.old, new, *words, *programs.as_words(args)])


def _unlike(stored: Run, device: DeviceName) -> list[Doubt]:
    """Returns what would keep a stored run from being compared with anything that is measured here."""
    if stored.loaded and stored.asked.device != device:
        return [Doubt(Reason.OTHER_EVIDENCE, (stored.loaded.evidence, device))]
    versions = stored.judging_version, judging_version_for(device)
    return [Doubt(Reason.OTHER_JUDGING, versions)] if stored.loaded and versions[0] != versions[1] else []


def _result(pipeline: Pipeline, combination: Combination, ops: tuple[str, ...], ahead: list[Combination]) -> Run:
    """Measures these operators alone, unless the whole selection is stored."""
    selection, stored = pipeline.options.selection, pipeline.store_of(combination).stored()
    if ops and (pipeline.options.fresh or not any(run.is_up_to_date(pipeline.plan.suite, selection) for run in stored)):
        pipeline = Pipeline(pipeline.matrix, replace(pipeline.options, selection=replace(selection, ops=ops)))
    return pipeline.result(combination, ahead)


def _advice_on_suite(
    pipeline: Pipeline,
    side: Combination | Stored,
    old: Combination,
    newer: dict[str, Combination],
    index: Published,
    args: argparse.Namespace,
) -> Advice:
    # The newest of all, and the newest for the same torch, are sure to be needed. Nothing else is installed ahead.
    same_torch = [one for one in newer.values() if one.asked.torch == old.asked.torch]
    certain = [*list(newer.values())[:1], *same_torch[:1]]

    def measure(release: str, ops: tuple[str, ...]) -> Run:
        certain[:] = [one for one in certain if one is not newer[release]]
        return _result(pipeline, newer[release], ops, certain)

    if isinstance(side, Stored):
        baseline, doubts = side.run, side.doubts or _unlike(side.run, pipeline.resolve(old).device)
    elif newer or not (side.current or index.has_wheel(side.asked.torch_npu)):
        baseline, doubts = pipeline.result(side, certain), []
    else:
        # It exists, and there is nothing to compare it with.
        baseline, doubts = Run(format=FORMAT, asked=side.asked, date="", suite=""), []
    return advise(baseline, list(newer), measure, pipeline.matrix.accepted, args.device == DeviceName.DRY, doubts)


def _advice_on_program(
    program: programs.Program, old: Combination, newer: dict[str, Combination], matrix: Matrix, args: argparse.Namespace
) -> Advice:
    def run_on(release: str) -> Side:
        return program.side(newer[release])

    return advise_on_program(program.side(old), list(newer), run_on, matrix.accepted, args.device == DeviceName.DRY)


def run(args: argparse.Namespace) -> int:
    matrix = read_optional_matrix(args.matrix)
    program = programs.named_in(args, matrix)
    side = setup.combination_named(args.old, matrix) if program else side_named(args.old, matrix, args)
    old = matrix.with_id(side.run.asked.id) or Combination(asked=side.run.asked) if isinstance(side, Stored) else side
    if not old.asked.torch_npu:
        raise InputError(f"{args.old} has no torch_npu, so no release is newer. Name a torch_npu version.")
    pipeline, successors = setup.pipeline_from(args, matrix), Successors(old, matrix)
    try:
        index = published()
    except SetupError as error:
        print(f"npucompat: Cannot tell: {error}", file=sys.stderr)
        return CANNOT_TELL
    if args.within and not any(map(args.within.admits, index.releases(args.betas))):
        raise InputError(f"--within: {why_empty(args.within, index, args.betas, ())}")
    newer = successors.among(index, args.betas)
    newer = {release: one for release, one in newer.items() if not args.within or args.within.admits(release)}
    if program:
        advice = _advice_on_program(program, old, newer, matrix, args)
    else:
        advice = _advice_on_suite(pipeline, side, old, newer, index, args)
    checks = {
        release: _check_command(args, name) for release, one in newer.items() if (name := successors.name_of(one))
    }
    search = report.Search(checks, index.remembered_on, args.within.text if args.within else "", args.shapes_only)
    if args.format == "text":
        options.emit(report.as_text(advice, search, shutil.get_terminal_size(SIZE_IN_A_LOG).columns), args.output)
    else:
        options.emit({"md": report.as_markdown, "json": report.as_json}[args.format](advice, search), args.output)
    return advice.exit_code
