"""The real torch_npu makes calls that CANN's source refuses, and the emulator refuses them too."""

import json
import shutil

import pytest
from support.commands import ROOT, npucompat, ops, results

from npucompat.analysis.grid import Grid
from npucompat.model.facts import Status
from npucompat.report import show

REFUSED = {
    "dilated_pooling": "it refuses a call with dilation[0] != 1",
    "small_mask": "attenMask is [16, 16]; with sparseMode 3 it takes [2048, 2048]",
    "large_head": "the head size is 1024; it takes at most 768",
    "float32_inference": "query is float32; it takes float16, bfloat16, int8",
    "tokens_left_over": "the last of actualSeqLengths is 12; it takes the query's number of tokens, 16",
    "int32_groups": "groupList is int32; it takes int64",
    "gelu_into_empty": "it refuses a call with out.shape != self.shape",
}
TAKEN = ("pooling", "training", "inference", "strided_keys", "grouped", "gating", "gelu")
NOT_ON_A_310P = ("training", "inference", "gating")


def tried(folder, soc, *names):
    """Returns each trial's outcome, and the summary of `exec`."""
    (folder / "matrix.toml").write_text(f'[defaults]\nsoc = "{soc}"\n')
    program = shutil.copy(ROOT / "tests/emulator/trials/constraint_trials.py", folder)
    done = npucompat("exec", "2.9.0.post2", "--", "python", program, *names, cwd=folder)
    return json.loads((folder / "outcomes.json").read_text()), done.stderr


@pytest.fixture(scope="module")
def on_a_910b(tmp_path_factory):
    return tried(tmp_path_factory.mktemp("910b"), "Ascend910B3", *REFUSED, *TAKEN, "norm_in_float64", "scalar_first")


@pytest.mark.parametrize("name", REFUSED)
def test_the_call_is_refused_as_documented(on_a_910b, name):
    assert f"{REFUSED[name]} (documented in CANN 9.0.0 for Ascend910B3, not measured)" in on_a_910b[0][name]


def test_the_calls_beside_them_are_taken(on_a_910b):
    assert {name: on_a_910b[0][name] for name in TAKEN} == dict.fromkeys(TAKEN, "taken")


def test_a_norm_in_float64_is_computed_in_float32_and_exec_says_so(on_a_910b):
    outcomes, summary = on_a_910b
    assert outcomes["norm_in_float64"] == 1.0
    assert "aclnnLinalgVectorNorm: self is float64; it is computed in float32 (documented in CANN 9.0.0" in summary


def test_a_kernel_that_no_cann_has_sends_torch_npu_to_its_legacy_path(on_a_910b):
    outcomes, summary = on_a_910b
    assert outcomes["scalar_first"] == [True, True, False]
    assert "LessEqual" in summary.partition("No constraints are known for these kernels")[2].splitlines()[0]


def test_a_310p_lacks_the_kernels_that_are_not_declared_for_it(tmp_path):
    outcomes, _ = tried(tmp_path, "Ascend310P3", *NOT_ON_A_310P)
    assert [name for name in NOT_ON_A_310P if "this chip does not have this kernel" not in outcomes[name]] == []


def test_a_narrower_dtype_fails_as_documented_and_only_in_float64(tmp_path):
    npucompat("run", "--device=dry", "--workers=1", "--dtype=float64", "--dtype=float32", *ops("norm"), cwd=tmp_path)
    (run,) = results(tmp_path)
    narrowed = [case for case in run.cases if case.narrowed]
    assert {(case.cell.dtype, case.status, case.documented) for case in narrowed} == {("float64", Status.FAIL, False)}
    assert all(case.detail.endswith("not measured)") for case in narrowed)
    assert "only float32's precision (documented, not measured)" in show.as_text(
        Grid([run]), ["norm"], ["float64"], 200
    )
