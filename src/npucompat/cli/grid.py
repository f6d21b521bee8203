"""npucompat grid: draws stored results."""

import argparse
import sys
from pathlib import Path

from npucompat.analysis.cells import SHOWN_STATES
from npucompat.analysis.grid import Filter, Grid
from npucompat.analysis.merge import of_combinations
from npucompat.cli import options, stored
from npucompat.cli.setup import among, selection_from
from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError, SetupError
from npucompat.files import write_atomically
from npucompat.matrix.model import Matrix
from npucompat.matrix.reader import read_optional_matrix
from npucompat.model.facts import Route
from npucompat.model.records import FORMAT, Run
from npucompat.report import formats, markdown, terminal, words
from npucompat.report.badge import badges
from npucompat.results.parts import open_results
from npucompat.results.sharing import CasePool


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="*", type=Path, default=[options.RESULTS], metavar="DIR", help="result folders or files"
    )
    parser.add_argument(
        "--format", type=str.lower, choices=formats.FORMATS, help="default: by the ending of --output, else text"
    )
    parser.add_argument("--output", type=Path, metavar="PATH", help="default: standard output")
    parser.add_argument(
        "--limit", type=options.whole_number(10**6), metavar="N", help="md: only the first N rows; text: N lines"
    )
    parser.add_argument(
        "--update", type=Path, metavar="FILE", help=f"put the Markdown between {markdown.START} and {markdown.END}"
    )
    parser.add_argument(
        "--verify", action="store_true", help="with --update: change nothing, and exit 1 if the file is out of date"
    )
    parser.add_argument("--badges", type=Path, metavar="DIR", help="also write an SVG badge for each combination")
    options.add_selection(parser)
    for name, choices in (("status", SHOWN_STATES), ("route", Route)):
        parser.add_argument(
            f"--{name}",
            action="append",
            default=[],
            type=lambda text: text.strip().lower(),
            choices=list(map(str, choices)),
            metavar=name.upper(),
            help=f"only rows with this {name} (repeats): %(choices)s",
        )
    options.add_combinations(parser)
    parser.add_argument(
        "--matrix", type=Path, metavar="FILE", help="take notes from it, and show its combinations that have no result"
    )


def _matrix(path: Path | None) -> Matrix:
    """Only --matrix adds columns, so only then is the index asked. The results open without it too."""
    try:
        return read_optional_matrix(path, published if path else None)
    except SetupError as error:
        print(f"npucompat: A range's releases are shown only if they have a result. {error}", file=sys.stderr)
        return read_optional_matrix(path)


def _update(path: Path, content: str, verify: bool) -> int:
    document = path.read_bytes()
    current = markdown.spliced(document, content, str(path))
    if current != document and verify:
        print(f"{path} is out of date. Run the same command without --verify.", file=sys.stderr)
        return 1
    if current != document:
        write_atomically(path.resolve(), current)
    return 0


@options.without_gc()
def run(args: argparse.Namespace) -> int:
    if args.verify and not args.update:
        raise InputError("--verify needs --update FILE.")
    if args.update and (args.output or args.format not in (None, "md")):
        raise InputError("--update writes Markdown into its own file. Leave out --output and --format.")
    selection = selection_from(args)
    files = stored.chosen(open_results(args.results, CasePool()), selection.workload)
    heads = [file.head for file in files]
    selection, matrix = among(heads, selection), _matrix(args.matrix)
    present = {head.asked.id for head in heads}
    missing = [
        Run(format=FORMAT, asked=entry.asked, date="", suite="", not_run="No result was found for it.")
        for entry in matrix.combinations
        if args.matrix and entry.id not in present
    ]
    named = {run.asked for run in of_combinations([*heads, *missing], args.combination)}
    files, missing = [one for one in files if one.head.asked in named], [one for one in missing if one.asked in named]
    wanted = Filter(tuple(args.status), tuple(map(Route, args.route)))
    grid = Grid(stored.merged_in_turn(files, selection, missing), matrix.notes, wanted, matrix.ranges)
    sys.stderr.writelines(words.idle_notes(grid))
    if args.badges:
        for file, badge in badges(grid).items():
            write_atomically(args.badges / file, badge.encode())
    if args.update:
        return _update(args.update, markdown.render(grid, args.limit), args.verify)
    ending = args.output.suffix[1:].lower().replace("xml", "junit") if args.output else ""
    name = args.format or (ending if ending in formats.FORMATS else "text")
    if name == "text" and not args.output and not args.limit and sys.stdout.isatty():
        terminal.show(grid, "Pipe this, or use --format html, to see more.")
    else:
        options.emit(formats.FORMATS[name].pieces(grid, args.limit), args.output)
    return 0
