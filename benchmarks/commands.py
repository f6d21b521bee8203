"""The commands that only read: on the shipped matrix's results, on ten times as many columns, and on logs of 100 MB.

With `--baseline CHECKOUT`, each command also runs with that checkout's source, which must know the results' format.
`--only reuse` times the commands that would measure, and needs results that still count.
"""

import argparse
import itertools
import random
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import logs
from msgspec.structs import replace
from timing import NPUCOMPAT, ROOT, median, once, row

from npucompat.model.facts import Status
from npucompat.model.records import by_operator
from npucompat.results.files import read_run, result_files, write_run

FEW, MANY = 4, 40
ANY_ANSWER = (0, 1, 3)


def write_columns(results, folder):
    """Each further column is a stored one in which a hundredth of the operators fails in a way of its own."""
    for number, source in zip(range(MANY), itertools.cycle(result_files([results]))):
        run = read_run(source)
        if number < FEW:
            write_run(folder / "few" / f"{number}.result.json", run)
        else:
            rows = list(by_operator(run.cases).values())
            for case in itertools.chain(*random.Random(number).sample(rows, len(rows) // 100)):
                case.status, case.detail = Status.ERROR, f"RuntimeError: fault {number} of {case.op}"
            run = replace(run, asked=replace(run.asked, id=f"{run.asked.id}-{number}"))
        write_run(folder / "many" / f"{number}.result.json", run)


def apart(function, *arguments):
    """A command's peak memory is at least that of the process that starts it, so this one must stay small."""
    with ProcessPoolExecutor(1) as process:
        process.submit(function, *arguments).result()


def timed(work, *words, times=0, codes=(0,)):
    """Prints a command's cost, and returns it. With `times`, it is the median of so many runs."""

    def cost(checkout):
        command, options = [*NPUCOMPAT, *words], {"cwd": folder, "env": {"PYTHONPATH": str(checkout / "src")}}
        return median(command, times, codes=codes, **options) if times else once(command, codes=codes, **options)

    own = cost(ROOT)
    figure = f"{own.seconds:.2f} s, {own.cpu_seconds:.2f} s of CPU, {own.megabytes:.0f} MB"
    if given.baseline:
        old = cost(given.baseline.absolute())
        figure += f"; {own.cpu_seconds / old.cpu_seconds:.2f} times the baseline's {old.cpu_seconds:.2f} s of CPU"
        figure += f", {own.megabytes / old.megabytes:.2f} times its {old.megabytes:.0f} MB"
    row(work, figure)
    return own


def show():
    for name in ("gelu", "add", "F.scaled_dot_product_attention", "aclnnCumsum"):
        timed(f"`show {name}`", "show", name, "--results", "few", times=5)
    timed(f"`show gelu`, {MANY} columns", "show", "gelu", "--results", "many", times=1)


def check():
    timed(f"`check` on {MANY} columns, until it refuses", "check", "many", "few/0.result.json", codes=(2,))
    sides = "few/0.result.json", "few/1.result.json"
    timed("`check` on two results", "check", *sides, codes=ANY_ANSWER)
    timed("The same with `--op gelu`", "check", *sides, "--op", "gelu", times=3, codes=ANY_ANSWER)


def grid(formats):
    for name in formats:
        few, many = (
            timed(f"`grid` as {name}, {count} columns", "grid", results, "--format", name, "--output", "grid")
            for results, count in (("few", FEW), ("many", MANY))
        )
        ratios = many.cpu_seconds / few.cpu_seconds, many.megabytes / few.megabytes
        row("One against the other", "{:.1f} times the time, {:.2f} times the memory".format(*ratios))


def doctor():
    for (name, kind), megabytes in [*itertools.product(logs.KINDS.items(), [100]), (("prompts", logs.prompts), 10)]:
        logs.write(folder / "log", kind, megabytes)
        timed(f"`doctor --log`, {megabytes} MB: {name}", "doctor", "--log", "log", codes=(1,))


def others():
    for words in ("--help", "list", "disk", "list --missing few", "list --missing many", "grid few --op gelu"):
        timed(f"`{words}`", *words.split(), times=3)
    for results in ("few", "many"):
        timed(f"`repro`, {results} columns", "repro", "gelu/out/float32/4x5/empty", "--results", results, times=1)


def reuse():
    shutil.copytree(given.results, folder / "npucompat-results")
    for words in (
        "matrix",
        "check 2.9.0 2.12.0",
        "bisect --op gelu 2.9.0 2.9.0.post2",
        "advise 2.9.0 --within ==2.12.0",
    ):
        timed(f"`{words}`, with nothing to measure", *words.split(), "--device", "dry", times=1, codes=ANY_ANSWER)


PARTS = {
    "show": show,
    "check": check,
    "data": lambda: grid(["json", "junit", "csv"]),
    "doctor": doctor,
    "pages": lambda: grid(["text", "md", "html"]),
    "others": others,
    "reuse": reuse,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[name for name in PARTS if name != "reuse"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(ROOT / "matrix.toml", folder)
        if set(given.only) - {"doctor", "reuse"}:
            apart(write_columns, given.results, folder)
        for part in given.only:
            PARTS[part]()
