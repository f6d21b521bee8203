"""What counts as a regression, and when an upgrade may be called safe."""

import itertools
import json

import pytest
from msgspec.structs import replace
from support.commands import ROOT, npucompat
from support.records import case, run_of

from npucompat.analysis.compare import compare
from npucompat.model.facts import Status
from npucompat.model.records import Api, Selection, Worst
from npucompat.report import words
from npucompat.report.check import documents
from npucompat.report.check.text import as_text
from npucompat.results.files import write_run

SIN, COS = "sin/out/float32/4x5", "cos/functional/float32/4x5"


def off_by(ulps):
    return {"worst": Worst(0, (0,), ulps * 1e-7, ulps, ulps / 8192)}


def wrong_by(error, wrong=1):
    worst = Worst(0, (0,), error, error, 2)
    return {"status": "fail", "check": "values", "worst": replace(worst, wrong=wrong) if wrong > 1 else worst}


def verdict_on(old, new, **options):
    found = compare(
        run_of("2.9.0", case(SIN, **old), case(COS)), run_of("2.10.0", case(SIN, **new), case(COS), **options)
    )
    return [finding.kind for finding in found.findings], found.exit_code


# Old status down, new status across. R regression, U unjudged, ? not measured, N new and broken, F fixed,
# O another failure, M a milder failure.
TRANSITIONS = """
              absent pass emulated dispatched needs-device not-run unsupported fail error timeout crash
absent        .      F    F        F          F            ?       N           N    N     N       N
pass          R      .    .        U          U            ?       R           R    R     R       R
emulated      R      .    .        U          U            ?       R           R    R     R       R
dispatched    R      .    .        .          U            ?       R           R    R     R       R
needs-device  R      .    .        .          .            ?       U           U    U     U       U
not-run       ?      ?    ?        ?          ?            ?       ?           ?    ?     ?       ?
unsupported   .      F    F        F          U            ?       .           O    .     O       O
fail          .      F    F        F          U            ?       O           .    O     O       O
error         .      F    F        F          U            ?       .           O    .     O       O
timeout       .      F    F        F          U            ?       M           O    M     .       O
crash         .      F    F        F          U            ?       M           O    M     O       .
"""
MEANS = {
    ".": ([], 0),
    "?": ([], 3),
    "F": (["fix"], 0),
    "N": (["new-and-broken"], 0),
    "M": (["milder-failure"], 0),
    "O": (["other-failure"], 3),
    "R": (["regression"], 1),
    "U": (["unjudged"], 3),
}


@pytest.mark.parametrize("status", ["dispatched", "needs-device"])
def test_a_dry_run_is_never_called_safe_and_counts_what_neither_side_could_judge(status):
    old, new = (run_of(one, case(SIN, status), case(COS, "emulated"), evidence="dry") for one in ("2.9.0", "2.10.0"))
    found = compare(old, new, dry_suffices=True)
    text = as_text(found, 120, 40)
    assert text.startswith("Result: no regression found (dry run) in 1 judged case; 1 more had no verdict.")
    assert "have no verdict (1): sin" in text and "SAFE" not in text
    assert json.loads(documents.as_json(found))["without_verdict"] == [SIN]


