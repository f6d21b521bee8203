"""npucompat doctor: says what is installed, what is wrong with it, and how to fix it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from npucompat.cli.options import RESULTS, add_matrix, emit
from npucompat.doctor import bundle, checkup
from npucompat.doctor.diagnoses import WITHOUT_CAUSE, LoggedError, diagnose, explain, explain_text
from npucompat.doctor.reading import blocks_of
from npucompat.doctor.remedies import Diagnosis
from npucompat.environment.launching.stack import current_combination
from npucompat.errors import InputError
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.privacy import Redactor, shortened
from npucompat.model.records import Asked
from npucompat.report.plain import printable, printable_lines

_MOST_ERRORS, _WIDTH = 5, 400


class _Examined(NamedTuple):
    is_ok: bool
    lines: list[str]
    errors: list[LoggedError]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="explain the errors in this output of a program; - for standard input"
    )
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="also write a new text file for a bug report")
    parser.add_argument("--results", type=Path, metavar="DIR", help=f"the results for the bundle; default: {RESULTS}")
    add_matrix(parser)


def _advice(diagnosis: Diagnosis) -> list[str]:
    return [diagnosis.cause, f"  To fix it: {diagnosis.fix}"]


def _described(error: LoggedError, is_first: bool) -> Iterator[str]:
    if error.is_warning:
        yield f"A warning, in line {error.number}:"
    elif is_first:
        yield f"The first error, in line {error.number}:"
    else:
        yield f"A later error, which may follow from the first, in line {error.number}:"
    yield from (f"  | {shortened(line, _WIDTH)}" for line in error.lines)
    if error.diagnosis:
        yield from _advice(error.diagnosis)
        yield f"  Source: https://github.com/{error.sign.source.replace('#', '/issues/')}"
    else:
        yield "npucompat does not know the cause of this error."
    if error.sign.rank in WITHOUT_CAUSE:
        yield from (f"  {code}: {meaning}" for code, meaning in error.codes.items())


def _listed(errors: list[LoggedError]) -> Iterator[str]:
    for error in errors[:_MOST_ERRORS]:
        yield from ("", *_described(error, error is errors[0]))
    if len(errors) > _MOST_ERRORS:
        yield from ("", f"And at least {len(errors) - _MOST_ERRORS} more.")


def _examine_log(path: Path, stack: Asked) -> _Examined:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
        errors = explain(blocks_of(stream, str(path)), stack)
    is_ok = all(error.is_warning for error in errors)
    lines = list(_listed(errors))
    if is_ok:
        lines += ["", "No error was found in this log."]
    return _Examined(is_ok, lines, errors)


def _examine_environment(stack: Asked) -> _Examined:
    works, output = checkup.first_steps(stack) if stack.torch else (False, "no torch")
    # The check of what is installed comes first, and has the more exact command.
    found = {diagnosis.cause: diagnosis for diagnosis in checkup.problems(stack)}
    errors = []
    if not works:
        errors = explain_text(output, stack)
        outcome = "failed: " + (errors[0].lines[0] if errors else output.strip().rpartition("\n")[2])
        for diagnosis in diagnose(output, stack):
            found.setdefault(diagnosis.cause, diagnosis)
    elif stack.torch_npu:
        chip = output.partition("chip ")[2].partition("\n")[0]
        outcome = f"import and a first operator on {chip}: fine"
    else:
        outcome = "import torch: fine"
    lines = [f"{'first steps':16}{shortened(outcome, _WIDTH)}"]
    for diagnosis in found.values():
        lines += ["", *_advice(diagnosis)]
    if works and not found:
        lines += ["", "No known problem was found."]
    elif not found:
        lines += _listed(errors)
    return _Examined(works and not found, lines, errors)


def run(args: argparse.Namespace) -> int:
    if not args.bundle and (args.results or args.matrix):
        raise InputError("--results and --matrix say what goes into a bundle. Add --bundle FILE.")
    if args.bundle and args.bundle.is_file():
        raise InputError(f"{args.bundle} exists, and --bundle writes a new file. Choose another name.")
    if args.results and not args.results.is_dir():
        raise InputError(f"{args.results}: there is no such folder.")
    combinations = read_optional_matrix(args.matrix).combinations if args.bundle else ()
    stack = current_combination({}).asked
    facts = [f"{name:16}{value}" for name, value in checkup.facts(stack)]
    print(*map(printable, facts), sep="\n", flush=True)
    examined = _examine_log(args.log, stack) if args.log else _examine_environment(stack)
    print(*(printable(Redactor().without_secrets(line)) for line in examined.lines), sep="\n", flush=True)
    if args.bundle:
        sections = [
            ("npucompat doctor", [*facts, *examined.lines]),
            ("the log" if args.log else "the first steps' output", bundle.recognised_lines(examined.errors)),
            *bundle.stored(args.results or RESULTS),
        ]
        text = bundle.text_of(sections, [combination.env for combination in combinations])
        emit(printable_lines(text), args.bundle)
        print(
            f"\nWrote {args.bundle}. Secrets and names are masked as far as they can be told; read it before posting."
        )
    return 0 if examined.is_ok else 1
