"""Runs snippets on the releases that they are about, and lists each that does not show its fault.

    python tools/run_snippets.py RESULTS [--combination ID] [--sample COUNT] [--others COUNT]

It takes the page's snippets, and one for each operator and fault. `--others` adds so many random cases. Each snippet
also runs on one release in which its case works, if RESULTS has one, and must then end with no error.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from npucompat.analysis.explain.faults import fault_of
from npucompat.analysis.grid import Grid
from npucompat.analysis.merge import merge
from npucompat.devices.messages import first_lines, why_not_captured
from npucompat.model.facts import BROKEN, FATAL, RAISES, RIGHT, Check, Route
from npucompat.model.records import CaseResult, Run
from npucompat.report.repro.script import snippet
from npucompat.report.site import payload
from npucompat.results.files import read_runs

# A failed assertion tells its check by these words.
TOLD = {
    Check.VALUES: "",
    Check.DTYPE: "expected",
    Check.SHAPE: "expected",
    Check.OUT_RESIZE: "expected",
    Check.OUTPUTS: "outputs, got",
    Check.IDENTITY: "another tensor",
    Check.RESTRIDED: "the view has",
    Check.WROTE_OUTSIDE: "outside the view",
    Check.INPUT_CHANGED: "the input has",
    Check.VIEW: "is a copy",
    Check.ALIAS: "shares the memory",
    Check.DEVICE: "is on the CPU",
    Check.FORMAT_CHANGED: "had the format",
    Check.MISSING_ERROR: "should raise",
    Check.MISSING_GRADIENT: "gradient is None",
}
_MOST_IN_A_PROCESS = 100


class Trial(NamedTuple):
    # The snippet was written for this result.
    case: CaseResult
    source: str
    is_there: bool = True


def has_fault(case: CaseResult) -> bool:
    return not case.documented and (case.status in BROKEN or case.route is Route.CPU_FALLBACK)


def _words(text: str) -> str:
    return re.sub(r"[\W\d]", "", re.sub(r"^while [\w ]+: ", "", text))[:60]


def is_shown(case: CaseResult, ending: str) -> bool:
    """Tells whether a script that ended so has shown this very fault."""
    if case.status in FATAL:
        return ending.startswith("Signal")
    if case.check is Check.NOT_CAPTURED:
        return why_not_captured(RuntimeError(ending)) == case.detail
    if case.status in RAISES:
        return _words(first_lines(RuntimeError(ending), named=False)) == _words(case.detail)
    told = TOLD[case.check] if case.status in BROKEN else "ran on the CPU"
    if case.check is Check.VALUES and case.worst and case.worst.expected:
        told = "expected"
    return ending.startswith("AssertionError") and told in ending


def _is_right(trial: Trial, ending: str) -> bool:
    return is_shown(trial.case, ending) if trial.is_there else not ending


def _needs_its_own_process(trial: Trial) -> bool:
    """Such a script leaves its process in another state, or needs one with no open card."""
    return trial.case.status in FATAL or bool(re.search(r"torch\.npu\.(?!synchronize)", trial.source))


def _endings(combination: str, groups: list[list[Trial]]) -> Iterator[tuple[Trial, str]]:
    with tempfile.TemporaryDirectory() as folder:
        scripts, endings = Path(folder, "scripts.json"), Path(folder, "endings.json")
        scripts.write_text(json.dumps([[trial.source for trial in group] for group in groups]), encoding="utf-8")
        program = ["python", str(Path(__file__).with_name("run_forked.py")), str(scripts), str(endings)]
        command = [sys.executable, "-m", "npucompat", "exec", combination, "--", *program]
        done = subprocess.run(command, capture_output=True, text=True)
        if not endings.exists():
            raise SystemExit(done.stderr)
        for group, found in zip(groups, json.loads(endings.read_text(encoding="utf-8")), strict=True):
            yield from zip(group, found, strict=True)


def wrong_endings(combination: str, trials: list[Trial]) -> list[tuple[Trial, str]]:
    """Most scripts share a process, for speed. One that ends wrongly is run again in a process of its own."""
    alone = [[trial] for trial in trials if _needs_its_own_process(trial)]
    others = [trial for trial in trials if not _needs_its_own_process(trial)]
    shared = [others[at : at + _MOST_IN_A_PROCESS] for at in range(0, len(others), _MOST_IN_A_PROCESS)]
    wrong = [one for one in _endings(combination, alone + shared) if not _is_right(*one)]
    return wrong and [one for one in _endings(combination, [[trial] for trial, _ in wrong]) if not _is_right(*one)]


def one_of_each(cases: Iterable[CaseResult], rng: random.Random) -> list[CaseResult]:
    """Returns one case for each operator and fault."""
    faulty = [case for case in cases if has_fault(case)]
    rng.shuffle(faulty)
    return list({(case.op, case.status in BROKEN and fault_of(case)): case for case in faulty}.values())


def on_the_page(runs: list[Run]) -> list[list[CaseResult]]:
    """Returns for each run the cases of which the page asks for a snippet."""
    with mock.patch.object(payload, "snippet", return_value="") as asked:
        payload.payload(Grid(runs))
    examples = defaultdict(list)
    for call in asked.call_args_list:
        examples[call.args[0].id].append(call.args[0])
    return [[case for case in run.cases if case in examples.get(case.id, ()) and has_fault(case)] for run in runs]


def trials_of(runs: list[Run], chosen: list[list[CaseResult]]) -> list[list[Trial]]:
    """Returns the trials for each run. A snippet is tried on the first run in which its case works, too."""
    working = [{case.id for case in run.cases if case.status in RIGHT and not has_fault(case)} for run in runs]
    trials: list[dict[tuple[str, bool], Trial]] = [{} for _ in runs]
    for at, cases in enumerate(chosen):
        for case in cases:
            source = snippet(case, runs[at].asked.device)
            trials[at][source or case.id, True] = Trial(case, source)
            fine = next((other for other, ids in enumerate(working) if case.id in ids), None)
            if source and fine is not None:
                trials[fine][source, False] = Trial(case, source, is_there=False)
    return [list(own.values()) for own in trials]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--combination", help="run only on this torch_npu release")
    parser.add_argument("--sample", type=int, help="run only so many on each release")
    parser.add_argument("--others", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    runs, rng = [run for run in merge(read_runs([args.results])) if run.loaded], random.Random(args.seed)
    chosen = []
    for run, examples in zip(runs, on_the_page(runs), strict=True):
        faulty = [case for case in run.cases if has_fault(case)]
        cases = examples + one_of_each(faulty, rng) + rng.sample(faulty, min(args.others, len(faulty)))
        chosen.append(rng.sample(cases, min(args.sample or len(cases), len(cases))))
    failed = 0
    for run, trials in zip(runs, trials_of(runs, chosen), strict=True):
        if args.combination in (None, run.asked.torch_npu):
            wrong = wrong_endings(run.asked.torch_npu, [trial for trial in trials if trial.source])
            for (case, _, is_there), ending in wrong:
                told = f"{case.status} {case.check} {case.detail[:150]}" if is_there else "no error"
                print(f"{case.id}\n    wanted: {told}\n    ending: {' '.join(ending.split())[:200] or 'no error'}")
            counts = Counter("none" if not source else is_there for _, source, is_there in trials)
            print(
                f"{run.asked.id}: {len(wrong)} wrong, of {counts[True]} that must show a fault and {counts[False]} "
                f"that must not. {counts['none']} cases have no snippet.",
                flush=True,
            )
            failed += len(wrong)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
