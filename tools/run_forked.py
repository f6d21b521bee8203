"""Runs the scripts of a JSON file, and writes how each ended. tools/run_snippets.py starts it in a combination.

    python tools/run_forked.py SCRIPTS.json ENDINGS.json

The file has lists of scripts, and each list gets a fork. So torch is imported once, and no card is open before a fork.
"""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import torch

# Each script must import torch_npu itself. These parts of torch would take most of that time, in each fork.
import torch._dynamo
import torch._inductor.compile_fx

_SECONDS = 120


def _run(source: str) -> str:
    signal.alarm(_SECONDS)
    try:
        exec(source, {"__name__": "__main__"})
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return ""


def endings(sources: list[str]) -> list[str]:
    """Returns the exception or the signal that ended each script, or nothing. A crash ends only its own script."""
    with tempfile.TemporaryFile("w+") as told:
        if not (child := os.fork()):
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            for source in sources:
                print(json.dumps(_run(source)), file=told, flush=True)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        told.seek(0)
        found = [json.loads(line) for line in told]
    if len(found) < len(sources):
        found.append(f"Signal: {signal.Signals(-code).name}" if code < 0 else f"Exit: {code}")
    return found + endings(sources[len(found) :]) if len(found) < len(sources) else found


if __name__ == "__main__":
    torch.set_num_threads(1)
    groups = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    Path(sys.argv[2]).write_text(json.dumps([endings(group) for group in groups]), encoding="utf-8")
