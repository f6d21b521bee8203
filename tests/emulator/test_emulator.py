"""The emulator under the real torch_npu: what a dry run catches, and the user's own program."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest
from support.commands import cases, npucompat, ops, results

from npucompat.emulator.declare import Legacy
from npucompat.emulator.kernels import argument_indices, declared
from npucompat.emulator.library.interface import kernel_signatures
from npucompat.model.facts import Check, Status

FAULTY_HOST_CODE = """
import torch
_aten, _faults = torch.ops.aten, torch.library.Library("aten", "IMPL")
_faults.impl("cumsum", lambda x, dim, dtype=None: _aten.cumsum.out(x, 0, out=torch.empty_like(x)), "PrivateUse1")
_faults.impl("leaky_relu", lambda x, slope=0.01: _aten.leaky_relu.out(x, out=torch.empty_like(x)), "PrivateUse1")
_faults.impl("atan2", lambda x, y: _aten.atan2.out(y, x, out=x.new_empty((x + y).shape)), "PrivateUse1")
"""
PROGRAM = """
import sys, torch
from torch import nn
import sibling

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5))
images, labels = torch.randn(4, 3, 8, 8), torch.tensor([0, 1, 2, 4])
found = {}
for device in ("cpu", "npu"):
    model.to(device).zero_grad()
    loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    loss.backward()
    found[device] = [loss.cpu(), *(weight.grad.cpu().clone() for weight in model.parameters())]
torch.testing.assert_close(found["npu"], found["cpu"])
x = images.to("npu")
with torch.inference_mode(), torch.autocast("npu", torch.float16):
    assert model(x).dtype is torch.float16
torch.special.i0e(x)
try:
    x[0, 0].int() @ x[0, 0].int()
except RuntimeError:
    print("refused", sys.argv[1:], input())
