"""Runs npucompat as a user does, and reads what it leaves."""

import base64
import gzip
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from npucompat.analysis.merge import merge
from npucompat.results.files import read_runs

ROOT = Path(__file__).parents[2]


def command(*arguments):
    return [sys.executable, "-m", "npucompat", *map(str, arguments)]


def run(words, cwd, env=None, expect=0, **options):
    done = subprocess.run(
        words, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in done.stderr or expect is None, done.stderr
    assert expect in (None, done.returncode), f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def npucompat(*arguments, cwd, env=None, expect=0, **options):
    """Each further worker imports torch again. So a run gets one, unless the test names a number or uses cards."""
    is_chosen = any(str(word).startswith("--workers") or word == "npu" for word in arguments)
    workers = ["--workers", "1"] if arguments[:1] in (("run",), ("matrix",)) and not is_chosen else []
    return run(command(*arguments, *workers), cwd, env, expect, **options)


def ops(*names):
    return [word for name in names for word in ("--op", name)]


def results(folder):
    return merge(read_runs([folder / "npucompat-results"]))


def cases(run_, prefix=""):
    return {case.id: case for case in run_.cases if case.id.startswith(prefix)}


def page_data(html):
    """The JSON that a page shows."""
    return gzip.decompress(base64.b64decode(re.search(r'octet-stream">([^<]*)<', html)[1])).decode()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.02)
    return found


def processes_marked(mark):
    """The live processes that have inherited a marker variable, with their command lines."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        except OSError:
            continue
    return found
