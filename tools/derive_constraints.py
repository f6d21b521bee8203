# /// script
# requires-python = ">=3.10"
# dependencies = ["tree-sitter", "tree-sitter-cpp"]
# ///
"""Derives which calls CANN's kernels refuse, by reading the vendor's source. Nothing is compiled.

Each kernel's GetWorkspaceSize is evaluated for all calls at once: for table.txt by chip, dtype, rank and format,
and for sizes.txt by shapes and scalars. All else is unknown, and a call counts as refused only if every path that it
may take ends in an error.

A SOURCE is a checkout, or GIT_DIR:REVISION. The shipped tables come from these, in a folder of clones. For
ops-transformer, they are the commits of master on the days when the other libraries cut a release's branch and its tag.

    for table in table sizes; do uv run derive_constraints.py $table \\
        --release 8.5.0 {ops-math,ops-nn,ops-cv,opbase}:v8.5.0 ops-transformer:47beeea95 \\
        --release 8.5.0 {ops-math,ops-nn,ops-cv,opbase}:8.5.0 ops-transformer:05cb5d9a8 \\
        --release 9.0.0 {ops-math,ops-nn,ops-cv,opbase}:v9.0.0 ops-transformer:60d9f6535 \\
        --release 9.0.0 {ops-math,ops-nn,ops-cv,opbase}:9.0.0 ops-transformer:d47fa09a8 \\
        --release 9.1.0 ops-{math,nn,cv}:v9.1.0 opbase:9.1.0 ops-transformer:a6b9dbfcd \\
        --release 9.1.0 {ops-math,ops-nn,ops-cv,opbase}:9.1.0 ops-transformer:2e59b1530 \\
        --release 9.2.0-beta.2 ops-{math,nn,cv}:9.2.0-beta.2 opbase:master ops-transformer:12c31dbd4 \\
        --witness 8.5.0 op-plugin:7.3.0 --witness 9.0.0 op-plugin:26.0.0 --witness 9.1.0 op-plugin:26.1.0 \\
        --installed CANN-8.1.RC1:main op-plugin:7.0.0 > $table.txt
    done
"""

import argparse
import re
import sys

from cann_constraints import kernels, table
from cann_constraints.parsing.sources import Source
from cann_constraints.releases import Snapshot, releases

_TABLES = {"table": kernels.of_dtypes, "sizes": kernels.of_sizes}
_RELEASE = """a release and its libraries, oldest first. Name a release twice, with its tag and with the end of its
branch, to keep only the refusals that its patch releases share."""
_WITNESS = """what else shows that a kernel may be in a closed library of this release, such as the op-plugin of its
time. A kernel is missing if a later release defines it, and neither the release nor a witness names it. Without
witnesses, none is."""
_INSTALLED = """an older CANN as it is installed, and the op-plugin of its time. What it has may be in any release
without source. A kernel is missing everywhere if that op-plugin looks for it, and neither that CANN nor any release
names it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=_TABLES, help="the file to print")
    parser.add_argument(
        "--release", nargs="+", action="append", required=True, metavar=("NAME", "SOURCE"), help=_RELEASE
    )
    parser.add_argument("--witness", nargs="+", action="append", default=[], metavar=("NAME", "SOURCE"), help=_WITNESS)
    parser.add_argument("--installed", nargs="+", default=[], metavar="SOURCE", help=_INSTALLED)
    parser.add_argument("--kernels", default="", metavar="REGEX", help="derive only these, to try a change quickly")
    arguments = parser.parse_args()
    snapshots: dict[str, list[Snapshot]] = {}
    for name, *locations in arguments.release:
        snapshots.setdefault(name, []).append([Source(location) for location in locations])
    witnesses = {name: [Source(location) for location in locations] for name, *locations in arguments.witness}
    sys.setrecursionlimit(10_000)
    found = releases(
        snapshots,
        witnesses,
        [Source(location) for location in arguments.installed],
        lambda name, definitions: _TABLES[arguments.table](definitions) if re.search(arguments.kernels, name) else None,
    )
    head = table.head(found) if arguments.table == "table" else ()
    print("# Written by tools/derive_constraints.py.", *head, *table.blocks(found), sep="\n")


if __name__ == "__main__":
    main()
