"""A sweep stays within the disk. The wheels are small, and so is the limit: 10 MB here stand for a CUDA build."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import sysconfig
import threading

import pytest
from packaging.requirements import Requirement
from support.commands import ROOT, npucompat, ops, run
from support.wheels import wheel

from npucompat.environment import room, storage, wheels
from npucompat.environment.install import Environment
from npucompat.environment.installer import Coming, Installer
from npucompat.environment.requirements import Recipe, recipe_for
from npucompat.environment.room import NoRoomError
from npucompat.hashing import content_digest
from npucompat.matrix.pythons import RUNNING_PYTHON
from npucompat.matrix.reader import read_matrix
from npucompat.model.job import REQUIREMENTS
from npucompat.pipeline import Options, Pipeline

SIN = [*ops("sin"), "--dtype", "int8", "--workers", "1"]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name in REQUIREMENTS:
        wheel(folder, Requirement(name).name, "99")
    wheel(folder, "nvidia", files={"nvidia.so": os.urandom(5_000_000)})
    for name, version in (("torch", "2.8.0"), ("torch", "2.9.0"), ("torch", "2.10.0"), ("one", "1"), ("two", "1")):
        wheel(folder, name, version, {f"{name}/big.so": os.urandom(10_000_000)}, ["nvidia"])
    for version in ("2.8.0", "2.8.0.post2", "2.8.0.post4", "2.9.0", "2.9.0.post2", "2.10.0"):
        wheel(folder, "torch_npu", version)
    # This one can be measured: it leads to the packages that run these tests.
    wheel(folder, "torch", "2.13.0", {"real.pth": sysconfig.get_path("purelib")})
    return folder


@pytest.fixture(autouse=True)
def _surroundings(tmp_path, index, monkeypatch):
    monkeypatch.delenv("UV_CACHE_DIR")
    variables = {"NPUCOMPAT_CACHE": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path / "home", "PIP_FIND_LINKS": index}
    variables |= {"PIP_NO_INDEX": 1, "NPUCOMPAT_CPU_INDEX": "off", "NPUCOMPAT_DISK_LIMIT": "32MB"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def installed(torch, *packages):
    made = Environment(
        Recipe(python=RUNNING_PYTHON, torch=torch, torch_npu="", packages=packages, build="default", cpu_index="")
    )
    made.ensure(lambda: None)
    return made


def unpacked():
    return {path.stem for path in storage.wheels_folder().glob("*/*/*.dist-info")}


def test_the_least_recently_used_goes_with_its_wheels_and_comes_back(tmp_path):
    first, second = installed("2.8.0"), installed("2.9.0")
    installed("2.8.0")
    (theirs := tmp_path / "cache/envs/torch2.9-training").mkdir()
    third = installed("2.10.0")
    assert first.is_ready() and third.is_ready() and theirs.exists() and not second.folder.exists()
    assert unpacked() == {"torch-2.8.0", "torch-2.10.0", "nvidia-1"} and storage.size([tmp_path]) < 32e6
    assert second.as_freed() and storage.size([installed("2.9.0").folder]) > 15e6 and not second.as_freed()


def test_what_is_in_use_stays_and_what_does_not_fit_leaves_nothing(tmp_path):
    locked, by_hand = installed("2.8.0"), installed("2.9.0")
    waiting = [by_hand.python, "-c", "print(flush=True); input()"]
    with storage.in_use(locked.folder), subprocess.Popen(waiting, stdin=-1, stdout=-1, stderr=-1) as program:
        program.stdout.readline()
        with pytest.raises(NoRoomError, match="NPUCOMPAT_DISK_LIMIT"):
            installed("2.10.0")
    assert locked.is_ready() and by_hand.is_ready() and storage.size([tmp_path]) < 27e6


def test_the_default_limit_frees_but_only_the_disk_refuses(monkeypatch):
    monkeypatch.delenv("NPUCOMPAT_DISK_LIMIT")
    monkeypatch.setattr(room, "DEFAULT_LIMIT", 1e6)
    first, second = installed("2.8.0"), installed("2.9.0")
    assert second.is_ready() and not first.folder.exists()
    monkeypatch.setattr(room, "RESERVE", 2 * shutil.disk_usage(second.folder).total)
    with pytest.raises(NoRoomError, match="does not fit on the disk"):
        installed("2.10.0")


def test_a_download_is_stopped_when_it_outgrows_the_limit(tmp_path, index, monkeypatch):
    ended, file = threading.Event(), index / "one-1-py3-none-any.whl"

    class Stalling(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            # uv may read it once for its metadata. The download itself never ends.
            is_download = any((tmp_path / "cache").glob("envs/*/npucompat-wheels.txt"))
            self.connection.sendall(source.read(9_000_000 if is_download else -1))
            if is_download:
                ended.wait(20)

    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", "4MB")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Stalling, directory=index)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(NoRoomError):
                url = f"http://127.0.0.1:{server.server_port}/{file.name}#sha256={content_digest(file)}"
                installed("2.13.0", f"one @ {url}")
        finally:
            ended.set()
            server.shutdown()
    assert storage.size([tmp_path]) < 1e6


def test_what_a_kill_leaves_is_neither_used_nor_kept(tmp_path):
    first = installed("2.8.0")
    first.stamp.unlink()
    next(first.folder.rglob("big.so")).unlink()
    for name in (".tmpAbC123", "removed/wheel"):
        (storage.wheels_folder() / name).mkdir(parents=True)
        (storage.wheels_folder() / name / "part").write_bytes(os.urandom(8_000_000))
    assert not first.is_ready() and not first.as_freed()
    assert installed("2.9.0").is_ready() and any(installed("2.8.0").folder.rglob("big.so"))
    assert not any(storage.wheels_folder().rglob("part"))


def test_a_damaged_wheel_is_unpacked_again():
    next((first := installed("2.8.0")).folder.rglob("big.so")).write_text("")
    assert first.discard_if_damaged()
    assert next(installed("2.8.0").folder.rglob("big.so")).stat().st_size == 10_000_000


@pytest.mark.parametrize("setting", ["variable", "file"])
def test_a_uv_cache_that_the_user_has_set_is_used_and_never_freed(tmp_path, monkeypatch, setting):
    (tmp_path / "uv.toml").write_text(f'cache-dir = "{tmp_path}/uv"')
    monkeypatch.setenv(
        *("UV_CACHE_DIR", f"{tmp_path}/uv") if setting == "variable" else ("UV_CONFIG_FILE", f"{tmp_path}/uv.toml")
    )
    made = [installed(torch) for torch in ("2.8.0", "2.9.0", "2.10.0")]
    assert all(one.is_ready() for one in made) and len(list(tmp_path.glob("uv/*/*/torch/big.so"))) == 3
    assert not unpacked()


def test_offline_the_users_uv_cache_is_tried_too(monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert wheels.choices() == [True, False] and installed("2.8.0").is_ready()


@pytest.mark.parametrize(
    ("limit", "stored", "expected"),
    [
        ("off", ("2.8.0.post2", "2.9.0"), ["2.8.0", "2.8.0.post4", "2.9.0.post2"]),
        ("25MB", (), ["2.8.0", "2.8.0.post2"]),
    ],
)
def test_the_next_release_and_the_next_torch_are_installed_ahead(tmp_path, monkeypatch, limit, stored, expected):
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", limit)
    (tmp_path / "matrix.toml").write_text(
        '[[combination]]\ntorch_npu = ["2.8.0", "2.8.0.post2", "2.8.0.post4", "2.9.0", "2.9.0.post2", "2.10.0"]'
    )
    matrix, told = read_matrix(tmp_path / "matrix.toml"), []
    first, *rest = map(Pipeline(matrix, Options(out=tmp_path, device="dry")).resolve, matrix.combinations)
    installer = Installer(matrix, lambda combination, _: told.append(combination))
    with installer.using(first):
        installer.activate(first)
        installer.before_measuring(first, Coming(rest, lambda one: one.asked.torch_npu in stored, lambda *_: None))
        installer.lookahead.thread.join()
    assert [one.asked.torch_npu for one in told] == expected
    waiting = Environment(recipe_for(told[-1], "dry", "")).folder
    with pytest.raises(BlockingIOError):
        storage.free_environment(waiting)
    installer.expect([])
    assert storage.free_environment(waiting)


def test_a_stored_result_needs_no_environment_that_was_freed(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUCOMPAT_DISK_LIMIT", "22MB")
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
