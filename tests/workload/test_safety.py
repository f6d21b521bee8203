"""The recorder never harms the program, and a recording is never lost."""

import os
import re
import resource
import shlex
import signal
import subprocess
import sys

import pytest
from support.commands import command, npucompat, wait_until

from npucompat.workload.replay import replay_of

SINE = "import os, pathlib, resource, signal, time, torch; torch.ones(3).sin()\n"


def finish(folder, said):
    """Runs the command that npucompat named last."""
    npucompat(*shlex.split(re.findall(r"npucompat (record --from-notes .*)", said)[-1]), cwd=folder)
    return replay_of(folder / "workload.json")


def test_a_killed_npucompat_has_told_how_to_save_the_recording(tmp_path):
    program = SINE + "pathlib.Path('ready').touch(); time.sleep(100)"
    words, variables = command("record", "--", sys.executable, "-c", program), {**os.environ, "TMPDIR": str(tmp_path)}
    process = subprocess.Popen(words, cwd=tmp_path, env=variables, stderr=subprocess.PIPE, text=True)
    wait_until((tmp_path / "ready").exists)
    process.send_signal(signal.SIGKILL)
    replay = finish(tmp_path, process.communicate(timeout=60)[1])
    assert "sin" in replay.cases
    assert [(one.op, one.reason) for one in replay.not_replayed] == [("program", "it was stopped before its end")]


def test_a_recording_that_cannot_be_written_is_kept(tmp_path):
    # For npucompat alone, no file can grow from now on, as on a full disk.
    program = SINE + f"resource.prlimit(os.getppid(), {resource.RLIMIT_FSIZE}, (0, 0))"
    done = npucompat(
        "record", "--", sys.executable, "-c", program, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, expect=2
    )
    assert "The recording is kept in" in done.stderr
    replay = finish(tmp_path, done.stderr)
    assert "sin" in replay.cases and replay.not_replayed == []


@pytest.mark.parametrize(
    "fault",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))",
        "os.closerange(3, 99); torch.Tensor.untyped_storage = None",
    ],
    ids=["notes cannot grow", "the recorder itself raises"],
)
def test_the_program_goes_on_when_the_recorder_fails(tmp_path, fault):
    program = SINE + f"{fault}\nprint(torch.empty(2).zero_().cos().tolist())"
    done = npucompat("record", "--", sys.executable, "-c", program, cwd=tmp_path)
    assert done.stdout == "[1.0, 1.0]\n"
    (open_,) = replay_of(tmp_path / "workload.json").not_replayed
    assert open_.op == "program" and "could not be noted" in open_.reason


def test_an_exception_of_the_programs_signal_handler_reaches_the_program(tmp_path):
    program = SINE + (
        "def timeout(*_): raise TimeoutError\n"
        "class Slow:\n"
        "    def item(self): signal.raise_signal(signal.SIGALRM)\n"
        "    def __index__(self): return 1\n"
        "signal.signal(signal.SIGALRM, timeout)\n"
        "try: torch.ones(3).repeat(Slow())\n"
        "except TimeoutError: print('timed out')"
    )
    assert npucompat("record", "--", sys.executable, "-c", program, cwd=tmp_path).stdout == "timed out\n"


def test_a_folder_that_holds_no_notes_is_refused(tmp_path):
    assert "not a folder of notes" in npucompat("record", "--from-notes", ".", cwd=tmp_path, expect=2).stderr
