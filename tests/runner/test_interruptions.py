"""Faults around a run. None may lose finished results, leave a process behind, or turn into a pass."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from support.commands import cases, command, npucompat, ops, processes_marked, results, wait_until
from support.records import case, run_of

from npucompat.model.facts import Status
from npucompat.results.files import read_run, write_run

OPERATORS = '''
import os, pathlib, signal, sys, time, types
import numpy as np
from npucompat.suite.declare import *

here = pathlib.Path(__file__).parent
sys.modules["odd"] = odd = types.ModuleType("odd")
poisoned = []

def on_device(x):
    """The suite learns the result's dtype from a first call, which must not misbehave. Nor must an altered call."""
    return not x.is_contiguous() and str(x.dtype) == "torch.int32"

def declare(count):
    def add(function):
        setattr(odd, function.__name__, lambda x: (on_device(x) and function(len(x)), x.clone())[1])
        samples = [call(t(size, strides=(2,))) for size in range(2, count + 2)]
        name = function.__name__
        OPERATORS.append(exact(name, samples, np.copy, dtypes=("int32",), variants=NONE, edges=(), path=f"odd.{name}"))
    return add

OPERATORS = []

@declare(6)
def slow(size):
    with (here / "calls").open("a") as file:
        print(size, file=file)
    if size == 5 and (here / "hold").exists():
        (here / "holding").write_text(f"{os.getpid()} {os.getppid()}")
        while (here / "hold").exists():
            time.sleep(0.05)

@declare(101)
def crashing(size):
    if size < 102:
        os.kill(os.getpid(), signal.SIGSEGV)

@declare(3)
def corrupting(size):
    if size == 3 and poisoned:
        os.abort()
    if size == 2:
        poisoned.append(size)

@declare(3)
def hungry(size):
    if size == 2 or (size == 3 and not (here / "starved").exists()):
        if size == 3:
            (here / "starved").touch()
        os.kill(os.getpid(), signal.SIGKILL)

@declare(1)
def flooding(size):
    for _ in range(3000):
        os.write(1, b"x" * 65536), os.write(2, b"y" * 1000)
