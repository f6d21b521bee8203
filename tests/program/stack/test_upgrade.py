"""Questions 1 to 3 as a user asks them. The two releases of torch are tiny wheels, and uv and the compiler are real."""

import json

import pytest
from support.commands import npucompat, run
from support.wheels import add_requirements, install_only_from, wheel

KEPT, GONE = "_ZN3c104keptEv", "_ZNK3c1010TensorImpl20is_contiguous_customENS_12MemoryFormatE"
OLD_TORCH = """
__version__ = "2.8.0"
def gone(): pass
def kept(): pass
def ring(mesh, op): pass
def moved(x, scale=1): pass
def crashes(): pass
"""
NEW_TORCH = """
__version__ = "2.9.0"
def kept(): pass
def added(): pass
def ring(group, op): pass
def moved(x, bias=0, scale=1): pass
def __getattr__(name):
    if name == "crashes": import os; os.kill(os.getpid(), 9)
    raise AttributeError(name)
"""
# Each of these is a file of its own. It must raise an alarm on the line that is marked, and on no other.
SNIPPETS = {
    "branch": "import torch\nif False:\n    torch.gone()  # name",
    "alias": "import torch as t\nu = t\ndef f():\n    return u.gone.x, u.gone  # name",
    "from_import": "from torch import (\n    kept,\n    gone as g,  # name\n)\ng()",
    "submodule": "import torch.old_module  # name",
    "star": "from torch import *\ngone()  # name",
    "by_text": "import torch\ngetattr(torch, 'gone')  # name",
    "attribute": "import torch\nclass A:\n    def __init__(self): self.t = torch\n    def f(self): self.t.gone  # name",
    "re_export": "from compat import backend\nbackend.gone  # name",
    "by_keyword": "from torch import ring\nring(mesh=1, op=2)  # call\nring(1, op=2)\nring(*[1], **{})",
    "position": "import torch\ntorch.moved(1, 2)  # call\ntorch.moved(1, scale=2)",
    "optional": "try:\n    import torch\n    OK = True\nexcept ImportError:\n    torch, OK = None, False\n"
    "if OK:\n    torch.gone  # name",
    "other_name": "import torch\nif hasattr(torch, 'kept'):\n    torch.gone  # name",
    "other_error": "import torch\ntry:\n    torch.gone  # name\nexcept KeyError:\n    pass",
    "re_raised": "import torch\ntry:\n    torch.gone  # name\nexcept Exception:\n    raise",
    "minimum": "import torch\nif torch.__version__ < '2':\n    raise SystemExit\ntorch.gone  # name",
    "own_version": "import sys, torch\nif sys.version_info > (3,):\n    torch.gone  # name",
    "later_call": "import torch\ntry:\n    def f(): torch.gone  # name\nexcept Exception:\n    pass",
    "has": "import torch\nif hasattr(torch, 'gone'):\n    torch.gone()\nhasattr(torch, 'gone') and torch.gone()",
    "has_new": "import torch\ntorch.added() if hasattr(torch, 'added') else torch.gone()",
    "default": "import torch\nf = getattr(torch, 'gone', None)\nif f is not None:\n    f()\n    torch.gone()",
    "early": "import torch\ndef f():\n    if not hasattr(torch, 'gone'):\n        return\n    torch.gone()",
    "helper": "import torch\ndef f():\n    if has(): torch.gone()\ndef has(): return hasattr(torch, 'gone')",
    "flag": "import torch\nfrom compat import HAS_GONE\nif HAS_GONE:\n    torch.gone()",
    "tried": "try:\n    from torch import gone\nexcept ImportError:\n    gone = None\ndef f(): gone()",
    "fallback": "try:\n    from torch import added\nexcept ImportError:\n    from torch import gone as added",
    "other_call": "import torch\ntry:\n    torch.ring(group=1, op=2)\nexcept TypeError:\n    torch.ring(mesh=1, op=2)",
    "suppressed": "import contextlib, torch\nwith contextlib.suppress(AttributeError):\n    torch.gone",
    "version": "import torch\nOLD = torch.__version__ < '2.9'\nif OLD:\n    torch.gone, torch.ring(mesh=1, op=2)",
    "shadowed": "import torch\ndef f(torch): torch.gone\n[torch.gone for torch in ()]",
    "hints": "from __future__ import annotations\nimport torch, typing\nif typing.TYPE_CHECKING:\n"
    "    from torch import gone\ndef f(x: torch.gone): pass",
    "never": "import torch\ntorch.never\ngetattr(torch, input())",
}
COMPAT = "import torch as backend\nHAS_GONE = hasattr(backend, 'gone')"
MATRIX = (
    '[[combination]]\nid = "old"\ntorch = "2.8.0"\n[[combination]]\nid = "new"\ntorch = "2.9.0"\n[suite]\ntimeout = 3'
)


