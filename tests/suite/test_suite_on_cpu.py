"""The whole suite on torch 2.13.0's CPU kernels, whose real faults are known."""

import re
import sys

import pytest
from support.commands import ROOT, cases, npucompat, ops, results, run

from npucompat.model.facts import BROKEN, Evidence, Status


@pytest.fixture(scope="module", autouse=True)
def _on_avx2():
    """Each instruction set has faults of its own, and every x86 processor in use has this one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATEN_CPU_CAPABILITY", "avx2")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    npucompat("run", "--device", "cpu", "--workers", "2", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def whole(folder):
    return results(folder)[0]


def test_nearly_every_case_passes(whole):
    assert whole.loaded.evidence is Evidence.CPU and whole.complete
    assert sum(case.status is Status.PASS for case in whole.cases) > 50_000


def test_only_the_known_faults_of_torch_break(whole):
    known = set((ROOT / "tests/data/cpu_faults.txt").read_text().split())
    # Some invalid calls make torch read outside its memory, which ends in a crash only now and then.
    by_chance = {case.id for case in whole.cases if case.invalid and case.status is Status.CRASH} - known
    assert {case.id for case in whole.cases if case.status in BROKEN} - by_chance == known
    explained = (ROOT / "docs/findings-cpu.md").read_text()
    assert {op for op in {name.partition("/")[0] for name in known} if f"`{op}`" not in explained} == set()


def test_the_vendors_cases_pass(whole):
    vendor = [case for case in whole.cases if "/vendor:" in case.id]
    assert len(vendor) == 45
    assert {case.status for case in vendor if not re.search(r"format(3|4|29)\b", case.id)} == {Status.PASS}


@pytest.mark.parametrize(
    ("case_id", "status"),
    [
        ("log1p/functional/float32/127@near-overflow", "pass"),
        ("sin/inplace/int32/4x5", "absent"),
        ("elu/functional/float32/127@tiny", "pass"),
        ("clamp/functional/float32/127,max=nan", "pass"),
        ("remainder/functional/int64/255,255@extremes", "pass"),
        ("gelu/out/float32/4x5/strided", "fail"),
        ("ldexp/out/float32/4x5,4x5.int32/wider", "error"),
        ("log_softmax/functional/float16/1x70001,dim=-1@zeros", "fail"),
        ("group_norm/functional/float32/1x4x64x64,2,4,4@large-mean/channels_last", "fail"),
        ("group_norm/functional/float32/1x4x64x64,2,4,4@large-mean", "pass"),
        ("div/functional/int64/255,255,rounding_mode=trunc@extremes", "crash"),
        ("sigmoid/functional/complex64/127@real-axis", "pass"),
        ("tril/out/float32/2x2x3x5/channels_last", "fail"),
        ("scaled_dot_product_attention/functional/float32/2x2x7x16,2x2x7x16,2x2x7x16,is_causal=True@nan", "fail"),
        ("norm/functional/float32/3x35,p=2,dim=-1@squares-overflow", "fail"),
        ("soft_margin_loss/backward/float32/3x35,3x35@large-mean", "fail"),
        ("hardsigmoid/backward/float64/4x5", "fail"),
    ],
)
def test_known_faults_get_their_verdict(whole, case_id, status):
    assert cases(whole, case_id)[case_id].status == status


@pytest.mark.parametrize(
    ("case_id", "strides"),
    [
        ("clone/functional/float32/4x5", ()),
        ("clone/functional/float32/4x5/transposed", ((1, 4),)),
        ("zeros_like/functional/float32/4x5/transposed", ((1, 4),)),
        ("contiguous/functional/float32/4x5/transposed", ()),
        ("sin/out/float32/4x5/transposed", ()),
        ("sin/functional/float32/3x1x2x1x2x2x1x2x3", ()),
        ("sin/functional/float32/1x2x2x1x2x3/permuted", ((1, 2, 4, 8),)),
    ],
)
def test_strides_are_kept_where_the_operator_chose_unusual_ones(whole, case_id, strides):
    assert cases(whole, case_id)[case_id].strides == strides


def test_one_worker_and_shards_give_the_same_grid(folder, whole, tmp_path):
    selection = ops("gelu", "div", "topk", "rand", "linalg.svd", "group_norm", "conv2d")
    for number in (4, 3, 2, 1):
        npucompat("run", "--device", "cpu", "--workers", "1", "--shard", f"{number}/4", *selection, cwd=tmp_path)
        if number == 2:
            assert "Missing: shard 1/4" in npucompat("grid", cwd=tmp_path).stdout
    sharded = results(tmp_path)[0]
    assert sharded.complete and cases(sharded) == {case.id: case for case in whole.cases if case.op in selection}
    assert len({npucompat("grid", "--format", "csv", *selection, cwd=cwd).stdout for cwd in (folder, tmp_path)}) == 1


def test_a_narrowed_run_keeps_the_whole_result(folder, whole):
    (stored,) = folder.glob("npucompat-results/*.cpu.result.json")
    before = stored.read_bytes()
    assert "reused" in npucompat("run", "--device", "cpu", cwd=folder).stderr
    assert "measuring" in npucompat("run", "--device", "cpu", "--fresh", *ops("sin"), cwd=folder).stderr
    assert stored.read_bytes() == before and len(results(folder)[0].cases) == len(whole.cases)


@pytest.mark.parametrize(
    "case_id",
    [
        "gelu/out/float32/4x5/strided",
        "group_norm/functional/float32/1x4x64x64,2,4,4@large-mean/channels_last",
        "div/functional/int64/255,255,rounding_mode=trunc@extremes",
        "sinc/backward/bfloat16/4x5",
    ],
)
def test_a_repro_script_is_short_and_shows_its_fault(folder, whole, case_id):
    script = npucompat("repro", case_id, cwd=folder).stdout
    done = run([sys.executable, "-c", script], folder, expect=None)
    assert len(script) < 6000
    assert (
        done.returncode < 0
        if cases(whole)[case_id].status is Status.CRASH
        else "AssertionError: expected" in done.stderr
    )


def test_users_operators_and_tolerances(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom npucompat.suite.declare import *\n"
        "OPERATORS = [unary('my_sin', np.sin, path='torch.sin', variants=OUT), unary('not_cos', np.cos, "
        "path='torch.sin', variants=NONE)]\n"
    )
    (tmp_path / "matrix.toml").write_text(
        '[suite]\noperators = "mine.py"\n[[tolerance]]\nop = "not_cos"\ndtype = "fp16"\natol = 1.5\n'
    )
    npucompat("run", "--device", "cpu", *ops("my_sin", "not_cos"), cwd=tmp_path)
    found = cases(results(tmp_path)[0])
    wanted = ("my_sin/out/float32/4x5/strided", "not_cos/functional/float32/4x5", "not_cos/functional/float16/4x5")
    assert [found[case_id].status for case_id in wanted] == ["pass", "fail", "pass"]
