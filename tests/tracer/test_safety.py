"""The tracer never harms the program."""

import sys

import pytest
from support.commands import ROOT, npucompat

from npucompat.workload.replay import replay_of

SINE = "import os, pathlib, resource, signal, time, torch; torch.ones(3).sin()\n"


@pytest.mark.parametrize(
    "fault",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))",
        "os.closerange(3, 99); torch.Tensor.untyped_storage = None",
    ],
    ids=["notes cannot grow", "the recorder itself raises"],
)
def test_the_program_goes_on_when_the_recorder_fails(tmp_path, fault):
    program = SINE + f"{fault}\nprint(torch.empty(2).zero_().cos().tolist())"
    done = npucompat("record", "--", sys.executable, "-c", program, cwd=tmp_path)
    assert done.stdout == "[1.0, 1.0]\n"
    reasons = {one.op: one.reason for one in replay_of(tmp_path / "workload.json").not_replayed}
    assert "could not be noted" in reasons["program"]


def test_an_exception_of_the_programs_signal_handler_reaches_the_program(tmp_path):
    program = SINE + (
        "def timeout(*_): raise TimeoutError\n"
        "class Slow:\n"
        "    def item(self): signal.raise_signal(signal.SIGALRM)\n"
        "    def __index__(self): return 1\n"
        "signal.signal(signal.SIGALRM, timeout)\n"
        "try: torch.ones(3).repeat(Slow())\n"
        "except TimeoutError: print('timed out')"
    )
    assert npucompat("record", "--", sys.executable, "-c", program, cwd=tmp_path).stdout == "timed out\n"


def test_a_python_that_has_only_torch_is_recorded_and_runs_its_own_sitecustomize(tmp_path):
    absent = dict.fromkeys(("msgspec", "numpy", "packaging", "rich", "pytest", "elftools"))
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update({absent})\nprint('own start')")
    # The variable is set for the program alone, and does not lead to npucompat.
    program = ("sh", "-c", 'PYTHONPATH="${PYTHONPATH%%:*}:$PWD" exec "$@"', "sh", sys.executable, "-c", SINE)
    assert npucompat("record", "--", *program, cwd=tmp_path).stdout == "own start\n"
    assert replay_of(tmp_path / "workload.json").not_replayed == []


def test_a_program_on_torch_2_1_ends_well(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\nid = "old"\ntorch_npu = "2.1.0.post8"\n')
    program = "import copy, torch; copy.deepcopy(torch.nn.Linear(4, 4))(torch.ones(4)).sum().backward()"
    words = "exec", "old", "--device", "dry", "--", "npucompat", "record", "--", "python", "-c", program
    # Without the tests' sitecustomize, the exit takes torch's objects apart as it does for a user.
    npucompat(*words, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "src")})
    assert replay_of(tmp_path / "workload.json").not_replayed == []


def test_exec_cannot_tell_when_its_notes_are_lost(tmp_path):
    program = (
        "import resource, torch, torch_npu; x = torch.ones(3).npu()\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); print(torch.special.i0e(x).shape)"
    )
    done = npucompat("exec", "current", "--device", "dry", "--", "python", "-c", program, cwd=tmp_path, expect=3)
    assert done.stdout == "torch.Size([3])\n" and "some notes are lost" in done.stderr