def test_every_old_status_against_every_new_one():
    heads, *rows = (line.split() for line in TRANSITIONS.strip().splitlines())
    table = {(row[0], new): MEANS[mark] for row in rows for new, mark in zip(heads, row[1:], strict=True)}
    assert {(old, new): verdict_on({"status": old}, {"status": new}) for old in Status for new in Status} == table


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (wrong_by(2e-3), wrong_by(1e300), ["regression"]),
        (wrong_by(2e-3), wrong_by(0.5), ["regression"]),
        (wrong_by(2e-3), wrong_by(3e-3), []),
        ({"status": "emulated"}, {"status": "unsupported", "documented": True}, ["regression"]),
        ({"status": "emulated", "unconstrained": True}, {"status": "unsupported", "documented": True}, ["unjudged"]),
        ({"status": "unsupported", "documented": True}, {"status": "emulated"}, ["fix"]),
        ({"status": "unsupported", "documented": True}, {"status": "emulated", "unconstrained": True}, []),
        (wrong_by(2e-3), {"status": "dispatched"}, ["unjudged"]),
        (wrong_by(1e300), wrong_by(1e300), []),
        ({"status": "fail", "flaky": True}, {"status": "fail", "flaky": True}, []),
        ({"status": "fail", "flaky": True}, {"status": "crash", "flaky": True}, ["unsettled"]),
        ({"status": "fail", "flaky": True}, {"status": "fail"}, ["regression"]),
        ({}, {"status": "absent", "check": "no-reference"}, ["unjudged"]),
        ({"status": "absent", "check": "refused"}, {"status": "needs-device"}, ["unjudged"]),
        ({}, {"route": "cpu-fallback"}, ["regression"]),
        ({"route": "cpu-fallback"}, {}, ["fix"]),
        (wrong_by(0.5), wrong_by(2e-3), ["fix"]),
        ({"status": "error"}, {"status": "absent", "check": "refused"}, []),
        ({"status": "fail", "check": "values"}, {"status": "fail", "check": "dtype"}, ["other-failure"]),
        ({"status": "fail", "check": "values"}, {"status": "fail", "check": "values"}, []),
        ({"status": "error", "detail": "one wording"}, {"status": "error", "detail": "another"}, []),
        ({}, {"status": "absent", "check": "refused"}, ["regression"]),
        ({"status": "needs-device"}, {"status": "absent", "check": "refused"}, []),
        ({"status": "absent", "check": "refused"}, {"status": "fail"}, ["regression"]),
        ({}, {"status": "fail", "flaky": True}, ["unsettled"]),
        ({"reference": 1.0}, {"reference": 2.0}, ["meaning"]),
        ({"reference": 1.0}, {"reference": 1.000001}, []),
        ({}, {"strides": ((1, 4),)}, ["strides"]),
        ({"strides": ((1, 4),)}, {"strides": ((1, 4),)}, []),
        ({"status": "needs-device"}, {"strides": ((1, 4),)}, []),
        (off_by(1), off_by(50), ["error-growth"]),
        (off_by(1), off_by(3), []),
        ({"route": "aclop"}, {}, ["route"]),
        ({"kernels": ("aclnnSin",)}, {"kernels": ("aclnnSinV2",)}, ["kernels"]),
        ({"status": "crash"}, {}, ["fix"]),
    ],
)
def test_each_change_has_its_kind(old, new, kinds):
    code = 1 if "regression" in kinds else 3 if {"unsettled", "unjudged", "other-failure"} & set(kinds) else 0
    assert verdict_on(old, new) == (kinds, code)


def test_swapping_the_sides_mirrors_the_answer():
    results = [{"status": status, "route": route} for status in Status for route in ("aclnn", "cpu-fallback")]
    results += [wrong_by(2e-3), wrong_by(0.5), wrong_by(2e-3, 1000), {"status": "absent", "check": "refused"}]
    for old, new in itertools.product(results, repeat=2):
        assert ("regression" in verdict_on(old, new)[0]) == ("fix" in verdict_on(new, old)[0]), (old, new)


def test_many_more_wrong_elements_are_a_regression():
    assert [verdict_on(wrong_by(0.5, 2), wrong_by(0.5, count))[1] for count in (3, 1000)] == [0, 1]


@pytest.mark.parametrize(("route", "code"), [("cpu-fallback", 3), ("aclnn", 1)])
def test_what_ran_on_another_processor_is_not_blamed_on_the_upgrade(route, code):
    old = {"route": "cpu-fallback"}
    assert verdict_on(old, {"status": "fail", "route": route}, loaded={"cpu_capability": "AVX512"})[1] == code
    assert verdict_on(old, {"status": "fail", "route": route})[1] == 1


