"""npucompat doctor: says what is installed, what is wrong with it, and how to fix it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from npucompat.cli.options import RESULTS, add_matrix, emit
from npucompat.doctor import bundle, checkup
from npucompat.doctor.diagnoses import LoggedError, diagnose, explain
from npucompat.doctor.remedies import Diagnosis
from npucompat.doctor.table import Rank
from npucompat.environment.stack import current_combination
from npucompat.errors import InputError
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.privacy import Redactor
from npucompat.model.records import Asked
from npucompat.report.terminal import printable

_MOST_ERRORS, _WIDTH = 5, 400


class _Examined(NamedTuple):
    is_ok: bool
    lines: list[str]
    # The output that was read.
    output: str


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
    yield from (f"  | {Redactor().without_secrets(line)[:_WIDTH]}" for line in error.lines)
    if error.sign and error.diagnosis:
        yield from _advice(error.diagnosis)
        yield f"  Source: https://github.com/{error.sign.source[0].replace('#', '/issues/')}"
    else:
        yield "npucompat does not know the cause of this error."
    if not error.sign or error.sign.rank is Rank.STEP:
        yield from (f"  {code}: {meaning}" for code, meaning in error.codes.items())


def _listed(errors: list[LoggedError]) -> Iterator[str]:
    for error in errors[:_MOST_ERRORS]:
        yield from ("", *_described(error, error is errors[0]))
    if len(errors) > _MOST_ERRORS:
        yield from ("", f"And {len(errors) - _MOST_ERRORS} more.")


def _examine_log(path: Path, stack: Asked) -> _Examined:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    text = content.decode("utf-8-sig", errors="replace")
    if not text.strip() or "\0" in text[:100]:
        raise InputError(f"{path}: the log is empty, or not UTF-8 text. Errors go to standard error: add 2>&1.")
    errors = explain(text.split("\n"), stack)
    is_ok = all(error.is_warning for error in errors)
    return _Examined(is_ok, [*_listed(errors), *(("", "No error was found in this log.") if is_ok else ())], text)


def _examine_environment(stack: Asked) -> _Examined:
    works, output = checkup.first_steps(stack) if stack.torch else (False, "no torch")
    errors = [] if works else explain(output.splitlines(), stack)
    if not works:
        outcome = f"failed: {errors[0].lines[0] if errors else output.strip().rpartition(chr(10))[2]}"
    elif stack.torch_npu:
        outcome = f"import and a first operator on {output.partition('chip ')[2].partition(chr(10))[0]}: fine"
    else:
        outcome = "import torch: fine"
    # The check of what is installed comes first, and has the more exact command.
    found: dict[str, Diagnosis] = {}
    for diagnosis in (*filter(None, checkup.problems(stack)), *([] if works else diagnose(output, stack))):
        found.setdefault(diagnosis.cause, diagnosis)
    lines = [f"{'first steps':16}{Redactor().without_secrets(outcome)[:_WIDTH]}"]
    lines += [line for diagnosis in found.values() for line in ("", *_advice(diagnosis))]
    if not found:
        lines += ["", "No known problem was found."] if works else _listed(errors)
    return _Examined(works and not found, lines, output)


def run(args: argparse.Namespace) -> int:
    if not args.bundle and (args.results or args.matrix):
        raise InputError("--results and --matrix say what goes into a bundle. Add --bundle FILE.")
    if args.bundle and args.bundle.is_file():
        raise InputError(f"{args.bundle} exists, and --bundle writes a new file. Choose another name.")
    if args.results and not args.results.is_dir():
        raise InputError(f"{args.results}: there is no such folder.")
    combinations = read_optional_matrix(args.matrix).combinations if args.bundle else ()
    stack = current_combination({}).asked
    facts = "\n".join(f"{name:16}{value}" for name, value in checkup.facts(stack))
    print(facts, flush=True)
    examined = _examine_log(args.log, stack) if args.log else _examine_environment(stack)
    answer = "\n".join(map(printable, examined.lines))
    print(Redactor().without_secrets(answer), flush=True)
    if args.bundle:
        sections = [
            ("npucompat doctor", f"{facts}\n{answer}"),
            ("the log" if args.log else "the first steps' output", examined.output),
            *bundle.stored(args.results or RESULTS),
        ]
        emit(bundle.text_of(sections, [combination.env for combination in combinations]), args.bundle)
        print(
            f"\nWrote {args.bundle}. Secrets and names are masked as far as they can be told; read it before posting."
        )
    return 0 if examined.is_ok else 1
