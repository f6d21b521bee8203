"""Merges runs from many hosts, dates and shards into the columns of a grid."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from npucompat.errors import InputError, suggestion
from npucompat.matrix.pairings import release_order
from npucompat.matrix.versions import cann_order
from npucompat.model.facts import Evidence, Status
from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.records import MIXED, CaseResult, Run, Selection, placeholder


def column_key(run: Run) -> tuple[Any, ...]:
    """Runs may share a column only if all of this is equal."""
    loaded = run.loaded
    found = loaded and (
        loaded.evidence,
        loaded.chip,
        loaded.torch,
        loaded.torch_npu,
        loaded.cann,
        # Shards from unlike hosts must still meet in a column, unless the processor is what was measured.
        loaded.processor if loaded.evidence is Evidence.CPU else loaded.machine,
        loaded.kernels_from_cann,
        loaded.cann_constraints,
        sorted(loaded.components.items()),
        sorted(loaded.settings.items()),
    )
    return repr(run.asked), run.selection.workload, repr(found)


def _is_wanted(case: CaseResult, wanted: Selection) -> bool:
    op, _, dtype = case.cell
    # A missing shard's placeholders stand for every dtype.
    return wanted.includes(op, "" if dtype == NO_DTYPE and case.status is Status.NOT_RUN else dtype)


def _later_failure(sources: Iterable[tuple[CaseResult, Run]], failed: Sequence[Run]) -> str:
    """Tells why the newest run that should have measured some of these cases again did not."""
    for case, source in sources:
        for run in failed:
            if run is not source and run.date >= source.date and run.selection.includes(*case.cell[::2]):
                cause = run.not_run or next(one.detail for one in run.cases if one.is_missing)
                return f"The results shown are older than a run that failed on {run.date[:10]}: {cause}"
    return ""


def _joined(runs: Sequence[Run], failed: Sequence[Run], wanted: Selection) -> Run:
    """Later results replace earlier ones, unless they are `not-run`."""
    if len(runs) == 1 and not (failed or runs[0].selection.shard or wanted.ops or wanted.dtypes):
        return runs[0]
    sources: dict[str, tuple[CaseResult, Run]] = {}
    for run in runs:
        if run.complete and (run.suite != runs[0].suite or run.case_counts):
            # What a later suite, or a later run of the user's code, no longer has is no longer a case.
            sources = {key: found for key, found in sources.items() if not run.selection.includes(*found[0].cell[::2])}
        kept = run.cases if wanted == Selection() else (case for case in run.cases if _is_wanted(case, wanted))
        sources |= {
            case.id: (case, run) for case in kept if case.status is not Status.NOT_RUN or case.id not in sources
        }
    cases = [case for case, _ in sources.values()]
    families = {op: family for run in runs for op, family in run.families.items()}
    cause = next((run.not_run for run in reversed(runs) if run.not_run), "")
    if missing := [
        op for op in families if wanted.includes(op) and not any(run.selection.includes(op) for run in runs)
    ]:
        shards = {run.selection.shard for run in runs if run.selection.shard}
        gaps = sorted({(number, count) for _, count in shards for number in range(1, count + 1)} - shards)
        cause = "Missing: " + ", ".join(f"shard {number}/{count}" for number, count in gaps)
        cases += [placeholder(op, "shard", cause) for op in missing]
    elif len(runs) > 1 and cases and not any(case.is_missing for case in cases):
        cause = ""
    if failed and not cause:
        cause = _later_failure(sources.values(), failed)
    parts = [run.selection for run in runs]
    # This is the smallest selection that holds every part. Which cells were measured, only the cases tell.
    ops = wanted.ops or _union([part.ops for part in parts])
    dtypes = wanted.dtypes or _union([part.dtypes for part in parts])
    if not (ops or dtypes or _is_whole(parts)):
        ops = tuple(sorted(families))
    loaded = runs[-1].loaded
    capabilities = {run.loaded.cpu_capability for run in runs if run.loaded}
    return replace(
        runs[-1],
        loaded=loaded and replace(loaded, cpu_capability=MIXED.join(sorted(capabilities))),
        cases=cases,
        families=families,
        suite=MIXED.join(sorted({run.suite for run in runs})),
        selection=Selection(ops=ops, dtypes=dtypes, workload=parts[0].workload),
        not_run=cause,
    )


def _union(choices: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """An empty choice means all."""
    return tuple(sorted(set().union(*choices))) if all(choices) else ()


def _is_whole(parts: Iterable[Selection]) -> bool:
    return any(not (part.ops or part.dtypes) for part in parts)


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
    return *versions, asked.id, column_key(run), run.date


def merge(runs: Iterable[Run], wanted: Selection = Selection()) -> list[Run]:  # noqa: B008
    """Returns a run with the wanted cases for each column, in version order. A column has one judging version."""
    wanted = Selection(ops=wanted.ops, dtypes=wanted.dtypes)
    ordered = sorted(runs, key=lambda run: (run.date, run.suite, run.reuse_key, run.not_run))
    incomplete = [run for run in reversed(ordered) if not run.complete]
    groups: dict[tuple[Any, ...], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in ordered:
        groups[column_key(run)][run.judging_version].append(run)
    columns: list[Run] = []
    for identity, by_judging in groups.items():
        failed = [run for run in incomplete if column_key(run) in (identity, (*identity[:2], repr(None)))]
        for parts in sorted(by_judging.values(), key=lambda parts: parts[-1].date, reverse=True):
            columns.append(_joined(parts, failed, wanted))
            # A whole run makes those of older judging versions obsolete.
            if not parts[0].loaded or (columns[-1].complete and _is_whole(part.selection for part in parts)):
                break
    measured = {(run.asked, run.selection.workload) for run in columns if run.loaded}
    return sorted(
        (run for run in columns if run.loaded or (run.asked, run.selection.workload) not in measured), key=version_order
    )


def never_measured(runs: Sequence[Run], wanted: Selection) -> list[tuple[str, str]]:
    """Returns the wanted operators and dtypes that no run was asked for. An empty name stands for the others."""
    parts = [run.selection for run in runs if run.loaded]
    ops = wanted.ops or list(dict.fromkeys(op for run in runs for op in run.families))
    gaps = [
        (op, dtype)
        for op in ops
        for dtype in wanted.dtypes or DTYPES
        if not any(part.includes(op, dtype) for part in parts)
    ]
    if not wanted.ops:
        every_op = [part for part in parts if not part.ops]
        for dtype in wanted.dtypes or [""]:
            if not any(not part.dtypes or dtype in part.dtypes for part in every_op):
                gaps.append(("", dtype))
    return gaps


def of_combinations(runs: Sequence[Run], names: Sequence[str]) -> list[Run]:
    """Returns the runs with any of these ids or torch_npu versions, or all runs if no name is given."""
    known = [(run.asked.id.casefold(), run.asked.torch_npu.casefold()) for run in runs]
    wanted = {name.strip().casefold() for name in names}
    every = [name for name in dict.fromkeys(name for own in known for name in own) if name]
    for name in sorted(wanted.difference(every)):
        hint = suggestion(name, every) or f" They have {', '.join(dict.fromkeys(run.asked.id for run in runs))}."
        raise InputError(f"--combination: these results have no {name!r}.{hint}")
    return [run for run, own in zip(runs, known, strict=True) if not wanted or wanted.intersection(own)]


def of_workload(runs: Sequence[Run], digest: str) -> list[Run]:
    """Returns the replays of one workload. Without a digest, it returns the suite's runs, or else all runs."""
    found = [run for run in runs if run.selection.workload == digest]
    if digest and not found:
        raise InputError("These results hold no replay of this workload. Run `npucompat matrix --workload` first.")
    return found or list(runs)
