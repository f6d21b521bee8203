"""Decides whether an interrupted job may keep what the user's own tests and operators have given so far."""

import os
from collections.abc import Iterator
from pathlib import Path

from npucompat.model.job import Job
from npucompat.runner.journal import Journal

# A larger tree is taken for changed, since running the user's code again is quicker than looking through it.
_MOST_FILES = 100_000
# The user's code may itself write files until its process dies, which is a little after the last heartbeat.
_SECONDS_TO_DIE = 1


def _files_below(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if not name.endswith(".result.json"))


def _may_have_changed(job: Job, journal: Journal) -> bool:
    began, stopped = journal.began.stat().st_mtime, journal.heartbeat.stat().st_mtime + _SECONDS_TO_DIE
    roots = {Path.cwd(), *(Path(file).parent for file in (*job.extras.operators, *job.extras.tests))}
    outermost = [root for root in roots if roots.isdisjoint(root.parents)]
    for count, file in enumerate(file for root in outermost for file in _files_below(root)):
        read_by = began if file.suffix == ".py" else stopped
        if count > _MOST_FILES or (file.exists() and file.stat().st_ctime > read_by):
            return True
    return False


def forget_outdated_results(job: Job, journal: Journal) -> None:
    """Clears the user's batches if any file around them has changed since the interruption."""
    if job.user_batches and journal.began.exists() and _may_have_changed(job, journal):
        for name in job.user_batches:
            journal.log(name).clear()
            journal.retry_log(name).clear()
