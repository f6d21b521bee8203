"""Merges runs from many hosts, dates and shards into the columns of a grid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from npucompat.errors import InputError
from npucompat.matrix.pairings import release_order
from npucompat.matrix.versions import cann_order
from npucompat.results.records import HOLDS, CaseResult, Run, Selection, Status
from npucompat.results.store import SUFFIX, read_run


def result_files(places: Iterable[Path]) -> Iterator[Path]:
    for place in places:
        if not place.exists():
            raise InputError(f"{place}: there is no such file or folder.")
        found = [path for path in place.rglob(f"*{SUFFIX}") if ".replaced" not in path.relative_to(place).parts]
        if place.is_dir() and not found:
            raise InputError(f"{place}: there is no result file (*{SUFFIX}) in this folder.")
        yield from sorted(found) if place.is_dir() else [place]


def read_runs(places: Iterable[Path]) -> Iterator[Run]:
    return map(read_run, result_files(places))


def lightened(run: Run) -> Run:
    """For a grid, which shows no error or fingerprint of a case that holds. They take half of a run's memory."""
    kernels: dict[tuple[str, ...], tuple[str, ...]] = {}
    for case in run.cases:
        if case.status in HOLDS:
            case.worst = case.reference = None
        case.kernels = kernels.setdefault(case.kernels, case.kernels)
    return run


def _identity(run: Run) -> tuple[Any, ...]:
    """Runs may share a column only if all of this is equal."""
    loaded = run.loaded
    found = loaded and (
        loaded.evidence,
        loaded.chip,
        loaded.torch,
        loaded.torch_npu,
        loaded.cann,
        loaded.machine,
        loaded.kernels_from_cann,
        sorted(loaded.components.items()),
        sorted(loaded.settings.items()),
    )
    return repr(run.asked), run.selection.workload, repr(found)


def _joined(runs: Sequence[Run]) -> Run:
    """Later results replace earlier ones, unless they are `not-run`."""
    if len(runs) == 1 and not runs[0].selection.shard:
        return runs[0]
    cases: dict[str, CaseResult] = {}
    for run in runs:
        cases |= {case.id: case for case in run.cases if case.status is not Status.NOT_RUN or case.id not in cases}
    families = {op: family for run in runs for op, family in run.families.items()}
    present = {case_id.partition("/")[0] for case_id in cases}
    cause = next((run.not_run for run in reversed(runs) if run.not_run), "")
    if missing := [op for op in families if op not in present]:
        shards = {run.selection.shard for run in runs if run.selection.shard}
        gaps = sorted({(number, count) for _, count in shards for number in range(1, count + 1)} - shards)
        cause = "Missing: " + ", ".join(f"shard {number}/{count}" for number, count in gaps)
        ids = (f"{op}/functional/any/shard" for op in missing)
        cases |= {case_id: CaseResult(case_id, Status.NOT_RUN, detail=cause) for case_id in ids}
    elif all(case.status is not Status.NOT_RUN for case in cases.values()):
        cause = ""
    selections = [replace(run.selection, shard=None) for run in runs]
    widest = Selection(workload=selections[0].workload)
    if widest not in selections:
        ops = tuple(families) if all(selection.ops for selection in selections) else ()
        widest = replace(widest, ops=ops, dtypes=tuple(sorted({dtype for one in selections for dtype in one.dtypes})))
    return replace(
        runs[-1], cases=list(cases.values()), families=families, selection=widest, not_run=cause, reuse_key=""
    )


def version_order(run: Run) -> tuple[Any, ...]:
    asked = run.asked
    try:
        versions = (
            Version(asked.torch or "0"),
            release_order(asked.torch_npu) if asked.torch_npu else (),
            cann_order(asked.cann) if asked.cann else (),
        )
    except (InvalidVersion, ValueError):
        versions = (Version("0"), (), ())
    return *versions, asked.id, _identity(run), run.date


def merge(runs: Iterable[Run]) -> list[Run]:
    """One run for each column, in version order. Runs of different suites never share a column."""
    groups: dict[tuple[Any, ...], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: (run.date, run.suite, run.reuse_key, run.not_run)):
        groups[_identity(run)][run.suite].append(run)
    columns: list[Run] = []
    for suites in groups.values():
        for column in sorted(map(_joined, suites.values()), key=lambda run: run.date, reverse=True):
            columns.append(column)
            # A whole run makes those of older suites obsolete.
            if column.complete and not (column.selection.ops or column.selection.dtypes):
                break
    measured = {(run.asked, run.selection.workload) for run in columns if run.loaded}
    return sorted(
        (run for run in columns if run.loaded or (run.asked, run.selection.workload) not in measured), key=version_order
    )


def narrowed(run: Run, ops: Sequence[str], dtypes: Sequence[str]) -> Run:
    if not ops and not dtypes:
        return run
    cases = [
        case
        for case in run.cases
        if (not ops or case.cell[0] in ops) and (not dtypes or case.cell[2] in (*dtypes, "any"))
    ]
    selection = replace(
        run.selection, ops=tuple(ops) or run.selection.ops, dtypes=tuple(dtypes) or run.selection.dtypes
    )
    return replace(run, cases=cases, selection=selection)


def of_workload(runs: Sequence[Run], digest: str) -> list[Run]:
    """The replays of one workload. Without a digest: the suite's runs or, if there are none, whatever there is."""
    found = [run for run in runs if run.selection.workload == digest]
    if digest and not found:
        raise InputError("These results hold no replay of this workload. Run `npucompat matrix --workload` first.")
    return found or list(runs)
