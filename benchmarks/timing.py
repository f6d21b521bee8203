"""Times commands, and prints figures as rows of a Markdown table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from npucompat.devices.variables import variables_for
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job
from npucompat.model.records import Asked

ROOT = Path(__file__).parents[1]
NPUCOMPAT = [sys.executable, "-m", "npucompat"]
# Every figure assumes compiled bytecode.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Cost(NamedTuple):
    seconds: float
    # Of the largest single process.
    megabytes: float
    cpu_seconds: float


def once(command, cwd=None, env=None, codes=(0,)):
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd, env={**os.environ, **(env or {})}, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(status) not in codes:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def median(command, times=5, **options):
    """After one run that fills the caches."""
    costs = [once(command, **options) for _ in range(times + 1)][1:]
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def on_emulator():
    return variables_for(Job(asked=Asked(id="benchmark", cann="9.2.0"), device=DeviceName.DRY))


def import_time(python=sys.executable, env=None):
    """The yardstick for short commands."""
    seconds = median([python, "-c", "import torch, torch_npu"], env=env or on_emulator()).seconds
    row("`import torch, torch_npu`", f"{seconds:.2f} s")
    return seconds


def against(seconds, import_seconds):
    return f"{seconds:.2f} s, {seconds / import_seconds:.2f} times the import of torch_npu"


def row(work, figure):
    print(f"| {work} | {figure} |", flush=True)
