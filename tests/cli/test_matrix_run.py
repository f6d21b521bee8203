"""A real matrix through nox and uv, on the real torch_npu wheels and the emulator."""

import csv
import json
import re
import shutil
import sys

import pytest
from support.commands import ROOT, cases, npucompat, ops, page_data, results, run
from support.truth import check_comparisons, check_conditions

from npucompat.analysis.grid import Grid
from npucompat.model.facts import Route, Status

MATRIX = """
[[combination]]
soc = "Ascend910B1"
torch_npu = ["2.9.0", "2.9.0.post2"]
[[combination]]
id = "missing"
torch_npu = "2.9.0.post77"
[[combination]]
id = "mismatch"
torch = "2.13.0"
torch_npu = "2.9.0"
"""
SELECTION = ops(
    "gelu", "half", "conv2d", "max_pool2d", "nonzero", "linalg.solve", "repeat_interleave", "transpose", "stft", "mode",
    "mm", "addmv",
)  # fmt: skip
GELU_OF_INFINITY = "gelu/out/float32/127@special/prefilled"
NOT_RESIZED = "aclnnGelu: self.shape is [4, 5], out.shape is [0]"
OLD, NEW = "torch2.9.0-npu2.9.0-cann8.5.0-910B1", "torch2.9.0-npu2.9.0.post2-cann9.0.0-910B1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    (folder / "matrix.toml").write_text(MATRIX)
    done = run(
        [sys.executable, "-m", "nox", "-x", "-f", ROOT / "noxfile.py", "-s", "matrix", "--", *SELECTION],
        folder,
        {"PWD": str(folder)},
        expect=1,
    )
    (folder / "stdout").write_text(done.stdout)
    (folder / "stderr").write_text(done.stderr)
    return folder


@pytest.fixture(scope="module")
def columns(folder):
    return {column.asked.id: column for column in results(folder)}


def test_each_combination_has_a_session(folder):
    assert all(f"measure({name})" in (folder / "stderr").read_text() for name in (OLD, NEW, "missing", "mismatch"))


def test_gelu_out_is_resized_in_one_release_and_not_in_the_next(columns):
    before, after = (cases(columns[name])["gelu/out/float32/4x5/empty"] for name in (OLD, NEW))
    assert (before.status, before.route) == (Status.PASS, Route.CPU_FALLBACK)
    assert (after.status, after.documented) == (Status.UNSUPPORTED, True)
    assert after.detail.startswith(NOT_RESIZED)


@pytest.mark.parametrize(
    ("case_id", "field", "expected"),
    [
        ("half/functional/float32/2x3x4x5,memory_format=channels_last", "status", ["emulated", "unsupported"]),
        ("conv2d/functional/float32/2x3x8x8,5x3x3x3,5", "kernels", [("Conv2D",), ("aclnnConvolution",)]),
        ("max_pool2d/functional/float32/2x3x8x8,kernel_size=2,return_indices=True", "check", ["shape", "shape"]),
        ("nonzero/functional/float32/4x5", "status", ["emulated"] * 2),
        ("repeat_interleave/functional/float32/3x4,3.int64,0", "status", ["emulated"] * 2),
        ("gelu/functional/float32/4x5", "check", ["values"] * 2),
        ("mm/functional/int32/3x19,19x5", "documented", [True] * 2),
        ("addmv/functional/bfloat16/5,5x19,19", "status", ["unsupported", "emulated"]),
        ("transpose/functional/float32/3x5,0,1", "route", ["host"] * 2),
    ],
)
def test_known_behaviour_of_torch_npu(columns, case_id, field, expected):
    assert [getattr(cases(columns[name])[case_id], field) for name in (OLD, NEW)] == expected


def test_the_emulator_makes_no_pass_and_no_wrong_value_of_its_own(columns):
    measured = columns[OLD].cases + columns[NEW].cases
    assert [case.id for case in measured if case.status is Status.PASS and case.kernels] == []
    # torch_npu divides by the number of groups before anything has checked it.
    crashes = [case for case in measured if case.status is Status.CRASH]
    assert {(case.op, case.id.rpartition(",")[2], case.detail) for case in crashes} == {
        ("conv2d", "groups=0", "killed by SIGFPE")
    }
    wrong = [case for case in measured if case.check == "values"]
    assert {case.op for case in wrong} == {"gelu", "linalg.solve", "repeat_interleave"}
    # torch leaves a negative view's flag to this operator, and torch_npu's ignores it.
    assert all(case.id.endswith("/x0.negative") for case in wrong if case.op == "repeat_interleave")
    # oneDNN's gelu(inf) is NaN with AVX-512, and 2.9.0 sends these two calls to it.
    through_onednn = [GELU_OF_INFINITY, "gelu/inplace/float32/127@special"]
    on_the_cpu = {case.id for case in wrong if case.route is Route.CPU_FALLBACK and case.op == "gelu"}
    # The in-place call's gradient comes from CANN's kernel, which has the tanh formula.
    assert on_the_cpu - {"gelu/backward/float32/4x5/grad.inplace"} == set(
        through_onednn if columns[OLD].loaded.cpu_capability == "AVX512" else []
    )


