"""npucompat from outside its checkout."""

import json
import os
import shutil
import sys

import pytest
import yaml
from support.commands import ROOT, npucompat, results, run

from npucompat.environment.indexes import run_uv


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_gives_a_grid_in_an_empty_folder(tmp_path, source):
    if source == "wheel":
        assert run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)[0] == 0
    assert run_uv("venv", "--python", sys.executable, tmp_path / "venv")[0] == 0
    code, output = run_uv(
        "pip", "install", "--python", tmp_path / "venv", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    )
    assert code == 0, output
    (empty := tmp_path / "empty").mkdir()
    run([tmp_path / "venv/bin/npucompat", "init"], empty)
    done = run([tmp_path / "venv/bin/npucompat", "matrix", "--op", "gelu", "--dtype", "float32"], empty)
    assert "gelu out" in done.stdout and [column.complete for column in results(empty)] == [True, True]
    assert (empty / "npucompat-results/grid-part.html").is_file()


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\ntorch_npu = "2.8.0"\npython = "3.11"\n')
    npucompat("init", cwd=tmp_path)
    (entry,) = json.loads(npucompat("list", "--json", cwd=tmp_path).stdout)
    assert entry["image"] == "quay.io/ascend/cann:8.3.rc1-910b-ubuntu22.04-py3.11"


@pytest.mark.parametrize("hardware", [[], ["--hardware"]])
def test_the_github_workflow_passes_actionlint(tmp_path, hardware):
    if not shutil.which("actionlint") and not os.environ.get("CI"):
        pytest.skip("actionlint is not on PATH")
    npucompat("init", "--ci", "github", *hardware, cwd=tmp_path)
    assert run(["actionlint", ".github/workflows/npucompat.yml"], tmp_path).stdout == ""


def test_the_gitlab_pipeline_has_a_job_for_each_combination(tmp_path):
    npucompat("init", "--ci", "gitlab", "--hardware", "--source", "git+https://example.org/npucompat", cwd=tmp_path)
    pipeline = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())
    assert [job["IMAGE"].split(":")[1][:5] for job in pipeline["measure"]["parallel"]["matrix"]] == ["8.5.0", "9.0.0"]
    assert pipeline["pages"]["artifacts"]["paths"] == ["public"] and pipeline["variables"]["NPUCOMPAT_SOURCE"].endswith(
        "/npucompat"
    )