def test_chips_are_compared_only_if_the_combinations_ask_for_them():
    old = run_of("2.9.0", case(SIN))
    found = compare(old, run_of("2.10.0", case(SIN), chip="Ascend310P3"))
    assert found.exit_code == 3 and "Ascend910B3 and Ascend310P3" in words.doubts(found)[0]
    assert compare(old, run_of("2.10.0", case(SIN), chip="Ascend310P3", soc="Ascend310P3")).exit_code == 0


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (run_of("2.10.0", evidence=None, not_run="no such wheel"), "no such wheel"),
        (run_of("2.10.0", case(SIN), case(COS, "not-run", detail="out of memory")), "incomplete"),
        (run_of("2.10.0", case(SIN)), "Only one side has 1 case"),
        (run_of("2.10.0", case(SIN, "fail"), case(COS), evidence="cpu"), "different kinds"),
        (run_of("2.10.0", case(SIN), case(COS), judging_version="2"), "different judging versions"),
        (run_of("2.10.0", case(SIN), case(COS, "fail", digest="other")), "or the inputs differ: cos"),
    ],
)
def test_safe_must_be_earned(new, reason):
    found = compare(run_of("2.9.0", case(SIN), case(COS)), new)
    assert found.exit_code == 3 and reason in " ".join(words.doubts(found))


def test_removed_and_changed_api_is_listed_but_a_new_option_is_not():
    old = Api({"f": "(a)", "g": "(a, b=1)", "h": "(a)"}, {"npu::k": "npu::k(Tensor x) -> Tensor"})
    new = Api({"g": "(a, b=2)", "h": "(a, c=None)"}, {"npu::k": "npu::k(Tensor x, int n) -> Tensor"})
    found = compare(run_of("2.9.0", case(SIN), api=old), run_of("2.10.0", case(SIN, kernels=("aclnnNew",)), api=new))
    assert [(one.name, bool(one.new)) for one in found.api_changes] == [("f", False), ("g", True), ("npu::k", True)]
    assert found.new_kernels == ["aclnnNew"]


def test_a_workload_is_told_only_of_the_functions_that_it_calls():
    api = Api(
        {"torch_npu.npu_a": "(x)", "torch_npu.npu_b": "(x)"}, {"npu::npu_a.out": "npu::npu_a.out(Tensor x) -> ()"}
    )
    old, new = run_of("2.9.0", case(SIN), api=api), run_of("2.10.0", case(SIN), api=Api({"other": "()"}))
    for run in (old, new):
        run.selection, run.families = Selection(workload="digest"), {"sin": "unary", "npu_a": "fused"}
    assert [one.name for one in compare(old, new).api_changes] == ["torch_npu.npu_a", "npu::npu_a.out"]


@pytest.fixture
def sides(tmp_path):
    many = [f"op{number}/out/float32/4x5" for number in range(300)]
    write_run(tmp_path / "old.json", run_of("2.9.0", *(case(name) for name in (SIN, *many))))
    wrong = [case(name, "fail", check="values", detail=f"<b>{chr(97 + at % 26) * 5}|") for at, name in enumerate(many)]
    write_run(tmp_path / "new.json", run_of("2.10.0", *wrong, replace(case(SIN, "crash"), calls=9)))
    return tmp_path


def test_the_verdict_fits_a_screen_and_leads_with_the_most_called(sides):
    lines = npucompat(
        "check", "old.json", "new.json", cwd=sides, env={"COLUMNS": "80", "LINES": "24"}, expect=1
    ).stdout.splitlines()
    assert (
        len(lines) <= 24
        and max(map(len, lines)) <= 80
        and lines[lines.index("Regressions:") + 2].startswith("    sin ×9")
    )
    assert "<b>" not in npucompat("check", "old.json", "new.json", "--format", "md", cwd=sides, expect=1).stdout


