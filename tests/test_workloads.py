"""Recording a program, and replaying its calls."""

import json
import os
import pty
import signal
import subprocess
import sys
from collections import Counter

import pytest
from support.commands import command, npucompat, results, run, wait_until

from npucompat.errors import InputError
from npucompat.model.facts import Status
from npucompat.suite import catalogue
from npucompat.suite.cases import leaves
from npucompat.workload.collect import workload_of
from npucompat.workload.format import Call
from npucompat.workload.loading import load_workload
from npucompat.workload.replay import replay_of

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
    assert list(replay.cases) == ["sin"] and sum(one.calls for one in replay.not_replayed) == 5


def test_a_large_call_is_counted_and_an_absurd_one_is_refused(tmp_path):
    large = [{"op": "torch.sin", "args": [tensor(2**15, 2**15)]}, {"op": "torch.zeros", "args": [[2**20, 2**20]]}]
    assert sum(one.calls for one in replay_of(written(tmp_path, *large)).not_replayed) == 2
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
    assert sum(one.calls for one in replay.not_replayed) == 1


def test_msprobes_memory_format_is_replayed(tmp_path):
    x = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2, 3, 4, 5], "Max": 1, "Min": 0}
    layout = {"memory_format": {"type": "torch.memory_format", "format": "channels_last"}}
    data = {"Torch.clone.0.forward": {"input_args": [x], "input_kwargs": layout}}
    (tmp_path / "dump.json").write_text(json.dumps({"data": data}))
    (case,) = replay_of(tmp_path / "dump.json").cases["clone"]
    assert "channels_last" in repr(case.sample.kwargs["memory_format"])


SINE = "import os, pathlib, time, torch; torch.ones(3).sin(); "
WAITS = SINE + "pathlib.Path('ready').touch(); time.sleep(100)"


def record(folder, program, output="w.json", expect=0):
    return npucompat("record", "-o", output, "--", sys.executable, "-c", program, cwd=folder, expect=expect)


@pytest.fixture
def good(tmp_path):
    return written(tmp_path, {"op": "torch.cos", "args": [tensor(2)]}).read_bytes()


def test_a_failed_program_replaces_nothing(tmp_path, good):
    (tmp_path / "w.json").chmod(0o600)
    for ending, code, name in (("os.kill(os.getpid(), 9)", 137, "w.partial.json"), ("exit(3)", 3, "w.partial-2.json")):
        said = record(tmp_path, SINE + ending, expect=code).stderr
        assert (tmp_path / "w.json").read_bytes() == good and "w.json was left as it is" in said and name in said
        assert calls_of(tmp_path / name, ".sin") and (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_a_failed_program_with_nothing_to_replace_is_called_partial(tmp_path):
    (tmp_path / "w.json").touch()
    assert "partial" in record(tmp_path, SINE + "exit(3)", expect=3).stderr and calls_of(tmp_path / "w.json", ".sin")


def test_a_finished_recording_replaces_the_last_through_a_link(tmp_path, good):
    (tmp_path / "link.json").symlink_to("w.json")
    record(tmp_path, SINE, "link.json")
    assert (tmp_path / "link.json").is_symlink() and calls_of(tmp_path / "w.json", ".sin")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("output", ["train.py", "dump.json", "link", "loop", "pipe", "."])
def test_an_output_that_is_no_recording_is_refused_before_the_program_runs(tmp_path, output):
    (tmp_path / "train.py").write_text("workload_format = 1")
    (tmp_path / "dump.json").write_text('{"data": {}}')
    (tmp_path / "link").symlink_to("train.py")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    done = record(tmp_path, "print('ran')", output, expect=2)
    assert "with -o" in done.stderr and not done.stdout


def test_a_file_that_the_program_wrote_under_the_same_name_stays(tmp_path):
    record(tmp_path, SINE + "pathlib.Path('w.json').write_text('[0.9]')")
    assert (tmp_path / "w.json").read_text() == "[0.9]" and calls_of(tmp_path / "w.new.json", ".sin")


def started(folder, *before, program=WAITS, **options):
    words = [*before, *command("record", "-o", "w.json", "--", sys.executable, "-c", program)]
    process = subprocess.Popen(words, cwd=folder, start_new_session=True, **options)
    wait_until((folder / "ready").exists)
    return process


@pytest.mark.parametrize(
    ("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGHUP)]
)
def test_a_stop_keeps_the_recording_and_the_one_before(tmp_path, good, send, stop):
    process = started(tmp_path, "env", "--default-signal", stderr=subprocess.PIPE, text=True)
    send(process.pid, stop)
    assert "w.previous.json" in process.communicate(timeout=60)[1] and process.returncode == 128 + stop
    assert calls_of(tmp_path / "w.json", ".sin") and (tmp_path / "w.previous.json").read_bytes() == good


def test_a_closed_terminal_keeps_the_recording(tmp_path):
    window, terminal = pty.openpty()
    process = started(tmp_path, "env", "--default-signal", stdout=terminal, stderr=terminal)
    os.close(terminal)
    os.close(window)
    os.killpg(process.pid, signal.SIGHUP)
    assert process.wait(60) == 129 and calls_of(tmp_path / "w.json", ".sin")


def test_under_nohup_a_recording_goes_on(tmp_path, good):
    process = started(tmp_path, "nohup", program=SINE + "pathlib.Path('ready').touch(); input()", stdin=subprocess.PIPE)
    os.killpg(process.pid, signal.SIGHUP)
    process.communicate(b"\n", timeout=60)
    assert process.returncode == 0 and not (tmp_path / "w.previous.json").exists()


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
        Call(f"torch.{name}", [leaf])
        for name, operator in catalogue.operators().items()
        for case in catalogue.cases_of(operator, operator.dtypes[:1])
        for leaf in leaves((case.sample.args, case.sample.kwargs))
        if type(leaf) is str
    ]
    assert len(calls) > 50 and workload_of([calls], Counter()).not_recorded == {}
