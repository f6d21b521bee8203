"""Scripts and snippets show the fault that they name, and only where it is."""

import json
import random
import runpy

import pytest
import torch
from msgspec.structs import replace
from support import scripts
from support.commands import ROOT, npucompat, ops, results
from support.records import case

from npucompat.model.facts import Check, DeviceName, Route, Status
from npucompat.model.records import Worst
from npucompat.report.repro.script import script, snippet
from npucompat.results.files import read_runs, write_run
from npucompat.suite import catalogue
from npucompat.workload.replay import replay_of

RELEASE = "2.9.0.post2"
FAULTY = (
    "gelu",
    "nanmean",
    "exponential",
    "any",
    "nonzero",
    "frac",
    "polygamma",
    "npu_convert_weight_to_int4pack",
    "linalg.svd",
)
CHECKS = {Check.VALUES, Check.DTYPE, Check.OUT_RESIZE, Check.RESTRIDED, Check.IDENTITY}
ON_THE_CPU = {"route": Route.CPU_FALLBACK}
TOOL = runpy.run_path(str(ROOT / "tools/run_snippets.py"))


def case_named(case_id):
    operator = catalogue.operators()[case_id.partition("/")[0]]
    return next(one for one in catalogue.cases_of(operator, [case_id.split("/")[2]]) if one.id == case_id)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repro")
    (folder / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = "{RELEASE}"\n')
    npucompat("matrix", "--device", "dry", "--workers", "1", *ops(*FAULTY), cwd=folder)
    return folder


def test_each_kind_of_fault_is_shown_by_its_script_and_its_snippet(folder, monkeypatch):
    (run,) = results(folder)
    faults = [one for one in run.cases if TOOL["has_fault"](one) and one.status is not Status.NEEDS_DEVICE]
    random.Random(0).shuffle(faults)
    # One case is drawn for each way of calling.
    faults = list({(*one.cell[:2], one.status, one.check, one.traits.out): one for one in faults}.values())
    snippets = [TOOL["Trial"](one, source) for one in faults if (source := snippet(one, DeviceName.DRY))]
    assert len(snippets) > 0.8 * len(faults) > 40 and {one.check for one in faults} >= CHECKS
    # A script sets the run's switches, so it needs a process of its own.
    of_each_check = {one.check: one for one in faults}.values()
    whole = [TOOL["Trial"](one, script(case_named(one.id), one, run.loaded, DeviceName.DRY)) for one in of_each_check]
    # These end with no error, since their cases work.
    working = [one for one in run.cases if one.status is Status.EMULATED and one.route is Route.ACLNN]
    working = random.Random(0).sample([one for one in working if not one.invalid], 15)
    claims = [replace(one, **fault) for one in working for fault in ({"status": Status.ERROR}, ON_THE_CPU)]
    clean = [TOOL["Trial"](one, snippet(one), is_there=False) for one in claims]
    monkeypatch.chdir(folder)
    assert [(one.case.id, ending) for one, ending in TOOL["wrong_endings"](RELEASE, snippets + whole + clean)] == []


@pytest.mark.parametrize(
    "fault",
    [
        {"status": "error", "invalid": True, "detail": "RuntimeError: state INTERNAL ASSERT FAILED"},
        {"status": "error", "detail": "RuntimeError: Trying to create tensor with negative dimension -71637211902141"},
        {"status": "fail", "check": "shape"},
        {"status": "pass", "invalid": True, "route": "cpu-fallback"},
    ],
)
def test_a_fault_that_a_snippet_may_not_show_gets_none(fault):
    assert snippet(case("sin/functional/float32/4x5", "error"), DeviceName.DRY)
    assert not snippet(case("sin/functional/float32/4x5", **fault), DeviceName.DRY)


def test_an_in_place_call_that_returns_nothing_is_differentiated():
    operator = catalogue.operators()["setitem"]
    one = next(one for one in catalogue.cases_of(operator, ["float32"]) if one.variant == "backward")
    assert scripts.ending(snippet(case(one.id, "error"), DeviceName.CPU)) == ""


def test_run_ends_in_the_scripts_own_assertion(folder):
    done = npucompat("repro", "linalg.svd/out/float32/2x4x4/empty", "--run", cwd=folder, expect=None)
    assert done.returncode == 1 and "AssertionError: expected float32 [2, 4, 4], got torch.float32 [0]" in done.stderr
    assert "not emulated" not in done.stderr


def test_a_stored_value_of_other_inputs_is_not_asserted(folder, tmp_path):
    (run,) = read_runs([folder / "npucompat-results"])
    wrong = next(one for one in run.cases if one.check is Check.VALUES)
    wrong.digest = "0" * 12
    write_run(tmp_path / "old.result.json", replace(run, cases=[wrong]))
    assert "Measure it again" in npucompat("repro", wrong.id, "--results", tmp_path, cwd=folder, expect=2).stderr
    assert not snippet(wrong)


def first_cases(has):
    return [catalogue.cases_of(one, one.dtypes[:1])[0] for one in catalogue.operators().values() if has(one)]


def test_a_right_distribution_passes_and_a_wrong_one_fails(tmp_path):
    call = {"op": "torch.randn", "args": [[64, 64]], "kwargs": {"dtype": {"dtype": "float32"}}}
    (tmp_path / "workload.json").write_text(json.dumps({"workload_format": 1, "calls": [call]}))
    drawing = [
        *first_cases(lambda one: one.family == "random" and one.verify),
        *replay_of(tmp_path / "workload.json").cases["randn"],
    ]
    assert len(drawing) > 15
    for one in drawing:
        source = script(one, case(one.id, "fail", check="values"), None, DeviceName.CPU)
        assert scripts.ending(source) == "", one.id
        # Every draw is replaced by the first.
        spoilt = source.replace(
            "\nproblem =", "\noutputs = [y.flatten()[0].expand(y.shape) for y in outputs]\nproblem ="
        )
        assert scripts.ending(spoilt).startswith("AssertionError"), one.id


def test_a_result_with_several_right_answers_is_judged_by_what_they_have_in_common():
    for one in first_cases(lambda one: one.canonical and not one.reference):
        worst = Worst(0, (), 1.0, 1.0, 2.0, expected="12345.0", actual="12346.0")
        source = script(one, case(one.id, "fail", check="values", worst=worst), None, DeviceName.CPU)
        ending = scripts.ending(source.replace(".cpu()[()]", ".flatten()[0]"))
        assert ending.startswith("AssertionError: expected 12345.0"), (one.id, ending)


def test_a_script_that_cannot_judge_does_not_exit_0():
    assert scripts.ending(script(case_named("sin/backward/float32/4x5"), None, None, DeviceName.CPU)) == "SystemExit: 3"


@pytest.fixture(autouse=True)
def _threads_are_put_back():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