def library(file, defined=(), needed=()):
    """A mangled name is a valid name in C."""
    source = "".join(f"void {name}(void) {{}}" for name in defined)
    source += "".join(f"void {name}(void); void *use{name} = {name};" for name in needed)
    run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", file], file.parent, input=source)
    return file.read_bytes()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    add_requirements(folder := (base := tmp_path_factory.mktemp("upgrade")) / "wheels")
    old = {"torch/__init__.py": OLD_TORCH, "torch/old_module.py": ""}
    wheel(folder, "torch", "2.8.0", old | {"torch/lib/libc10.so": library(base / "c10", [KEPT, GONE])})
    new = {"torch/__init__.py": NEW_TORCH, "torch/lib/libc10.so": library(base / "c10", [KEPT])}
    wheel(folder, "torch", "2.9.0", new)
    for name, versions in (("vllm", ("0.11.0", "0.12.0")), ("vision", ("0.23.0", "0.24.0"))):
        for version, torch in zip(versions, ("2.8.0", "2.9.0"), strict=True):
            wheel(folder, name, version, {f"{name}/__init__.py": ""}, [f"torch=={torch}"])
    plugin = {"plugin/__init__.py": "", "plugin/ops.py": "import torch, torch_npu\ntorch.gone()"}
    wheel(folder, "plugin", files=plugin | {"plugin/_C.so": library(base / "C", needed=[GONE])})
    on_new = "import ctypes, time, torch\nif torch.__version__ == '2.9.0': "
    for name, code in (("dies", "ctypes.string_at(0)"), ("hangs", "time.sleep(99)"), ("raises", "torch.gone")):
        wheel(folder, name, files={f"{name}.py": on_new + code})
    wheel(folder, "spoiled", files={"spoiled.py": "import sys\nassert 'plugin' not in sys.modules"})
    wheel(folder, "never", files={"never.py": "import no_such_module"})
    with pytest.MonkeyPatch.context() as patch:
        install_only_from(folder, base, patch)
        yield folder


def check(folder, requirements, expect=1, more="", command=("true", "train.py")):
    """The command only names the script, since these releases of torch can run nothing."""
    (folder / "matrix.toml").write_text(MATRIX + more)
    (folder / "requirements.txt").write_text(requirements)
    words = ["old", "new", "--with-requirements", "requirements.txt", "--format", "json", "--", *command]
    return json.loads(npucompat("check", *words, cwd=folder, expect=expect).stdout)


def of_question(answer, number):
    return [one for one in answer["findings"] if one["question"] == number]


def summary(answer, number):
    return " ".join(answer["questions"][number - 1]["summary"])


@pytest.fixture(scope="module")
def answer(index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, code in (
        SNIPPETS | {"compat": COMPAT, "broken": "import torch\ndef (", "unused": SNIPPETS["branch"]}
    ).items():
        (folder / f"{name}.py").write_text(code, encoding="utf-8-sig", newline="\r\n")
    (folder / "train.py").write_text(f"import torch, broken, {', '.join(SNIPPETS)}\nload('ops.so')\ntorch.crashes")
    library(folder / "ops.so", needed=[KEPT, GONE])
    library(folder / "fine.so", needed=[KEPT])
    library(folder / "unrelated.so", needed=["aclInit"])
    return check(folder, "torch==2.8.0\nvision\ndies\nhangs\nraises\nnever\nplugin\nspoiled\n")


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_name_raises_an_alarm_unless_it_is_guarded(answer, name):
    marked = {f"{name}.py:{number}" for number, line in enumerate(SNIPPETS[name].split("\n"), 1) if "  # " in line}
    found = [one for one in of_question(answer, 2) if one["id"].split("/")[-1].startswith(f"{name}.py:")]
    assert {one["lines"][0].partition(": ")[0] for one in found} == marked
    assert all(one["kind"] == "regression" for one in found)


def test_other_code_ranks_lower_and_nothing_is_passed_in_silence(answer):
    told = {one["id"].split("/")[-1]: (one["kind"], one["cause"]) for one in of_question(answer, 2)}
    assert (
        told["by_keyword.py:2"][1]
        == "The arguments no longer fit the parameters of torch.ring: it has no parameter mesh."
    )
    assert told["unused.py:3"] == ("meaning", "torch.gone is gone. The command does not import this file.")
    assert told["ops.py:2"] == (
        "meaning",
        "torch.gone is gone. The package plugin uses it, and may need a newer release.",
    )
    assert told["broken.py"][0] == told["train.py:3"][0] == "unjudged"
    assert "torch.never" in summary(answer, 2) and "never.py:3" in summary(answer, 2)


def test_each_requirement_is_imported_whatever_the_one_before_did(answer):
    told = {one["lines"][0]: one["detail"] for one in of_question(answer, 1) if one["kind"] == "regression"}
    assert told == {
        "requirements.txt:3: dies": "The process died (killed by SIGSEGV).",
        "requirements.txt:4: hangs": "It had not ended after 3 s.",
        "requirements.txt:5: raises": "AttributeError: gone",
    }
    assert "must change: vision 0.23.0 → 0.24.0." in summary(answer, 1)


def test_what_imports_on_neither_side_is_not_judged_until_it_is_accepted(index, tmp_path):
    (finding,) = of_question(check(tmp_path, "never", expect=3), 1)
    assert (finding["kind"], finding["cause"]) == ("unjudged", "never cannot be imported on either side.")
    assert finding["lines"] == ["requirements.txt:1: never"] and "no_such_module" in finding["detail"]
    entry = f'\n[[accept]]\ncase = "{finding["id"]}"\nfailure = "{finding["failure"]}"\nreason = "It is not used."'
    # The exit code stays 3 only because this command makes no call.
    assert [one["kind"] for one in of_question(check(tmp_path, "never", expect=3, more=entry), 1)] == ["accepted"]


def test_installed_packages_on_the_python_path_are_not_the_users_code(index, tmp_path, monkeypatch):
    uses = "import torch\ntorch.gone()"
    files = {
        "project/train.py": "import mine, large, unlisted, for_npu",
        "source/mine.py": uses,
        "source/mine.egg-info/PKG-INFO": "Name: mine\nVersion: 1",
        "site-packages/unlisted.py": uses,
        "target/large/__init__.py": uses,
        "target/for_npu.py": f"{uses}\nimport torch_npu",
        "target/large-1.dist-info/METADATA": "Name: large\nVersion: 1",
        "target/for_npu-1.dist-info/METADATA": "Name: for_npu\nVersion: 1",
        "target/for_npu-1.dist-info/RECORD": "for_npu.py,,",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("source", "site-packages", "target"):
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / name), prepend=":")
    told = {one["id"].split("/")[-1]: one["kind"] for one in of_question(check(tmp_path / "project", "never"), 2)}
    assert told == {"mine.py:2": "regression", "for_npu.py:2": "meaning"}


