"""What programs at full size cost the host under --shapes-only: `shapes_only.py RELEASE [TASK...]`.

The tasks are those of large_models.py. Memory is the sum of the proportional set sizes of all processes, sampled every
half second. Pages of files count too, such as torch's libraries.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import NPUCOMPAT, ROOT, once, row

EXEC = [*NPUCOMPAT, "exec", sys.argv[1], "--device", "dry", "--with", "transformers", "--with", "accelerate"]
LAUNCHERS = {"fsdp": ["torchrun", "--nproc-per-node", "8", "--master-addr", "127.0.0.1", "--master-port", "29761"]}


def bytes_of(pid):
    """A process may end at any time."""
    with contextlib.suppress(OSError, TypeError):
        own = 1024 * int(re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1])
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(map(bytes_of, children))
    return 0


def measure(task, folder):
    command = [
        *EXEC,
        "--shapes-only",
        "--",
        *LAUNCHERS.get(task, ["python"]),
        ROOT / "benchmarks/large_models.py",
        task,
    ]
    process, started, peak = subprocess.Popen(command, cwd=folder), time.perf_counter(), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, bytes_of(process.pid))
        time.sleep(0.5)
    _, status, usage = ended
    if status:
        sys.exit(f"{task} failed.")
    times = f"{time.perf_counter() - started:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    row(task, f"{times}; {peak / 1e9:.1f} GB; the largest process has {usage.ru_maxrss / 1e6:.1f} GB at its peak")


with tempfile.TemporaryDirectory() as name:
    # This installs the environment, and compiles most of its bytecode.
    once([*EXEC, "--", "python", "-c", "from transformers import Qwen2ForCausalLM, Qwen3MoeForCausalLM"], name)
    for task in sys.argv[2:] or ("train", "generate", "experts", "fsdp"):
        measure(task, name)
