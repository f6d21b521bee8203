"""Causes, conditions and workarounds, and the commands that tell them."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
import torch
from support.commands import ROOT, npucompat, page_data
from support.records import case, having, results_of, run_of

from npucompat.analysis.compare import compare
from npucompat.analysis.grid import Grid
from npucompat.devices.plain import Cpu
from npucompat.judge.measure import Measurer
from npucompat.model.facts import DeviceName
from npucompat.report import words
from npucompat.report.check import documents
from npucompat.report.check.text import as_text
from npucompat.report.formats import FORMATS
from npucompat.report.repro.calls import call_text
from npucompat.report.repro.script import snippet
from npucompat.results.files import write_run
from npucompat.suite import catalogue, functions

CHANNELS_LAST = {
    "status": "unsupported",
    "detail": "RuntimeError: Only contiguous_format or preserve_format is supported.",
}
CPU_FAULTS = (ROOT / "tests/data/cpu_faults.txt").read_text().split()
RANK_9 = "1x2x1x2x1x2x1x2x3"
REFUSED_BY_CANN = {"status": "error", "route": None, "detail": "call aclnnSin failed, error code is 161002"}
ON_THE_CPU = {"route": "cpu-fallback"}
DOCUMENTED = {"status": "unsupported", "documented": True, "detail": "refused (documented in CANN 9, not measured)"}


def outcome_of(op, *faults):
    return Grid([run_of("2.9.0", *results_of(op, *faults))]).outcomes[op][0]


def problems_of(op, *faults):
    support = Grid([run_of("2.9.0", *results_of(op, *faults))]).operators[op].support(0)
    return [*(problem for answer in support.answers.values() for problem in answer.problems), *support.rare_problems]


@pytest.mark.parametrize(
    ("op", "hit", "fields", "remedy"),
    [
        ("max_pool2d", having("return_indices=True"), {"status": "fail"}, None),
        ("gelu", having("/empty", "/reshaped"), {"status": "fail"}, "prepare-out"),
        ("gelu", having("/bfloat16/"), {"status": "error"}, "cast"),
        ("gelu", having("backward/float64"), DOCUMENTED, "cast-down"),
        ("gelu", having("/inplace/"), ON_THE_CPU, "functional"),
        ("conv2d", having("channels_last"), CHANNELS_LAST, "contiguous"),
        ("sin", having("/"), {"status": "error"}, None),
    ],
)
def test_the_workaround_comes_from_the_cases(op, hit, fields, remedy):
    way = problems_of(op, (hit, fields))[0].workaround(None)
    assert (way and way.remedy) == remedy


def test_a_workaround_is_offered_only_where_it_works():
    cases = [case("gelu/out/float32/4x5/empty", "fail"), case("gelu/out/float32/4x5/prefilled", "needs-device")]
    (problem,) = Grid([run_of("2.9.0", *cases)]).operators["gelu"].support(0).main.reasons
    assert problem.workaround(None) is None


def test_a_cell_is_partial_only_if_something_sets_its_failures_apart():
    key = ("max_pool2d", "functional", "float32")
    states = [outcome_of(key[0], (having(part), {"status": "fail"})).cells[key].state for part in ("indices", "7x7")]
    assert states == ["partial", "fail"]


def test_a_few_slow_cases_do_not_name_the_route():
    cases = [case(f"sin/out/float32/{size}", route="aclop" if size < 4 else "aclnn") for size in range(65)]
    assert "✓ Works; aclop in 3 of 64" in FORMATS["md"](Grid([run_of("2.9.0", *cases)]), None)


def readable(name, grid):
    text = FORMATS[name](grid, None)
    return text + page_data(text) if name == "html" else text


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_marks_a_documented_refusal(name):
    cases = case("sin/out/float32/4", "emulated"), case("sin/out/float16/4", **DOCUMENTED)
    assert "not measured" in readable(name, Grid([run_of("2.9.0", *cases, evidence="dry")]))


def test_documented_refusals_come_after_real_faults():
    problems = problems_of(
        "gelu", (having("functional/float16/"), DOCUMENTED), (having("/offset"), {"status": "error"})
    )
    assert [problem.fault.kind for problem in problems[:2]] == ["error", "documented"]


def overlapping(status, **fields):
    ops = [f"op{number}" for number in range(96)]
    cases = [case(f"{op}/inplace/float32/4x5/overlap", status, edge=True, **fields) for op in ops]
    return run_of("2.9.0", *(case(f"{op}/inplace/float32/4x5") for op in ops), *cases)


def test_the_overlap_check_that_cann_lacks_is_one_cause_for_the_column():
    grid = Grid([run := overlapping("fail", check="missing-error")])
    assert grid.totals(0) == {"pass": 96}
    for name in ("text", "md", "json", "html"):
        assert "96" in readable(name, grid).partition("overlapping memory")[2][:400]
    rows = csv.DictReader(io.StringIO(readable("csv", grid)))
    assert [(row["op"], row["failing"]) for row in rows if row["status"] != "pass"] == [("*", "96")]
    assert ElementTree.fromstring(readable("junit", grid))[0].get("failures") == "1"
    (cause,) = json.loads(documents.as_json(compare(overlapping("pass"), run)))["causes"]
    assert "CANN does not check" in cause["cause"] and len(cause["operators"]) == 96
    assert Grid([overlapping("fail", check="missing-error", **ON_THE_CPU)]).totals(0) == {"partial": 96}


@pytest.mark.parametrize(
    ("shape", "fields", "state"),
    [
        (RANK_9, {"edge": True, "route": None, **DOCUMENTED}, "pass"),
        (RANK_9, {"edge": True, **REFUSED_BY_CANN}, "pass"),
        (RANK_9, {"edge": True, "status": "error", "detail": "IndexError"}, "partial"),
        (RANK_9, {"edge": True, "status": "fail", "check": "values"}, "partial"),
        (RANK_9, {"calls": 3, **REFUSED_BY_CANN}, "partial"),
        (RANK_9[2:], {"edge": True, **REFUSED_BY_CANN}, "partial"),
    ],
)
def test_only_the_refusal_of_the_suites_ranks_past_8_is_told_once_for_the_column(shape, fields, state):
    grid = Grid(
        [run_of("2.9.0", case("sin/functional/float32/4x5"), case(f"sin/functional/float32/{shape}", **fields))]
    )
    assert grid.totals(0) == {state: 1}
    assert ("more than 8 dimensions" in readable("text", grid)) == (state == "pass")
    rows = csv.DictReader(io.StringIO(readable("csv", grid)))
    assert [row["op"] for row in rows if row["status"] != "pass"] == ["*" if state == "pass" else "sin"]


def test_many_neighbouring_columns_with_one_cause_are_told_as_a_range():
    usual, refused = (
        case("sin/functional/float32/4x5"),
        case(f"sin/functional/float32/{RANK_9}", edge=True, **REFUSED_BY_CANN),
    )
    grid = Grid([run_of(f"2.{minor}.0", usual, *[refused] * (minor != 2)) for minor in range(1, 9)])
    assert any(told.startswith("In 2.1.0, 2.3.0 – 2.8.0, a tensor") for told in words.caveats(grid))


def test_check_has_one_entry_for_each_cause_with_the_worst_first():
    def release(version, *faults):
        return run_of(version, *(one for op in ("half", "float", "gelu") for one in results_of(op, *faults)))

    faults = (
        (having("memory_format=channels_last"), CHANNELS_LAST),
        (having("gelu/backward/bfloat16"), DOCUMENTED),
        (having("/empty"), {"status": "fail", "check": "out-resize"}),
    )
    lines = as_text(compare(release("2.9.0"), release("2.10.0", *faults)), 100, 24).splitlines()
    titles = [line.rpartition(" (")[0].strip() for line in lines if line.startswith("  ") and line[2] != " "]
    assert len(lines) < 24 and titles == [
        "It refuses memory_format=torch.channels_last",
        "out= gets the wrong shape, with no error",
        "CANN refuses the call, by its source (documented, not measured)",
    ]
    assert "    float, half: when memory_format is torch.channels_last" in lines


def test_a_result_file_cannot_put_code_into_a_snippet():
    hostile = case("sin/functional/float32/4x5", "error", function="torch.sin; import os")
    assert snippet(hostile) and "import os" not in snippet(hostile) + call_text(hostile)
    recorded = case("sin/functional/float32/4.float32,exit()+0a1b2c", "error", function="torch.sin", calls=1)
    assert not snippet(recorded) and call_text(recorded).startswith("torch.sin(x, 'exit()')")


@pytest.mark.parametrize("op", ["gelu", "max_pool2d", "scatter_reduce", "linalg.cholesky", "einsum", "nll_loss"])
def test_the_snippets_of_an_operator_run(op):
    operator, made, refused = catalogue.operators()[op], 0, 0
    measurer = Measurer(Cpu(), (), lambda: None)
    for one in (one for one in catalogue.cases_of(operator, ["float32"]) if not one.has_private_format):
        if one.mode in ("refused", "overlap", "wider", "reshaped") or one.id in CPU_FAULTS:
            continue
        # Only the CPU can say whether an altered call is valid.
        judged = measurer.measure(one).result if one.alteration else None
        if judged and judged.invalid and judged.status == "pass":
            result = case(
                one.id, "fail", check="missing-error", invalid=True, function=functions.path_of(operator, one.variant)
            )
            exec(snippet(result, DeviceName.CPU), names := {})
            refused += "torch" in names
        elif not judged or judged.status == "pass":
            result = case(one.id, "unsupported", function=functions.path_of(operator, one.variant))
            source = snippet(result, DeviceName.CPU)
            exec(source, names := {})
            made += isinstance(names.get("result"), (torch.Tensor, tuple))
    assert made > 10 and refused


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for version, fault in (("2.9.0", ON_THE_CPU), ("2.10.0", {"status": "error", "detail": "no good"})):
        cases = *results_of("gelu", (having("out/bfloat16"), fault)), case("sin/out/float32/4")
        write_run(folder / f"npucompat-results/{version}.result.json", run_of(version, *cases))
    return folder


def test_show_answers_in_words(stored):
    text = npucompat("show", "F.gelu", "--dtype", "bf16", cwd=stored).stdout
    assert "out=: ✗ Does not work." in text and "2.9.0 → 2.10.0. Regressions. With out=: an error is raised." in text
    assert "error" not in npucompat("show", "gelu", "--dtype", "float16", "--combination", "2.10.0", cwd=stored).stdout
    assert npucompat("show", "F.gelu in bf16", cwd=stored).stdout == text
    told = npucompat("show", "torch.gelo", cwd=stored, expect=2).stderr
    assert "not tested" in told and "Did you mean 'gelu'" in told


def test_check_leaves_rare_cases_to_all_and_still_counts_them():
    old, new = (
        run_of("2.9.0", *results_of("sin")),
        run_of("2.10.0", *results_of("sin", (having("/float64/"), {"status": "error"}))),
    )
    found = compare(old, new)
    brief, whole = as_text(found, 120, 40), as_text(found, 120, None)
    assert found.exit_code == 1 and brief.startswith("REGRESSIONS: none in ordinary use")
    assert "rare cases only (see --all): sin" in brief and "float64" not in brief.partition("To accept")[0]
    assert "sin: in float64" in whole and "There is no difference." in as_text(compare(new, new), 120, 40)


def test_grid_filters_by_status_route_and_combination(stored):
    def cells(*options):
        rows = csv.DictReader(io.StringIO(npucompat("grid", "--format", "csv", *options, cwd=stored).stdout))
        return [(row["combination"], row["op"], row["variant"], row["dtype"]) for row in rows]

    assert cells("--status", "error", "--combination", "2.10.0") == [("npu2.10.0", "gelu", "out", "bfloat16")]
    assert cells("--route", "cpu-fallback", "--combination", "npu2.10.0") == []
    assert "Did you mean '2.10.0'" in npucompat("grid", "--combination", "2.10.1", cwd=stored, expect=2).stderr
