"""The recorder sees the program's calls, and changes none of its results."""

import sys

import pytest
from support.commands import npucompat, results, run
from support.workloads import calls_of

from npucompat.model.facts import Status
from npucompat.workload.loading import load_workload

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
torch.ones(8).view(torch.int32)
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
    assert column.not_replayed == {"view: it reads the bits of a float": 1} and "could not be replayed" in done.stdout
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
