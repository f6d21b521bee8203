"""Runs the snippets of the page of torch_npu's faults, and prints the titles of those that show their fault.

npucompat exec 2.12.0 -- python tests/support/findings.py
"""

import os
import re
import resource
import signal
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

PAGE = Path(__file__).parents[2] / "docs/findings.md"
_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Entry(NamedTuple):
    title: str
    releases: list[str]
    snippet: str


def _expanded(text, measured):
    if text == "all":
        return measured
    spans = (part.split(" to ") for part in text.split(", "))
    return [one for span in spans for one in measured[measured.index(span[0]) : measured.index(span[-1]) + 1]]


def read_page():
    """Returns the preamble, and the entries."""
    top, *sections = re.split(r"^### ", PAGE.read_text("utf-8"), flags=re.MULTILINE)
    rows = re.findall(r"^\| (\d.*?) \|", top, re.MULTILINE)
    measured = sorted((release for row in rows for release in row.split(", ")), key=Version)
    entries = []
    for section in sections:
        (releases,) = re.findall(r"^Releases: (.+)$", section, re.MULTILINE)
        (snippet,) = _BLOCK.findall(section)
        entries.append(Entry(section.partition("\n")[0], _expanded(releases, measured), snippet))
    return _BLOCK.search(top)[1], entries


def refuse_as_the_nearest_cann():
    """A CANN without constraints accepts every call, and what follows from one that it would refuse is no finding."""
    from npucompat.emulator import planning

    planning.constraints = planning.constraints or planning.nearest


def shows_fault(entry, names):
    """A snippet may crash or change a setting, so it runs in a fork. One that crashes ends in `# dies of SIGNAL`."""
    if not (child := os.fork()):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            refuse_as_the_nearest_cann()
            exec(compile(entry.snippet, entry.title, "exec"), names)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    death = re.search(r"# dies of (\w+)$", entry.snippet)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (-signal.Signals[death[1]] if death else 0)


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    preamble, entries = read_page()
    names = {}
    exec(preamble, names)
    for entry in entries:
        if shows_fault(entry, names):
            print(entry.title, flush=True)


if __name__ == "__main__":
    main()