def test_a_lower_instruction_set_is_recorded_obeyed_and_not_taken_for_a_regression(folder, columns, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    done = npucompat("matrix", OLD, *SELECTION, cwd=tmp_path, env={"ATEN_CPU_CAPABILITY": "avx2"})
    lower = next(column for column in results(tmp_path) if column.asked.id == OLD)
    assert "cannot be reused" in done.stderr and lower.loaded.cpu_capability == "AVX2"
    assert cases(lower)[GELU_OF_INFINITY].status is Status.PASS
    files = [next(place.glob(f"npucompat-results/{OLD}.*.json")) for place in (tmp_path, folder)]
    code = 3 if columns[OLD].loaded.cpu_capability == "AVX512" else 0
    npucompat("check", *files, *SELECTION, "--device", "dry", cwd=tmp_path, expect=code)


def test_an_error_is_a_refusal_only_if_the_call_works_with_a_valid_target(columns):
    found = cases(columns[OLD])
    statuses = [found[f"mode/out/float32/3x19/{target}"].status for target in ("prefilled", "refused", "wider")]
    assert statuses == [Status.UNSUPPORTED, Status.ABSENT, Status.ABSENT]
    assert found["gelu/out/float32/4x5/refused"].status is Status.PASS


def test_broken_combinations_say_why(columns):
    assert "does not exist" in columns["missing"].not_run and "2.9.0.post9" in columns["missing"].not_run
    assert "torch 2.13.0 and torch_npu 2.9.0 do not match" in columns["mismatch"].not_run
    assert columns["mismatch"].asked.unlisted and columns[OLD].complete and columns[NEW].complete


def test_the_grid_is_drawn_in_every_form(folder):
    rows = [line for line in (folder / "stdout").read_text().splitlines() if re.match(r"[a-z].*  ≈.*  ◐", line)]
    assert rows[0].startswith(("gelu", "half"))
    table = list(csv.DictReader((folder / "npucompat-results/grid-part.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["combination"], row["evidence"]) for row in table} == {
        (OLD, "dry"),
        (NEW, "dry"),
        ("missing", "none"),
        ("mismatch", "none"),
    }
    md, data, html = ((folder / f"npucompat-results/grid-part.{end}").read_text() for end in ("md", "json", "html"))
    evidence = ["dry", "dry", "none", "none"]
    assert sorted(re.findall(r"\| \*\*(\w+)\*\* \|", md)) == evidence
    for document in (data, page_data(html)):
        assert sorted(column["evidence"] for column in json.loads(document)["columns"]) == evidence


def test_results_are_reused_but_not_run_is_tried_again(folder):
    done = npucompat("matrix", OLD, "missing", *SELECTION, cwd=folder, expect=1)
    assert f"{OLD}: reused" in done.stderr and "missing: installing" in done.stderr and NEW in done.stdout


def test_check_names_the_regressions_and_not_the_changed_route(folder):
    done = run(
        [
            sys.executable,
            "-m",
            "nox",
            "-f",
            ROOT / "noxfile.py",
            "-s",
            "check",
            "--",
            OLD,
            NEW,
            "--format",
            "json",
            *SELECTION,
        ],
        folder,
        expect=1,
    )
    kinds = {(finding["op"], finding["kind"]) for finding in json.loads(done.stdout)["findings"]}
    assert (
        kinds >= {("gelu", "regression"), ("half", "regression"), ("conv2d", "route")}
        and ("conv2d", "regression") not in kinds
    )
    assert "allow_internal_format: true → false" in done.stdout


def test_every_condition_and_every_comparison_of_two_real_releases_is_true(columns):
    grid = Grid([columns[OLD], columns[NEW]])
    assert check_conditions(grid) > 50 and check_comparisons(grid) > 20


def test_a_failing_call_is_made_again_without_each_of_its_traits(columns):
    name = "max_pool2d/functional/float32/2x3x9x7,kernel_size=2,stride=1,dilation=2"
    found = next(case for case in columns[NEW].cases if case.id == name)
    assert {one.without: one.fails for one in found.variations} == {"stride": True, "dilation": False}


def test_a_clean_dry_check_is_safe_only_when_asked_for(folder):
    files = [next(folder.glob(f"npucompat-results/{name}.*.json")) for name in (OLD, NEW)]
    clean = "check", *files, *ops("max_pool2d"), "--dtype", "float32"
    assert "dry run" in npucompat(*clean, cwd=folder, expect=3).stdout
    npucompat(*clean, "--device", "dry", cwd=folder)


def test_a_documented_refusal_is_not_judged_where_the_old_side_had_no_rules(folder):
    files = [next(folder.glob(f"npucompat-results/{name}.*.json")) for name in (OLD, NEW)]
    done = npucompat("check", *files, *ops("conv2d"), "--dtype", "float64", "--device", "dry", cwd=folder, expect=3)
    assert "the old CANN may have done so too" in done.stdout


def test_bisect_finds_the_release(folder):
    done = npucompat("bisect", *ops("gelu"), "--dtype", "float32", "2.9.0", "2.9.0.post4", cwd=folder)
    assert done.stdout.startswith("torch_npu 2.9.0.post2 is the first")


def test_a_repro_script_shows_the_fault_only_where_it_is(folder):
    shown = npucompat("repro", "gelu/out/float32/4x5/empty", "--run", "-o", "bug.py", cwd=folder, expect=None)
    assert shown.returncode == 1 and NOT_RESIZED in shown.stderr
    assert "npucompat" not in (folder / "bug.py").read_text()
    assert "no fault seen" in npucompat("repro", "gelu/functional/float16/4x5", "--run", cwd=folder).stdout


def test_disk_counts_shared_files_once(folder):
    *each, together = [float(line.split()[0]) for line in npucompat("disk", cwd=folder).stdout.splitlines()]
    assert max(each) <= together < sum(each) - min(each)