def test_code_that_the_command_writes_is_read(index, tmp_path):
    command = ["sh", "-c", "sleep 0.5; echo 'import torch; torch.gone' > written.py"]
    assert [one["op"] for one in of_question(check(tmp_path, "never", command=command), 2)] == ["torch.gone"]


def test_a_symbol_that_is_gone_is_named(answer):
    told = {one["cause"].split()[0]: one for one in of_question(answer, 3)}
    kinds = {name: one["kind"] for name, one in told.items()}
    assert kinds == {"ops.so": "regression", "plugin/_C.so": "regression", "fine.so": "meaning"}
    assert "c10::TensorImpl::is_contiguous_custom(c10::MemoryFormat) const" in told["ops.so"]["cause"]
    assert told["ops.so"]["lines"][0].startswith("train.py:2") and "Rebuild" in told["ops.so"]["advice"]


def test_all_conflicts_are_named_and_the_other_questions_still_answered(index, tmp_path):
    (tmp_path / "train.py").write_text(SNIPPETS["branch"])
    for version, needs in (("0.1", []), ("1", ["torch==2.8.0"])):
        wheel(index, "stuck", version, requires=needs)
    answer = check(tmp_path, "# serving\nvllm==0.11.0\nvision<0.24\nplugin\nstuck==1")
    told = {one["lines"][0]: (one["kind"], one["cause"], one["advice"]) for one in of_question(answer, 1)}
    assert told["requirements.txt:2: vllm==0.11.0"] == (
        "regression",
        "vllm==0.11.0 needs torch==2.8.0, but there is torch==2.9.0 on the new side.",
        "Change the pin. vllm 0.12.0 resolves there.",
    )
    assert told["requirements.txt:5: stuck==1"][2].startswith("No release that fits")
    assert "vision 0.24.0" in told["requirements.txt:3: vision<0.24"][2]
    assert [one["id"].split("/")[-1] for one in of_question(answer, 2)] == ["train.py:3", "ops.py:2"]
    assert [(one["op"], one["kind"]) for one in of_question(answer, 3)] == [("plugin", "meaning")]


def test_what_installs_on_neither_side_is_no_regression(index, tmp_path):
    (finding,) = check(tmp_path, "no-such-package", expect=3)["findings"]
    assert finding["kind"] == "unjudged" and finding["lines"] == ["requirements.txt:1: no-such-package"]


def test_the_other_cpp_abi_is_named(index, tmp_path):
    before, after = "_ZN3c104nameESs", "_ZN3c104nameENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    for version, symbol in (("2.5.1", before), ("2.7.1", after)):
        wheel(
            index, "torch", version, {"torch/__init__.py": "", "torch/lib/libc10.so": library(tmp_path / "c", [symbol])}
        )
    library(tmp_path / "ops.so", needed=[before])
    (tmp_path / "matrix.toml").write_text(MATRIX.replace("2.8.0", "2.5.1").replace("2.9.0", "2.7.1"))
    told = " ".join(npucompat("check", "old", "new", "--", "true", cwd=tmp_path, expect=1).stdout.split())
    assert "ops.so has the other C++ ABI" in told and "_GLIBCXX_USE_CXX11_ABI=1" in told
