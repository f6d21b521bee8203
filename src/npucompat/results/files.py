"""Reads and writes whole result files."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from npucompat.errors import InputError
from npucompat.files import write_atomically
from npucompat.model.records import FORMAT, NO_TABLE, CaseResult, Run, by_operator, placeholder
from npucompat.model.traits import NO_TRAITS, Traits
from npucompat.results.index import laid_out
from npucompat.results.migrations import migrate, traits_of_old_case

SUFFIX = ".result.json"
MAX_BYTES = 512 * 2**20


class _Stamp(msgspec.Struct):
    format: int


def write_run(path: Path, run: Run) -> None:
    table: dict[Traits, int] = {}
    cases = [
        replace(case, traits=NO_TRAITS, traits_index=table.setdefault(case.traits, len(table))) for case in run.cases
    ]
    stored = replace(run, cases=cases, traits=msgspec.Raw(msgspec.json.encode(list(table))))
    write_atomically(path, laid_out(stored))


@functools.lru_cache(maxsize=2)
def _table_of_traits(stored: bytes) -> list[Traits]:
    """Most runs have the same table. Sharing it saves time and memory, and makes their cases quick to compare."""
    return msgspec.json.decode(stored, type=list[Traits])


def hand_out_traits(run: Run, cases: list[CaseResult], traits_at: Callable[[int], Traits]) -> None:
    for case in cases:
        if case.id.count("/") < 3 or run.loaded is None:
            raise ValueError("a case has no proper id or no evidence")
        if case.traits_index is None:
            case.traits = traits_of_old_case(case)
        else:
            case.traits, case.traits_index = traits_at(case.traits_index), None


def decoded(path: Path, content: bytes) -> Run:
    found: Run | _Stamp
    try:
        found = msgspec.json.decode(content, type=Run)
    except msgspec.ValidationError:
        # A later format need not fit these records.
        if (found := msgspec.json.decode(content, type=_Stamp)).format <= FORMAT:
            raise
    if isinstance(found, _Stamp) or found.format > FORMAT:
        raise InputError(f"{path}: result format {found.format} is newer than this npucompat ({FORMAT}). Upgrade it.")
    return found


def lost_cases(case_counts: dict[str, int], cases: list[CaseResult]) -> list[CaseResult]:
    """Returns a `not-run` result for each row that has fewer cases than were counted."""
    rows = by_operator(cases if case_counts else [])
    return [
        placeholder(op, "lost", f"the result file has only {found} of its {count} cases")
        for op, count in case_counts.items()
        if (found := len({case.id for case in rows[op]})) < count
    ]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuses a file that is too large, and turns each failure to decode it into a message."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a result file may have at most {MAX_BYTES // 2**20} MiB.")
    try:
        yield
    except RecursionError:
        raise InputError(f"{path}: not a result file, since its lists or tables are nested too deeply.") from None
    except (ValueError, IndexError) as error:
        raise InputError(f"{path}: cut short, damaged or not a result file ({error}). Measure it again.") from None


def read_run(path: Path) -> Run:
    with reading(path):
        run = decoded(path, path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        table, run.traits = _table_of_traits(bytes(run.traits)), NO_TABLE
        hand_out_traits(run, run.cases, table.__getitem__)
    migrate(run)
    run.cases += lost_cases(run.case_counts, run.cases)
    return run


def result_files(sources: Iterable[Path]) -> Iterator[Path]:
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: there is no such file or folder.")
        found = [path for path in source.rglob(f"*{SUFFIX}") if ".replaced" not in path.relative_to(source).parts]
        if source.is_dir() and not found:
            raise InputError(f"{source}: there is no result file (*{SUFFIX}) in this folder.")
        yield from sorted(found) if source.is_dir() else [source]


def read_runs(sources: Iterable[Path]) -> Iterator[Run]:
    return map(read_run, result_files(sources))
