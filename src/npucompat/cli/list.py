"""npucompat list: the combinations."""

import argparse

import msgspec

from npucompat.cli import options
from npucompat.matrix.reader import read_matrix
from npucompat.suite.devices.chips import package_family


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_matrix(parser)
    parser.add_argument("--json", action="store_true", help="as a list of objects on one line, for a CI job matrix")


def run(args: argparse.Namespace) -> int:
    fields = ("id", "torch", "torch_npu", "cann", "python", "soc", "unlisted")
    entries = [{name: getattr(entry.asked, name) for name in fields} for entry in read_matrix(args.matrix).combinations]
    if args.json:
        for entry in entries:
            tag = f"{entry['cann']}-{package_family(entry['soc'])}-ubuntu22.04-py{entry['python']}".lower()
            entry["image"] = f"quay.io/ascend/cann:{tag}" if entry["cann"] else f"python:{entry['python']}"
        options.emit(msgspec.json.encode(entries).decode() + "\n", None)
        return 0
    rows = [fields, *([entry[name] for name in fields] for entry in entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    options.emit("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows), None)
    return 0
