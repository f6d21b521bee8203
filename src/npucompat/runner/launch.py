"""Starts pytest on a job, shows progress, and turns the journal into a result. It never imports torch."""

import os
import subprocess
import sys
import textwrap
import time

from msgspec.structs import replace
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from npucompat import processes
from npucompat.devices.variables import variables_for
from npucompat.errors import SetupError
from npucompat.model.facts import Status
from npucompat.model.job import SMOKE_TEST, Job, Measured
from npucompat.model.records import CaseResult, now, placeholder
from npucompat.runner.journal import Journal
from npucompat.runner.resuming import forget_outdated_results

_IMPORT_TIMEOUT = 600
_SECONDS_BETWEEN_LINES = 15


def _pytest_command(job: Job, batches: int) -> list[str]:
    command = [sys.executable, "-m", "pytest", str(job.file), "-p", "npucompat.runner.plugin", "-c", os.devnull]
    command += ["--rootdir", job.folder, "--noconftest", "--assert=plain", "-s", "-q", "--tb=line", "-W", "ignore"]
    for plugin in ("cacheprovider", "faulthandler", "logging", "unraisableexception", "threadexception"):
        command += ["-p", f"no:{plugin}"]
    if (workers := min(job.workers, batches)) > 1:
        command += ["-p", "xdist.plugin", "-n", str(workers), "--maxschedchunk=1", f"--max-worker-restart={workers}"]
    return command


def _watch(process: subprocess.Popen[bytes], job: Job, journal: Journal, batches: int) -> None:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    started = last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"{job.asked.id}: operators", total=batches)
        while True:
            try:
                process.wait(timeout=0.25)
                return
            except subprocess.TimeoutExpired:
                finished = journal.finished_batches()
            journal.heartbeat.touch()
            progress.update(task, completed=finished)
            if not console.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                print(f"{job.asked.id}: {finished} of {batches} operators", file=sys.stderr, flush=True)
                last_line = time.monotonic()
            if time.monotonic() - started > _IMPORT_TIMEOUT and not journal.probe_file.exists():
                raise SetupError(f"torch and the device were not ready after {_IMPORT_TIMEOUT} s.")


def _run_pytest(job: Job, journal: Journal) -> None:
    variables = {name: value for name, value in variables_for(job).items() if not name.startswith("PYTEST_")}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    while True:
        before = journal.finished_batches()
        left = [name for name in job.only if not journal.log(name).finished.exists()]
        command = _pytest_command(job, sum(not job.needs_the_cards_alone(name) for name in left))
        with journal.pytest_output.open("wb") as log:
            # CANN's operator compiler leaves files in the working folder; the user's tests may read theirs from it.
            folder = None if job.extras.tests else journal.folder
            with processes.start(command, variables, stdout=log, stderr=log, cwd=folder) as process:
                try:
                    _watch(process, job, journal, len(job.only))
                finally:
                    process.kill()
        if journal.failure() or (journal.probe_file.exists() and journal.finished_batches() == len(job.only)):
            return
        # pytest starts again for the collectives, and after it was killed from outside, for as long as it gets further.
        if journal.finished_batches() == before:
            output = processes.last_lines(journal.pytest_output.read_text(errors="replace"), 1500)
            raise SetupError(f"The measuring process stopped ({processes.ending(process.returncode)}). {output}")


def _results(job: Job, name: str, journal: Journal, cause: str) -> list[CaseResult]:
    """Returns a result for every case that was planned or collected. One that did not end is `not-run`."""
    log, only = journal.log(name), job.only[name]
    results = log.results()
    due = [CaseResult(case_id, Status.NOT_RUN) for case_id in log.collected()]
    detail = "pytest collected this test, but it never ended"
    if log.fault() or not log.finished.exists():
        from npucompat.plan.batches import batches_of_job
        from npucompat.plan.traits import new_result

        detail = textwrap.shorten((log.fault() or cause).partition("\n")[0], 200, break_on_hyphens=False)
        for case in batches_of_job(job)[name].cases():
            if not only or case.id in only:
                due.append(new_result(case))
        due = due or [placeholder(name, "rest")]
    for result in due:
        results.setdefault(result.id, replace(result, detail=detail))
    return list(results.values())


def measure(job: Job) -> Measured:
    journal = Journal(job.folder)
    forget_outdated_results(job, journal)
    journal.begin()
    try:
        _run_pytest(job, journal)
        cause = journal.failure()
    except SetupError as error:
        cause = str(error)
    measured = journal.probed()
    judged = [SMOKE_TEST] if job.smoke_test else job.only
    measured.not_run = cause or next(filter(None, (journal.log(name).fault() for name in judged)), "")
    measured.date, measured.timings = now(), journal.timings()
    if measured.loaded:
        measured.cases = [result for name in judged for result in _results(job, name, journal, cause)]
    return measured
