"""`check` gives 0 only if each thing that the user asked about was judged on both sides, or accepted."""

import contextlib
import io
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.commands import cases, npucompat, ops, results
from support.records import case, run_of

from npucompat.analysis.advice import advise
from npucompat.analysis.compare import compare
from npucompat.cli import main
from npucompat.model.records import Selection
from npucompat.results.files import write_run

FILES = {
    "test_good.py": """
import pytest

@pytest.mark.parametrize("sign", ["*", "+", "1"])
def test_sign(sign): pass
def test_sign1(): pass
""",
    "test_gbk.py": """
import os
def test_raises(): raise OSError(os.fsdecode(b"\\xd6\\xd0"))
def test_later(): pass
""",
    "test_no_import.py": "import a_package_that_is_not_there\n",
    "test_skipped.py": "import pytest\ndef test_it(): pytest.skip('no data')\n",
    "test_vanishing.py": """
import os, pathlib, pytest
second = pathlib.Path(__file__).with_suffix(".crashed")

def test_crash():
    second.touch()
    os._exit(0)

if not second.exists():
    def test_collected_once(): pass
""",
    "package/__init__.py": "",
    "package/functions.py": "def double(x): return x + x\n",
    "operators.py": """
from npucompat.suite.declare import *

OPERATORS = [
    Operator("good", [call(t(3)), call(t(2, 2))], path="package.functions.double", dtypes=("float32",)),
    Operator("no_module", [call(t(3))], path="no_such_package.function", dtypes=("float32",)),
]
""",
}
GOOD = ops("test_good.py", "good")
X = {"tensor": {"shape": [2, 3], "dtype": "float32", "range": [-1.0, 1.0], "grad": True}}
CALLS = [{"op": "torch.sin", "args": [X], "backward": 1}, {"op": "torch.add", "args": [X, X]}]


def check(folder, *words):
    """Runs in this process, since the property test asks hundreds of times."""
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(io.StringIO()):
        patch.chdir(folder)
        (output := folder / "answer").write_text("")
        return main(["check", *map(str, words), "--output", str(output)]), " ".join(output.read_text().split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("account")
    (folder / "package").mkdir()
    for name, content in FILES.items():
        (folder / name).write_text(content)
    (folder / "matrix.toml").write_text('[suite]\ntests = "test_*.py"\noperators = "operators.py"\n')
    (folder / "w.json").write_text(json.dumps({"workload_format": 1, "calls": CALLS}))
    words, env = ["run", "--device", "cpu"], {"PYTHONPATH": f"{folder}:{os.getenv('PYTHONPATH', '')}"}
    npucompat(*words, *ops("*.py", "good", "no_module"), cwd=folder, env=env, expect=None)
    npucompat(*words, "--workload", "w.json", "--out", "replay", cwd=folder)
    return folder


def test_a_text_that_is_not_utf8_costs_no_test(folder):
    found = cases(results(folder)[0], "test_gbk.py")
    assert [(one.status, one.detail) for one in found.values()] == [("error", "OSError: \\udcd6\\udcd0"), ("pass", "")]


def test_a_test_that_was_collected_and_never_ended_is_not_run(folder):
    assert [one.status for one in cases(results(folder)[0], "test_vanishing.py").values()] == ["crash", "not-run"]


@pytest.fixture(scope="module")
def complete(folder):
    """The result without the row that makes it incomplete."""
    (run,) = results(folder)
    rows = {op: family for op, family in run.families.items() if op != "test_vanishing.py"}
    kept = [one for one in run.cases if one.op in rows]
    counts = {op: count for op, count in getattr(run, "case_counts", {}).items() if op in rows}
    run = replace(run, cases=kept, families=rows, **({"case_counts": counts} if counts else {}))
    write_run(folder / "complete.json", run)
    return folder / "complete.json"


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ("test_gbk.py", "test_gbk.py::test_raises"),
        ("test_no_import.py", "test_no_import.py::import"),
        ("test_skipped.py", "test_skipped.py::test_it"),
        ("no_module", "no_module"),
    ],
)
def test_what_never_ran_is_named_beside_rows_that_work_until_it_is_accepted(folder, complete, tmp_path, row, name):
    words = complete, complete, *GOOD, *ops(row)
    code, answer = check(tmp_path, *words)
    assert code == 3 and f": {name}." in answer
    entries = json.loads(npucompat("check", *words, "--format", "json", cwd=tmp_path, expect=3).stdout)
    (tmp_path / "matrix.toml").write_text("\n".join(entries["accept_entries"]))
    assert check(tmp_path, *words)[0] == 0


@pytest.mark.parametrize(("first", "later"), [("test_sign[*]", "test_sign[+]"), ("test_sign[1]", "test_sign1")])
def test_the_entry_for_one_test_covers_no_other(complete, tmp_path, first, later):
    def answer(*failing):
        stored = json.loads(complete.read_text())
        for one in stored["cases"]:
            if one["id"].split("/")[3] in failing:
                one |= {"status": "fail", "check": "assertion"}
        (tmp_path / "new.json").write_text(json.dumps(stored))
        done = npucompat("check", complete, "new.json", *GOOD, "--format", "json", cwd=tmp_path, expect=None)
        return json.loads(done.stdout)

    (tmp_path / "matrix.toml").write_text("\n".join(answer(first)["accept_entries"]))
    assert (answer(first)["exit_code"], answer(first, later)["exit_code"]) == (0, 1)


