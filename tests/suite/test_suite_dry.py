"""The whole suite as a dry run, on one release of the shipped matrix."""

import re

import pytest
from support.commands import ROOT, cases, npucompat, results
from support.truth import check_conditions

from npucompat.analysis.grid import Grid
from npucompat.emulator.constraints import constraints_of
from npucompat.model.facts import RIGHT, Check, Route, Status
from npucompat.model.traits import Alteration


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dry")
    (folder / "matrix.toml").write_text('[[combination]]\ntorch_npu = "2.9.0.post2"\n')
    npucompat("matrix", "--device", "dry", "--workers", "2", cwd=folder)
    return results(folder)[0]


def test_the_share_of_judged_cases_is_the_readmes(whole):
    claimed = float(re.search(r"\[([\d.]+)%\]\(docs/dry-run.md", (ROOT / "README.md").read_text())[1])
    judged = sum(case.status in RIGHT or case.status is Status.FAIL or case.documented for case in whole.cases)
    assert whole.complete and round(100 * judged / len(whole.cases), 1) >= claimed


@pytest.mark.parametrize(
    ("case_id", "check"),
    [
        ("searchsorted/functional/float32/4,4x5,side=right", Check.VALUES),
        ("to/functional/float32/2x3x4x5,dtype=float32,copy=True", Check.ALIAS),
    ],
)
def test_an_option_that_this_release_ignores_is_found(whole, case_id, check):
    found = cases(whole, case_id)[case_id]
    assert (found.status, found.check, found.traits.alteration) == (Status.FAIL, check, Alteration.ARGUMENT)


@pytest.mark.parametrize(
    ("case_id", "status"),
    [
        ("batch_norm/backward/float32/2x4x8x8,None,None,4,4,training=True/grad.twice", Status.FAIL),
        ("tanh/backward/float32/4x5/grad.twice", Status.EMULATED),
        ("tanh/backward/float32/4x5/grad.inplace", Status.EMULATED),
        ("tanh_backward/functional/float32/4x5,5", Status.EMULATED),
        ("cdist/backward/float32/2x1x5x6,3x4x6", Status.UNSUPPORTED),
        (
            "_foreach_addcmul/functional/float32/4x5.int64:67.int64,4x5.int64:67.int64,4x5.int64:67.int64,0.5:-2",
            Status.EMULATED,
        ),
    ],
)
def test_a_derived_call_gets_its_verdict(whole, case_id, status):
    assert cases(whole, case_id)[case_id].status is status


def test_an_unsupported_variant_has_refused_no_invalid_call(whole):
    invalid = [case for case in cases(whole, "mode/out/").values() if case.invalid and case.traits.alteration]
    assert Status.ABSENT in {case.status for case in invalid}


def test_every_condition_of_the_whole_release_is_true(whole):
    assert check_conditions(Grid([whole])) > 1000


def test_a_call_that_asks_for_the_cpu_is_no_fallback(whole):
    found = cases(whole, "to/functional/float32/4x5,cpu,float16").values()
    assert found and Route.CPU_FALLBACK not in {case.route for case in found}


def test_nothing_passes_on_an_emulated_kernel(whole):
    assert [case.id for case in whole.cases if case.status is Status.PASS and case.kernels] == []


def test_every_kernel_of_a_fused_operator_has_constraints(whole):
    """No source tells the constraints of a legacy operator."""
    constraints = constraints_of(whole.loaded.cann, whole.loaded.chip)
    kernels = {name for case in cases(whole, "npu_").values() for name in case.kernels if name.startswith("acl")}
    lacking = sorted(name for name in kernels if not constraints.has_any_for(name))
    # The tag of CANN 9.0.0 has no source for this one.
    assert len(kernels) > 50 and lacking == ["aclnnTransposeBatchMatMulWeightNz"]
    assert constraints_of("9.1.0", whole.loaded.chip).has_any_for(*lacking)
