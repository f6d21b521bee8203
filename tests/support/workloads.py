"""Records small programs, and writes and reads small workloads."""

import json
import sys

from npucompat.workload.loading import load_workload
from support.commands import npucompat


def record(folder, program, output="w.json", expect=0):
    return npucompat("record", "-o", output, "--", sys.executable, "-c", program, cwd=folder, expect=expect)


def calls_of(path, ending):
    return [call for call in load_workload(path).content.calls if call.op.endswith(ending)]


def written(folder, *calls):
    (folder / "w.json").write_text(json.dumps({"workload_format": 1, "calls": calls}, indent=1))
    return folder / "w.json"


def tensor(*shape):
    return {"tensor": {"shape": shape, "dtype": "float32"}}
