"""The grid's output formats."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import jsonschema
import msgspec
import pytest
from support.commands import ROOT, npucompat, page_data
from support.records import case, run_of

from npucompat.analysis.grid import Grid
from npucompat.analysis.merge import merge
from npucompat.report import terminal
from npucompat.report.badge import badges
from npucompat.report.data import GridDocument
from npucompat.report.formats import FORMATS
from npucompat.results.files import read_runs, write_run

HOSTILE = (
    "=cmd|<script>alert(1)</script> [x](y) \x1b[2J\x00 in /home/someone/x.py from "
    "https://me:secret@mirror.corp.example/simple?token=abc 中文"
)
RUNS = [
    run_of(
        "2.9.0",
        case("sin/out/float32/a"),
        case("sin/out/float32/b", "fail", edge=True, detail=HOSTILE),
        case("cos/out/float32/a"),
    ),
    run_of(
        "2.10.0",
        case("sin/out/float32/a", "dispatched"),
        case("cos/out/float32/a", "error", detail=HOSTILE),
        evidence="dry",
    ),
    run_of("2.11.0", evidence=None, not_run=HOSTILE),
]
GRID = Grid(merge(RUNS))


def readable(name):
    text = FORMATS[name](GRID, None)
    return text + page_data(text) if name == "html" else text


NAMES_THE_DRY_COLUMN = {
    "text": r"npu2\.10\.0  dry ",
    "md": r"\| `npu2\.10\.0` \|[^|]*\| \*\*dry\*\* \|",
    "html": r'"name":"npu2\.10\.0",[^{}]*"evidence":"dry"',
    "csv": r"npu2\.10\.0,sin,out,float32,dispatched,aclnn,dry,",
    "json": r'"combination":"npu2\.10\.0","evidence":"dry"',
    "junit": r'<testsuite name="npu2\.10\.0 \[dry\]"',
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_names_its_evidence_and_cases_and_leaks_nothing(name):
    text = readable(name)
    assert re.search(NAMES_THE_DRY_COLUMN[name], text)
    assert ("an error is raised" if name == "html" else "cos/out/float32/a") in text
    assert not re.search("someone|secret|corp.example|token=abc", text)
    assert FORMATS[name](Grid(merge(reversed(RUNS))), None) == FORMATS[name](GRID, None)


@pytest.mark.parametrize(
    ("ordinary", "other_dtype", "states"),
    [
        ("needs-device", None, ["crash", "crash"]),
        ("not-run", None, ["crash", "crash"]),
        ("needs-device", "not-run", ["crash", "crash"]),
        ("crash", "needs-device", ["crash", "crash"]),
        ("crash", "dispatched", ["crash", "partial"]),
        ("pass", "not-run", ["partial", "not-run"]),
        ("pass", None, ["partial", "partial"]),
    ],
)
def test_partial_means_that_something_was_seen_to_work(ordinary, other_dtype, states):
    others = [case("sin/out/float16/a", other_dtype)] if other_dtype else []
    grid = Grid(
        [run_of("2.9.0", case("sin/out/float32/a", ordinary), case("sin/out/float32/b", "crash", edge=True), *others)]
    )
    assert [grid.columns[0].cell(("sin", "out", "float32")).state, *grid.totals(0)] == states


def test_error_texts_stay_text():
    assert "\x1b" not in readable("text")
    assert "<script>" not in readable("md") and "[x](y)" not in readable("md")
    assert "<script>alert" not in FORMATS["html"](GRID, None)


def test_no_output_has_a_control_character(tmp_path):
    controls = "\x00\x07\x08\x1b[2J\x7f\x9b\u202e"
    own = f"test_a.py/functional/any/test_b[{controls}]"
    write_run(tmp_path / "r/old.result.json", run_of("2.9.0", case("sin/out/float32/a"), case(own)))
    broken = [case(name, "error", detail=f"detail{controls}") for name in ("sin/out/float32/a", own)]
    write_run(tmp_path / "r/new.result.json", run_of("2.10.0", *broken, name=f"new{controls}", chip=controls))
    write_run(tmp_path / "r/lost.result.json", run_of("2.11.0", evidence=None, not_run=controls))
    grid = Grid(merge(read_runs([tmp_path / "r"])))
    texts = {name: FORMATS[name](grid, None) for name in FORMATS} | badges(grid)
    for name in ("text", "md", "json"):
        words = ["check", "r/old.result.json", "r/new.result.json", "--format", name]
        texts[f"check {name}"] = npucompat(*words, cwd=tmp_path, expect=None).stdout
    texts["refusal"] = npucompat("grid", "no\x1b[2Jfolder", cwd=tmp_path, expect=2).stderr
    assert all(texts.values())
    assert [name for name, text in texts.items() if set(text) & set(controls) - set("[2J")] == []


def test_csv_has_the_worst_status_and_no_formula():
    text = FORMATS["csv"](GRID, None)
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert text[0] == "\ufeff" and not any(value.startswith("=") for row in rows for value in row.values())
    assert [(row["status"], row["state"], row["cases"]) for row in rows if row["op"] == "sin"] == [
        ("fail", "partial", "2"),
        ("dispatched", "dispatched", "1"),
        ("not-run", "not-run", "0"),
    ]


def test_junit_passes_only_what_was_measured():
    suites = ElementTree.fromstring(FORMATS["junit"](GRID, None))
    assert [[child.tag for test in suite.iter("testcase") for child in test] for suite in suites] == [
        ["failure"],
        ["error", "skipped"],
        ["error"],
    ]


def test_json_follows_the_published_schema():
    schema = json.loads((ROOT / "docs/grid.schema.json").read_text())
    assert schema == json.loads(json.dumps(msgspec.json.schema(GridDocument)))
    jsonschema.validate(json.loads(FORMATS["json"](GRID, None)), schema)


def test_a_badge_tells_its_evidence():
    labels = [ElementTree.fromstring(badge).get("aria-label") for badge in badges(GRID).values()]
    assert labels == ["npu2.9.0: npu: 1/2 work", "npu2.10.0: dry run: 0/2 emulated", "npu2.11.0: not-run"]


def test_markdown_is_kept_current_between_its_markers(tmp_path):
    write_run(tmp_path / "npucompat-results/a.result.json", RUNS[0])
    page = tmp_path / "README.md"
    page.write_bytes(b"\xef\xbb\xbfbefore\r\n<!-- npucompat:start -->\r\nold\r\n<!-- npucompat:end -->\r\nafter")
    npucompat("grid", "--update", page, "--verify", cwd=tmp_path, expect=1)
    assert b"old" in page.read_bytes()
    page.chmod(0o600)
    npucompat("grid", "--update", page, cwd=tmp_path)
    assert page.stat().st_mode & 0o777 == 0o600
    npucompat("grid", "--update", page, "--verify", cwd=tmp_path)
    assert re.fullmatch(rb"\xef\xbb\xbfbefore\r\n<!--.*`sin`.*end -->\r\nafter", page.read_bytes(), re.DOTALL)
    page.write_text("no markers")
    npucompat("grid", "--update", page, cwd=tmp_path, expect=2)
    assert page.read_text() == "no markers"


def test_a_combination_whose_job_left_nothing_is_a_not_run_column(tmp_path):
    write_run(tmp_path / "npucompat-results/a.result.json", RUNS[0])
    (tmp_path / "matrix.toml").write_text('[[combination]]\nid = "lost"\ntorch_npu = "2.12.0"\n')
    assert "lost  not-run" in npucompat("grid", "--matrix", "matrix.toml", cwd=tmp_path).stdout


@pytest.mark.parametrize("columns", [2, 30])
def test_the_terminal_grid_fits_the_width_and_leads_with_differences(columns, monkeypatch, capsys):
    same = [case(f"a{number}/out/float32/a", "fail") for number in range(300)]
    runs = [
        run_of(f"2.{minor}.0", *same, case("zeta/out/float32/a", "fail" if minor else "pass"))
        for minor in range(columns)
    ]
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    terminal.show(Grid(runs), "")
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80 and (len(lines) <= 24 or columns == 30)
    assert next(line for line in lines if " out= " in line).startswith("zeta")