sys.exit(7)
"""
WITHOUT_SIN = "from npucompat.emulator.kernels import declared; declared().pop('aclnnSin')\n"


def test_every_declared_kernel_has_a_signature_whose_outputs_are_tensors():
    for name, kernel in declared().items():
        if not isinstance(kernel, Legacy):
            kinds = [kernel_signatures()[name][index].kind for index in argument_indices(name)[1]]
            assert kinds and set(kinds[: len(kinds) - len(kernel.updates)]) <= {"tensor", "tensors"}, name


def test_the_kernels_that_only_cann_9_2_has_compute(tmp_path):
    npucompat("run", "--device", "dry", "--dtype", "float32", *ops("topk", "gru"), cwd=tmp_path)
    found = results(tmp_path)[0].cases
    for kernel in ("aclnnTopkV2", "aclnnGRU", "aclnnGRUBackward"):
        assert {case.status for case in found if kernel in case.kernels and not case.edge} == {Status.EMULATED}


def test_faults_in_torch_npus_host_code_are_caught_by_their_values(tmp_path):
    package = tmp_path / "site/torch_npu"
    shutil.copytree(Path(importlib.util.find_spec("torch_npu").origin).parent, package)
    with (package / "__init__.py").open("a") as source:
        source.write(FAULTY_HOST_CODE)
    library = package / "lib/libtorch_npu.so"
    library.write_bytes(library.read_bytes().replace(b"aclnnCosh", b"aclnnSinh"))
    names = ("cumsum", "leaky_relu", "atan2", "cosh", "sinh")
    wrong = {}
    for name, env in (("sound", {}), ("faulty", {"PYTHONPATH": str(package.parent)})):
        (folder := tmp_path / name).mkdir()
        npucompat("run", "--device", "dry", "--dtype", "float32", *ops(*names), cwd=folder, env=env)
        functional = [case for case in results(folder)[0].cases if case.cell[1] == "functional"]
        wrong[name] = {case.op for case in functional if case.check is Check.VALUES}
    assert wrong == {"sound": set(), "faulty": set(names) - {"sinh"}}


def test_nothing_that_follows_a_missing_emulation_is_judged(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sys\nfrom npucompat.suite.declare import *\n"
        f"if 'npucompat.runner.plugin' in sys.modules:\n    {WITHOUT_SIN}"
        "sys.modules['own'] = own = type(sys)('own')\n"
        "own.then_cos, own.then_read = lambda x: x.sin().cos(), lambda x: x * x.sin().sum().item()\n"
        "OPERATORS = [Operator(n, [call(t(3))], path=f'own.{n}') for n in ('then_cos', 'then_read')]\n"
    )
    (tmp_path / "test_mine.py").write_text("import torch\ndef test_it(): assert torch.ones(3).npu().sin().sum() < 9\n")
    (tmp_path / "matrix.toml").write_text('[suite]\noperators = "mine.py"\ntests = "test_mine.py"\n')
    npucompat("run", "--device", "dry", *ops("then_*", "*.py"), cwd=tmp_path)
    found = cases(results(tmp_path)[0])
    wanted = ("then_cos/functional/float32/3", "then_read/functional/float32/3", "test_mine.py/functional/any/test_it")
    assert [found[name].status for name in wanted] == [Status.DISPATCHED, Status.NEEDS_DEVICE, Status.NEEDS_DEVICE]
    assert all("aclnnSin is not emulated" in found[name].detail for name in wanted)


def execute(folder, *words, **options):
    return npucompat("exec", "current", "--", *words, cwd=folder, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}, **options)


def test_a_program_trains_as_on_the_cpu_and_is_told_of_its_fallbacks_and_refusals(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "sibling.py").touch()
    done = execute(tmp_path, "python", "train.py", "--with", "x", input="typed\n", expect=7)
    assert done.stdout == "refused ['--with', 'x'] typed\n"
    summary = done.stderr.partition("exit code 7 (dry)\n")[2].splitlines()
    assert [summary[0], *summary[2:6]] == [
        "Refused:",
        "    train.py:21: x[0, 0].int() @ x[0, 0].int()",
        "Fell back to the CPU:",
        "  special_i0e",
        "    train.py:19: torch.special.i0e(x)",
    ]
    assert "int32" in summary[1] and "not measured" in summary[1]
    assert summary[6] == "Costs:" and "no NPU was used" in summary[-1]


def test_random_whole_numbers_are_not_rounded_up_to_their_bound(tmp_path):
    program = "import torch; print(torch.empty(9999).half().npu().random_(4000, 4096).max().item())"
    assert 4080 < float(execute(tmp_path, "python", "-c", program).stdout) < 4096


def test_a_kernel_with_no_emulation_stops_the_program(tmp_path):
    program = f"import torch\n{WITHOUT_SIN}print(torch.ones(3).to('npu').sin().cpu())"
    done = execute(tmp_path, "python", "-c", program, expect=None)
    assert (done.returncode, done.stdout) == (1, "") and "Not emulated:\n  sin: aclnnSin is not" in done.stderr


def test_nothing_is_claimed_of_a_program_that_was_not_watched(tmp_path):
    assert "No Python process that imports torch was watched" in execute(tmp_path, "true").stderr


def test_a_program_is_recorded_under_exec(tmp_path):
    program = "import torch; torch.ones(3).cos().to('npu').sin().cpu()"
    execute(tmp_path, "npucompat", "record", "--", "python", "-c", program)
    calls = json.loads((tmp_path / "workload.json").read_text())["calls"]
    assert {call["op"] for call in calls} == {"torch.Tensor.to", "torch.Tensor.sin"}


def test_exec_installs_what_is_asked_for_beside_the_combination(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\nid = "plain"\ntorch = "2.13.0"\n')
    program = "import six, sys; print(sys.executable)"
    done = npucompat("exec", "plain", "--with", "six", "--", "python", "-c", program, cwd=tmp_path)
    assert "envs/torch2.13.0" in done.stdout and done.stdout.strip() != sys.executable


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["current"], "Name the command"),
        (["curent", "--", "true"], "Did you mean 'current'"),
        (["current", "--", "no-such-program"], "Cannot start"),
        (["2.9.0", "--with", "--index-url=x", "--", "true"], "--with"),
    ],
)
def test_exec_refuses_bad_input(tmp_path, words, complaint):
    assert complaint in npucompat("exec", *words, cwd=tmp_path, expect=2).stderr
