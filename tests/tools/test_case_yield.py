"""The tool credits a finding to a kind of case only if no other kind has it."""

import runpy

from support.commands import ROOT
from support.records import case, run_of

TOOL = runpy.run_path(str(ROOT / "tools/case_yield.py"))
PLAIN, STRIDED, OFFSET = (f"sin/functional/float32/4x5{layout}" for layout in ("", "/strided", "/offset"))
RUNS = [
    run_of("2.9.0", case(PLAIN), case(STRIDED), case(OFFSET)),
    run_of("2.9.1", case(PLAIN), case(STRIDED, "fail", check="values"), case(OFFSET)),
]


def test_only_the_kind_that_tells_releases_apart_is_credited():
    assert list(TOOL["table"](RUNS))[1:] == [
        "| plain in float32 | 1 | 0 | 0 | 0 |",
        "| strided in float32 | 1 | 1 | 1 | 0 |",
        "| offset in float32 | 1 | 0 | 0 | 0 |",
    ]


def test_a_thinning_that_loses_a_fault_is_named():
    def without(dropped):
        return [run_of(run.asked.torch_npu, *(one for one in run.cases if one.id != dropped)) for run in RUNS]

    assert [len(list(TOOL["lost"](RUNS, without(dropped)))) for dropped in (OFFSET, STRIDED)] == [0, 2]
