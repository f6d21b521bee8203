"""What recording costs and changes, and how much of real models replays on the CPU.

It needs transformers. Arguments choose among the programs of recorded_models.py.
"""

import sys
import tempfile
from pathlib import Path

from timing import NPUCOMPAT, ROOT, median, once, row

from npucompat.model.facts import BROKEN, Status
from npucompat.results.files import read_runs

PLAIN_TORCH = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}

for task in sys.argv[1:] or ("distilgpt2", "resnet50", "qwen3", "vit"):
    with tempfile.TemporaryDirectory() as name:
        program = [sys.executable, ROOT / "benchmarks/recorded_models.py", task]
        plain = median([*program, "plain"], 2, cwd=name, env=PLAIN_TORCH)
        recorded = median([*NPUCOMPAT, "record", "--", *program, "recorded"], 2, cwd=name, env=PLAIN_TORCH)
        same = Path(name, "plain").read_text() == Path(name, "recorded").read_text()
        row(
            f"Recording `{task}`",
            f"{recorded.seconds / plain.seconds:.2f} times the run's time; {'same' if same else 'DIFFERENT'} result",
        )
        once([*NPUCOMPAT, "run", "--device", "cpu", "--workload", "workload.json"], name)
        (run,) = read_runs([Path(name, "npucompat-results")])
        replayed = sum(case.calls for case in run.cases if case.status is not Status.ABSENT)
        total = replayed + sum(run.not_replayed.values())
        alarms = [f"{case.id}: {case.detail}" for case in run.cases if case.status in BROKEN]
        row(
            f"Replaying `{task}`",
            f"{replayed} of {total} calls ({replayed / total:.1%}), {len(alarms)} of {len(run.cases)} cases fail",
        )
        print(*alarms, run.not_replayed, sep="\n", file=sys.stderr)
