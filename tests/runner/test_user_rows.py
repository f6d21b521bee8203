"""The user's own tests and operators, in a dry run."""

import pytest
from support.commands import cases, npucompat, ops, page_data, results

TESTS = """
import os, pathlib, pytest, torch, torch_npu
from npucompat.emulator.kernels import declared
declared().pop("aclnnTan", None)

@pytest.fixture(scope="module")
def computed():
    return torch.ones(3).npu().sin()

@pytest.fixture(scope="module")
def read_back():
    return torch.ones(3).npu().tan().cpu()

def test_plain(): assert torch.ones(2).npu().t().cpu().sum() == 2
def test_false(): assert False
def test_wrong_shape(computed): assert computed.shape == (4,)
def test_wrong_value(computed): assert computed.cpu()[0] > 0.9
def test_reads_an_earlier_result(computed): assert computed.cpu()[0] > 0.8
def test_fixture_reads(read_back): pass
def test_fixture_has_read(read_back): pass
def test_expects_a_refusal():
    with pytest.raises(RuntimeError):
        torch.ones(2, 2).int().npu().mm(torch.ones(2, 2).int().npu())
def test_expects_an_undocumented_refusal():
    with pytest.raises(RuntimeError):
        torch.ones(1).npu().expand(3).sin_()
def test_swallows_the_error():
    with pytest.raises(RuntimeError):
        torch.ones(3).npu().tan()
def test_exits(computed): pytest.exit("enough")
def test_after_exit(): pass
def test_interrupts(): raise KeyboardInterrupt
def test_after_interrupt(): pass

@pytest.mark.parametrize("where", [
    "https://bot:hunter2pass@files.corp.example/a", "https://bot:hunter2pass@files.corp.example/b",
    "/home/alice/data", str(pathlib.Path.home() / "data"), os.environ["MY_API_TOKEN"],
])
def test_fetch(where): raise OSError(f"{'.' * 385}{os.environ['SERVICE_PASSWORD']} {where}")
"""
OPERATORS = """
import os, sys, types
import numpy as np
from npucompat.suite.declare import *

sys.modules["mine"] = mine = types.ModuleType("mine")

def npu_only(x):
    if x.is_cpu:
        raise RuntimeError("no CPU kernel")
    return x.sin()

mine.npu_only = npu_only
mine.detaching = lambda x, y: x * (y if y.is_cpu else y.detach())
OPERATORS = [
    unary("npu_only", np.sin, path="mine.npu_only", variants=NONE, dtypes=("float32",)),
    Operator("detaching", [call(t(3), t(3))], path="mine.detaching", variants=BACKWARD, dtypes=("float32",)),
    Operator(
        "dying", [call(t(size)) for size in (3, 4, 5)], lambda x: os.abort() if x.size == 4 else np.sin(x),
        path="torch.sin", dtypes=("float32",), edges=(),
    ),
]
"""
ROW = "torch_ops_test.py/functional/any/"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "torch_ops_test.py").write_text(TESTS)
    (folder / "operators.py").write_text(OPERATORS)
    (folder / "matrix.toml").write_text(
        '[suite]\ntests = "torch_ops_test.py"\noperators = "operators.py"\n'
        '[defaults]\nenv = { SERVICE_PASSWORD = "swordfish-swordfish" }\n'
    )
    words = ["run", "--device", "dry", *ops("*.py", "npu_only", "detaching", "dying")]
    done = npucompat(*words, cwd=folder, env={"MY_API_TOKEN": "opensesame"}, expect=None)
    (folder / "told").write_text(f"{done.returncode} {done.stderr}")
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return cases(results(folder)[0])


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("plain", "emulated"),
        ("false", "fail"),
        ("wrong_shape", "fail"),
        ("reads_an_earlier_result", "emulated"),
        ("wrong_value", "fail"),
        ("fixture_reads", "needs-device"),
        ("fixture_has_read", "needs-device"),
        ("swallows_the_error", "needs-device"),
        ("expects_a_refusal", "emulated"),
        ("expects_an_undocumented_refusal", "needs-device"),
        ("exits", "error"),
        ("after_exit", "emulated"),
        ("interrupts", "error"),
        ("after_interrupt", "emulated"),
    ],
)
def test_a_test_is_judged_unless_it_needs_more_than_the_emulator(found, name, status):
    assert found[f"{ROW}test_{name}"].status == status


def test_a_failed_test_has_pytests_own_explanation(found):
    assert found[f"{ROW}test_wrong_shape"].detail.startswith("AssertionError: assert torch.Size([3]) == (4,)")
    assert "assert tensor(0.8415) > 0.9" in found[f"{ROW}test_wrong_value"].detail


def test_ids_hold_no_secret_and_stay_apart(found):
    assert [name.removeprefix(f"{ROW}test_fetch") for name in found if "test_fetch" in name] == [
        "[<url>]",
        "[<url>]#2",
        "[~/data]",
        "[~/data]#2",
        "[<secret>]",
    ]


def test_no_file_holds_a_secret_or_a_part_of_one(folder):
    npucompat("grid", "--output", "npucompat-results/junit.xml", cwd=folder)
    texts = [path.read_text() for path in folder.glob("npucompat-results/*.*") if path.is_file()]
    texts += [page_data(text) for text in texts if text.startswith("<!doctype")]
    words = ("test_fetch", "hunter2", "corp.example", "alice", "opensesame", "swor")
    assert {word for word in words for text in texts if word in text} == {"test_fetch"}


def test_an_operator_that_the_cpu_never_takes_asks_for_a_reference(folder, found):
    assert {case.status for name, case in found.items() if name.startswith("npu_only/")} == {"not-run"}
    told = (folder / "told").read_text()
    assert told.startswith("1 ") and "npu_only needs a `reference=`" in told


def test_a_gradient_that_is_none_fails(folder, found):
    case = found["detaching/backward/float32/3,3"]
    assert (case.status, case.check) == ("fail", "missing-gradient")


def test_a_reference_that_kills_the_process_costs_only_its_own_case(found):
    own = {name.removeprefix("dying/functional/float32/"): found[name] for name in found if name.startswith("dying/")}
    assert {name: case.status for name, case in own.items() if case.status != "emulated"} == {"4": "not-run"}
    assert own.keys() > {"3", "5"} and own["4"].detail.startswith("torch's CPU reference died")
