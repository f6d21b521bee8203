# /// script
# requires-python = ">=3.10"
# dependencies = ["tree-sitter", "tree-sitter-cpp"]
# ///
"""Derives which calls CANN's kernels refuse, by reading the vendor's source. Nothing is compiled.

Each kernel's GetWorkspaceSize is evaluated for all chips, dtypes, ranks and private formats at once. All else is
unknown, and a call counts as refused only if every path that it may take ends in an error.

A SOURCE is a checkout, or GIT_DIR:REVISION. The shipped table comes from these, in a folder of clones:

    seen="CANN-8.1.RC1:main ops-transformer:master"
    uv run derive_constraints.py \\
        --release 8.5.0 {ops-math,ops-nn,ops-cv,opbase}:v8.5.0 --release 8.5.0 {ops-math,ops-nn,ops-cv,opbase}:8.5.0 \\
        --release 9.0.0 {ops-math,ops-nn,ops-cv,opbase}:v9.0.0 --release 9.0.0 {ops-math,ops-nn,ops-cv,opbase}:9.0.0 \\
        --release 9.1.0 ops-{math,nn,cv}:v9.1.0 opbase:9.1.0 --release 9.1.0 {ops-math,ops-nn,ops-cv,opbase}:9.1.0 \\
        --release 9.2.0-beta.2 ops-{math,nn,cv}:9.2.0-beta.2 opbase:master \\
        --witness 8.5.0 $seen op-plugin:7.3.0 --witness 9.0.0 $seen op-plugin:26.0.0 \\
        --witness 9.1.0 $seen op-plugin:26.1.0 > table.txt
"""

import argparse
import sys

from cann_constraints import table
from cann_constraints.parsing.sources import Source
from cann_constraints.releases import Snapshot, releases

_RELEASE = """a release and its libraries, oldest first. Name a release twice, with its tag and with the end of its
branch, to keep only the refusals that its patch releases share."""
_WITNESS = """what else shows that a kernel may be in a closed library of this release: older headers, and the op-plugin
of its time. A kernel is missing if a later release defines it, and neither the release nor a witness names it. Without
witnesses, none is."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--release", nargs="+", action="append", required=True, metavar=("NAME", "SOURCE"), help=_RELEASE
    )
    parser.add_argument("--witness", nargs="+", action="append", default=[], metavar=("NAME", "SOURCE"), help=_WITNESS)
    arguments = parser.parse_args()
    snapshots: dict[str, list[Snapshot]] = {}
    for name, *locations in arguments.release:
        snapshots.setdefault(name, []).append([Source(location) for location in locations])
    witnesses = {name: [Source(location) for location in locations] for name, *locations in arguments.witness}
    sys.setrecursionlimit(10_000)
    print(*table.lines(releases(snapshots, witnesses)), sep="\n")


if __name__ == "__main__":
    main()