def test_accepted_regressions_pass_and_idle_entries_are_reported(sides):
    (sides / "matrix.toml").write_text(
        "".join(f'[[accept]]\nop = "{op}"\nreason = "known"\n' for op in ("op*", "sin", "sinn"))
    )
    document = json.loads(npucompat("check", "old.json", "new.json", "--format", "json", cwd=sides).stdout)
    assert document["unused_acceptances"] == ["sinn (known) Did you mean 'sin'?"] and {
        finding["kind"] for finding in document["findings"]
    } == {"accepted"}


def test_stored_parts_are_not_taken_for_the_whole(tmp_path):
    for name in ("old", "new"):
        write_run(tmp_path / name, run_of("2.9.0", case(SIN), selection=Selection(ops=("sin",))))
    assert "only a selection" in npucompat("check", "old", "new", cwd=tmp_path, expect=3).stdout
    npucompat("check", "old", "new", "--op", "sin", cwd=tmp_path)
    assert "Did you mean 'current'" in npucompat("check", "old", "curent", cwd=tmp_path, expect=2).stderr


def check(folder, *options, expect, **sides):
    """Each side is a list of runs, stored in a folder of that name."""
    for name, runs in sides.items():
        for number, run in enumerate(runs):
            write_run(folder / name / f"{number}.result.json", run)
    return npucompat("check", "old", "new", *options, cwd=folder, expect=expect, env={"COLUMNS": "300"}).stdout


@pytest.mark.parametrize(
    "failed",
    [
        run_of("2.10.0", evidence=None, not_run="the driver is gone", date="2027-01-02"),
        run_of("2.10.0", case(SIN, "not-run"), not_run="the driver is gone", date="2027-01-02"),
    ],
)
def test_a_result_does_not_hide_a_later_failure(tmp_path, failed):
    finished = run_of("2.10.0", case(SIN))
    assert "the driver is gone" in check(tmp_path, old=[run_of("2.9.0", case(SIN))], new=[finished, failed], expect=3)
    assert "the driver is gone" in npucompat("grid", "new", cwd=tmp_path).stdout
    check(tmp_path, new=[replace(finished, date="2028"), failed], expect=0)


def test_a_later_failure_of_other_operators_does_not_count(tmp_path):
    failed = run_of("2.10.0", evidence=None, not_run="gone", date="2027", selection=Selection(ops=("cos",)))
    runs = [run_of("2.10.0", case(SIN), case(COS)), failed]
    check(tmp_path, "--op", "s*", old=runs[:1], new=runs, expect=0)
    check(tmp_path, expect=3)


def part(op, dtype):
    return run_of("2.9.0", case(f"{op}/functional/{dtype}/4x5"), selection=Selection(ops=(op,), dtypes=(dtype,)))


def test_two_parts_do_not_cover_the_product_of_their_options(tmp_path):
    parts = [part("sin", "float32"), part("gelu", "float16")]
    asked = ["--op", "sin", "--op", "gelu", "--dtype", "float32", "--dtype", "float16"]
    assert "gelu in float32, sin in float16" in check(tmp_path, *asked, old=parts, new=parts, expect=3)
    parts += [part("sin", "float16"), part("gelu", "float32")]
    check(tmp_path, *asked, old=parts, new=parts, expect=0)
    check(tmp_path, *asked[4:], expect=3)


def test_a_dtype_that_an_operator_lacks_is_no_gap(tmp_path):
    parts = [part("gelu", "float32"), part("bitwise_not", "int32")]
    asked = ["--op", "gelu", "--op", "bitwise_not", "--dtype", "float32", "--dtype", "int32"]
    check(tmp_path, *asked, old=parts, new=parts, expect=0)


def test_a_replay_is_not_taken_for_the_suite(tmp_path):
    replay = [run_of("2.9.0", case(SIN, calls=1), selection=Selection(workload="abc"))]
    assert "--workload" in check(tmp_path, old=replay, new=replay, expect=3)


