"""Chooses among the stored results by their heads, so that a command reads only the cases that it needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from npucompat.analysis.merge import column_key, merge, of_combinations, of_workload, version_order
from npucompat.errors import InputError
from npucompat.model.records import Asked, Run, Selection
from npucompat.results.parts import ResultFile, open_results, read_to_merge


def chosen(files: Iterable[ResultFile], workload: str = "", combinations: Sequence[str] = ()) -> list[ResultFile]:
    by_head = {id(file.head): file for file in files}
    heads = of_combinations(of_workload([file.head for file in by_head.values()], workload), combinations)
    return [by_head[id(head)] for head in heads]


def merged_in_turn(
    files: Iterable[ResultFile], selection: Selection, without_file: Iterable[Run] = ()
) -> Iterator[Run]:
    """Yields what `merge` returns, but reads each combination only when its turn has come."""
    groups: dict[Asked, list[ResultFile]] = defaultdict(list)
    for file in files:
        groups[file.head.asked].append(file)
    for head in sorted([*(group[0].head for group in groups.values()), *without_file], key=version_order):
        yield from merge(read_to_merge(groups[head.asked], selection.ops), selection) or [head]


def columns_with(files: Sequence[ResultFile], ops: Collection[str]) -> list[Run]:
    """Returns the merged runs with only these operators' cases. All else in them tells of the whole runs."""
    runs = merge(read_to_merge(files, ops)) if ops else []
    return [replace(run, cases=[case for case in run.cases if case.op in ops]) for run in runs]


def several_columns(path: Path, names: Iterable[str]) -> InputError:
    seen = ", ".join(dict.fromkeys(names))
    return InputError(f"{path} has several columns, such as {seen}. Name one result file, or a combination.")


def of_one_column(path: Path, workload: str) -> list[ResultFile]:
    """Refuses a folder as soon as it shows a second measured column."""
    files, names = [], {}
    for file in open_results([path]):
        files.append(file)
        if file.head.loaded and file.head.selection.workload == workload:
            names[column_key(file.head)] = file.head.asked.id
        if len(names) > 1:
            raise several_columns(path, names.values())
    return chosen(files, workload)