'''
SLOW = ["run", "--device", "cpu", *ops("slow")]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "有 空格"
    folder.mkdir()
    (folder / "odd.py").write_text(OPERATORS)
    (folder / "matrix.toml").write_text(
        '[suite]\noperators = ["odd.py"]\n[[combination]]\nid = "plain"\ntorch = "2.13.0"\n'
    )
    return folder


@pytest.fixture(autouse=True)
def _ctrl_c_works():
    """A job in the background ignores SIGINT, and would pass that on to the processes that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class Started:
    """npucompat in the background, with all of its descendants marked."""

    def __init__(self, folder, *arguments, **variables):
        self.mark = uuid.uuid4().hex
        env = {**os.environ, "MARK": self.mark, **variables}
        self.process = subprocess.Popen(
            command(*arguments),
            cwd=folder,
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def stop(self, number):
        # A terminal sends Ctrl-C to the whole group; kill reaches one process.
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
        assert self.finish() != 0

    def finish(self):
        self.stderr = self.process.communicate(timeout=120)[1]
        wait_until(lambda: not processes_marked(self.mark), 20)
        assert "Traceback" not in self.stderr
        return self.process.returncode


def held(folder, *arguments):
    (folder / "hold").touch()
    started = Started(folder, *arguments)
    started.pids = [
        int(pid)
        for pid in wait_until(lambda: (folder / "holding").exists() and (folder / "holding").read_text()).split()
    ]
    return started


def declared_statuses(folder, op):
    """Returns those of the calls as they were declared. The CPU has no graphs, and refuses some altered calls."""
    found = cases(results(folder)[0], f"{op}/functional/").values()
    return [one.status for one in found if not one.traits.alteration]


SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_run_goes_on_where_it_stopped(folder, number):
    held(folder, *SLOW).stop(number)
    assert not list(folder.glob("npucompat-results/*.json"))
    (folder / "hold").unlink()
    (folder / "calls").unlink()
    assert "going on" in npucompat(*SLOW, cwd=folder).stderr
    assert (folder / "calls").read_text().split() == ["5", "6", "7"]
    assert declared_statuses(folder, "slow") == [Status.PASS] * 6
    assert {one.status for one in results(folder)[0].cases} <= {Status.PASS, Status.ABSENT}


@pytest.mark.parametrize("changed", ["helper.py", "data/new.csv"])
def test_the_users_code_starts_anew_if_a_file_changed_after_the_stop(folder, changed):
    held(folder, *SLOW).stop(signal.SIGKILL)
    (folder / "hold").unlink()
    (folder / "calls").unlink()
    # Other files than Python's may be the dying run's own for a second.
    time.sleep(0 if changed.endswith(".py") else 1.1)
    (folder / "data").mkdir()
    (folder / changed).touch()
    npucompat(*SLOW, cwd=folder)
    assert (folder / "calls").read_text().split() == ["2", "3", "4", "5", "6", "7"]


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_install_is_never_taken_for_a_whole_one(folder, tmp_path, number):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cache = {"NPUCOMPAT_CACHE": str(tmp_path / "cache")}
        started = Started(
            folder, "matrix", *ops("sin"), UV_DEFAULT_INDEX=f"http://127.0.0.1:{silent.getsockname()[1]}", **cache
        )
        wait_until(lambda: any("pip install" in line for line in processes_marked(started.mark).values()))
        started.stop(number)
    assert not list(tmp_path.glob("cache/envs/*/npucompat.json"))
    if number == signal.SIGKILL:
        assert "installing" in npucompat("matrix", *ops("sin"), "--dtype", "int8", cwd=folder, env=cache).stderr


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_write_leaves_the_old_result(tmp_path, number):
    path = tmp_path / "a.result.json"
    write_run(path, stored := run_of("2.9.0", case("sin/out/float32/a")))
    rewrite = (
        "import pathlib, sys; from npucompat.results.files import *; path = pathlib.Path(sys.argv[1]); run = "
        "read_run(path)\n"
        "run.cases *= 300_000\nwhile True: write_run(path, run)"
    )
    with subprocess.Popen([sys.executable, "-c", rewrite, path], stderr=subprocess.DEVNULL) as writer:
        wait_until(lambda: list(tmp_path.glob(".*.tmp")))
        writer.send_signal(number)
    assert read_run(path).cases[0] == stored.cases[0] and list(tmp_path.glob("*.result.json")) == [path]


def test_a_worker_killed_from_outside_costs_no_case(folder):
    started = held(folder, *SLOW, *ops("sin"), "--dtype", "int32", "--workers", "2")
    os.kill(started.pids[1], signal.SIGKILL)
    wait_until(lambda: started.pids[0] not in processes_marked(started.mark))
    (folder / "hold").unlink()
    assert started.finish() == 0
    assert declared_statuses(folder, "slow") == [Status.PASS] * 6


def test_a_process_that_the_system_kills_is_no_crash_of_the_operator(folder):
    npucompat("run", "--device", "cpu", *ops("hungry"), cwd=folder, expect=1)
    always, once, never = (cases(results(folder)[0])[f"hungry/functional/int32/{size}"] for size in (2, 3, 4))
    assert always.status is Status.NOT_RUN and "out of memory" in always.detail
    assert [(one.status, one.flaky) for one in (once, never)] == [("pass", False)] * 2


def test_crashes_corruption_and_floods_cost_only_their_own_cases(folder):
    done = npucompat("run", "--device", "cpu", *ops("crashing", "corrupting", "flooding"), cwd=folder)
    (column,) = results(folder)
    crashing = cases(column, "crashing/")
    assert sum(one.status is Status.CRASH and "SIGSEGV" in one.detail for one in crashing.values()) >= 100
    assert crashing["crashing/functional/int32/102"].status is Status.PASS
    corrupting = [cases(column)[f"corrupting/functional/int32/{size}"] for size in (2, 3, 4)]
    assert [(one.status, one.flaky) for one in corrupting] == [("pass", False), ("crash", True), ("pass", False)]
    assert declared_statuses(folder, "flooding") == [Status.PASS]
    assert len(done.stdout + done.stderr) < 10_000 and sum(file.stat().st_size for file in folder.rglob("*")) < 10**6


def test_two_runs_in_one_folder_measure_the_catalogue_once(folder):
    words = *SLOW, *ops("cos"), "--dtype", "int32"
    first = held(folder, *words)
    second = Started(folder, *words)
    assert "waiting for another run" in second.process.stderr.readline()
    (folder / "hold").unlink()
    assert (first.finish(), second.finish()) == (0, 0) and "not measured: slow\n" in second.stderr


def test_a_full_disk_keeps_the_stored_result_and_the_journal(folder):
    selection = ["run", "--device", "cpu", *ops("sin")]
    npucompat(*selection, cwd=folder)
    before = results(folder)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = npucompat(
        *selection, "--fresh", cwd=folder, expect=None, preexec_fn=no_room, env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert done.returncode and "File too large" in done.stderr and "Traceback" not in done.stderr
    assert cases(results(folder)[0]) == cases(before[0])


def test_a_folder_that_cannot_be_written_is_refused(folder):
    # Not even root can write here.
    assert "Cannot write to" in npucompat(*SLOW, "--out", "/proc/npucompat", cwd=folder, expect=2).stderr


def test_an_index_that_is_down_gives_not_run_and_leaks_no_login(folder, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = {
            "PIP_INDEX_URL": f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}/simple",
            "PIP_CONFIG_FILE": os.devnull,
        }
        variables = down | {
            "NPUCOMPAT_CACHE": str(tmp_path / "cache"),
            "UV_HTTP_RETRIES": "0",
            "UV_DEFAULT_INDEX": "",
            "UV_INDEX_URL": "",
        }
        done = npucompat("matrix", *ops("sin"), cwd=folder, env=variables, expect=1)
    assert "127.0.0.1" in done.stderr and "The install failed" in results(folder)[0].not_run
    assert not any(b"secret" in file.read_bytes() for file in folder.glob("npucompat-results/*.*") if file.is_file())


def test_a_damaged_environment_is_built_again(folder):
    selection = ["matrix", *ops("sin"), "--dtype", "int8", "--fresh"]
    npucompat(*selection, cwd=folder)
    for package in Path(os.environ["NPUCOMPAT_CACHE"]).glob("envs/torch2.13.0-??????????/lib/*/site-packages/pluggy"):
        (package / "_manager.py").unlink()
    assert "damaged" in npucompat(*selection, cwd=folder).stderr and results(folder)[0].complete
