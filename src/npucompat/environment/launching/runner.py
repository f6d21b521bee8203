"""Hands a job to the runner in a combination's own Python."""

import os
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from npucompat import processes
from npucompat.environment.launching.stack import Stack, pip_folder
from npucompat.errors import InputError
from npucompat.model.costs import read_costs
from npucompat.model.job import Incident, IncidentKind, Job, Measured, ProgramRun
from npucompat.model.notes import INCIDENTS_VARIABLE, Notes
from npucompat.model.shapes_only import ChangedFiles, handed_over

# No file in the working folder may take the place of a module.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}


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


def run_command(job: Job, stack: Stack, command: Sequence[str], watched: bool) -> ProgramRun:
    """Runs the command on the job's device. `python` is the combination's, and `npucompat` is this one."""
    path = [stack.python.parent, pip_folder(), stack.variables.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    variables = stack.variables | _SAFE_PATH | {"PATH": os.pathsep.join(map(str, path))}
    with tempfile.TemporaryDirectory(prefix="npucompat-") as folder:
        notes = Notes(Path(folder, "incidents.jsonl"))
        tracing = notes.begin(INCIDENTS_VARIABLE, variables)
        words = [*_runner(replace(job, folder=folder), stack), *command]
        code, _ = processes.run_in_foreground(words, tracing if watched else variables)
        lines, is_complete = notes.read()
        costs, discarded, recordings = read_costs(notes), ChangedFiles(Path(folder)).paths(), handed_over(notes)
    incidents = msgspec.convert(lines, list[Incident])
    if not is_complete:
        incidents.append(Incident(IncidentKind.NOTES_LOST, "", "some notes are lost, as happens on a full disk", ()))
    return ProgramRun(code, incidents, costs, job.shapes_only, discarded, recordings)
