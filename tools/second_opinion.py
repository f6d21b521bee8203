"""Lists where torch's own OpInfo samples disagree with the CPU on the emulator, and a grid shows no such fault.

npucompat exec 2.9.0.post6 -- python tools/second_opinion.py run trials.jsonl
python tools/second_opinion.py compare trials.jsonl RESULT_FILE
"""

import argparse
import os
import sys
from pathlib import Path

import npucompat
from npucompat.devices.variables import variables_for
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job
from npucompat.model.records import Asked

# There is one of each kind. In half precision, the CPU's own rounding of each step would be the main difference.
_DTYPES = ("float32", "int64", "bool", "complex64")
_IS_PREPARED = "SECOND_OPINION_IS_PREPARED"


def run(args):
    if "NPUCOMPAT_EMULATOR_CANN" not in os.environ:
        sys.exit("Start this in a dry run: npucompat exec RELEASE --device dry -- python tools/second_opinion.py run")
    cann, soc = os.environ["NPUCOMPAT_EMULATOR_CANN"], os.environ["NPUCOMPAT_EMULATOR_SOC"]
    job = Job(asked=Asked(id="opinfo", cann=cann, soc=soc), device=DeviceName.DRY)
    if _IS_PREPARED not in os.environ:
        # The samples run as the suite's cases do, and without the tracer that `exec` puts on the path.
        path = os.pathsep.join(map(str, (Path(npucompat.__file__).parents[1], Path(__file__).parent)))
        variables = variables_for(job) | {"PYTHONPATH": path, _IS_PREPARED: "1"}
        os.execve(sys.executable, [sys.executable, *sys.argv], variables)
    from opinfo import running

    running.run(job, args.trials, args.op or ["*"], args.dtype or _DTYPES)
    return 0


def compare(args):
    from opinfo import matching, trials

    from npucompat.analysis.merge import merge
    from npucompat.results.files import read_runs

    runs = merge(read_runs([args.results]))
    if len(runs) != 1:
        sys.exit(f"{args.results} has {len(runs)} combinations. Name the result file of the one that ran the samples.")
    tried = trials.read(args.trials)
    matched = matching.match(tried, runs[0].cases)
    print(*matching.report(tried, matched), sep="\n")
    return int(bool(matched.left))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = parser.add_subparsers(required=True)
    running = steps.add_parser("run", help="try the samples, and write each outcome to a file")
    running.add_argument("trials", type=Path)
    running.add_argument("--op", action="append", help="only the entries that match this pattern (repeats)")
    running.add_argument("--dtype", action="append", help=f"in place of {', '.join(_DTYPES)} (repeats)")
    running.set_defaults(step=run)
    comparing = steps.add_parser("compare", help="list the disagreements that a result file does not show")
    comparing.add_argument("trials", type=Path)
    comparing.add_argument("results", type=Path)
    comparing.set_defaults(step=compare)
    args = parser.parse_args()
    return args.step(args)


if __name__ == "__main__":
    sys.exit(main())
