"""The variant `graph` on two releases, and what the reports make of it."""

import json

import pytest
from support import scripts
from support.commands import cases, npucompat, ops, results
from support.records import case, run_of

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.compare import compare
from npucompat.analysis.grid import Grid
from npucompat.model.facts import Check, DeviceName, Status
from npucompat.report.repro.declared import declared_case
from npucompat.report.repro.script import script

OLD = "2.9.0"
# The attention's failed capture leaves torch_npu unusable, and the others come after it.
OPERATORS = ("scaled_dot_product_attention", "lshift", "normal", "bernoulli", "lgamma", "nonzero", "equal", "fill")
NOT_CAPTURED = {
    "lshift": "it runs the legacy operator",
    "lgamma": "it makes the host wait",
    "bernoulli": "torch refuses it",
    "scaled_dot_product_attention": "a stream was forked",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph_variant")
    (folder / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = "{OLD}"\n')
    dtypes = ("--dtype", "float32", "--dtype", "int64")
    npucompat("matrix", "--device", "dry", "--workers", 1, *ops(*OPERATORS, "addmm"), *dtypes, cwd=folder)
    return folder


def in_graph(folder, op):
    return list(cases(results(folder)[0], f"{op}/graph/").values())


@pytest.mark.parametrize("op", NOT_CAPTURED)
def test_a_call_that_cannot_be_captured_says_why(folder, op):
    assert {(one.status, one.check, one.detail[: len(NOT_CAPTURED[op])]) for one in in_graph(folder, op)} == {
        (Status.UNSUPPORTED, Check.NOT_CAPTURED, NOT_CAPTURED[op])
    }


@pytest.mark.parametrize(
    ("op", "status"), [("addmm", "emulated"), ("fill", "emulated"), ("nonzero", "absent"), ("equal", "absent")]
)
def test_other_calls_replay_rightly_or_have_nothing_to_capture(folder, op, status):
    assert {one.status for one in in_graph(folder, op)} == {status}


def test_a_call_that_launches_nothing_in_a_capture_fails(folder):
    assert {(one.status, one.check) for one in in_graph(folder, "normal")} == {(Status.FAIL, Check.VALUES)}


def test_show_tells_it_in_words(folder):
    assert "cannot be captured in a graph" in npucompat("show", "lshift", cwd=folder).stdout


def test_each_script_shows_what_its_case_did(folder):
    chosen = {op: in_graph(folder, op)[0] for op in ("addmm", "fill", "normal", "lshift", "lgamma")}
    sources = {op: script(declared_case(one), one, None, DeviceName.DRY) for op, one in chosen.items()}
    (folder / "sources.json").write_text(json.dumps(sources))
    done = npucompat("exec", OLD, "--", "python", scripts.__file__, "sources.json", cwd=folder, expect=None)
    endings = json.loads(done.stdout)
    assert "Error" not in endings["addmm"] + endings["fill"] and endings["normal"].startswith("AssertionError")
    assert "Cannot run aclop operators" in endings["lshift"] and "107030" in endings["lgamma"]


def release(version, ordinary, captured):
    graph = {"unsupported": "not-captured", "absent": "no-reference"}.get(captured, "")
    made = case("lshift/functional/int64/4x5", ordinary), case("lshift/graph/int64/4x5", captured, None, check=graph)
    return run_of(version, *made)


def test_a_graph_has_no_part_in_the_operators_state():
    grid = Grid([release("2.9.0", "pass", "unsupported")])
    assert grid.totals(0) == {"pass": 1} and [row.answers[0].mark for row in grid.rows] == ["works", "fails"]
    assert grid.first_rows() == []


@pytest.mark.parametrize(
    ("ordinary", "captured", "variant"), [("pass", "unsupported", "graph"), ("error", "absent", "functional")]
)
def test_a_loss_is_one_regression(ordinary, captured, variant):
    findings = compare(release("2.9.0", "pass", "pass"), release("2.9.0.post2", ordinary, captured)).findings
    assert [(one.kind, one.variants) for one in findings if one.kind in BLOCKING] == [(Kind.REGRESSION, [variant])]
