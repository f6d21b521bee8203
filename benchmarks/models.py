"""How much slower a program is under `exec` than on the CPU: `models.py [OPTIONS] [TASK...]`.

The tasks are those of timed_models.py. They need transformers, which is installed for a `--release`.
"""

import argparse
import json
import operator
import os
import statistics
import subprocess
import sys

from timing import NPUCOMPAT, ROOT, row

from npucompat.model.notes import INCIDENTS_VARIABLE

TASKS = {
    "gpt2": "GPT-2 of 6 layers, decoding 8 tokens",
    "resnet18": "ResNet-18, a training step on 4 images",
    "resnet18_batch40": "ResNet-18, a training step on 40 images",
    "qwen2": "Qwen2 of 8 layers in bfloat16, decoding 8 tokens",
    "bert": "BERT of 4 layers, an AdamW step on 512 tokens",
    "mobilenet": "MobileNetV2, a training step on 4 images",
    "tiny_llama": "Llama of width 64, decoding 8 tokens",
}

parser = argparse.ArgumentParser()
parser.add_argument("tasks", nargs="*", default=list(TASKS))
parser.add_argument("--release", default="current")
parser.add_argument("--threads", default="1")
parser.add_argument("--repeats", default="6")
parser.add_argument("--rounds", type=int, default=3, help="how often the two sides take turns")
args = parser.parse_args()


def times_on(device, *launcher):
    """Returns for each task the first repeat's CPU seconds, and the median CPU and wall seconds of the others."""
    packages = [] if args.release == "current" else ["--with", "transformers"]
    command = [*NPUCOMPAT, "exec", args.release, "--device", "dry", *packages, "--", *launcher]
    command += ["python", ROOT / "benchmarks/timed_models.py", device, args.repeats, *args.tasks]
    variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), args.threads)
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    repeats = dict(map(json.loads, done.stdout.splitlines()))
    return {task: (own[0][0], *map(statistics.median, zip(*own[1:], strict=True))) for task, own in repeats.items()}


# The CPU's side has the same torch, but neither the tracer nor the emulator's settings for malloc.
plain = ["env", "-u", INCIDENTS_VARIABLE, "-u", "GLIBC_TUNABLES", "TORCH_DEVICE_BACKEND_AUTOLOAD=0"]
rounds = [(times_on("cpu", *plain), times_on("npu")) for _ in range(args.rounds)]
for task in args.tasks:
    ratios = [map(operator.truediv, emulated[task], on_cpu[task]) for on_cpu, emulated in rounds]
    first, cpu, wall = map(statistics.median, zip(*ratios, strict=True))
    seconds = statistics.median(on_cpu[task][1] for on_cpu, _ in rounds)
    figure = f"{cpu:.2f} times the CPU's {seconds:.3f} s; {wall:.2f} in wall time; {first:.2f} the first time"
    row(TASKS[task], figure)
