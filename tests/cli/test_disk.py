"""`npucompat disk`, on a cache and a uv cache of its own."""

import subprocess
import sys

import pytest
from support.commands import npucompat, run
from support.wheels import wheel

from npucompat.environment.disk.storage import cache_in_use, in_use
from npucompat.environment.indexes.settings import run_uv
from npucompat.environment.python.recipe import recipe_for
from npucompat.environment.python.venv import Environment
from npucompat.matrix.reader import read_matrix
from npucompat.model.facts import DeviceName


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return tmp_path / "cache"


def environment(folder, version, package):
    """The environment that a matrix of this version needs, with one small package in it."""
    (folder / "matrix.toml").write_text(f'[[combination]]\ntorch_npu = "{version}"\n')
    matrix = read_matrix(folder / "matrix.toml")
    home = Environment(recipe_for(matrix.combinations[0], DeviceName.DRY, matrix.cpu_index)).folder
    file = wheel(folder, package, files={f"{package}.py": ""})
    for words in (("venv", "--python", sys.executable, home), ("pip", "install", "--python", home, file)):
        code, output = run_uv(*words)
        assert code == 0, output
    return home


@pytest.fixture
def old(tmp_path, cache):
    return environment(tmp_path, "2.8.0", "torch_old")


@pytest.fixture
def needed(tmp_path, old):
    return environment(tmp_path, "2.9.0", "torch_needed")


def in_uvs_cache(folder):
    return {path.stem for path in (folder / "uv").rglob("torch_*.py")}


def test_showing_removes_nothing(tmp_path, old, needed):
    shown = npucompat("disk", cwd=tmp_path).stdout
    assert f"{old.name}  (not in the matrix)\n" in shown and f"{needed.name}\n" in shown
    assert old.exists() and in_uvs_cache(tmp_path) == {"torch_old", "torch_needed"}


def test_free_removes_what_the_matrix_does_not_need(tmp_path, old, needed):
    shown = npucompat("disk", "--free", cwd=tmp_path).stdout
    assert "Removed 1 environment." in shown and old.name not in shown
    assert not old.exists() and in_uvs_cache(tmp_path) == {"torch_old", "torch_needed"}
    run([needed / "bin/python", "-c", "import torch_needed"], tmp_path)


def test_all_removes_the_needed_too_but_only_with_free(tmp_path, old, needed):
    assert "--free" in npucompat("disk", "--all", cwd=tmp_path, expect=2).stderr and old.exists()
    assert "Removed 2 environments." in npucompat("disk", "--free", "--all", cwd=tmp_path).stdout
    assert not old.exists() and not needed.exists() and in_uvs_cache(tmp_path) == {"torch_old", "torch_needed"}


def test_an_environment_in_use_stays(tmp_path, old, needed):
    with in_use(old):
        assert f"{old.name} is in use" in npucompat("disk", "--free", "--all", cwd=tmp_path).stdout
    assert not needed.exists()
    run([old / "bin/python", "-c", "import torch_old"], tmp_path)


def test_a_program_keeps_its_own_environment_and_not_that_of_another_cache(tmp_path, old, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_CACHE", str(tmp_path / "other cache"))
    namesake = environment(tmp_path, "2.8.0", "torch_old")
    with subprocess.Popen([namesake / "bin/python", "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE):
        for cache in ("other cache", "cache"):
            npucompat("disk", "--free", "--all", cwd=tmp_path, env={"NPUCOMPAT_CACHE": str(tmp_path / cache)})
    assert namesake.name == old.name and namesake.exists() and not old.exists()


def test_folders_of_others_stay(tmp_path, cache):
    (theirs := cache / "envs/torch2.9-training").mkdir(parents=True)
    npucompat("disk", "--free", "--all", cwd=tmp_path)
    assert theirs.exists()


def test_what_a_running_command_needs_stays(tmp_path, cache):
    for name in ("download-abcd1234", "emulator/0123456789abcdef"):
        (cache / name).mkdir(parents=True)
    with cache_in_use():
        npucompat("disk", "--free", cwd=tmp_path)
    assert (cache / "download-abcd1234").exists() and (cache / "emulator/0123456789abcdef").exists()


def test_what_was_compiled_is_counted_and_goes_when_nothing_runs(tmp_path, cache):
    names = "emulator/0123456789abcdef", "compiled/cann-9.0.0-0123abcd", "emulator/mine"
    for name in names:
        (cache / name).mkdir(parents=True)

    def left_by(*options):
        shown = npucompat("disk", "--free", *options, cwd=tmp_path).stdout
        return tuple(name for name in names if (cache / name).exists()), shown

    with cache_in_use():
        left, shown = left_by("--all")
    assert left == names and "compiled emulators" in shown and "compiled kernels" in shown
    assert left_by()[0] == names[1:] and left_by("--all")[0] == names[2:]


def test_an_abandoned_download_goes(tmp_path, cache, needed):
    (download := cache / "download-abcd1234").mkdir()
    npucompat("disk", "--free", cwd=tmp_path)
    assert not download.exists()


def test_an_empty_cache_is_no_error(tmp_path):
    assert "Removed 0 environments." in npucompat("disk", "--free", cwd=tmp_path).stdout
