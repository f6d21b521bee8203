"""Hands a job to the runner in a combination's own Python."""

import contextlib
import multiprocessing
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from npucompat import processes
from npucompat.environment.launching.stack import Stack, pip_folder
from npucompat.errors import InputError, SetupError
from npucompat.model.costs import read_costs
from npucompat.model.inspection import Reply, Request
from npucompat.model.job import Incident, IncidentKind, Job, Judging, Measured, ProgramRun
from npucompat.model.notes import INCIDENTS_VARIABLE, JUDGING_VARIABLE, VERDICTS_VARIABLE, Notes
from npucompat.model.program import Verdicts, read_verdicts
from npucompat.model.shapes_only import ChangedFiles, handed_over

# No file in the working folder may take the place of a module.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
_STANDARD_ERROR = 2
_SECONDS_TO_IMPORT_TORCH = 600
_SECONDS_TO_END = 10

# This returns a reply for each query, and then for each module.
LookUp = Callable[[Request], list[Reply]]


def _runner(job: Job, stack: Stack) -> list[object]:
    job.file.parent.mkdir(parents=True, exist_ok=True)
    job.file.write_bytes(msgspec.json.encode(job))
    return [stack.python, "-m", "npucompat.runner", job.file]


def measure(job: Job, stack: Stack) -> Measured:
    with processes.start(_runner(job, stack), stack.variables | _SAFE_PATH) as process:
        try:
            code = process.wait()
        finally:
            process.kill()
    if code == 2:
        raise InputError(f"{job.asked.id} was not measured.")
    if code:
        return Measured(not_run=f"The suite ended before it had a result ({processes.ending(code)}).")
    return msgspec.json.decode(job.output.read_bytes(), type=Measured)


@contextlib.contextmanager
def lookups(job: Job, stack: Stack) -> Iterator[LookUp]:
    """Starts a process that imports torch, and waits for requests. What an import writes goes to a temporary folder."""
    search_path = (str(Path(one).absolute()) for one in stack.variables.get("PYTHONPATH", "").split(":") if one)
    variables = stack.variables | _SAFE_PATH | {"PYTHONPATH": ":".join(search_path)}
    pipe, other_end = multiprocessing.Pipe()
    with pipe, tempfile.TemporaryDirectory(prefix="npucompat-") as folder:
        asked, log = Path(folder, "request.json"), Path(folder, "log")
        words = _runner(replace(job, folder=folder, shapes_only=False), stack)
        words += [stack.python, "-m", "npucompat.runner.lookups", other_end.fileno(), asked, "torch"]
        words += ["torch_npu"] if job.device.uses_torch_npu else []
        with other_end, log.open("wb") as output:
            kept = [other_end.fileno()]
            process = processes.start(words, variables, stdout=output, stderr=output, cwd=folder, pass_fds=kept)

        def look_up(request: Request) -> list[Reply]:
            asked.write_bytes(msgspec.json.encode(request))
            with contextlib.suppress(EOFError, ConnectionError):
                pipe.send_bytes(b"")
                # Each task has its own limit, so this one is for an import of torch that hangs.
                if pipe.poll(_SECONDS_TO_IMPORT_TORCH + request.timeout * len(request.modules)):
                    return msgspec.json.decode(pipe.recv_bytes(), type=list[Reply])
            # A process that fails closes the pipe before it has its exit code.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
            process.kill()
            ending = processes.ending(process.wait())
            raise SetupError(f"{ending}. {processes.last_lines(log.read_text(errors='replace'), 300)}")

        with process:
            try:
                yield look_up
            finally:
                process.kill()


def _judging(job: Job, verdicts: Notes, variables: dict[str, str]) -> tuple[dict[str, str], dict[str, int]]:
    """Returns the variables and the streams of a command whose calls are judged."""
    judging = msgspec.json.encode(Judging(job.device, job.extras.tolerances)).decode()
    # Standard output is kept for the answer. The first side would use up what is piped in, and the second would fail.
    streams = {"stdout": _STANDARD_ERROR} | ({} if os.isatty(0) else {"stdin": subprocess.DEVNULL})
    return verdicts.begin(VERDICTS_VARIABLE, variables) | {JUDGING_VARIABLE: judging}, streams


def run_command(job: Job, stack: Stack, command: Sequence[str], watched: bool, judged: bool = False) -> ProgramRun:
    """Runs the command on the job's device. `python` is the combination's, and `npucompat` is this one."""
    path = [stack.python.parent, pip_folder(), stack.variables.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    variables = stack.variables | _SAFE_PATH | {"PATH": os.pathsep.join(map(str, path))}
    with tempfile.TemporaryDirectory(prefix="npucompat-") as folder:
        notes, judge_notes = Notes(Path(folder, "incidents.jsonl")), Notes(Path(folder, "verdicts.jsonl"))
        tracing = notes.begin(INCIDENTS_VARIABLE, variables)
        tracing, streams = _judging(job, judge_notes, tracing) if judged else (tracing, {})
        words = [*_runner(replace(job, folder=folder), stack), *command]
        code, was_stopped = processes.run_in_foreground(words, tracing if watched else variables, **streams)
        lines, is_complete = notes.read()
        verdicts, are_complete = read_verdicts(judge_notes) if judged else (Verdicts(), True)
        costs, discarded, recordings = read_costs(notes), ChangedFiles(Path(folder)).paths(), handed_over(notes)
    incidents = msgspec.convert(lines, list[Incident])
    if not (is_complete and are_complete):
        incidents.append(Incident(IncidentKind.NOTES_LOST, "", "some notes are lost, as happens on a full disk", ()))
    return ProgramRun(code, incidents, costs, job.shapes_only, discarded, recordings, was_stopped, verdicts)
