"""npucompat bisect: finds a published torch_npu with which a change in an operator begins."""

import argparse

from npucompat.analysis.bisection import Boundary, search
from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import CANNOT_TELL, Reason, compare
from npucompat.cli import options, setup
from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.pairings import release_order
from npucompat.matrix.reader import read_optional_matrix
from npucompat.matrix.versions import package_version
from npucompat.model.records import Run
from npucompat.report import phrases, words
from npucompat.report.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (("good", "before the change"), ("bad", "after it")):
        parser.add_argument(
            name, metavar=name.upper(), type=options.checked(package_version), help=f"a torch_npu version {meaning}"
        )
    options.add_measuring(parser, shards=False)
    options.add_betas(parser)


def _report(found: Boundary, good: Run) -> None:
    before, after, finding = found.before.asked, found.after, found.finding
    assert after.loaded
    version = after.asked.torch_npu
    if found.undecided:
        print(
            f"The change came with {version}, or with one of these, which could not tell: {', '.join(found.undecided)}."
        )
    elif found.skipped:
        print(f"The change begins in torch_npu {version}: {before.torch_npu}, the release before it, does not have it.")
    else:
        print(f"torch_npu {version} is the first release after {good.asked.torch_npu} with the change.")
    kind, topic = phrases.phrase("kind", finding.kind), phrases.topic(finding.topic)
    print(printable(f"  {finding.op}: {kind.en}: {topic.en}: {words.detail(finding)[:200]}"))
    print(printable(f"    {finding.cases[0].id} ({len(finding.cases)} cases)"))
    if found.skipped:
        print(f"It may also have come and gone earlier. These were not measured: {', '.join(found.skipped)}.")
    for name, old, new in (("torch", before.torch, after.asked.torch), ("CANN", before.cann, after.asked.cann)):
        if old != new:
            print(f"{name} changed with it, from {old} to {new}.")
    print(phrases.phrase("evidence", after.loaded.evidence).en)


def run(args: argparse.Namespace) -> int:
    if not args.op:
        raise InputError("Name the operator: npucompat bisect --op gelu GOOD BAD")
    if release_order(args.good) >= release_order(args.bad):
        raise InputError(f"{args.good} was not released before {args.bad}. Name the earlier version first.")
    matrix = read_optional_matrix(args.matrix)
    pipeline = setup.pipeline_from(args, matrix)

    def measured(version: str) -> Run:
        return pipeline.result(from_command_line({"torch_npu": version}, matrix.defaults))

    good, bad = measured(args.good), measured(args.bad)
    comparison = compare(good, bad, matrix.accepted, dry_suffices=True)
    unaccepted = compare(good, bad, dry_suffices=True).findings
    finding = next((one for one in unaccepted if one.kind not in (Kind.UNJUDGED, Kind.FLAKY)), None)
    # Where nothing worked at first, a fix can still be traced.
    is_traceable = finding and finding.kind in (Kind.REGRESSION, Kind.NEW_AND_BROKEN, Kind.FIX, Kind.INVALID_CALLS)
    if is_traceable:
        comparison = comparison.without_doubt(Reason.NOTHING_WORKED)
    open_questions = [printable(f"Cannot tell: {doubt}") for doubt in words.doubts(comparison)]
    if open_questions and not is_traceable:
        print(*open_questions, sep="\n")
        return CANNOT_TELL
    if finding is None:
        evidence = bad.loaded and bad.loaded.evidence
        print(f"{', '.join(args.op)} is the same in {args.good} and {args.bad}, on {evidence} evidence.")
        return 1
    index, ends = published(), (release_order(args.good), release_order(args.bad))
    candidates = [one for one in index.releases(args.betas) if ends[0] < release_order(one) < ends[1]]
    candidates = [one for one in candidates if index.has_wheel(one, good.asked.python)]
    found = search(good, bad, finding, candidates, measured)
    _report(found, good)
    if open_questions:
        print("Other changes may be unseen.", *open_questions, sep="\n")
    return CANNOT_TELL if found.undecided or open_questions else 0
