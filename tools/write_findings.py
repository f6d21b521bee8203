"""Writes docs/findings.md and the index of known faults, both from the TOML files in src/npucompat/known/data.

python tools/write_findings.py
"""

import textwrap
from pathlib import Path

import msgspec

from npucompat.known.entries import ALL, Findings
from npucompat.known.faults import INDEX

PAGE = Path(__file__).parents[1] / "docs/findings.md"
_INTRODUCTION = """\
# Faults in torch_npu

These faults appeared on the emulator, which simulated an Ascend 910B3. The suite and single calls
showed them. The cause of each was confirmed in the vendor's source. **None was seen on hardware.** The worst kinds
come first. The page of results, `check` and `show` name these causes and workarounds for the cases that show them.
This document is [generated](dev/development.md#add-a-known-fault).

Unless an entry has a line "Tried on", its snippet ran on the {count} releases in this table. They are the newest
release for each torch version, all releases for torch 2.9.0, and two more. An entry speaks only of the releases that it
ran on. "all" means all {count}, and "A to B" means those whose numbers lie from A to B.

| torch_npu | Branch of [op-plugin](https://github.com/Ascend/op-plugin) | CANN |
|---|---|---|
{branches}

The releases before 2.6.0.post5 have further failures whose causes are not known. This page does not list them, but a
dry run shows them.

Each entry names the source of its fault, with the branch in brackets:

- A name such as v2.9.0-7.3.0 is a branch of [Ascend/pytorch](https://github.com/Ascend/pytorch).
- In op-plugin, `opapi/Var` stands for `op_plugin/ops/opapi/VarKernelNpuOpApi.cpp`, and `aclops/Any` for
  `op_plugin/ops/aclops/AnyKernelNpu.cpp`. The `.yaml` files are in `op_plugin/config`.
- ops-math, ops-nn and ops-transformer are CANN's repositories.

The asserts in a snippet state the fault. They all succeed on the releases that the entry lists, and on no other release
that was tried. The emulator does not have CANN's constraints for versions before 8.5, so the snippets used those of
8.5.0 there. Each workaround ran on the emulator, on the releases and in the dtypes that it names, and gave the CPU's
result. CI checks the snippets against 2.9.0 and 2.9.0.post2, and each of their workarounds on one of the two.

A blocked format is one of CANN's private formats, such as FRACTAL_NZ. To try a snippet, put it in a file after these
lines, and run `npucompat exec RELEASE -- python FILE`.

```python
{preamble}```"""


def _paragraph(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def _workaround(findings, trial, entry):
    suits = trial.suits
    scope = [
        ", ".join(f"`{op}`" for op in suits.ops),
        ", ".join(suits.dtypes),
        ", ".join(suits.variants),
        "on " + ", ".join(findings.releases_of(trial, entry)),
    ]
    yield _paragraph(f"Workaround: {trial.text[0]} ({'; '.join(filter(None, scope))})")
    yield f"    {trial.code}"


def _entry(findings, entry):
    yield f"### {entry.heading}"
    yield _paragraph(entry.cause[0])
    if entry.notes:
        yield entry.notes
    yield f"Releases: {entry.releases}"
    if entry.tried != ALL:
        yield f"Tried on: {entry.tried}"
    yield f"Source: {entry.source}"
    yield f"```python\n{entry.snippet}```"
    for trial in entry.workarounds:
        yield from _workaround(findings, trial, entry)


def page(findings):
    contents = findings.contents
    rows = "\n".join(f"| {', '.join(one.releases)} | {one.op_plugin} | {one.cann} |" for one in contents.branches)
    blocks = [_INTRODUCTION.format(count=len(findings.releases), branches=rows, preamble=contents.preamble)]
    for section in findings.sections:
        blocks.append(f"## {section.heading}")
        blocks += (block for entry in section.entries for block in _entry(findings, entry))
    return "\n\n".join(blocks) + "\n"


def index(findings):
    """Each fault has one line. One that no case shows is left to the document."""
    lines = (msgspec.json.encode(findings.compiled(entry)).decode() for entry in findings.entries if entry.signs)
    return "[\n" + ",\n".join(lines) + "\n]\n"


if __name__ == "__main__":
    read = Findings()
    PAGE.write_text(page(read), encoding="utf-8")
    INDEX.write_text(index(read), encoding="utf-8")
