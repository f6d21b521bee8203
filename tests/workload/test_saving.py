"""`record` never loses a recording, neither the new one nor an earlier one."""

import os
import pty
import re
import resource
import shlex
import signal
import subprocess
import sys

import pytest
from support.commands import command, npucompat, wait_until
from support.workloads import calls_of, record, tensor, written

from npucompat.workload.replay import replay_of

SINE = "import os, pathlib, time, torch; torch.ones(3).sin(); "

WAITS = SINE + "pathlib.Path('ready').touch(); time.sleep(100)"


@pytest.fixture
def good(tmp_path):
    return written(tmp_path, {"op": "torch.cos", "args": [tensor(2)]}).read_bytes()


def test_a_failed_program_replaces_nothing(tmp_path, good):
    (tmp_path / "w.json").chmod(0o600)
    for ending, code, name in (("os.kill(os.getpid(), 9)", 137, "w.partial.json"), ("exit(3)", 3, "w.partial-2.json")):
        said = record(tmp_path, SINE + ending, expect=code).stderr
        assert (tmp_path / "w.json").read_bytes() == good and "w.json was left as it is" in said and name in said
        assert calls_of(tmp_path / name, ".sin") and (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_a_failed_program_with_nothing_to_replace_is_called_partial(tmp_path):
    (tmp_path / "w.json").touch()
    assert "partial" in record(tmp_path, SINE + "exit(3)", expect=3).stderr and calls_of(tmp_path / "w.json", ".sin")


def test_a_finished_recording_replaces_the_last_through_a_link(tmp_path, good):
    (tmp_path / "link.json").symlink_to("w.json")
    record(tmp_path, SINE, "link.json")
    assert (tmp_path / "link.json").is_symlink() and calls_of(tmp_path / "w.json", ".sin")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("output", ["train.py", "dump.json", "link", "loop", "pipe", "."])
def test_an_output_that_is_no_recording_is_refused_before_the_program_runs(tmp_path, output):
    (tmp_path / "train.py").write_text("workload_format = 1")
    (tmp_path / "dump.json").write_text('{"data": {}}')
    (tmp_path / "link").symlink_to("train.py")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    done = record(tmp_path, "print('ran')", output, expect=2)
    assert "with -o" in done.stderr and not done.stdout


def test_a_file_that_the_program_wrote_under_the_same_name_stays(tmp_path):
    record(tmp_path, SINE + "pathlib.Path('w.json').write_text('[0.9]')")
    assert (tmp_path / "w.json").read_text() == "[0.9]" and calls_of(tmp_path / "w.new.json", ".sin")


def started(folder, *before, program=WAITS, **options):
    words = [*before, *command("record", "-o", "w.json", "--", sys.executable, "-c", program)]
    process = subprocess.Popen(words, cwd=folder, start_new_session=True, **options)
    wait_until((folder / "ready").exists)
    return process


@pytest.mark.parametrize(
    ("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGHUP)]
)
def test_a_stop_keeps_the_recording_and_the_one_before(tmp_path, good, send, stop):
    process = started(tmp_path, "env", "--default-signal", stderr=subprocess.PIPE, text=True)
    send(process.pid, stop)
    assert "w.previous.json" in process.communicate(timeout=60)[1] and process.returncode == 128 + stop
    assert calls_of(tmp_path / "w.json", ".sin") and (tmp_path / "w.previous.json").read_bytes() == good


def test_a_closed_terminal_keeps_the_recording(tmp_path):
    window, terminal = pty.openpty()
    process = started(tmp_path, "env", "--default-signal", stdout=terminal, stderr=terminal)
    os.close(terminal)
    os.close(window)
    os.killpg(process.pid, signal.SIGHUP)
    assert process.wait(60) == 129 and calls_of(tmp_path / "w.json", ".sin")


def test_under_nohup_a_recording_goes_on(tmp_path, good):
    process = started(tmp_path, "nohup", program=SINE + "pathlib.Path('ready').touch(); input()", stdin=subprocess.PIPE)
    os.killpg(process.pid, signal.SIGHUP)
    process.communicate(b"\n", timeout=60)
    assert process.returncode == 0 and not (tmp_path / "w.previous.json").exists()


def finish(folder, said):
    """Runs the command that npucompat named last."""
    npucompat(*shlex.split(re.findall(r"npucompat (record --from-notes .*)", said)[-1]), cwd=folder)
    return replay_of(folder / "workload.json")


def test_a_killed_npucompat_has_told_how_to_save_the_recording(tmp_path):
    words, variables = command("record", "--", sys.executable, "-c", WAITS), {**os.environ, "TMPDIR": str(tmp_path)}
    process = subprocess.Popen(words, cwd=tmp_path, env=variables, stderr=subprocess.PIPE, text=True)
    wait_until((tmp_path / "ready").exists)
    process.send_signal(signal.SIGKILL)
    replay = finish(tmp_path, process.communicate(timeout=60)[1])
    assert "sin" in replay.cases
    assert [(one.op, one.reason) for one in replay.not_replayed] == [("program", "it was stopped before its end")]


def test_a_recording_that_cannot_be_written_is_kept(tmp_path):
    # For npucompat alone, no file can grow from now on, as on a full disk.
    program = SINE + f"import resource; resource.prlimit(os.getppid(), {resource.RLIMIT_FSIZE}, (0, 0))"
    done = npucompat(
        "record", "--", sys.executable, "-c", program, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, expect=2
    )
    assert "The recording is kept in" in done.stderr
    replay = finish(tmp_path, done.stderr)
    assert "sin" in replay.cases and replay.not_replayed == []


def test_a_folder_that_holds_no_notes_is_refused(tmp_path):
    assert "holds no notes" in npucompat("record", "--from-notes", ".", cwd=tmp_path, expect=2).stderr
