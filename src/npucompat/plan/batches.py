"""The batches that a selection covers: operators of the catalogue or of a workload, and the user's test files."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from npucompat.errors import InputError, suggestion
from npucompat.files import cache_folder
from npucompat.hashing import digest_of, own_source_digest
from npucompat.model.job import SMOKE_TEST, Extras, Job
from npucompat.model.names import USER_TESTS
from npucompat.model.privacy import distinct, for_publishing
from npucompat.model.records import Selection
from npucompat.plan import smoke_cases
from npucompat.plan.memo import Memo
from npucompat.plan.traits import traits_of
from npucompat.suite import catalogue
from npucompat.suite.cases import Case, Operator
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


def _cases_of(operator: Operator, dtypes: tuple[str, ...], memos: Path) -> list[Case]:
    """The catalogue's cases follow from npucompat's source alone, so the plan derives them for all workers."""
    if operator.name not in catalogue.built_in():
        return catalogue.cases_of(operator, dtypes)
    memo = Memo(memos / digest_of((operator.name, dtypes)))
    cases: list[Case] | None = memo.get("cases")
    if cases is None:
        memo.put("cases", cases := catalogue.cases_of(operator, dtypes))
        for case in cases:
            # The sample holds on to its written arguments, so they are kept too.
            traits_of(case)
        memo.save()
    return cases


def _of_catalogue(dtypes: tuple[str, ...], extras: Extras) -> list[Batch]:
    operators = catalogue.operators(extras.operators)
    for tolerance in extras.tolerances:
        if (op := tolerance.op) not in operators:
            raise InputError(f"[[tolerance]]: no operator is named {op!r}.{suggestion(op, operators)}")
    memos = cache_folder() / "memos" / own_source_digest()
    return [
        Batch(name, operator.family, functools.partial(_cases_of, operator, dtypes, memos))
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
    batches = batches_of(job.selection, job.extras, job.workload)
    # After a crash, the supervisor looks the case up, and each further sandbox inherits the batch's cases from it.
    cases_of = functools.lru_cache(1)(lambda name: batches[name].cases())
    kept = {name: batch._replace(cases=functools.partial(cases_of, name)) for name, batch in batches.items()}
    smoke_test = Batch(SMOKE_TEST, "", lambda: [case for cases in smoke_cases.by_route().values() for case in cases])
    return kept | {SMOKE_TEST: smoke_test}
