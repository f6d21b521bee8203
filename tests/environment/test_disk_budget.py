"""A sweep stays within the disk. The wheels are small, and so is the limit: 10 MB here stand for a CUDA build."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.commands import ROOT, npucompat, ops, run
from support.wheels import add_requirements, install_only_from, wheel

from npucompat.environment.disk import budget, storage
from npucompat.environment.disk.budget import NoSpaceError
from npucompat.environment.indexes import settings
from npucompat.environment.python import installer
from npucompat.environment.python.recipe import recipe_for
from npucompat.environment.python.venv import Environment
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Matrix
from npucompat.model.facts import DeviceName
from npucompat.pipeline import Options, Pipeline

SIN = [*ops("sin"), "--dtype", "int8", "--workers", "1"]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    add_requirements(folder := tmp_path_factory.mktemp("wheels"))
    for name, version in (("torch", "2.8.0"), ("torch", "2.9.0"), ("torch", "2.10.0"), ("one", "1"), ("two", "1")):
        wheel(folder, name, version, {f"{name}/big.so": os.urandom(10_000_000), f"{name}/__init__.py": ""})
    for version in ("2.8.0", "2.8.0.post2", "2.8.0.post4", "2.9.0", "2.9.0.post2", "2.10.0"):
        wheel(folder, "torch_npu", version, {"torch_npu/__init__.py": f"print('{version}')"})
    # This one can be measured, because it leaves the import to the torch that runs these tests.
    wheel(folder, "torch", "2.13.0")
    return folder


@pytest.fixture(autouse=True)
def _surroundings(tmp_path, index, monkeypatch):
    install_only_from(index, tmp_path, monkeypatch)
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", "25MB")
    monkeypatch.setattr(installer, "_too_large", {})


def combination(release, *packages):
    return from_command_line({"torch_npu": release, "packages": list(packages)}, {})


def environment(release, *packages):
    return Environment(recipe_for(combination(release, *packages), DeviceName.DRY, ""))


def installed(release, *packages):
    made = environment(release, *packages)
    with storage.in_use(made.folder):
        installer.ensure(combination(release, *packages), made)
    return made


def uv_caches():
    return {path.name for path in storage.found(*storage.WHEELS)}


def test_the_least_recently_used_torch_goes_whole_before_the_install_and_comes_back(tmp_path, capsys):
    first, second, sibling = installed("2.8.0"), installed("2.9.0"), installed("2.9.0.post2")
    installed("2.8.0")
    (theirs := tmp_path / "cache/envs/torch2.9-training").mkdir()
    third = installed("2.10.0")
    told = capsys.readouterr().err.splitlines()
    assert told[-2].endswith("freed torch 2.9.0") and told[-1].endswith("installing")
    assert first.is_ready() and third.is_ready() and theirs.exists()
    assert not second.folder.exists() and not sibling.folder.exists()
    assert uv_caches() == {"torch2.8.0", "torch2.10.0"} and storage.size([tmp_path]) < 25e6
    assert second.freed_manifest() and storage.size([installed("2.9.0").folder]) > 10e6 and not second.freed_manifest()


def test_what_is_in_use_stays_and_what_does_not_fit_leaves_nothing(tmp_path):
    locked, sibling, by_hand = installed("2.8.0"), installed("2.8.0.post2"), installed("2.9.0")
    waiting = [by_hand.python, "-c", "print(flush=True); input()"]
    with storage.in_use(locked.folder), subprocess.Popen(waiting, stdin=-1, stdout=-1, stderr=-1) as program:
        program.stdout.readline()
        with pytest.raises(NoSpaceError, match="NPUCOMPAT_DISK_LIMIT"):
            installed("2.10.0")
    assert locked.is_ready() and sibling.is_ready() and by_hand.is_ready() and storage.size([tmp_path]) < 25e6


def test_idle_environments_of_the_same_torch_give_way_too():
    first, second = installed("2.8.0", "one"), installed("2.8.0", "two")
    assert second.is_ready() and not first.folder.exists()


def test_two_installs_that_fit_one_after_the_other_do_not_both_fail(monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", "15MB")
    first, second = environment("2.8.0"), environment("2.9.0")
    with storage.in_use(first.folder), storage.in_use(second.folder), ThreadPoolExecutor() as pool:
        errors = [one.exception() for one in [pool.submit(installed, release) for release in ("2.8.0", "2.9.0")]]
    assert errors.count(None) == 1 and first.is_ready() != second.is_ready()


def test_the_default_limit_frees_but_only_the_disk_refuses(monkeypatch):
    monkeypatch.delenv("NPUCOMPAT_DISK_LIMIT")
    monkeypatch.setattr(budget, "DEFAULT_LIMIT", 1e6)
    first, second = installed("2.8.0"), installed("2.9.0")
    assert second.is_ready() and not first.folder.exists()
    monkeypatch.setattr(budget, "RESERVE", 2 * shutil.disk_usage(second.folder).total)
    with pytest.raises(NoSpaceError, match="does not fit on the disk"):
        installed("2.10.0")


def test_an_install_that_fills_the_disk_is_tried_again_after_freeing(monkeypatch):
    first, real = installed("2.8.0"), settings.run_uv

    def full_while_the_first_is_there(*arguments, **options):
        if arguments[0] == "pip" and first.folder.exists():
            return 1, "error: Failed to extract archive: No space left on device (os\n error 28)"
        return real(*arguments, **options)

    # A test may not mount a small disk, so uv's answer is played.
    monkeypatch.setattr(settings, "run_uv", full_while_the_first_is_there)
    assert installed("2.9.0").is_ready() and uv_caches() == {"torch2.9.0"}


def test_what_a_kill_leaves_is_neither_used_nor_kept():
    first = installed("2.8.0")
    first.manifest.unlink()
    next(first.folder.rglob("big.so")).unlink()
    (half_removed := storage.uv_cache("2.7.1.removed")).mkdir()
    (half_removed / "part").write_bytes(os.urandom(8_000_000))
    assert not first.is_ready() and not first.freed_manifest()
    assert installed("2.9.0").is_ready() and any(installed("2.8.0").folder.rglob("big.so"))
    assert not half_removed.exists()


def test_a_damaged_wheel_is_unpacked_again_although_a_sibling_shares_it():
    first, _ = installed("2.8.0"), installed("2.8.0.post2")
    next(first.folder.rglob("big.so")).write_text("")
    assert first.remove_if_damaged()
    assert next(installed("2.8.0").folder.rglob("big.so")).stat().st_size == 10_000_000


def test_a_sibling_compiles_only_what_differs(tmp_path):
    first, second = installed("2.8.0"), installed("2.8.0.post2")
    run([first.python, "-c", "import torch, torch_npu"], tmp_path)
    second.share_bytecode()
    done = run([second.python, "-v", "-c", "import torch, torch_npu"], tmp_path)
    created = [line for line in done.stderr.splitlines() if line.startswith("# created") and "/torch" in line]
    assert done.stdout == "2.8.0.post2\n" and len(created) == 1 and "/torch_npu/" in created[0]


@pytest.mark.parametrize("setting", ["variable", "file", "offline"])
def test_the_users_uv_cache_is_used_if_it_is_set_or_uv_is_offline_and_is_never_freed(tmp_path, monkeypatch, setting):
    (tmp_path / "uv.toml").write_text(f'cache-dir = "{tmp_path}/home/uv"')
    choices = {
        "variable": ("UV_CACHE_DIR", f"{tmp_path}/home/uv"),
        "file": ("UV_CONFIG_FILE", f"{tmp_path}/uv.toml"),
        "offline": ("UV_OFFLINE", "1"),
    }
    monkeypatch.setenv(*choices[setting])
    made = [installed(torch) for torch in ("2.8.0", "2.9.0", "2.10.0")]
    assert all(one.is_ready() for one in made) and len(list(tmp_path.glob("home/uv/*/*/torch/big.so"))) == 3
    assert not uv_caches()


@pytest.mark.parametrize(("limit", "next_torch"), [("off", ["2.9.0"]), ("15MB", [])])
def test_this_torchs_releases_and_the_next_torch_are_installed_ahead(tmp_path, monkeypatch, capsys, limit, next_torch):
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", limit)
    pipeline = Pipeline(Matrix(cpu_index=""), Options(out=tmp_path, device="dry"))
    ahead = ["2.8.0.post2", "2.8.0.post4", "2.9.0", "2.9.0.post2", "2.10.0"]
    installed("2.8.0")
    pipeline._install_ahead([pipeline.resolve(combination(release)) for release in ahead], "2.8.0")
    ready = [release for release in ahead if environment(release).is_ready()]
    assert ready == ["2.8.0.post2", "2.8.0.post4", *next_torch]
    assert capsys.readouterr().err.count("installing") == 1 + len(ready)


def test_a_stored_result_needs_no_environment_that_was_freed(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", "15MB")
    (tmp_path / "matrix.toml").write_text(
        "".join(f'[[combination]]\nid = "{name}"\ntorch = "2.13.0"\npackages = ["{name}"]\n' for name in ("one", "two"))
    )
    npucompat("matrix", "one", *SIN, cwd=tmp_path)
    assert "two: to make room, freed" in npucompat("exec", "two", "--", "true", cwd=tmp_path).stderr
    told = npucompat("check", "one", "one", *SIN, cwd=tmp_path).stderr
    assert told.count("reused") == 2 and "installing" not in told

    def is_installed_again(*options, **variables):
        """The limit spares the measuring."""
        shutil.copytree(tmp_path / "npucompat-results", out := tmp_path / "copy")
        env = {"NPUCOMPAT_DISK_LIMIT": "1MB", **variables}
        told = npucompat("matrix", "one", *SIN, "--out", out, *options, cwd=tmp_path, env=env, expect=None).stderr
        shutil.rmtree(out)
        return "one: installing" in told and "not-run: It does not fit" in told

    assert is_installed_again(*ops("abs")) and is_installed_again(COMBINED_ENABLE="1")
    npucompat("disk", "--free", "--all", cwd=tmp_path)
    assert storage.size(storage.everything()) < 1e5 and is_installed_again()


def test_nox_works_in_the_order_of_torch_and_tries_each_torch_once(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\ntorch_npu = ["2.9.0", "2.10.0", "2.8.0", "2.9.0.post2"]')
    words = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "-s", "matrix", "--", "--device", "dry", *SIN]
    told = run(words, tmp_path, {"PWD": str(tmp_path), "NPUCOMPAT_DISK_LIMIT": "1MB"}, expect=1).stderr
    releases = [line.split("-")[1] for line in told.splitlines() if "not-run: It does not fit" in line]
    assert releases == ["npu2.8.0", "npu2.9.0", "npu2.9.0.post2", "npu2.10.0"] and told.count("installing") == 3


@pytest.mark.parametrize("limit", ["25", "0GB"])
def test_a_wrong_limit_is_refused(tmp_path, limit):
    told = npucompat("exec", "2.9.0", "--", "true", cwd=tmp_path, env={"NPUCOMPAT_DISK_LIMIT": limit}, expect=2).stderr
    assert "such as 25GB" in told
