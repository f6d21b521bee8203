"""The numbers that a program computes with are as private as the contents of its tensors."""

import json
import sys
from collections import Counter

import pytest
from support.commands import npucompat, results

from npucompat.model.facts import Status
from npucompat.suite import catalogue
from npucompat.suite.cases import Scalar
from npucompat.workload.collect import workload_of
from npucompat.workload.format import Call
from npucompat.workload.loading import load_workload

PROGRAM = """
import sys, torch
from torch.nn import functional as F
ids = [int(word) for word in sys.argv[1:]]
buf, x, table = torch.zeros(8, dtype=torch.long), torch.ones(9), torch.ones(40000, 2)
text, series = torch.zeros(9, dtype=torch.long), torch.zeros(9)
for i, t in enumerate(ids):
    buf[i] = t
    buf.fill_(t), torch.full((i + 1,), t), x.new_full((2,), t), torch.full_like(x, t), x.masked_fill(x > 0, t)
    text[: i + 1] == t, x + t, t - x, x * (t / 7), x.clamp(max=t), torch.where(x > 0, t, 0.0), F.pad(x, (1, 1), value=t)
    table[t], table[t, 1], table[t : t + 2], table[None, ..., t : t + 1, :], table.select(0, t), table.narrow(0, t, 3)
    torch.arange(t, t + 4), torch.linspace(0, t, 5), x.roll(t), torch._foreach_add([x, x], [t, -t])
    x.scatter(0, torch.zeros(9, dtype=torch.long), t), torch.slice_scatter(table, table[:2], 0, t, t + 2)
    torch.cat([text[: i + 1], torch.tensor([t])]), torch.cat([series[: i + 1], torch.tensor([t / 1000])])
    buf.zero_()
x.add(x, alpha=0.123), F.layer_norm(x, (9,), eps=1.25e-5), F.dropout(x, 0.15), table.transpose(1, 0), x**3
x.half().masked_fill(x > 0, torch.finfo(torch.half).min), x[-1:], x[5:2], table[1::2]
"""
PROMPT = [31337, 101, 27183, 2054, 7592]


def recorded(folder, ids):
    npucompat("record", "--", sys.executable, "-c", PROGRAM, *ids, cwd=folder)
    return folder / "workload.json"


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("numbers"), PROMPT)


def test_another_prompt_with_similar_extremes_gives_the_same_workload(workload, tmp_path):
    assert [number for number in ("3133", "2718", "2054", "7592") if number in workload.read_text()] == []
    assert recorded(tmp_path, [999, 12345, 112, 555, 32001]).read_text() == workload.read_text()


def test_options_are_kept_and_every_call_still_replays(workload):
    kept = ('"alpha":0.123', '"eps":0.0000125', '"p":0.15', "}},1,0]", "}},3]", "-60000")
    assert [text for text in kept if text not in workload.read_text()] == []
    npucompat("run", "--device", "cpu", "--workers", "1", "--workload", workload, cwd=workload.parent)
    (run,) = results(workload.parent)
    assert {(case.id, case.detail) for case in run.cases if case.status is not Status.PASS} == set()
    assert run.not_replayed == {}


def test_msprobes_numbers_are_as_private(tmp_path):
    x = {"type": "torch.Tensor", "dtype": "torch.int64", "shape": [8], "Min": 0, "Max": 0}
    data = {
        f"Tensor.__setitem__.{i}.forward": {"input_args": [x, *({"type": "int", "value": one} for one in (i, t))]}
        for i, t in enumerate(PROMPT)
    }
    (tmp_path / "dump.json").write_text(json.dumps({"data": data}))
    (call,) = load_workload(tmp_path / "dump.json").content.calls
    assert (call.args[1:], call.count) == ([-1, 30000], 5)


def test_every_operand_that_the_catalogue_declares_is_hidden():
    exposed = set()
    for name, operator in catalogue.operators().items():
        for sample in operator.samples:
            args = [31337 if type(one) is Scalar else None for one in sample.args]
            if "31337" in repr(workload_of([[Call(f"torch.{name}", args)]], Counter())):
                exposed.add(name)
    assert exposed == set()
