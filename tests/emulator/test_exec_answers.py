"""Under `exec`, the emulator answers rightly, or says that it cannot. One process serves many trials."""

import json
import shutil

import pytest
from support.commands import ROOT, cases, npucompat, ops, results

from npucompat.model.chips import CHIPS, capacity_of
from npucompat.model.facts import Status
from npucompat.model.job import Incident, IncidentKind, ProgramRun
from npucompat.report.program import summary

MATRIX = '[defaults]\nsoc = "Ascend910B4"\nmatmul_hf32 = true\nconv_hf32 = false\n'
ANSWERED = (
    "task_queue", "collectives", "memory", "full_card", "events", "version", "switches", "signals", "cores", "forked",
)  # fmt: skip
LAUNCHES = ("planned_only", "counted", "replayed")
PRECISION = ("long_products", "with_coarse_products", "large_training_step", "large_selections", "small_product")
MISTAKES = {
    "unequal_shapes": "cat: Sizes of tensors must match",
    "index_out_of_range": "gather: aclnnGather got wrong arguments",
    "formula_objects": "tan: aclnnTan got wrong arguments (no such block)",
}
NO_ROOM = ("no_room_for_a_tensor", "no_room_to_compute")
NOT_EMULATED = {
    "formula_fails": "aclnnTan is not emulated for these arguments",
    "fails_with_the_gil": "is not emulated for these arguments ('planted')",
    "atb": "is not emulated (ATB operators)",
    "sharing": "aclrtIpcMemGetExportKey is not emulated",
    "profiler": "aclprofInit is not emulated",
}


class Trials:
    def __init__(self, folder, names):
        (folder / "matrix.toml").write_text(MATRIX)
        program = shutil.copy(ROOT / "tests/emulator/trials/exec_trials.py", folder)
        done = npucompat("exec", "current", "--", "python", program, *names, cwd=folder, expect=None)
        self.code, self.summary = done.returncode, done.stderr.rpartition(" (dry)\n")[2]
        self.outcomes = dict(map(json.loads, (folder / "outcomes").read_text().splitlines()))


@pytest.fixture(scope="module")
def answered(tmp_path_factory):
    return Trials(tmp_path_factory.mktemp("answered"), [*MISTAKES, *LAUNCHES, *ANSWERED, *PRECISION])


@pytest.fixture(scope="module")
def unanswered(tmp_path_factory):
    return Trials(tmp_path_factory.mktemp("unanswered"), ["refused_after_accepted", *NO_ROOM, *NOT_EMULATED])


def test_planning_writes_nothing_and_launching_does(answered):
    assert answered.outcomes["planned_only"] == [[0, 1, 2], [0, 2, 4]]


def test_an_executor_can_count_every_kind_of_launch_and_compute_none(answered):
    counts, values = answered.outcomes["counted"]
    assert values == [0, 1, 2, 3]
    assert counts == {
        "KernelLaunch aclnnInplaceAdds": 2,
        "KernelLaunch Slice": 1,
        "Collective HcclAllReduce": 1,
        "Copy aclrtMemcpy": 1,
        "Wait aclrtSynchronizeStream": 1,
    }


def test_an_executor_can_keep_launches_and_replay_them_on_new_values(answered):
    assert answered.outcomes["replayed"] == [[11, 12, 11, 12], [15, 17, 15, 17]]


def test_long_products_meet_the_suites_bounds_in_each_dtype(answered):
    assert answered.outcomes["long_products"] < 1


def test_a_programs_wish_for_coarse_products_does_not_reach_the_hosts_cpu(answered):
    assert answered.outcomes["with_coarse_products"] is True


def test_kernels_on_views_of_the_cards_memory_are_right_and_change_no_input(answered):
    error, is_input_unchanged = answered.outcomes["large_training_step"]
    assert error < 1e-5 and is_input_unchanged
    assert answered.outcomes["large_selections"] == [True] * 5


def test_a_small_kernel_is_computed_in_float64(answered):
    assert answered.outcomes["small_product"] == 1


def test_an_accepted_call_does_not_answer_for_one_with_another_scalar(unanswered):
    assert unanswered.outcomes["refused_after_accepted"] == [1, 1]


def test_a_program_that_turns_the_task_queue_on_gets_right_values(answered):
    assert answered.outcomes["task_queue"] == 0


