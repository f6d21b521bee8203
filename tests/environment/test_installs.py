"""An environment holds what was asked for, as it is today. The wheels are tiny, and uv is real."""

import os
import shutil

import pytest
from support.commands import npucompat, ops
from support.wheels import add_requirements, commit_all, install_only_from, wheel

CUDA_TORCH = {"torch/lib/libc10_cuda.so": ""}
CUDA_VISION = {"torchvision/_C.so": "needs libc10_cuda.so"}
PROJECT = """
[build-system]
requires = ["msgspec"]
build-backend = "setuptools.build_meta"
[project]
name = "{name}"
version = "1"
dependencies = [{dependencies}]
[tool.setuptools]
packages = ["{name}"]
"""
SIN = [*ops("sin"), "--dtype", "int8", "--workers", "1"]


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    add_requirements(folder := tmp_path / "wheels")
    for torch, vision in (("2.8.0", "0.23.0"), ("2.9.0", "0.24.0"), ("2.14.0", "0.29.0")):
        wheel(folder, "torch", torch, CUDA_TORCH)
        wheel(folder, "torchvision", vision, CUDA_VISION, [f"torch=={torch}"])
    wheel(folder, "torch_npu", "2.9.0", requires=["torch==2.9.0+cpu"])
    wheel(folder, "torch", "2.13.0")
    install_only_from(folder, tmp_path, monkeypatch)
    return folder


def execute(folder, packages, *command, device="cpu", **options):
    added = [word for package in packages for word in ("--with", package)]
    return npucompat("exec", "2.9.0", "--device", device, *added, "--", *command, cwd=folder, **options)


def installed(folder, *packages, **options):
    """The tiny wheels cannot run the emulator, so the install is judged by what it leaves."""
    execute(folder, packages, "true", device="dry", expect=None, **options)
    return {path.stem for path in folder.glob("cache/envs/*/lib/*/site-packages/torch*.dist-info")}


def test_only_torch_npus_own_pin_is_overridden(tmp_path, index):
    wheel(index, "plugin", requires=["torch-npu==2.9.0"])
    assert installed(tmp_path, "torchvision", "plugin") == {"torch-2.9.0", "torch_npu-2.9.0", "torchvision-0.24.0"}


@pytest.mark.parametrize("has_cpu_build", [False, True])
def test_a_conflict_names_both_pins(tmp_path, index, has_cpu_build):
    for version in ("0.11.0", "0.12.0"):
        wheel(index, "vllm", version, requires=["torch==2.8.0"])
    if has_cpu_build:
        wheel(index, "torch", "2.9.0+cpu")
    told = execute(tmp_path, ["vllm==0.11.0"], "true", device="dry", expect=1).stderr
    assert "vllm==0.11.0 needs torch==2.8.0, but this combination has torch==2.9.0." in told
    assert not any(tmp_path.glob("cache/envs/*/"))


def test_torchvision_and_torch_are_builds_of_one_kind(tmp_path, index):
    wheel(index, "torch", "2.9.0+cpu")
    assert installed(tmp_path, "torchvision") == {"torch-2.9.0", "torch_npu-2.9.0", "torchvision-0.24.0"}


def test_torchvisions_cpu_build_comes_from_the_cpu_index(tmp_path, index, monkeypatch):
    for name, version in (("torch", "2.9.0+cpu"), ("torchvision", "0.24.0+cpu")):
        (page := tmp_path / "cpu" / name).mkdir(parents=True)
        wheel(page, name, version)
    (tmp_path / "uv.toml").write_text("no-index = true")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    found = installed(tmp_path, "torchvision", env={"NPUCOMPAT_CPU_INDEX": (tmp_path / "cpu").as_uri()})
    assert found == {"torch-2.9.0+cpu", "torch_npu-2.9.0", "torchvision-0.24.0+cpu"}


def test_pip_is_never_the_hosts(tmp_path, index):
    (host := tmp_path / "host").mkdir()
    for name in ("pip", "pip3", "pip3.12"):
        (host / name).write_text("#!/bin/sh\necho of the host")
        (host / name).chmod(0o755)
    env, each = {"PATH": f"{host}:{os.environ['PATH']}"}, "pip; pip3; pip3.12; python -m pip"
    without = execute(tmp_path, [], "sh", "-c", each, env=env, expect=1)
    assert not without.stdout and without.stderr.count("has no pip") == 3
    wheel(index, "pip", files={"pip.py": "if __name__ == '__main__': print('own')"})
    assert execute(tmp_path, ["pip"], "sh", "-c", each, env=env).stdout.split() == ["own"] * 4


def project(folder, dependencies=""):
    (folder / folder.name).mkdir(parents=True)
    text = PROJECT.format(name=folder.name, dependencies=dependencies)
    (folder / "pyproject.toml").write_text(text)
    (source := folder / folder.name / "__init__.py").write_text("print('old')")
    return source


def test_a_folder_is_installed_as_it_is_today(tmp_path):
    inner = project(tmp_path / "inner")
    outer = project(tmp_path / "mine", f'"inner @ {inner.parents[1].as_uri()}"')
    (deleted := outer.with_name("deleted.py")).touch()
    program = "import importlib.util, mine, inner; print(bool(importlib.util.find_spec('mine.deleted')))"

    def printed():
        return execute(tmp_path, [f"mine @ {outer.parents[1].as_uri()}"], "python", "-Ic", program).stdout.split()

    assert printed() == ["old", "old", "True"]
    deleted.unlink()
    for source in (outer, inner):
        source.write_text("print('new')")
    assert printed() == ["new", "new", "False"]
    shutil.rmtree(tmp_path / "cache/envs")
    inner.write_text("print('newest')")
    assert printed() == ["new", "newest", "False"]


def test_a_branch_is_followed_and_a_commit_is_installed_once(tmp_path):
    source = project(repository := tmp_path / "mine")

    def imported(reference):
        return execute(tmp_path, [f"mine @ git+{repository.as_uri()}@{reference}"], "python", "-Ic", "import mine")

    first = commit_all(repository)
    assert imported("main").stdout == imported(first).stdout == "old\n"
    source.write_text("print('new')")
    commit_all(repository)
    assert imported("main").stdout == "new\n" and "installing" not in imported(first).stderr


def test_no_result_is_reused_over_a_changed_wheel_even_if_the_environment_was_freed(tmp_path):
    def is_reused(code):
        file = wheel(tmp_path, "mine", files={"mine.py": code})
        matrix = f'[[combination]]\ntorch = "2.13.0"\npackages = ["mine @ {file.as_uri()}"]'
        (tmp_path / "matrix.toml").write_text(matrix)
        return "reused the result" in npucompat("matrix", *SIN, cwd=tmp_path).stderr

    assert [is_reused(code) for code in ("old = 1", "old = 1", "new = 1")] == [False, True, False]
    (tmp_path / "matrix.toml").unlink()
    assert "Removed 1 environment" in npucompat("disk", "--free", cwd=tmp_path).stdout
    assert not is_reused("newest = 1")


def test_no_result_of_the_current_environment_is_reused_over_a_changed_editable_package(tmp_path):
    source = project(tmp_path / "mine")
    (info := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "direct_url.json").write_text(
        f'{{"url": "{source.parents[1].as_uri()}", "dir_info": {{"editable": true}}}}'
    )
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(info.parent), os.environ.get("PYTHONPATH")]))}
    npucompat("run", "--device", "cpu", *SIN, cwd=tmp_path, env=env)
    source.write_text("print('new')")
    assert "Changed since: Python packages" in npucompat("run", "--device", "cpu", *SIN, cwd=tmp_path, env=env).stderr
