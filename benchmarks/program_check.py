"""What `check -- COMMAND` costs beside one `exec`, and whether it raises a false alarm on the programs of programs/.

Arguments are options for both commands. The programs need `--with transformers --with peft --with diffusers`.
Before the options, names such as `moe.py` choose some of the programs.
"""

import itertools
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from timing import NPUCOMPAT, ROOT, once, row

OLD, NEW = "2.9.0.post6", "2.12.0"
CHOSEN = list(itertools.takewhile(lambda word: word.endswith(".py"), sys.argv[1:]))
OPTIONS = ["--device", "dry", *sys.argv[1 + len(CHOSEN) :]]
PROGRAMS = {
    "lora.py": ["python"],
    "moe.py": ["python"],
    "diffusion.py": ["python"],
    "ddp.py": ["torchrun", "--standalone", "--nproc-per-node", "2"],
}


def timed(words, folder):
    """Returns the wall time, and the CPU time of all processes. An exit code other than 0 ends the benchmark."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = once([*NPUCOMPAT, *words], folder).seconds
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


with tempfile.TemporaryDirectory() as name:
    folder = shutil.copytree(ROOT / "benchmarks/programs", Path(name, "programs"))
    for program in CHOSEN or PROGRAMS:
        command = [*OPTIONS, "--", *PROGRAMS[program], program]
        # This installs both sides and compiles their bytecode. A cold `exec` would make the check look cheap.
        once([*NPUCOMPAT, "check", OLD, NEW, *command], folder)
        plain = timed(["exec", NEW, *command], folder)
        for old in (OLD, NEW):
            checked = timed(["check", old, NEW, "--output", "answer", *command], folder)
            wall, cpu = (after / before for before, after in zip(plain, checked, strict=True))
            answer = (folder / "answer").read_text()
            row(
                f"`check {old} {NEW}` of {program}",
                f"{wall:.2f} times the {plain[0]:.1f} s of wall time of `exec`, and {cpu:.2f} times its CPU time",
            )
            print(answer, file=sys.stderr)
