"""--shapes-only runs a program at full size, and the memory guard keeps an ordinary dry run within the host."""

import json

import pytest
import torch
from support.commands import ROOT, npucompat

from npucompat.emulator import direct, host_memory
from npucompat.emulator.kernels import declared

MODELS = ("perceptron", "convolutional", "transformer")
AT_FULL_SIZE = ("weights", "loading", "masks", "checks_for_nan", "experts", "wrong_product", "wrong_cat", "refused")
NO_VALUE = "Shapes only: no value was checked."


class Trials(dict):
    def __init__(self, folder, names, *options, env=None):
        program = ROOT / "tests/emulator/trials/shapes_only_trials.py"
        done = npucompat("exec", "current", *options, "--", "python", program, *names, cwd=folder, env=env, expect=None)
        lines = (line.removeprefix("outcome") for line in done.stdout.splitlines() if line.startswith("outcome"))
        super().__init__(map(json.loads, lines))
        assert list(self) == list(names), done.stderr
        self.errors, self.summary = done.stderr, done.stderr.rpartition(" (dry)\n")[2]


@pytest.fixture(scope="module")
def computed(tmp_path_factory):
    # The variable alone must switch nothing on.
    names, env = (*MODELS, "large_add", "pieces", "too_large_for_the_host"), {"NPUCOMPAT_SHAPES_ONLY_ABOVE": "1"}
    return Trials(tmp_path_factory.mktemp("computed"), names, env=env)


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    env = {"NPUCOMPAT_SHAPES_ONLY_ABOVE": "256"}
    return Trials(tmp_path_factory.mktemp("counted"), MODELS, "--shapes-only", env=env)


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    state = {f"weight{number}": torch.ones(2**20) for number in range(40)}
    torch.save(state | {"ids": torch.arange(2**18)}, folder / "weights.pt")
    yield Trials(folder, (*AT_FULL_SIZE, "graph", "full_card"), "--shapes-only")
    (folder / "weights.pt").unlink()


@pytest.mark.parametrize("model", MODELS)
def test_launches_and_peak_memory_are_those_of_the_computed_run(computed, counted, model):
    (wanted, none_skipped), (found, skipped) = computed[model], counted[model]
    assert found == wanted
    assert none_skipped == 0 and skipped > 20


def test_the_output_says_that_no_value_was_checked_and_only_then(computed, counted):
    assert (
        counted.errors.count(NO_VALUE) == 2 and NO_VALUE in counted.summary and "were not computed" in counted.summary
    )
    assert NO_VALUE not in computed.errors and "not computed" not in computed.summary


def test_weights_gradients_and_optimiser_states_take_no_memory_on_the_host(full_size):
    megabytes, has_run = full_size["weights"]
    assert has_run and megabytes < 100


def test_a_checkpoints_weights_stay_on_disk_and_its_whole_numbers_are_loaded(full_size):
    megabytes, sums = full_size["loading"]
    assert sums == [sum(range(2**18))] * 2 and megabytes < 40


def test_masks_and_counts_are_computed_even_as_floats(full_size):
    assert full_size["masks"] == [[70_000, 5, 99_999, 0]] * 3 + [[100_000] * 4]


def test_made_up_values_are_finite_and_the_programs_own_nan_stays(full_size):
    assert full_size["checks_for_nan"] == [[True, False]] * 4 + [True]


def test_made_up_routing_gives_each_token_four_experts_and_each_expert_tokens(full_size):
    assert [total for _, total in full_size["experts"]] == [4] * 6
    assert all(least > 0.04 for least, _ in full_size["experts"])


def test_a_replayed_graph_counts_and_computes_as_its_calls_would(full_size):
    assert full_size["graph"] == [True, [7]]


def test_wrong_shapes_and_canns_refusals_are_found_in_kernels_that_are_skipped(full_size):
    mistakes, _, refusals = full_size.summary.partition("Refused:")
    assert mistakes.startswith("Errors of the program:") and "x @ x[:1000]" in mistakes and "torch.cat(" in mistakes
    assert "aclnnMatmul: self is int32" in refusals
    assert all(full_size[name].startswith("RuntimeError") for name in ("wrong_product", "wrong_cat", "refused"))


def test_the_card_runs_out_of_memory_at_its_real_size(full_size):
    assert full_size["full_card"] == [60, 0] and "It ran out of memory." in full_size.summary


@pytest.mark.parametrize(
    ("options", "threshold", "complaint"),
    [
        (["--device", "npu"], "", "would run on npu. Add --device dry."),
        (["--device", "cpu"], "", "works only in a dry run"),
        ([], "many", "Give a number of elements from 1 to"),
    ],
)
def test_it_is_refused_on_a_real_device_and_with_a_wrong_threshold(tmp_path, options, threshold, complaint):
    words, env = ["exec", "current", "--shapes-only", *options], {"NPUCOMPAT_SHAPES_ONLY_ABOVE": threshold}
    done = npucompat(*words, "--", "echo", "ran", cwd=tmp_path, env=env, expect=2)
    assert complaint in done.stderr and not done.stdout


def test_an_add_on_100_mb_takes_little_more_than_its_result(computed):
    megabytes, *are_right = computed["large_add"]
    assert megabytes < 200 and are_right == [True, True]


def test_a_kernel_that_is_computed_in_pieces_is_right(computed):
    assert computed["pieces"] == [True] * 5
    assert all({f"aclnn{name}", f"aclnnInplace{name}"} & declared().keys() for name in direct.KERNELS)
    assert declared().keys() >= direct.LEGACY


def test_a_call_that_cannot_fit_on_the_host_is_refused_and_points_to_shapes_only(computed):
    error, is_limit_restored = computed["too_large_for_the_host"]
    assert "the host has no room to compute aclnnReduceSum" in error and "--shapes-only" in error and is_limit_restored
    assert "The host ran out of memory:" in computed.summary and "With --shapes-only" in computed.summary


def test_a_containers_limit_counts_and_its_cache_does_not(tmp_path):
    files = {"memory.max": "9000\n", "memory.current": "7000\n", "memory.stat": "active_file 1\ninactive_file 500\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host_memory.free_bytes(tmp_path) == 2500
    (tmp_path / "memory.max").write_text("max\n")
    assert host_memory.free_bytes(tmp_path) > 2**20


def test_a_formula_that_needs_more_than_was_foreseen_fails_instead_of_filling_the_host():
    with pytest.raises(RuntimeError, match="DefaultCPUAllocator"), host_memory.within_free_memory(0):
        _ = [torch.empty(host_memory.free_bytes() // 2, dtype=torch.uint8) for _ in range(5)]
