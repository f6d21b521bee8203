"""The rows of the collectives run on two ranks, whatever either rank does. With one card they stay open."""

import pytest
from msgspec.structs import replace
from support.commands import cases, npucompat, ops, results
from support.records import case, run_of

from npucompat.analysis.compare import compare
from npucompat.model.facts import Check, Status
from npucompat.model.job import Plan
from npucompat.model.records import Selection
from npucompat.report.repro.calls import call_text
from npucompat.report.repro.script import snippet
from npucompat.results.reuse import Reuse

MATRIX = '[suite]\ntimeout = 3\noperators = ["faults.py"]\n'
FAULTS = """
import os, signal, sys
OPERATORS = []
if "npucompat.runner.plugin" in sys.modules:
    import torch.distributed as dist, torch_npu

    def plant(name, rank, fault):
        sound = getattr(dist, name)
        def faulty(x, *arguments, **keywords):
            assert "PYTEST_XDIST_WORKER" not in os.environ, "other workers hold the cards"
            if dist.get_rank() == rank and x.shape == (4, 6) and not x.storage_offset():
                fault(x)
            return sound(x, *arguments, **keywords)
        setattr(dist, name, faulty)

    plant("broadcast", 1, lambda x: signal.raise_signal(signal.SIGSEGV))
    plant("all_reduce", 1, lambda x: x.add_(1))
    plant("gather", 1, lambda x: signal.pause())
"""
ROWS = ("distributed.broadcast", "distributed.all_reduce", "distributed.gather", "distributed.scatter")
ONE_CARD = case("distributed.send/functional/float32/4x6,4x6", "not-run", None, check="one-card")
ADD = case("add/functional/float32/4x5")


@pytest.fixture(scope="module")
def two_cards(tmp_path_factory, on_test_kernels):
    folder = tmp_path_factory.mktemp("two")
    (folder / "matrix.toml").write_text(MATRIX)
    (folder / "faults.py").write_text(FAULTS)
    cards = on_test_kernels | {"ASCEND_RT_VISIBLE_DEVICES": "2,5"}
    npucompat("run", "--device", "npu", *ops("abs", "neg", *ROWS), "--dtype", "float16", cwd=folder, env=cards)
    return folder


def test_a_fault_of_the_second_rank_gets_its_status_and_the_next_case_runs(two_cards):
    [run] = results(two_cards)
    found = {
        name.removeprefix("distributed.").replace("/functional/float16", ""): one for name, one in cases(run).items()
    }
    assert run.complete
    assert (found["broadcast/4x6,4x6,src=1"].status, found["broadcast/4x6,4x6,src=1"].detail) == (
        Status.CRASH,
        "killed by SIGSEGV",
    )
    assert found["gather/4x6,4x6,dst=1"].status is Status.TIMEOUT
    assert found["all_reduce/4x6,4x6"].check is Check.VALUES
    passing = ("broadcast/0d,0d,src=0", "all_reduce/0d,0d", "scatter/4x6,4x6,src=1", "abs/4x5")
    assert {found[name].status for name in passing} == {Status.PASS}
    assert call_text(found["gather/4x6,4x6,dst=1"]).endswith("x: float16[4, 6] on rank 0, y: float16[4, 6] on rank 1")
    assert "def run_rank" in snippet(found["gather/4x6,4x6,dst=1"])


def test_the_script_of_a_collective_starts_two_ranks_and_judges_both(two_cards):
    source = npucompat("repro", "distributed.all_reduce/functional/float16/4x6,4x6", cwd=two_cards).stdout
    # In the second run, only rank 1 gets a wrong sum.
    wrong = "dist.all_reduce = lambda x, *_, sound=dist.all_reduce, **__: sound(x) or x.add_(dist.get_rank())"
    once_more = (
        f"exec(source := {source!r})\ndist = torch.distributed\n{wrong}\nprint('again', flush=True)\nexec(source)"
    )
    done = npucompat("exec", "current", "--", "python", "-c", once_more, cwd=two_cards, expect=None)
    assert (done.returncode, done.stdout.count("no fault seen")) == (1, 1) and "seen\nagain" in done.stdout
    assert "Tensor-likes are not close" in done.stderr


def test_with_one_card_the_collectives_are_not_run_and_the_run_is_complete(tmp_path, on_test_kernels):
    npucompat("run", "--device", "npu", *ops("distributed.send"), "--workers", "1", cwd=tmp_path, env=on_test_kernels)
    [run] = results(tmp_path)
    assert {(one.status, one.check) for one in run.cases} == {(Status.NOT_RUN, Check.ONE_CARD)} and run.complete
    assert "needs two cards" in run.cases[0].detail


def test_a_collective_without_a_second_card_is_open():
    old, new = run_of("2.9.0", ADD, ONE_CARD), run_of("2.9.0.post2", ADD, ONE_CARD)
    assert (compare(old, new).exit_code, compare(old, new).without_verdict) == (0, [ONE_CARD])
    asked = Selection(ops=("add", "distributed.send"))
    assert compare(replace(old, selection=asked), replace(new, selection=asked)).exit_code == 3
    assert compare(run_of("2.9.0", ADD, case(ONE_CARD.id)), new).exit_code == 3


@pytest.mark.parametrize(("has_more_cards", "missing"), [(False, {}), (True, {"distributed.send": None})])
def test_it_is_measured_once_the_host_has_a_second_card(has_more_cards, missing):
    stored = run_of("2.9.0", ADD, ONE_CARD)
    digests = {one.op: {one.id: ""} for one in stored.cases}
    plan = Plan(suite=stored.suite, families=stored.families, cases=digests, test_files={}, not_replayed=[])
    assert Reuse(replace(stored, cases=[]), plan, [stored], has_more_cards).missing == missing
