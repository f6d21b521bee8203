"""A workload holds none of the program's data, and its options still replay."""

import json
import sys
from collections import Counter

import pytest
from support.commands import npucompat, results
from support.workloads import record

from npucompat.model.facts import Status
from npucompat.suite import catalogue
from npucompat.suite.cases import Scalar, leaves
from npucompat.workload.collect import workload_of
from npucompat.workload.format import RecordedCall
from npucompat.workload.loading import load_workload
from npucompat.workload.replay import replay_of

PRIVATE = """
import numpy, torch
torch.from_file("patients.bin", size=1)
torch.from_file(filename="patients.bin", size=1)
x, table = torch.ones(40000), torch.ones(3, 40000)
x[[31337, 27183]], x[[31338, 27184]], x[[31337] * 100], x[[numpy.int64(31337)]], x[numpy.array([31337])], x[[]]
table[:, [31337, 27183]], table[..., (31337, 27183, 5)], table[0, [[31337], [27183]]], table[[[0, 2], [31337, 27183]]]
table[[True, False, True]], table[1, 2:5]
x[[31337, 27183]] = 0.5
table[:, [31337, 27183]] += 1
torch.sparse_coo_tensor([[31337]], [0.271828], (40000,))
@torch.library.custom_op("own::tag", mutates_args=())
def tag(x: torch.Tensor, text: str) -> torch.Tensor: return x.clone()
@torch.library.custom_op("own::pick", mutates_args=())
def pick(x: torch.Tensor, ids: list[int]) -> torch.Tensor: return x.clone()
tag(x, "patients"), pick(x, [31337, 27183])
y = torch.ones(2, 3, 4)
y.permute([2, 0, 1]), y.reshape([6, 4]), y.sum([0, 2]), torch.einsum("...ij, ...kj->...ik", y, y)
torch.nn.functional.mse_loss(y, y, reduction="mean"), torch.nn.functional.pad(y, [1, 2], "reflect")
"""

SECRETS = ("patients", "3133", "2718")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "patients.bin").write_bytes(bytes(4))
    record(folder, PRIVATE)
    return folder / "w.json"


def test_text_and_lists_of_data_are_not_recorded(private):
    assert [line for line in private.read_text().splitlines() if any(secret in line for secret in SECRETS)] == []
    assert sum(n for why, n in load_workload(private).content.not_recorded.items() if "from_file" in why) == 2


def test_list_indices_shapes_and_options_still_replay(private):
    kept = (
        '{"list":[2,0,1]}',
        '{"list":[6,4]}',
        '{"list":[0,2]}',
        '"mean"',
        '"reflect"',
        "...kj->...ik",
        "[-3,null,null]",
    )
    assert [text for text in kept if text not in private.read_text()] == []
    npucompat("run", "--device", "cpu", "--workload", private, cwd=private.parent)
    (column,) = results(private.parent)
    assert {(case.id, case.detail) for case in column.cases if case.status is not Status.PASS} == set()
    calls = {
        op: sum(case.calls for case in column.cases if case.cell[0] == op) for op in ("index", "setitem", "einsum")
    }
    assert calls == {"index": 12, "setitem": 2, "einsum": 1}


def test_msprobes_values_are_as_private(tmp_path):
    def values(*items):
        return [{"type": type(item).__name__, "value": item} for item in items]

    x = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [40000, 40], "Min": 0.271828, "Max": 0.31337}
    ids = {"type": "torch.Tensor", "dtype": "torch.int64", "shape": [2], "Min": 27183, "Max": 31337}
    arguments = {
        "Tensor.__getitem__.0": [x, values(31337, 27183, 5)],
        "Tensor.__getitem__.1": [x, [values(31337, 27183), *values(3)]],
        "Tensor.__getitem__.2": [x, values(31337, 3)],
        "Tensor.__getitem__.3": [x, ids],
        "Tensor.sum.0": [x, *values("patients")],
        "Torch.from_file.0": values("patients.bin"),
        "Torch.tensor.0": [values(31337, 27183)],
        "Functional.pad.0": [x, values(3, 5), *values("reflect")],
    }
    data = {f"{key}.forward": {"input_args": args} for key, args in arguments.items()}
    (tmp_path / "dump.json").write_text(json.dumps({"data": data}))
    content, replay = load_workload(tmp_path / "dump.json").content, replay_of(tmp_path / "dump.json")
    assert [secret for secret in SECRETS if secret in repr(content)] == []
    assert len(replay.cases["index"]) == 4 and replay.cases["pad"][0].sample.args[1:] == ((3, 5), "reflect")


def test_every_option_that_the_suite_uses_can_be_recorded():
    calls = [
        RecordedCall(f"torch.{name}", [leaf])
        for name, operator in catalogue.operators().items()
        for case in catalogue.cases_of(operator, operator.dtypes[:1])
        for leaf in leaves((case.sample.args, case.sample.kwargs))
        # One altered call passes a word that is no option.
        if type(leaf) is str and (case.alteration, leaf) != ("option", "unknown")
    ]
    assert len(calls) > 50 and workload_of([calls], Counter()).not_recorded == {}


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
            if "31337" in repr(workload_of([[RecordedCall(f"torch.{name}", args)]], Counter())):
                exposed.add(name)
    assert exposed == set()