def test_stored_results_of_another_device_do_not_answer_for_the_one_asked(tmp_path):
    on_cpu = run_of("2.9.0", case(SIN), evidence="cpu")
    on_cpu = [replace(on_cpu, asked=replace(on_cpu.asked, device="cpu"))]
    assert "cpu evidence" in check(tmp_path, "--device", "npu", old=on_cpu, new=on_cpu, expect=3)
    assert "cpu evidence" in check(tmp_path, "--device", "dry", expect=3)
    on_npu = [run_of("2.9.0", case(SIN))]
    check(tmp_path, "--device", "dry", old=on_npu, new=on_npu, expect=0)


def pasted(output):
    return output.partition("add to matrix.toml:")[2]


def test_each_call_that_was_not_replayed_is_named_and_can_be_waived(tmp_path):
    x = {"tensor": {"shape": [2], "dtype": "float32"}}
    calls = [
        {"op": "torch.sin", "args": [x]},
        {"op": "torch.Tensor.sin_", "args": [{"tensor": {"shape": [2**30], "dtype": "float32"}}]},
        {"op": "torch_npu.npu_unheard_of", "args": [x], "count": 100_000},
    ]
    (tmp_path / "w.json").write_text(json.dumps({"workload_format": 1, "calls": calls}))
    options = ["check", "current", "current", "--device", "cpu", "--workload", "w.json", "--all"]
    output = npucompat(*options, cwd=tmp_path, expect=3).stdout
    assert "The replay left out 100001 calls of the workload: npu_unheard_of, sin." in output
    (tmp_path / "matrix.toml").write_text(pasted(output))
    npucompat(*options, cwd=tmp_path)


def test_the_printed_entry_accepts_its_failure_and_no_other(tmp_path):
    def new(**fields):
        return [run_of("2.10.0", case(SIN, **fields), case(COS))]

    old = [run_of("2.9.0", case(SIN), case(COS))]
    output = check(tmp_path, old=old, new=new(status="fail", check="shape"), expect=1)
    (tmp_path / "matrix.toml").write_text(pasted(output))
    check(tmp_path, expect=0)
    check(tmp_path, new=new(status="crash"), expect=1)
    (tmp_path / "matrix.toml").write_text(pasted(output).replace("shape", "shap"))
    assert "Did you mean 'shape'" in npucompat("check", "old", "new", cwd=tmp_path, expect=2).stderr


def test_a_first_release_file_is_compared_by_what_its_sentences_say(tmp_path):
    refused = case(SIN, "absent", detail="torch refuses this call on the CPU: no")
    old, new = (
        run_of("2.9.0", case(SIN), case(COS), judging_version=""),
        run_of("2.10.0", refused, case(COS), judging_version=""),
    )
    assert 'failure = "no-reference"' in check(tmp_path, old=[old], new=[new], expect=3)


def test_results_of_another_suite_are_compared_on_the_cases_that_agree(tmp_path):
    old = [run_of("2.9.0", case(SIN), case(COS, digest="a"))]
    added = case("tan/out/float32/4x5")
    new = run_of("2.10.0", case(SIN), case(COS, "fail", digest="b"), added, suite="suite2")
    assert "Only one side has 2 cases, or the inputs differ" in check(tmp_path, old=old, new=[new], expect=3)
    check(tmp_path, "--op", "sin", expect=0)
    check(tmp_path, new=[replace(new, cases=[case(SIN, "crash"), added])], expect=1)


def test_two_files_of_the_first_release_still_compare(tmp_path):
    sample = (ROOT / "tests/support/format1.result.json").read_text()
    (tmp_path / "new").write_text(sample)
    (tmp_path / "old").write_text(sample.replace('"fail"', '"pass"'))
    assert "gelu/out/float32/4x5/empty" in check(tmp_path, "--op", "gelu", "--device", "dry", expect=1)
    (tmp_path / "old").write_text(sample.replace("ea180be1", "0f0f0f0f"))
    assert "different judging versions" in check(tmp_path, "--op", "gelu", "--device", "dry", expect=3)
