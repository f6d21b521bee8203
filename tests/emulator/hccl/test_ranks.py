"""torch_npu's own process group runs on several simulated cards, and a broken job ends with its cause."""

import json
import re
from pathlib import Path

import pytest
from support.commands import npucompat

from npucompat.emulator.hccl.constraints import refusal

HERE = Path(__file__).parent
VISIBLE = {"2,5": [2, 5], "": [], "1,0": [], "1,1": [], "3,9,4": [3], "0, 1": [0], "2,,3": [2], "a": [], "4x,5": [4]}
SOUND = ("collectives", "barrier", "out_of_order", "large_buffer", "kept_and_skipped", "refused", "several_cards")
BROKEN = {
    "other_collective": "calls HcclAllReduce(sum of 1 float32), but rank 2 calls HcclBroadcast(1 float32 from rank 0)",
    "other_count": "rank 0 calls HcclAllReduce(sum of 4 float32), but rank 1 calls HcclAllReduce(sum of 5 float32)",
    "other_dtype": "rank 0 sends 1 float32 in HcclSend(1 float32 to rank 1), but rank 1 expects 1 int32",
    "same_card": "rank 0 and rank 1 use the same card, 0,",
    "both_send": "rank 0 waits in HcclSend(1 float32 to rank 1); rank 1 waits in HcclSend(1 float32 to rank 0)",
}


class Jobs:
    def __init__(self, folder):
        names = [*SOUND, *BROKEN, "mixed_cards", "captured", "grouped_sends", "killed", "first_rank_ends_early"]
        program = ["python", HERE / "rank_trials.py", json.dumps(list(VISIBLE)), *names]
        done = npucompat("exec", "current", "--", *program, cwd=folder, expect=3)
        self.folder, self.summary = folder, done.stderr.rpartition(" (dry)\n")[2]

    def __getitem__(self, name):
        return [json.loads(file.read_text()) for file in sorted(self.folder.glob(f"{name}-?"))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("jobs"))


def test_the_variable_chooses_cards_as_canns_runtime_reads_it(jobs):
    assert json.loads((jobs.folder / "visible").read_text()) == VISIBLE


def test_one_process_uses_several_cards_each_with_its_own_memory(jobs):
    assert jobs["several_cards"] == [[8, "npu:5", [2, 4], [0, 1]]]


def test_a_kernel_with_tensors_of_two_cards_is_not_taken_to_work(jobs):
    assert "its tensors lie on npu:0 and npu:1" in jobs["mixed_cards"][0]


def test_a_graph_replays_its_collective(jobs):
    assert jobs["captured"] == [[7, 23]] * 2


def test_both_ranks_may_send_first_within_a_group(jobs):
    assert jobs["grouped_sends"] == [1, 0]


def test_every_collective_is_right_on_three_ranks(jobs):
    assert jobs["collectives"] == [
        {
            "sum": [6, 30],
            "product": [6, 1000],
            "avg": [2, 10],
            # torch_npu's reduce leaves the others' tensors as they were.
            "reduce": [3 if rank == 1 else rank + 1, 10],
            "broadcast": [3, 10],
            "subgroup": [2, 10] if rank == 1 else [4, 20],
            "gather": [0, 1, 2],
            "all_to_all": [10 * rank, 10 * rank + 1, 10 * rank + 2],
            "reduce_scatter": [3 * (rank + 1)],
            "scatter": [7 + rank],
            "ring": [(rank - 1) % 3],
            "reduce_scatter_v": [3] * (rank + 1),
            "all_gather_v": [0, 3, 3, 6, 6, 6],
            "all_to_all_v": [[], [0, 1, 2], [0, 0, 2, 3, 4, 6]][rank],
            "coalesced": [3, 3],
            "objects": ["a", "b", "c"],
        }
        for rank in range(3)
    ]


def test_a_barrier_holds_the_host(jobs):
    assert jobs["barrier"] == [True, True]


def test_calls_on_different_streams_may_come_in_any_order(jobs):
    assert jobs["out_of_order"] == [[1, 6, 1]] * 2


def test_a_large_buffer_is_reduced_in_little_memory(jobs):
    assert jobs["large_buffer"] == [[True, True]] * 2


def test_a_kept_collective_runs_again_and_one_rank_can_skip_its_data(jobs):
    assert jobs["kept_and_skipped"] == [[1, 2, 4, 4]] * 2


def test_a_reduction_that_hccl_lacks_is_refused_and_the_group_goes_on(jobs):
    reason = "HcclAllReduce: prod of bfloat16 is not supported"
    assert [(reason in error, total) for error, total in jobs["refused"]] == [(True, 4)] * 2
    assert jobs.summary.count(reason) == 1


@pytest.mark.parametrize(
    ("function", "dtype", "reduction", "refusing"),
    [
        ("HcclAllReduce", "bfloat16", "sum", ["Ascend910A", "Ascend310P3"]),
        ("HcclAllReduce", "int64", "max", ["Ascend310P3"]),
        ("HcclAllReduce", "float64", "sum", ["Ascend910A", "Ascend310P3", "Ascend910B3", "Ascend910_9391"]),
        ("HcclReduceScatterV", "int64", "sum", ["Ascend910A", "Ascend310P3", "Ascend910B3"]),
        ("HcclBroadcast", "float64", "", ["Ascend310P3"]),
    ],
)
def test_each_chip_has_its_own_dtypes(function, dtype, reduction, refusing):
    chips = ("Ascend910A", "Ascend310P3", "Ascend910B3", "Ascend910_9391", "Ascend950")
    assert [soc for soc in chips if refusal(function, dtype, reduction, 2, soc)] == refusing


@pytest.mark.parametrize("name", BROKEN)
def test_every_rank_of_a_broken_job_gets_the_cause(jobs, name):
    assert [BROKEN[name] in error for error in jobs[name]] == [True] * (3 if name == "other_collective" else 2)
    assert BROKEN[name] in jobs.summary


def test_the_summary_tells_once_what_all_ranks_have_met(jobs):
    assert [jobs.summary.count(BROKEN[name]) for name in ("other_count", "same_card", "both_send")] == [1, 1, 1]


def test_a_killed_rank_ends_its_peer_at_once(jobs):
    [[error, is_quick]] = jobs["killed"]
    assert "rank 1 has ended or left its group, while a peer needs it for HcclAllReduce" in error and is_quick


def test_a_rank_that_ends_before_the_first_collective_ends_its_peer(jobs):
    assert jobs["first_rank_ends_early"] == [0]
    assert "rank 0 has ended; rank 1 waits in torch.distributed's all_reduce" in jobs.summary


def test_parallel_training_under_torchrun_ends_at_the_numbers_of_one_cpu_process(tmp_path):
    torchrun = ["python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    cards = {"ASCEND_RT_VISIBLE_DEVICES": "3,6"}
    done = npucompat("exec", "current", "--", *torchrun, HERE / "training.py", cwd=tmp_path, env=cards)
    assert re.search(r"cards? 3\b.*\b6: ", done.stderr, re.DOTALL)
    for rank in range(2):
        distances = json.loads((tmp_path / f"distances-{rank}").read_text())
        assert distances.pop("alone") > 0.01
        assert distances == pytest.approx({"ddp": 0, "fully_shard": 0, "tensor_parallel": 0}, abs=1e-6)
