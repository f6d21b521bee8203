"""Recording a program, and replaying its calls."""

import json
import sys

import pytest
from support.commands import npucompat, results, run

from npucompat.errors import InputError
from npucompat.results.records import Status
from npucompat.suite.workload.loading import load_workload
from npucompat.suite.workload.replay import replay_of

PROGRAM = """
import os, threading, torch
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True),
                      nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.1), nn.Linear(36, 5))
optimiser = torch.optim.AdamW(model.parameters())
for step in range(3):
    images = torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
    loss = nn.functional.cross_entropy(model(images), torch.tensor([1, 4]))
    loss.backward()
    optimiser.step()
torch.ones(8, dtype=torch.uint8).view(dtype=torch.float32)
secret = torch.tensor([0.123456789]).tanh() + torch.tensor([31337]).neg()
with torch.autocast("cpu", torch.bfloat16):
    torch.mm(torch.ones(2, 3), torch.ones(3, 2))
with torch.no_grad():
    fused = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval()(torch.randn(2, 3, 8))
thread = threading.Thread(target=lambda: (1 - torch.ones(2) ** 2).erf())
thread.start(), thread.join()
if not os.fork():
    torch.ones(7).cos()
    os._exit(0)
os.wait()
print(loss.item(), fused.flatten().tolist())
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    (folder / "train.py").write_text(PROGRAM)
    (folder / "printed").write_text(
        npucompat("record", "-o", "w.json", "--", sys.executable, "train.py", cwd=folder).stdout
    )
    return folder


def calls_of(path, ending):
    return [call for call in load_workload(path).content.calls if call.op.endswith(ending)]


def test_recording_changes_no_result_and_keeps_no_contents(recorded):
    assert (recorded / "printed").read_text() == run([sys.executable, "train.py"], recorded).stdout
    assert not any(digits in (recorded / "w.json").read_text() for digits in ("1234", "31337"))


def test_the_users_calls_are_kept_with_strides_counts_and_backward(recorded):
    (conv,) = calls_of(recorded / "w.json", "conv2d")
    assert (conv.count, conv.backward, conv.args[0]["tensor"]["strides"]) == (3, 3, [192, 1, 24, 3])
    assert (
        not calls_of(recorded / "w.json", "addmm")
        and calls_of(recorded / "w.json", ".cos")
        and calls_of(recorded / "w.json", ".erf")
    )
    assert calls_of(recorded / "w.json", ".mm")[0].args[0]["tensor"]["dtype"] == "bfloat16"


def test_the_replay_passes_on_the_cpu_and_counts_what_it_leaves_out(recorded):
    done = npucompat("run", "--device", "cpu", "--workload", "w.json", cwd=recorded)
    (column,) = results(recorded)
    assert {(case.id, case.detail) for case in column.cases if case.status is not Status.PASS} == set()
    assert {("relu", "inplace"), ("relu", "backward"), ("batch_norm", "backward"), ("addcdiv", "inplace")} <= {
        case.cell[:2] for case in column.cases
    }
    assert column.not_replayed["randn: its result is random"] == 4 and "could not be replayed" in done.stdout
    assert "×3" in npucompat("grid", "--workload", "w.json", cwd=recorded).stdout


def test_the_workers_of_torchrun_are_recorded(tmp_path):
    (tmp_path / "rank.py").write_text("import torch\ntorch.ones(3).sin()\n")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=29653",
    ]
    npucompat("record", "--", *launcher, "rank.py", cwd=tmp_path)
    assert calls_of(tmp_path / "workload.json", ".sin")[0].count == 2


def test_a_program_on_an_npu_is_recorded_without_its_cpu_work(tmp_path, on_test_kernels):
    program = "import torch, torch_npu; torch.ones(3).cos().npu().sin().cpu()"
    npucompat("record", "--", sys.executable, "-c", program, cwd=tmp_path, env=on_test_kernels)
    assert [call.op for call in load_workload(tmp_path / "workload.json").content.calls] == ["torch.Tensor.sin"]


def written(folder, *calls):
    (folder / "w.json").write_text(json.dumps({"workload_format": 1, "calls": calls}, indent=1))
    return folder / "w.json"


def tensor(*shape):
    return {"tensor": {"shape": shape, "dtype": "float32"}}


@pytest.mark.parametrize(
    "path",
    [
        "os.system",
        "torch.load",
        "torch.save",
        "torch.from_file",
        "torch.hub.load",
        "torch.Tensor.apply_",
        "torch.Tensor.type",
        "torch.sin.__class__",
    ],
)
def test_a_workload_calls_only_tensor_operators(tmp_path, path):
    replay = replay_of(
        written(tmp_path, {"op": path, "args": ["x"], "count": 5}, {"op": "torch.sin", "args": [tensor(2)]})
    )
    assert list(replay.cases) == ["sin"] and sum(replay.not_replayed.values()) == 5


def test_a_large_call_is_counted_and_an_absurd_one_is_refused(tmp_path):
    large = [{"op": "torch.sin", "args": [tensor(2**15, 2**15)]}, {"op": "torch.zeros", "args": [[2**20, 2**20]]}]
    assert sum(replay_of(written(tmp_path, *large)).not_replayed.values()) == 2
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"call 1 .* at most 2\^40"):
        load_workload(written(tmp_path / "other", {"op": "torch.sin", "args": [tensor(2**30, 2**30)]}))


def test_a_workload_is_the_same_however_it_was_saved(tmp_path):
    clean = written(tmp_path, {"op": "torch.sin", "args": [tensor(2)]})
    (tmp_path / "saved.json").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"  \r\n"))
    assert load_workload(tmp_path / "saved.json").digest == load_workload(clean).digest
    (tmp_path / "cut.json").write_bytes(clean.read_bytes()[:40])
    assert "cut short" in npucompat("run", "--workload", "cut.json", cwd=tmp_path, expect=2).stderr


def test_msprobes_dump_is_read(tmp_path):
    x = {
        "type": "torch.Tensor",
        "dtype": "torch.float16",
        "shape": [2, 8],
        "Max": float("inf"),
        "Max_except_inf_nan": 3,
        "Min": -2,
        "requires_grad": True,
    }
    call = {"input_args": [x], "input_kwargs": {"dim": {"type": "int", "value": -1}}}
    keys = (
        "Functional.softmax.0.forward",
        "Functional.softmax.1.forward",
        "Functional.softmax.0.backward",
        "Module.fc.Linear.0.forward",
        "Distributed.all_reduce.0.forward",
    )
    (tmp_path / "dump.json").write_text(json.dumps({"task": "statistics", "data": dict.fromkeys(keys, call)}))
    replay = replay_of(tmp_path / "dump.json")
    assert [(case.variant, case.calls, case.sample.args[0].domain.high) for case in replay.cases["softmax"]] == [
        ("functional", 2, 3),
        ("backward", 1, 3),
    ]
    assert sum(replay.not_replayed.values()) == 1