def test_collectives_and_ddp_are_right_with_one_rank(answered):
    assert answered.outcomes["collectives"] == [[0, 1, 2]] * 8


def test_no_thread_stays_bound_to_one_core(answered):
    assert len(answered.outcomes["cores"]) > 1 and not any(answered.outcomes["cores"])


def test_what_a_signal_handler_raises_reaches_the_program(answered):
    assert answered.outcomes["signals"] == ["KeyboardInterrupt", "SystemExit"]
    assert answered.outcomes["forked"] == 0


def test_the_card_has_its_chips_memory_less_what_is_allocated(answered):
    assert answered.outcomes["memory"] == [29.5, 29.5, 1, 0]
    assert "NPU out of memory" in answered.outcomes["full_card"]


def test_each_chip_has_a_capacity_of_its_own_family():
    assert [capacity_of(soc).vector_cores for soc in ("Ascend910B", "Ascend910B2C", "Ascend950PR_9579")] == [0, 48, 56]
    assert {capacity_of(soc).memory // 2**30 for soc in CHIPS} == {22, 29, 32, 60, 61, 128}


def test_events_tell_the_time_between_them(answered):
    assert answered.outcomes["events"] is True


def test_canns_version_is_on_disk(answered):
    assert answered.outcomes["version"] == "9.2.0"


def test_the_combinations_switches_apply(answered):
    assert answered.outcomes["switches"] == [True, False]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_told_as_the_programs_own(answered, name):
    assert MISTAKES[name].partition(": ")[2] in answered.outcomes[name]
    assert "NPU." not in answered.outcomes[name] and "not emulated" not in answered.outcomes[name]
    assert answered.summary.startswith("Errors of the program:") and f"\n  {MISTAKES[name]}" in answered.summary


def test_a_program_that_catches_its_own_errors_ends_well(answered):
    assert answered.code == 0 and "emulated:" not in answered.summary and "Fell back" not in answered.summary


@pytest.mark.parametrize("name", NO_ROOM)
def test_a_full_host_is_told_as_that(unanswered, name):
    assert "the host has no room" in unanswered.outcomes[name] and "needs an NPU" not in unanswered.outcomes[name]
    assert unanswered.summary.partition("The host ran out of memory:")[2].count("the host has no room") == 2


@pytest.mark.parametrize("name", NOT_EMULATED)
def test_what_is_not_emulated_is_named(unanswered, name):
    assert unanswered.summary.startswith("Not emulated:") and NOT_EMULATED[name] in unanswered.summary
    # torch_npu's profiler catches its own errors.
    assert name == "profiler" or NOT_EMULATED[name] in unanswered.outcomes[name]


def test_a_program_that_swallows_what_is_not_emulated_does_not_end_well(unanswered):
    assert unanswered.code == 3 and "exits with 3" in unanswered.summary


@pytest.mark.parametrize(("code", "words"), [(139, "The program failed"), (137, "the host runs out of memory")])
def test_a_program_that_died_is_not_summed_up_as_if_all_were_well(code, words):
    text = summary(ProgramRun(code, [Incident(IncidentKind.WATCHED, "", "", ())]), is_dry=True)
    assert words in text and "no refusal" not in text


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "mine.py").write_text(
        "import sys\nfrom npucompat.suite.declare import *\n"
        "sys.modules['own'] = own = type(sys)('own')\n"
        "def shares(x):\n    x.is_cpu or x.untyped_storage()._share_npu_()\n    return x + 1\n"
        "own.shares = shares\n"
        "OPERATORS = [Operator('shares', [call(t(3))], path='own.shares')]\n"
    )
    # This release's own function misreports the switch.
    combination = '[[combination]]\ntorch_npu = "2.9.0"\njit_compile = true\n'
    (folder / "matrix.toml").write_text(f'{combination}[suite]\noperators = "mine.py"\n')
    npucompat("matrix", "--device", "dry", "--dtype", "float32", "--workers", 1, *ops("shares"), cwd=folder)
    return results(folder)[0]


def test_a_function_that_is_not_emulated_is_no_finding_in_the_suite(column):
    case = cases(column)["shares/functional/float32/3"]
    assert case.status is Status.NEEDS_DEVICE and "aclrtIpcMemGetExportKey is not emulated" in case.detail


def test_jit_compile_is_stored_as_it_was(column):
    assert column.loaded.settings["jit_compile"] == "true"
