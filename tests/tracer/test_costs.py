"""Each process of a program leaves a record of its costs, however it ends."""

import pytest
from support.commands import npucompat

# The ranks are forks, so that torch is imported once.
PROGRAM = """
import os, signal, torch, torch_npu

def fails():
    block = torch.empty(2**30, dtype=torch.uint8, device="npu")
    del block
    torch.npu.reset_peak_memory_stats()
    x = torch.ones(256).npu().requires_grad_()
    for step in range(50):
        x.detach().sum().item()
    for size in (2, 2, 3):
        torch_npu.npu_slice(x.detach(), [0], [size])
    y = x
    for step in range(20):
        y = y.sin()
    y.backward(x.detach())
    torch.empty(2**40, device="npu")

def is_killed():
    torch.empty(8, device="npu")
    os.kill(os.getpid(), signal.SIGKILL)

def ends_at_once():
    torch.empty(8, device="npu")
    for step in range(7):
        torch.npu.synchronize()
    os._exit(0)

for rank, work in enumerate((is_killed, ends_at_once, lambda: os._exit(0))):
    if not os.fork():
        os.environ["RANK"] = str(rank)
        work()
    os.wait()
fails()
"""


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("costs")).joinpath("train.py").write_text(PROGRAM)
    done = npucompat("exec", "current", "--", "python", "train.py", cwd=folder, expect=None)
    assert done.returncode == 1 and "NPU out of memory" in done.stderr
    return [" ".join(line.split()) for line in done.stderr.rpartition(" (dry)\n")[2].splitlines()]


def after(summary, start, count=1):
    index = next(index for index, line in enumerate(summary) if line.startswith(start))
    return summary[index : index + 1 + count]


def test_the_peak_outlives_the_programs_own_reset_and_its_failure(summary):
    assert after(summary, "Costs", 2) == [
        "Costs of 3 processes together:",
        "Peak memory of card 0: 1.00 GiB allocated, 1.00 GiB reserved, of 60.96 GiB (the largest of 3 processes). "
        "It ran out of memory.",
        "CANN's workspaces are not counted, so a real card needs more.",
    ]


def test_launches_are_counted_at_their_lines_and_backward_too(summary):
    assert after(summary, "Kernel launches", 3) == [
        "Kernel launches: 113",
        "50 train.py:10: x.detach().sum().item()",
        "40 train.py:16: y.backward(x.detach())",
        "20 train.py:15: y = y.sin()",
    ]


def test_a_legacy_operator_is_compiled_once_for_each_form(summary):
    assert after(summary, "Legacy compiles") == [
        "Legacy compiles: up to 2, for 3 legacy launches",
        "2 train.py:12: torch_npu.npu_slice(x.detach(), [0], [size])",
    ]


def test_copies_and_waits_are_counted(summary):
    assert after(summary, "Copies") == [
        "Copies: 1 to the card (1.00 KiB), 50 to the host (200 B)",
        "50 train.py:10: x.detach().sum().item()",
    ]
    assert after(summary, "Waits", 2)[1:] == [
        "50 train.py:10: x.detach().sum().item()",
        "7 train.py:26: torch.npu.synchronize()",
    ]


def test_a_killed_process_is_named_and_a_dry_run_claims_no_time(summary):
    assert after(summary, "Processes that were killed: 1.") and not any("Time" in line for line in summary)
