"""Each kind of fault that the vendor has had to fix is found by a general rule, on the real wheels."""

import json

import pytest
from support import scripts
from support.commands import cases, npucompat, ops, results

from npucompat.known import known_fault_of
from npucompat.model.facts import DeviceName
from npucompat.report.repro.declared import declared_case
from npucompat.report.repro.script import script

OLD, NEW = "2.9.0", "2.9.0.post2"
WORKS, REFUSED, LEFT_TO_CANN = "works", "refused", "needs-device missing-error"
# A row has a case, and what becomes of it on the two releases.
ROWS = [
    ("fft.fft/functional/complex64/3x4x1,dim=0", WORKS, "fail values"),
    ("add/functional/bool/0d,4x5/x0.cpu", "unsupported", WORKS),
    ("linalg.solve_triangular/functional/float32/2x4x4,2x4x3.float16,upper=False", "error", WORKS),
    ("copy/inplace/float32/4x5,4x5/x0.negative", "fail values", WORKS),
    ("index_put/inplace/float32/7x5,3.int64,3x5/x2.alias", LEFT_TO_CANN, LEFT_TO_CANN),
    ("linalg.cross/functional/float32/3x3,3", LEFT_TO_CANN, REFUSED),
    ("adaptive_max_pool3d/functional/float32/2x3x6x6x6,output_size=none", "crash", "crash"),
    ("gt/functional/float32/4x5.format29,4x5", "fail format-changed", WORKS),
    ("binary_cross_entropy_with_logits/backward/float32/3x35,3x35/x1.grad", *["fail missing-gradient"] * 2),
    ("fft.hfft/jvp/float32/2x16/tangent", "fail missing-gradient", WORKS),
    ("native_layer_norm/functional/float32/2x0x3,3,3,3,1e-05", "fail shape", "fail shape"),
    ("fill_diagonal/backward/float32/4x4,1.5/grad.inplace", "fail values", "fail values"),
    ("l1_loss/backward/float32/3x35,3x35/grad.twice", *["fail missing-gradient"] * 2),
    ("half/functional/float16/2x3x4x5,memory_format=channels_last", "fail alias", "fail alias"),
]
TOLD = {
    "fail values": "AssertionError: expected",
    "fail shape": "AssertionError: expected",
    "fail alias": "AssertionError: the result shares",
    "fail format-changed": "AssertionError: the input had the format",
    "fail missing-gradient": "AssertionError: the ",
    LEFT_TO_CANN: "AssertionError: this call should raise",
    "error": "RuntimeError: Expected b and A",
    "unsupported": "RuntimeError: ",
}


def outcome(case):
    if case.status in ("pass", "emulated"):
        return REFUSED if case.invalid else WORKS
    return f"{case.status} {case.check}".strip()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    (folder / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = ["{OLD}", "{NEW}"]\n')
    dtypes = [word for dtype in {row[0].split("/")[2] for row in ROWS} for word in ("--dtype", dtype)]
    selection = ops(*(row[0].partition("/")[0] for row in ROWS))
    npucompat("matrix", "--device", "dry", "--workers", "1", *selection, *dtypes, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return {run.asked.torch_npu: run for run in results(folder)}


@pytest.mark.parametrize(("case_id", "old", "new"), ROWS)
def test_the_fault_is_found_on_the_releases_that_have_it(runs, case_id, old, new):
    assert [outcome(cases(runs[release])[case_id]) for release in (OLD, NEW)] == [old, new]


def test_each_fault_has_its_cause_named(runs):
    def named(release, case_id):
        fault = known_fault_of(cases(runs[release])[case_id], runs[release].loaded)
        return fault and fault.id

    assert named(NEW, ROWS[0][0]) == "fft-last-size-one"
    assert {named(OLD, case_id) for case_id, old, _ in ROWS if old.startswith(("fail", "error", "crash"))} >= {
        "solve-triangular-dtypes", "copy-into-negative", "empty-sizes-crash", "comparison-changes-format",
        "bce-logits-target-gradient", "forward-mode", "layer-norm-empty-statistics", "cast-ignores-memory-format",
    }  # fmt: skip


def test_a_script_shows_each_fault_and_none_where_there_is_none(folder, runs):
    found = {case_id: cases(runs[OLD])[case_id] for case_id, old, _ in ROWS if old != "crash"}
    sources = {name: script(declared_case(one), one, runs[OLD].loaded, DeviceName.DRY) for name, one in found.items()}
    (folder / "sources.json").write_text(json.dumps(sources))
    done = npucompat("exec", OLD, "--", "python", scripts.__file__, "sources.json", cwd=folder, expect=None)
    for name, ending in json.loads(done.stdout).items():
        told = outcome(found[name])
        assert ending.startswith(TOLD[told]) if told in TOLD else not ending, (name, ending)


def test_a_crash_on_an_invalid_call_is_told_after_the_faults_of_valid_calls(folder, runs):
    (crash,) = (case for case in runs[OLD].cases if case.id == ROWS[6][0])
    shown = npucompat("show", "adaptive_max_pool3d", "--all", cwd=folder).stdout
    assert crash.invalid and "✗ Does not work" not in shown
    assert shown.index("indices as int32") < shown.index("Invalid calls") < shown.index("crashes on an empty list")


def test_the_altered_calls_are_seldom_absent_and_never_unjudged(runs):
    altered = [case for case in runs[NEW].cases if case.traits.alteration]
    assert runs[NEW].complete and sum(case.status == "absent" for case in altered) < len(altered) / 8