def test_stored_results_do_not_answer_for_tests_that_they_lack(folder, tmp_path):
    write_run(tmp_path / "stored", run_of("2.9.0", case("sin/out/float32/4x5")))
    code, answer = check(folder, tmp_path / "stored", tmp_path / "stored")
    assert code == 3 and "without these tests and operators of your matrix.toml: good, no_module" in answer


def _drop(cases, index):
    del cases[index]


def _repeat_another(cases, index):
    cases[index] = cases[index - 1]


def _set(**fields):
    return lambda cases, index: cases[index].update(fields)


UNJUDGED = [_set(status=status) for status in ("absent", "dispatched", "needs-device", "not-run")]
GARBLED = [_set(status="pas"), _set(status=None), _set(id="?"), _set(id="a/b/c/d"), _repeat_another]


@settings(max_examples=200)
@given(
    replay=st.booleans(),
    index=st.integers(0, 10**6),
    harm=st.sampled_from([_drop, *UNJUDGED, *GARBLED]),
    sides=st.sampled_from([("harmed", "whole"), ("whole", "harmed"), ("harmed", "harmed")]),
)
def test_no_lost_garbled_or_unjudged_result_of_the_users_gives_0(folder, complete, replay, index, harm, sides):
    (scratch := folder / "scratch").mkdir(exist_ok=True)
    source = next(folder.glob("replay/*.result.json")) if replay else complete
    words = ["--workload", folder / "w.json"] if replay else GOOD
    stored = json.loads(source.read_text())
    (scratch / "whole").write_text(json.dumps(stored))
    assert check(scratch, "whole", "whole", *words)[0] == 0
    own = [
        index
        for index, one in enumerate(stored["cases"])
        if one["status"] == "pass" and not one.get("invalid") and (replay or one["id"].partition("/")[0] in GOOD)
    ]
    harm(stored["cases"], own[index % len(own)])
    (scratch / "harmed").write_text(json.dumps(stored))
    assert check(scratch, *sides, *words)[0] in (1, 2, 3)


SIN, COS = "sin/out/float32/4x5", "cos/out/float32/4x5"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ({"status": "dispatched"}, {"status": "dispatched"}, 3),
        ({"status": "needs-device"}, {"status": "emulated"}, 3),
        ({"status": "absent", "check": "no-reference"}, {"status": "fail"}, 3),
        ({"status": "absent"}, {"status": "emulated"}, 0),
        ({"status": "absent", "check": "no-reference"}, {"status": "absent", "check": "no-reference"}, 0),
        ({"status": "unsupported"}, {"status": "unsupported"}, 0),
    ],
)
def test_an_operator_is_open_only_if_op_names_it(old, new, code):
    def exit_code(**selection):
        runs = (
            run_of("2.9.0", case(SIN, **fields), case(f"{SIN}/empty"), case(COS), selection=Selection(**selection))
            for fields in (old, new)
        )
        return compare(*runs).exit_code

    assert (exit_code(), exit_code(ops=("cos", "sin"))) == (0, code)


@pytest.mark.parametrize("status", ["absent", "error"])
def test_a_named_operator_that_never_runs_is_open(status):
    run = run_of("2.9.0", case(SIN, status), case(COS), selection=Selection(ops=("cos", "sin")))
    assert compare(run, run).exit_code == 3


def test_an_invalid_call_whose_refusal_is_left_to_cann_is_counted_and_holds_nothing_open():
    invalid = case(f"{SIN}/overlap", "needs-device", invalid=True)
    run = run_of("2.9.0", case(SIN), invalid, selection=Selection(ops=("sin",)))
    assert (compare(run, run).exit_code, compare(run, run).without_verdict) == (0, [invalid])


def test_a_recorded_call_without_values_is_open_for_check_and_advise():
    calls = case(SIN, "dispatched", calls=1), case(COS, "emulated", calls=1)
    run = run_of("2.9.0", *calls, evidence="dry", selection=Selection(workload="digest"))
    assert compare(run, run, dry_suffices=True).exit_code == 3
    assert advise(run, ["2.10.0"], lambda *_: run, dry_suffices=True).exit_code == 3


def test_all_lists_the_existing_failures(tmp_path):
    failing = case(SIN, "fail", check="values"), case(f"{SIN}/empty", "fail", check="values"), case(COS, "crash")
    write_run(tmp_path / "stored", run_of("2.9.0", case("tan/out/float32/4x5"), *failing))
    answer = npucompat("check", "stored", "stored", "--all", cwd=tmp_path).stdout
    assert answer.endswith(
        f"  The values are wrong, with no error\n    sin: 2 cases, such as {SIN}\n  The process crashes\n    {COS}\n"
    )
