"""A sweep of many releases, from empty caches in a temporary folder. TMPDIR chooses the disk.

python sweep.py installs RESULTS     eight releases with their installs, against their measuring alone
python sweep.py disk RESULTS --matrix FILE [--limit 25GB]     time and peak disk use, with a few operators
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from timing import NPUCOMPAT, row

from npucompat.environment.disk import storage

RELEASES = [
    "2.8.0.post5", "2.9.0", "2.9.0.post2", "2.9.0.post4", "2.9.0.post6", "2.9.0.post8", "2.9.0.post9", "2.10.0.post7",
]  # fmt: skip
FEW_OPERATORS = ["add", "gelu", "mm", "sum"]
SECONDS_BETWEEN_SAMPLES = 5


class Sweep(NamedTuple):
    seconds: float
    processor_seconds: float
    lines: list[str]

    def count(self, text):
        return sum(text in line for line in self.lines)

    def __str__(self):
        return f"{self.seconds:.0f} s, {self.processor_seconds:.0f} CPU seconds"


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def sweep(args, scratch, out, *options):
    """Runs the matrix. Every cache and temporary file is below `scratch`. The timed log goes to `out`."""
    variables = {name: value for name, value in os.environ.items() if name not in ("NPUCOMPAT_CACHE", "UV_CACHE_DIR")}
    variables |= {"XDG_CACHE_HOME": str(scratch), "TMPDIR": str(scratch), "NPUCOMPAT_DISK_LIMIT": args.limit}
    command = [*NPUCOMPAT, "matrix", "--device", "dry", "--matrix", args.matrix, "--out", out, *options]
    command += [word for op in args.op for word in ("--op", op)]
    out.mkdir(parents=True, exist_ok=True)
    lines, started, spent = [], time.perf_counter(), processor_seconds()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as process, (out / "sweep.log").open("a") as log:
        for line in process.stderr:
            lines.append(line)
            print(f"{time.perf_counter() - started:7.1f}  {line}", end="", file=log, flush=True)
    if process.returncode not in (0, 1):
        sys.exit("".join(lines[-20:]))
    return Sweep(time.perf_counter() - started, processor_seconds() - spent, lines)


def installs(args, scratch):
    # The second sweep must find every environment still installed.
    args.limit = args.limit or "off"
    if not args.matrix:
        args.matrix = scratch / "matrix.toml"
        args.matrix.write_text(f"[[combination]]\ntorch_npu = {json.dumps(RELEASES)}\n")
    cold = sweep(args, scratch, args.results)
    row("With empty caches", cold)
    warm = sweep(args, scratch, scratch / "again")
    (args.results / "measuring-alone.log").write_bytes((scratch / "again/sweep.log").read_bytes())
    if cold.count(": not-run") or warm.count(": not-run") or warm.count(": installing"):
        sys.exit(f"Not comparable: a release did not run, or was installed twice. See the logs in {args.results}.")
    row("Its measuring alone: installed, compiled, and into an empty folder", warm)
    row("One against the other", f"{cold.seconds / warm.seconds:.2f} times")


def disk(args, scratch):
    args.op = args.op or FEW_OPERATORS
    sizes, ended = [], threading.Event()

    def sample():
        while not ended.wait(SECONDS_BETWEEN_SAMPLES):
            sizes.append(storage.size([scratch, args.results]))

    threading.Thread(target=sample, daemon=True).start()
    try:
        first = sweep(args, scratch, args.results)
    finally:
        ended.set()
    sizes.append(storage.size([scratch, args.results]))
    row(f"{', '.join(args.op)} with empty caches", first)
    row("Installs", f"{first.count(': installing')}; {first.count('to make room, freed')} torch versions were freed")
    row("Combinations that did not run", first.count(": not-run"))
    row(f"Peak disk use, of {len(sizes)} samples, limit {args.limit or 'by default'}", f"{max(sizes) / 1e9:.1f} GB")
    again = sweep(args, scratch, args.results)
    row("The same again", f"{again}; {again.count(': reused')} reused, {again.count(': installing')} installed")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("figure", choices=("installs", "disk"))
parser.add_argument("results", type=Path, help="a new folder for the results and the log")
parser.add_argument("--matrix", type=Path)
parser.add_argument("--limit", default="", help="default: npucompat's own for disk, and none for installs")
parser.add_argument("--op", action="append", default=[])
arguments = parser.parse_args()
if arguments.figure == "disk" and not arguments.matrix:
    parser.error("disk needs --matrix")
if any(arguments.results.glob("*.result.json")):
    parser.error(f"the results in {arguments.results} would be reused")
with tempfile.TemporaryDirectory() as name:
    {"installs": installs, "disk": disk}[arguments.figure](arguments, Path(name))
