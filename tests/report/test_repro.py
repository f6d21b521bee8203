"""Scripts and snippets show the fault that they name, and only where it is."""

import json

import pytest
import torch
from msgspec.structs import replace
from support import scripts
from support.commands import cases, npucompat, ops, results
from support.records import case

from npucompat.devices.messages import why_not_captured
from npucompat.model.facts import BROKEN, RAISES, Check, DeviceName, Route, Status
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
TOLD = {
    Check.VALUES: "AssertionError: expected",
    Check.DTYPE: "AssertionError: expected",
    Check.OUT_RESIZE: "AssertionError: expected",
    Check.RESTRIDED: "AssertionError: the view has",
    Check.IDENTITY: "AssertionError: another tensor",
}


def case_named(case_id):
    operator = catalogue.operators()[case_id.partition("/")[0]]
    return next(one for one in catalogue.cases_of(operator, [case_id.split("/")[2]]) if one.id == case_id)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repro")
    (folder / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = "{RELEASE}"\n')
    npucompat("matrix", "--device", "dry", "--workers", "1", *ops(*FAULTY), cwd=folder)
    return folder


def test_each_kind_of_fault_is_shown_by_its_script_and_its_snippet(folder):
    (run,) = results(folder)
    faults = [one for one in run.cases if one.status in BROKEN or one.route is Route.CPU_FALLBACK]
    faults = [one for one in faults if one.status is not Status.NEEDS_DEVICE]
    # One for each way of calling.
    faults = {
        (*one.cell[:2], one.status, one.check, one.traits.values, one.traits.layout, one.traits.out): one
        for one in faults
    }.values()
    sources = {}
    for one in faults:
        sources[f"script {one.id}"] = script(case_named(one.id), one, run.loaded, DeviceName.DRY)
        sources[f"snippet {one.id}"] = snippet(one)
    (folder / "sources.json").write_text(json.dumps({name: text for name, text in sources.items() if text}))
    done = npucompat("exec", RELEASE, "--", "python", scripts.__file__, "sources.json", cwd=folder, expect=None)

    def is_shown(name, ending):
        found = cases(run)[name.partition(" ")[2]]
        if found.check is Check.NOT_CAPTURED:
            return why_not_captured(RuntimeError(ending)) == found.detail
        if found.status in RAISES:
            return found.detail.removeprefix("RuntimeError: ")[:20] in ending
        return ending.startswith(TOLD[found.check] if found.status in BROKEN else "AssertionError: the operator ran on")

    endings = json.loads(done.stdout)
    assert {name: ending for name, ending in endings.items() if not is_shown(name, ending)} == {}
    assert len(endings) > 0.95 * len(sources) > 150 and {one.check for one in faults} >= TOLD.keys()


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
    random = [
        *first_cases(lambda one: one.family == "random" and one.verify),
        *replay_of(tmp_path / "workload.json").cases["randn"],
    ]
    assert len(random) > 15
    for one in random:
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
