"""The shipped matrix, again with nothing changed, with one combination added, and on one operator."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from timing import NPUCOMPAT, ROOT, against, import_time, median, once, row

from npucompat.files import cache_folder
from npucompat.results.files import read_runs

ADDED = '\n[[combination]]\nid = "added"\ntorch_npu = "2.9.0"\nsoc = "Ascend910B1"\n'
NOX = [sys.executable, "-m", "nox", "-s", "matrix"]
OF_ONE_TORCH = ["2.9.0", "2.9.0.post2", "2.9.0.post6"]
ONE_OPERATOR = ["--op", "sin", "--dtype", "float32"]


def time_for_one_case(checkout, options):
    """Returns the wall and CPU seconds. Of the cache, the command finds only the installs and the compiled emulator."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(ROOT / "matrix.toml", name)
        env = {"PYTHONPATH": str(checkout.resolve() / "src")}
        command = [*NPUCOMPAT, "matrix", *OF_ONE_TORCH, "--device", "dry"]
        once([*command, *ONE_OPERATOR, "--out", "first"], name, env)
        (cache := Path(name, "cache")).mkdir()
        for part in ("envs", "emulator"):
            (cache / part).symlink_to(cache_folder() / part)
        cost = once([*command, *options, "--out", "timed"], name, env | {"NPUCOMPAT_CACHE": str(cache)})
        count = sum(len(run.cases) for run in read_runs([Path(name, "timed")]))
    row(f"{checkout}: {count:,} cases", f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU")
    return cost.seconds / count, cost.cpu_seconds / count


def side_by_side(baseline, options):
    (old_wall, old_cpu), (wall, cpu) = (time_for_one_case(checkout, options) for checkout in (baseline, ROOT))
    row(
        "The time for one case, over three releases of one torch, against the baseline",
        f"{wall / old_wall:.2f} times; {cpu / old_cpu:.2f} times in CPU time",
    )


def shipped_matrix(results):
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(ROOT / "matrix.toml", name)
        once([*NPUCOMPAT, "init"], name)
        row("The shipped matrix", f"{once(NOX, name).seconds:.0f} s")
        unit = import_time()
        if results:
            shutil.copytree(Path(name, "npucompat-results"), results)
        row("The same again, with nothing changed", against(median(NOX, cwd=name).seconds, unit))
        small = median([*NOX, "--", *ONE_OPERATOR, "--fresh", "--out", "small"], 3, cwd=name)
        row("The shipped matrix, on one operator", against(small.seconds, unit))
        with Path(name, "matrix.toml").open("a") as matrix:
            matrix.write(ADDED)
        added = once(NOX, name).seconds
        alone = once([*NOX, "--", "added", "--out", "alone"], name).seconds
        row("One combination added, against that one alone", f"{added / alone:.2f} times")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", nargs="?", help="a new folder, in which the results are left for page.py")
parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="only compare the time for one case with this")
parser.add_argument("--shard", metavar="I/N", help="with --against: measure only this part of the suite")
args = parser.parse_args()
if args.against:
    side_by_side(args.against, ["--shard", args.shard] if args.shard else [])
else:
    shipped_matrix(args.results)
