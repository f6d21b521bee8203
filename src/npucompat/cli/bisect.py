"""npucompat bisect: finds the first published torch_npu in which an operator changed."""

import argparse
from collections.abc import Sequence

from packaging.version import Version

from npucompat.cli import options, setup
from npucompat.environment.releases import published_between
from npucompat.errors import InputError
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.pairings import is_preview, release_order, torch_for
from npucompat.matrix.reader import read_optional_matrix
from npucompat.matrix.versions import package_version
from npucompat.report.grid import EVIDENCE_MEANS
from npucompat.report.terminal import printable
from npucompat.results.compare import CANNOT_TELL, Finding, compare
from npucompat.results.records import Run


def configure(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (("good", "before the change"), ("bad", "after it")):
        parser.add_argument(
            name, metavar=name.upper(), type=options.checked(package_version), help=f"a torch_npu version {meaning}"
        )
    options.add_measuring(parser, shards=False)
    parser.add_argument("--betas", action="store_true", help="also try betas and release candidates")


def between(good: str, bad: str, published: Sequence[str], betas: bool) -> list[str]:
    """In the order of release."""
    inside = (
        v
        for v in published
        if release_order(good) < release_order(v) < release_order(bad) and (betas or not is_preview(v))
    )
    return sorted(inside, key=release_order)


def _report(version: str, findings: list[Finding], before: Run, after: Run, untested: list[str]) -> None:
    assert after.loaded
    if untested:
        print(
            f"The change came with {version}, or with one of these, which could not be measured: {', '.join(untested)}."
        )
    else:
        print(
            f"torch_npu {version} is the first published release with the change. {before.asked.torch_npu} does "
            "not have it."
        )
    for finding in findings:
        print(printable(f"  {finding.op}: {finding.kind.value}: {finding.cause}: {finding.detail[:200]}"))
        print(printable(f"    {finding.cases[0]} ({len(finding.cases)} cases)"))
    for name, old, new in (
        ("torch", before.asked.torch, after.asked.torch),
        ("CANN", before.asked.cann, after.asked.cann),
    ):
        if old != new:
            print(f"{name} changed with it, from {old} to {new}.")
    print(f"Evidence {after.loaded.evidence}: {EVIDENCE_MEANS[after.loaded.evidence]}.")


def run(args: argparse.Namespace) -> int:
    if not args.op:
        raise InputError("Name the operator: npucompat bisect --op gelu GOOD BAD")
    if release_order(args.good) >= release_order(args.bad):
        raise InputError(f"{args.good} was not released before {args.bad}. Name the earlier version first.")
    matrix = read_optional_matrix(args.matrix)
    bench = setup.bench_from(args, matrix)

    def measured(version: str) -> Run:
        return bench.result(from_command_line({"torch_npu": version}, matrix.defaults))

    good, bad = measured(args.good), measured(args.bad)
    if not (good.complete and bad.complete):
        print(f"Cannot tell: {args.bad if good.complete else args.good} could not be measured.")
        return CANNOT_TELL
    findings = compare(good, bad).findings
    if not findings:
        print(
            f"{', '.join(args.op)} is the same in {args.good} and {args.bad}, on "
            f"{bad.loaded and bad.loaded.evidence} evidence."
        )
        return 1
    # Only the worst kind of change is followed: a regression is not to be blamed on a release that renamed a kernel.
    kind = findings[0].kind
    sought = {case for finding in findings if finding.kind is kind for case in finding.cases}

    def changes(run: Run) -> list[Finding]:
        return [
            finding
            for finding in compare(good, run).findings
            if finding.kind is kind and sought.intersection(finding.cases)
        ]

    low = min(args.good, torch_for(args.good), key=Version) + (
        "rc0" if args.betas and not Version(args.good).is_prerelease else ""
    )
    candidates = between(
        args.good,
        args.bad,
        published_between("torch_npu", low, f"{torch_for(args.bad)}.post999", good.asked.python),
        args.betas,
    )
    before, after, failed = good, bad, list[str]()
    while untried := between(
        before.asked.torch_npu, after.asked.torch_npu, [v for v in candidates if v not in failed], True
    ):
        middle = measured(untried[(len(untried) - 1) // 2])
        if not middle.complete:
            failed.append(middle.asked.torch_npu)
        elif changes(middle):
            after = middle
        else:
            before = middle
    untested = between(before.asked.torch_npu, after.asked.torch_npu, failed, True)
    _report(after.asked.torch_npu, changes(after), before, after, untested)
    return CANNOT_TELL if untested else 0
