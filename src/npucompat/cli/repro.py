"""npucompat repro: writes a script that shows one case's fault."""

import argparse
import sys
import tempfile
from pathlib import Path

from msgspec.structs import asdict, replace

from npucompat.analysis.compare import CANNOT_TELL
from npucompat.analysis.merge import version_order
from npucompat.cli import options
from npucompat.environment.launching.stack import CURRENT, current_combination
from npucompat.errors import InputError, suggestion
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import BROKEN, Check, DeviceName, Route, Status
from npucompat.model.records import Asked, CaseResult, Run, Selection, cell_key
from npucompat.pipeline import Options, Pipeline
from npucompat.plan.batches import batches_of
from npucompat.report.repro.script import READ_VALUES, has_these_inputs, script
from npucompat.results.parts import open_results
from npucompat.suite.cases import Case


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="a case's id, as the grid and `check` show it")
    parser.add_argument(
        "--results", "--out", type=Path, metavar="DIR", help=f"where the case was measured; default: {options.RESULTS}"
    )
    parser.add_argument(
        "--combination", metavar="ID", help="an id or a torch_npu version; default: the newest in which the case fails"
    )
    parser.add_argument("--workload", type=Path, metavar="FILE", help="the workload that the case is from")
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="default: standard output")
    parser.add_argument("--run", action="store_true", help="run the script in the environment that found the fault")
    options.add_matrix(parser)


def _case(case_id: str, matrix: Matrix, workload: Path | None) -> Case:
    batches = batches_of(Selection(), matrix.extras, str(workload or ""))
    if case_id.count("/") < 3:
        raise InputError(f"{case_id!r} is no case's id. One looks like gelu/functional/float32/4x5.")
    op = cell_key(case_id).op
    if op in batches and batches[op].test_file:
        raise InputError(f"This is one of your own tests. Run it with: pytest {batches[op].test_file}")
    cases = {case.id: case for case in batches[op].cases()} if op in batches else {}
    if case_id not in cases:
        hint = suggestion(case_id, cases) if cases else suggestion(op, batches)
        raise InputError(
            f"There is no case {case_id!r}.{hint}" + (" A case of a workload needs --workload." if not workload else "")
        )
    if cases[case_id].too_large:
        raise InputError("This call is too large for a script that draws its inputs. Run your program with `exec`.")
    return cases[case_id]


def _without_excuse(case: CaseResult) -> CaseResult:
    """`check` tells of a call that nobody promises if it used to work, and the script must then show its fault."""
    return replace(case, invalid=False, excused=None, **asdict(case.excused)) if case.excused else case


def _measured(args: argparse.Namespace) -> tuple[Run, CaseResult] | None:
    if not args.results and not options.RESULTS.is_dir() and not args.combination:
        return None
    runs = (file.read([cell_key(args.case).op]) for file in open_results([args.results or options.RESULTS]))
    found = [
        (run, _without_excuse(case))
        for run in runs
        if args.combination in (None, run.asked.id, run.asked.torch_npu)
        for case in run.cases
        if case.id == args.case and case.status is not Status.NOT_RUN
    ]
    if args.combination and not found:
        raise InputError(f"No stored result of {args.combination!r} has this case.")
    return max(
        found,
        key=lambda one: (
            one[1].status in BROKEN,
            one[1].check is Check.MISSING_ERROR or one[1].route is Route.CPU_FALLBACK,
            version_order(one[0]),
        ),
        default=None,
    )


def _combination(asked: Asked, matrix: Matrix) -> Combination:
    if combination := matrix.with_id(asked.id):
        return combination
    if asked.id.startswith(f"{CURRENT}-"):
        return current_combination(matrix.defaults, asked.soc, asked.cann)
    named = {key: getattr(asked, key) for key in ("torch", "torch_npu", "cann", "python", "soc") if getattr(asked, key)}
    return from_command_line(named, matrix.defaults)


def run(args: argparse.Namespace) -> int:
    args.case = args.case.strip()
    matrix = read_optional_matrix(args.matrix)
    case = _case(args.case, matrix, args.workload)
    if measured := _measured(args):
        if measured[1].check is Check.VALUES and not has_these_inputs(case, measured[1], matrix.extras.tolerances):
            raise InputError("The case has changed since its result was stored. Measure it again.")
        source = script(case, measured[1], measured[0].loaded, measured[0].asked.device or DeviceName.NPU)
    elif args.run:
        raise InputError("--run needs a stored result of this case. Name its folder with --results.")
    else:
        print(
            "npucompat: no stored result has this case, so the script only compares the NPU with the CPU.",
            file=sys.stderr,
        )
        source = script(case, None, None, DeviceName.NPU)
    if args.output or not args.run:
        options.emit(source, args.output)
    if not (args.run and measured):
        return 0
    asked, result = measured[0].asked, measured[1]
    combination, python = _combination(asked, matrix), ["python3"]
    # A script of two ranks forks, so its card must not be opened for it.
    reads_no_values = result.check not in READ_VALUES and not case.operator.needs_two_ranks
    if asked.device == DeviceName.DRY and result.status in BROKEN and reads_no_values:
        python += ["-m", "npucompat.runner.repro"]
    pipeline = Pipeline(matrix, Options(out=args.results or options.RESULTS, device=asked.device or "auto"))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "repro.py")).write_text(source, encoding="utf-8")
        code = pipeline.run_command(combination, [*python, str(file)], watched=False).code
    combination.say(f"the script ended with exit code {code}")
    return code if code in (0, CANNOT_TELL) else 1
