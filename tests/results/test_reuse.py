"""A stored result is reused if, and only if, nothing that it depends on has changed."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from support import cann_folders
from support.commands import ROOT, cases, npucompat, ops, results, run

SIN = [*ops("sin"), "--dtype", "int8"]


def test_a_torch_npu_that_is_edited_in_place_is_measured_again(tmp_path):
    package = Path(importlib.util.find_spec("torch_npu").origin).parent
    shutil.copytree(package, tmp_path / "site/torch_npu")
    words, env = ["run", "--device", "dry", *SIN], {"PYTHONPATH": str(tmp_path / "site")}
    npucompat(*words, cwd=tmp_path, env=env)
    (edited := tmp_path / "site/torch_npu/version.py").touch()
    assert "reused the" in npucompat(*words, cwd=tmp_path, env=env).stderr
    (before,) = (path.read_bytes() for path in tmp_path.glob("npucompat-results/*.result.json"))
    edited.write_text(edited.read_text() + "patched = True\n")
    told = npucompat(*words, cwd=tmp_path, env=env).stderr
    assert "Changed since: torch_npu\n" in told and "kept an earlier result" in told
    assert [path.read_bytes() for path in tmp_path.glob("npucompat-results/.replaced/*")] == [before]


def test_a_changed_kernel_library_is_measured_again(tmp_path, kernel_libraries):
    home = cann_folders.new_layout(tmp_path / "Ascend", "9.2.0", kernel_libraries)
    shutil.copy(home / "lib64/libascendcl.so", library := home / "lib64/libaclnn_math.so")
    words, env = ["run", "--device", "dry", *SIN], cann_folders.variables_of(home)
    npucompat(*words, cwd=tmp_path, env=env)
    library.write_bytes(library.read_bytes() + b"\0")
    assert "Changed since: CANN\n" in npucompat(*words, cwd=tmp_path, env=env).stderr


SCALED = """
import numpy as np
from npucompat.suite.declare import *

class Settings:
    scale = 1

OPERATORS = [unary("mine", lambda x: np.sin(x) * Settings.scale, path="torch.sin", variants=NONE, dtypes=("float32",))]
"""


def test_the_users_code_runs_every_time_and_the_catalogue_does_not(tmp_path):
    (tmp_path / "matrix.toml").write_text('[suite]\ntests = "test_mine.py"\noperators = "mine.py"\n')
    (tmp_path / "mine.py").write_text(SCALED)
    (tmp_path / "test_mine.py").write_text("import glob\ndef test_it(): assert not glob.glob('*.bad')\n")

    def measure():
        told = npucompat("run", "--device", "cpu", *ops("*.py", "mine", "cos"), cwd=tmp_path).stderr
        found = cases(results(tmp_path)[0])
        own = ("mine/functional/float32/4x5", "test_mine.py/functional/any/test_it")
        return [found[name].status for name in own], told

    assert measure()[0] == ["pass", "pass"]
    (tmp_path / "mine.py").write_text(SCALED.replace("scale = 1", "scale = 2"))
    (tmp_path / "new.bad").touch()
    statuses, told = measure()
    assert statuses == ["fail", "fail"] and "not measured: mine, test_mine.py\n" in told


def test_a_second_install_of_the_same_code_reuses(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\nid = "plain"\ntorch = "2.13.0"\n')
    told = []
    for place in ("first", "second"):
        shutil.copytree(ROOT / "src", tmp_path / place)
        start = f"import sys; sys.path.insert(0, {place!r}); from npucompat.cli import main; sys.exit(main())"
        told.append(run([sys.executable, "-c", start, "check", "plain", "plain", *SIN], tmp_path).stderr)
    assert "measuring" in told[0] and "measuring" not in told[1]


def test_a_result_is_not_reused_over_a_later_failure(tmp_path):
    words = ["run", "--device", "dry", *SIN]
    npucompat(*words, cwd=tmp_path)
    npucompat(*words, "--fresh", cwd=tmp_path, env={"CC": os.devnull, "NPUCOMPAT_CACHE": str(tmp_path)}, expect=1)
    assert not results(tmp_path)[0].complete
    assert "a later run did not finish" in npucompat(*words, cwd=tmp_path).stderr and results(tmp_path)[0].complete


def test_only_new_and_changed_cases_are_measured(tmp_path):
    shutil.copytree(ROOT / "src/npucompat", source := tmp_path / "src/npucompat")

    def measured_after(file, old, new):
        """Returns the batches that were named, or None if nothing was measured."""
        assert old in (source / file).read_text()
        (source / file).write_text((source / file).read_text().replace(old, new, 1))
        words = ["run", "--device", "cpu", *ops("gelu", "sigmoid", "silu", "cos")]
        told = npucompat(*words, cwd=tmp_path, env={"PYTHONPATH": str(source.parent)}).stderr
        return told.partition("or not measured: ")[2].partition("\n")[0] if "measuring" in told else None

    assert measured_after("suite/derive.py", "", "") == ""
    for file in ("suite/operators/formulas.py", "suite/derive.py"):
        assert measured_after(file, "", "# A comment.\n") is None
    changed = measured_after(
        "suite/operators/formulas.py", "def sigmoid(x: Array) -> Any:\n", "def sigmoid(x):\n    x = +x\n"
    )
    assert set(changed.split(", ")) == {"gelu", "sigmoid", "silu"}
    assert measured_after("model/records.py", "EMULATOR_VERSION = ", "EMULATOR_VERSION = 1000 + ") == ""


def test_a_part_is_taken_from_the_whole_and_the_whole_from_its_parts(tmp_path):
    def told(*names):
        return npucompat("run", "--device", "cpu", "--dtype", "float64", *ops(*names), cwd=tmp_path).stderr

    assert "measuring" in told("sin", "cos") and "measuring" not in told("cos")
    assert "not measured: tan\n" in told("sin", "tan")


def test_the_grid_is_drawn_again_only_if_it_would_differ(tmp_path):
    def draw():
        npucompat("run", "--device", "cpu", *SIN, cwd=tmp_path)
        return page.stat().st_ino

    page = tmp_path / "npucompat-results/current-part.md"
    assert draw() == draw()
    table = page.read_text()
    page.write_text("edited")
    draw()
    assert page.read_text() == table
    (tmp_path / "matrix.toml").write_text('[[note]]\nop = "sin"\ntext = "Mind the range"\n')
    draw()
    assert "Mind the range" in page.with_suffix(".json").read_text()
