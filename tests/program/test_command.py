"""`check -- COMMAND` as a user runs it. Both sides are plain torch, and a file tells the program its side."""

import json

import pytest
from support.commands import npucompat

SECRETS = ("tell me", "s3cr3t", "41.5")
PRELUDE = """
import ctypes, os, pathlib, sys, torch
is_new = pathlib.Path("ran").exists()
pathlib.Path("ran").touch()
"""
TESTS = f"""{PRELUDE}
import pytest
def test_passes(): assert torch.ones(2).sum() == 2
def test_always_fails(): assert torch.ones(2).sum().item() == 3
def test_breaks(): assert torch.equal(torch.full((2,), 83) / 2, torch.full((2,), 83 + is_new) / 2), "tell me a story"
@pytest.mark.parametrize("prompt", ["tell me a joke"])
def test_raises(prompt):
    if is_new: raise ValueError(f"bad prompt {{prompt}}")  # s3cr3t
@pytest.mark.skipif(is_new, reason="gone")
def test_skipped(): pass
def test_catches():
    try: torch.cat([torch.ones(2, 3), torch.ones(2, 3 + is_new)]); print("tell me", "s3cr3t")
    except RuntimeError: pass
"""
CRASH = f"""{PRELUDE}
own = torch.library.Library("own", "DEF")
own.define("read(Tensor x) -> Tensor")
own.impl("read", lambda x: ctypes.string_at(0) if is_new else x + 1, "CPU")
torch.ops.own.read(torch.ones(2))
"""


def check(folder, *words, expect):
    return npucompat(
        "check", "current", "current", "--device", "cpu", *words, cwd=folder, expect=None if expect == 1 else expect
    )


@pytest.fixture(scope="module")
def of_pytest(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("tests")).joinpath("test_model.py").write_text(TESTS)
    done = check(
        folder, "--format", "json", "--", "pytest", "-q", "-k", "not s3cr3t", "-p", "no:cacheprovider", expect=1
    )
    assert done.returncode == 1
    return folder, done.stdout


def test_each_test_is_compared_by_itself(of_pytest):
    findings = {one["id"].split("/")[-1]: one for one in json.loads(of_pytest[1])["findings"]}
    assert {name: (one["kind"], one["failure"]) for name, one in findings.items()} == {
        "test_model.py:16": ("regression", "error"),
        "test_model.py::test_always_fails": ("unjudged", "not-judged"),
        "test_model.py::test_breaks": ("regression", "fail"),
        "test_model.py::test_raises[…]": ("regression", "error"),
        "test_model.py::test_skipped": ("unjudged", "not-judged"),
    }
    assert findings["test_model.py::test_always_fails"]["detail"].startswith("assert 2.0 == 3")
    assert findings["test_model.py::test_raises[…]"]["lines"] == ['test_model.py:12: if is_new: raise ValueError(f"…")']


def test_the_answer_holds_no_data_and_nothing_is_stored(of_pytest):
    folder, answer = of_pytest
    assert [secret for secret in SECRETS if secret in answer] == []
    assert {path.name for path in folder.iterdir()} <= {"test_model.py", "ran", "__pycache__"}


def test_a_crash_is_traced_to_its_line(tmp_path):
    (tmp_path / "train.py").write_text(CRASH)
    done = check(tmp_path, "--format", "md", "--", "python", "train.py", expect=1)
    assert done.returncode == 1 and "dies in read" in done.stdout and "SIGSEGV" in done.stdout
    assert "train.py:9: torch.ops.own.read" in done.stdout and 'failure = "crash"' in done.stdout


def test_a_program_that_never_uses_the_device_cannot_tell(tmp_path):
    done = check(tmp_path, "--", "sh", "-c", "echo printed", expect=3)
    assert "no call on the device" in done.stdout and "printed" not in done.stdout and done.stderr.count("printed") == 2


def test_a_program_that_fails_on_both_sides_cannot_tell(tmp_path):
    (tmp_path / "train.py").write_text("import no_such_package")
    told = check(tmp_path, "--", "python", "train.py", expect=None)
    assert told.returncode == 3 and "fails on both sides" in told.stdout
    assert "train.py:1: import no_such_package" in told.stdout and "No module named" in told.stdout


def test_an_interrupted_side_ends_the_check(tmp_path):
    done = check(tmp_path, "--", "sh", "-c", "echo >> runs; kill -TERM $PPID; sleep 5", expect=130)
    assert done.stdout == "" and (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--"], "Name the command"),
        (["--op", "sin", "--", "true"], "checked as a whole"),
        (["--shapes-only"], "need a command"),
        (["--own"], "names no tests"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, words, message):
    assert message in check(tmp_path, *words, expect=2).stderr
