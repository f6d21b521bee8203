"""The batches that a selection covers: operators of the catalogue or of a workload, and the user's test files."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from npucompat.errors import InputError, suggestion
from npucompat.model.job import SMOKE_TEST, Extras, Job
from npucompat.model.names import USER_TESTS
from npucompat.model.privacy import distinct, for_publishing
from npucompat.model.records import Selection
from npucompat.plan import smoke_cases
from npucompat.suite import catalogue
from npucompat.suite.cases import Case
from npucompat.workload.replay import replay_of


class Batch(NamedTuple):
    """What one worker measures at a time."""

    name: str
    family: str
    # A test file has no cases that can be known beforehand.
    cases: Callable[[], list[Case]] = list
    test_file: str = ""


def _of_tests(files: tuple[str, ...]) -> list[Batch]:
    root = os.path.commonpath([Path(file).parent for file in files]) if files else ""
    # Files that lie far apart have a home folder in their relative paths.
    shown = files if len(Path(root).parts) > 2 else distinct(map(for_publishing, files))
    return [
        Batch(path.removeprefix(root).lstrip("/").replace("/", ":"), USER_TESTS, test_file=file)
        for path, file in zip(shown, files, strict=True)
    ]


def _of_catalogue(dtypes: tuple[str, ...], extras: Extras) -> list[Batch]:
    operators = catalogue.operators(extras.operators)
    for tolerance in extras.tolerances:
        if (op := tolerance.op) not in operators:
            raise InputError(f"[[tolerance]]: no operator is named {op!r}.{suggestion(op, operators)}")
    return [
        Batch(name, operator.family, functools.partial(catalogue.cases_of, operator, dtypes))
        for name, operator in operators.items()
        if not dtypes or set(dtypes) & set(operator.dtypes)
    ]


def batches_of(selection: Selection, extras: Extras, workload: str = "") -> dict[str, Batch]:
    """Returns the selection's batches by name, those of other shards too."""
    if workload:
        cases = replay_of(Path(workload), selection.dtypes).cases
        found = [Batch(name, own[0].operator.family, own.copy) for name, own in cases.items()]
    else:
        found = _of_catalogue(selection.dtypes, extras) + _of_tests(() if selection.dtypes else extras.tests)
    batches = {batch.name: batch for batch in found}
    where = "in the workload " if workload else ""
    if selection.dtypes:
        where += f"with dtype {' or '.join(selection.dtypes)} "
    for name in selection.ops:
        if name not in batches:
            raise InputError(f"--op: no operator {where}is named {name!r}.{suggestion(name, batches)}")
    if not batches:
        raise InputError("Nothing is left to measure: the selection has no case.")
    return {name: batch for name, batch in batches.items() if not selection.ops or name in selection.ops}


def batches_of_job(job: Job) -> dict[str, Batch]:
    smoke_test = Batch(SMOKE_TEST, "", lambda: [case for cases in smoke_cases.by_route().values() for case in cases])
    return batches_of(job.selection, job.extras, job.workload) | {SMOKE_TEST: smoke_test}
