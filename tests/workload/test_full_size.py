"""A program at full size is recorded without its values, and its largest calls are replayed without them."""

import json
import sys

import pytest
from msgspec.structs import replace
from support.commands import npucompat, results
from support.workloads import calls_of, tensor

from npucompat.analysis.compare import CANNOT_TELL, REGRESSED, compare
from npucompat.model.facts import Route, Status
from npucompat.report import words
from npucompat.workload.loading import load_workload

PROGRAM = """
import torch, torch_npu
with torch.device("meta"):
    torch.nn.Linear(7, 9)
head = torch.nn.Linear(4096, 150_000, dtype=torch.bfloat16).npu()
head(torch.randn(2048, 4096, dtype=torch.bfloat16).npu()).sum().backward()
"""
ON_META = """
import torch
with torch.device("meta"):
    torch.nn.Linear(4096, 150_000)(torch.ones(8, 4096)).sum().backward()
torch.ones(8, 4096).sin()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    record = ["npucompat", "record", "-o", "made/w.json", "--", "python", "-c", PROGRAM]
    done = npucompat("exec", "current", "--shapes-only", "--", *record, cwd=folder)
    assert "the ranges of floats are made up" in done.stderr
    return folder


def test_a_recording_under_shapes_only_is_kept_and_has_the_real_sizes(folder):
    (linear,) = calls_of(folder / "made/w.json", "linear")
    assert [one["shape"] for one in linear.tensors()] == [[2048, 4096], [150_000, 4096], [150_000]]
    assert linear.backward == 1 and not calls_of(folder / "made/w.json", "uniform_")


def test_a_model_that_runs_on_the_meta_device_is_recorded(tmp_path):
    npucompat("record", "--", sys.executable, "-c", ON_META, cwd=tmp_path)
    counts = {
        call.op.rpartition(".")[2]: (call.count, call.backward)
        for call in load_workload(tmp_path / "workload.json").content.calls
    }
    assert (counts["linear"], counts["sum"], counts["sin"]) == ((1, 1), (1, 1), (1, 0))


@pytest.fixture(scope="module")
def replayed(folder):
    workload = json.loads((folder / "made/w.json").read_text())
    whole = {"tensor": {"shape": [2**15, 2**14], "dtype": "int32"}}
    workload["calls"] += [
        {"op": "torch.special.i0e", "args": [tensor(2**29)]},
        {"op": "torch.matmul", "args": [whole, {"tensor": {"shape": [2**14, 8], "dtype": "int32"}}]},
        {"op": "torch.sin", "args": [tensor(2**36)]},
    ]
    (folder / "w.json").write_text(json.dumps(workload))
    npucompat("run", "--device", "dry", "--workers", 1, "--workload", "w.json", cwd=folder, expect=None)
    return results(folder)[0]


def test_a_call_over_the_size_limit_is_judged_for_shapes_refusals_and_route(replayed):
    cases = {"/".join(case.id.split("/")[:2]): case for case in replayed.cases if case.too_large}
    for name in ("linear/functional", "linear/backward", "sum/functional"):
        assert (cases[name].status, cases[name].route) == (Status.DISPATCHED, Route.ACLNN)
        assert cases[name].detail.startswith("its values were not checked") and "its shapes" in cases[name].detail
    assert cases["matmul/functional"].status is Status.UNSUPPORTED and cases["matmul/functional"].documented
    assert cases["special.i0e/functional"].route is Route.CPU_FALLBACK
    assert cases["sin/functional"].status is Status.ABSENT and "does not fit" in cases["sin/functional"].detail


def test_check_names_such_calls_and_cannot_tell_unless_one_has_broken(replayed):
    same = compare(replayed, replayed, dry_suffices=True)
    assert same.exit_code == CANNOT_TELL
    assert any("were not checked, because of their size" in doubt and "linear" in doubt for doubt in words.doubts(same))
    broken = [replace(case, status=Status.ERROR) if case.op == "linear" else case for case in replayed.cases]
    assert compare(replayed, replace(replayed, cases=broken), dry_suffices=True).exit_code == REGRESSED
