"""Tells which kinds of derived cases find something that no other kind finds.

    python tools/case_yield.py RESULTS...

RESULTS are folders or result files of the whole suite, on several releases. Each finding belongs to an operator:

- a change: a case of it fares otherwise in two of the results;
- a fault: a case of it is broken, or an invalid call is not refused, for some cause;
- a path: a case of it reaches a kernel or takes a route.

A kind of case earns its place by the findings that it has alone. Two kinds that share all their findings have none
alone, so thin out one kind at a time. With `--lost OLD`, the tool lists what the results in OLD found and these do not.
"""

import argparse
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from npucompat.analysis.explain.faults import fault_of, lapse_of
from npucompat.model.facts import BROKEN, WORKS, Status
from npucompat.model.records import CaseResult, Run
from npucompat.results.files import read_runs

Finding = tuple[str, ...]
_LARGE = 4096


def kind_of(case: CaseResult) -> str:
    traits, dtype = case.traits, case.cell.dtype
    if traits.alteration:
        return f"altered: {traits.alteration}"
    tensors = traits.tensors
    facts = [
        traits.layout,
        traits.out not in ("", "prefilled") and f"out={traits.out}",
        traits.values and "edge values",
    ]
    if any(tensor.npu_format is not None for tensor in tensors):
        facts.append("private format")
    if any(len(tensor.shape) > 5 for tensor in tensors):
        facts.append("rank above 5")
    if any(math.prod(tensor.shape) > _LARGE for tensor in tensors):
        facts.append("large")
    group = "float32" if dtype == "float32" else "halves" if dtype in ("float16", "bfloat16") else "other dtypes"
    return f"{', '.join(filter(None, facts)) or 'plain'} in {group}"


def _outcome(case: CaseResult) -> str:
    if case.status in BROKEN or lapse_of(case):
        return str(fault_of(case).kind)
    return "works" if case.status in WORKS else str(case.status)


def findings_of(results: list[CaseResult]) -> Iterator[Finding]:
    """`results` are those of one case. A refusal by CANN's constraints belongs to a dtype."""
    op, variant, dtype = results[0].cell
    outcomes = [_outcome(case) for case in results]
    if len(set(outcomes)) > 1:
        yield "change", op, variant, " / ".join(outcomes)
    for case, outcome in zip(results, outcomes, strict=True):
        if case.status in BROKEN or lapse_of(case):
            yield "fault", op, variant, outcome + (f" in {dtype}" if case.documented and not case.edge else "")
        if case.status is not Status.ABSENT and not case.invalid:
            yield from (("path", op, str(name)) for name in (case.route, *case.kernels) if name)


def tally(runs: list[Run]) -> tuple[Counter[str], dict[Finding, set[str]]]:
    """Counts the cases of each kind, and gives each finding the kinds that have it."""
    by_id = defaultdict(list)
    for run in runs:
        for case in run.cases:
            by_id[case.id].append(case)
    counts: Counter[str] = Counter()
    kinds = defaultdict(set)
    for results in by_id.values():
        counts[kind := kind_of(results[0])] += 1
        for finding in findings_of(results):
            kinds[finding].add(kind)
    return counts, kinds


def table(runs: list[Run]) -> Iterator[str]:
    counts, kinds = tally(runs)
    alone = Counter((*own, finding[0]) for finding, own in kinds.items() if len(own) == 1)
    yield "| Kind of case | Cases | Changes alone | Faults alone | Paths alone |\n|---|---|---|---|---|"
    for kind, count in counts.most_common():
        yield f"| {kind} | {count} | {alone[kind, 'change']} | {alone[kind, 'fault']} | {alone[kind, 'path']} |"


def lost(old: list[Run], new: list[Run]) -> Iterator[str]:
    before, after = tally(old)[1], tally(new)[1]
    return (f"{' '.join(finding)}: {'; '.join(sorted(before[finding]))}" for finding in sorted(before.keys() - after))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--lost", nargs="+", type=Path, metavar="OLD")
    given = parser.parse_args()
    runs = list(read_runs(given.results))
    print(*(lost(list(read_runs(given.lost)), runs) if given.lost else table(runs)), sep="\n")


if __name__ == "__main__":
    main()
