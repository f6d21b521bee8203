"""A full dry run of this checkout beside one of a commit: python dry_run.py [COMMIT]. The default is release 0.1.0."""

import statistics
import subprocess
import sys
import tempfile

from timing import NPUCOMPAT, ROOT, once, row

COMMIT = sys.argv[1] if sys.argv[1:] else "f6c3e18"
DRY_RUN = [*NPUCOMPAT, "run", "--fresh", "--device", "dry"]

with tempfile.TemporaryDirectory() as folder:
    archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    sides = [{"PYTHONPATH": f"{folder}/src"}, {"PYTHONPATH": str(ROOT / "src")}]
    # The first run of each fills its caches, and the two then take turns.
    for number, env in enumerate(sides):
        once([*DRY_RUN, "--out", number], folder, env)
    for workers in (2, 1):
        turns = [
            [once([*DRY_RUN, "--workers", workers, "--out", number], folder, env) for number, env in enumerate(sides)]
            for _ in range(2)
        ]
        old, new = (statistics.mean(cost.seconds for cost in side) for side in zip(*turns, strict=True))
        megabytes = max(own.megabytes for _, own in turns)
        row(f"{workers} worker(s)", f"{new:.1f} s and {megabytes:.0f} MB, against {old:.1f} s: {new / old:.2f} times")
