"""npucompat from outside its checkout."""

import shutil
import sys

import pytest
from support.commands import ROOT, results, run
from support.wheels import commit_all

from npucompat.environment.indexes.settings import run_uv


def committed_copy(folder):
    """Returns a new repository with the working tree as it is, so that changes are tested before they are committed."""
    names = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], ROOT).stdout.split("\0")
    for name in names:
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit_all(folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_gives_a_grid_in_an_empty_folder(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if source == "wheel":
        assert run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)[0] == 0
        package = next(tmp_path.glob("*.whl"))
    else:
        package = f"git+{committed_copy(tmp_path / 'repository').as_uri()}"
    assert run_uv("venv", "--python", sys.executable, tmp_path / "venv")[0] == 0
    code, output = run_uv("pip", "install", "--python", tmp_path / "venv", package)
    assert code == 0, output
    (empty := tmp_path / "empty").mkdir()
    run([tmp_path / "venv/bin/npucompat", "init"], empty)
    done = run([tmp_path / "venv/bin/npucompat", "matrix", "--op", "gelu", "--dtype", "float32"], empty)
    assert "gelu out" in done.stdout and [column.complete for column in results(empty)] == [True, True]
    assert (empty / "npucompat-results/grid-part.html").is_file()
