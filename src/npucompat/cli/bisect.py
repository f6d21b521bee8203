"""npucompat bisect: finds the published torch_npu with which a change in an operator or a program begins."""

import argparse

from npucompat.analysis.bisection import Boundary, search, search_in_program
from npucompat.analysis.changes import OF_INVALID_CALLS, Kind
from npucompat.analysis.compare import CANNOT_TELL, Reason, compare
from npucompat.analysis.findings import Finding
from npucompat.analysis.program.compare import compare as compare_program
from npucompat.analysis.program.findings import Finding as ProgramFinding
from npucompat.analysis.program.findings import Side
from npucompat.cli import options, programs, setup
from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Matrix
from npucompat.matrix.pairings import release_order
from npucompat.matrix.reader import read_optional_matrix
from npucompat.matrix.versions import package_version
from npucompat.model.records import Asked, Run
from npucompat.report import phrases, words
from npucompat.report.check import program_content
from npucompat.report.check.trials import brief
from npucompat.report.plain import printable


def configure(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (("good", "before the change"), ("bad", "after it")):
        parser.add_argument(
            name, metavar=name.upper(), type=options.checked(package_version), help=f"a torch_npu version {meaning}"
        )
    options.add_measuring(parser, shards=False)
    options.add_betas(parser)
    programs.configure(parser, "GOOD BAD")


def _report(found: Boundary[Run, Finding] | Boundary[Side, ProgramFinding], good: Asked, change: list[str]) -> None:
    """`change` has the lines that describe the finding."""
    before, after = found.before.asked, found.after
    version = after.asked.torch_npu
    if found.undecided:
        print(
            f"The change came with {version}, or with one of these, which could not tell: {', '.join(found.undecided)}."
        )
    elif found.skipped:
        print(f"The change begins in torch_npu {version}: {before.torch_npu}, the release before it, does not have it.")
    else:
        print(f"torch_npu {version} is the first release after {good.torch_npu} with the change.")
    print(*map(printable, change), sep="\n")
    if found.skipped:
        print(f"It may also have come and gone earlier. These were not measured: {', '.join(found.skipped)}.")
    for name, old, new in (("torch", before.torch, after.asked.torch), ("CANN", before.cann, after.asked.cann)):
        if old != new:
            print(f"{name} changed with it, from {old} to {new}.")
    if loaded := (after if isinstance(after, Run) else after.column).loaded:
        print(phrases.phrase("evidence", loaded.evidence).en)


def _candidates(args: argparse.Namespace, good: Asked) -> list[str]:
    index, ends = published(), (release_order(args.good), release_order(args.bad))
    between = [one for one in index.releases(args.betas) if ends[0] < release_order(one) < ends[1]]
    return [one for one in between if index.has_wheel(one, good.python)]


def _in_program(program: programs.Program, args: argparse.Namespace, matrix: Matrix) -> int:
    def ran(version: str) -> Side:
        return program.side(from_command_line({"torch_npu": version}, matrix.defaults))

    good, bad = ran(args.good), ran(args.bad)
    comparison = compare_program(good, bad, matrix.accepted, dry_suffices=True)
    findings = [one for kind in (Kind.REGRESSION, Kind.FIX, Kind.BEHAVIOUR) for one in comparison.of_kind(kind)]
    open_questions = [printable(f"Cannot tell: {doubt}") for doubt in brief(comparison).doubts]
    if not findings:
        print("\n".join(open_questions) or f"No change of the program was found between {args.good} and {args.bad}.")
        print(*program_content.caveats(comparison), sep="\n")
        return CANNOT_TELL if open_questions else 1
    found = search_in_program(good, bad, findings[0], _candidates(args, good.asked), ran)
    facts = (*program_content.places(found.finding), program_content.detail(found.finding))
    title = f"  {program_content.label(found.finding)}: {program_content.what(found.finding)}"
    _report(found, good.asked, [title, *(f"    {fact}" for fact in facts if fact)])
    if args.shapes_only:
        print(phrases.phrase("caveat", "shapes-only").en)
    if open_questions:
        print("Other changes may be unseen.", *open_questions, sep="\n")
    return CANNOT_TELL if found.undecided or open_questions else 0


def run(args: argparse.Namespace) -> int:
    if not (args.op or args.program):
        raise InputError("Name the operator, or a command after --: npucompat bisect --op gelu GOOD BAD")
    if release_order(args.good) >= release_order(args.bad):
        raise InputError(f"{args.good} was not released before {args.bad}. Name the earlier version first.")
    matrix = read_optional_matrix(args.matrix)
    if program := programs.named_in(args, matrix):
        return _in_program(program, args, matrix)
    pipeline = setup.pipeline_from(args, matrix)

    def measured(version: str) -> Run:
        return pipeline.result(from_command_line({"torch_npu": version}, matrix.defaults))

    good, bad = measured(args.good), measured(args.bad)
    comparison = compare(good, bad, matrix.accepted, dry_suffices=True)
    unaccepted = compare(good, bad, dry_suffices=True).findings
    finding = next((one for one in unaccepted if one.kind not in (Kind.UNJUDGED, Kind.FLAKY)), None)
    # Where nothing worked at first, a fix can still be traced.
    traceable = Kind.REGRESSION, Kind.OTHER_FAILURE, Kind.NEW_AND_BROKEN, Kind.FIX, *OF_INVALID_CALLS
    is_traceable = finding and finding.kind in traceable
    if is_traceable:
        comparison = comparison.without_doubt(Reason.NOTHING_WORKED)
    # A failure of another kind is a change that was seen, and hides no other.
    comparison = comparison._replace(
        findings=[one for one in comparison.findings if one.kind is not Kind.OTHER_FAILURE]
    )
    open_questions = [printable(f"Cannot tell: {doubt}") for doubt in words.doubts(comparison)]
    if open_questions and not is_traceable:
        print(*open_questions, sep="\n")
        return CANNOT_TELL
    if finding is None:
        evidence = bad.loaded and bad.loaded.evidence
        print(f"{', '.join(args.op)} is the same in {args.good} and {args.bad}, on {evidence} evidence.")
        return 1
    found = search(good, bad, finding, _candidates(args, good.asked), measured)
    finding = found.finding
    kind, topic = phrases.phrase("kind", finding.kind), phrases.topic(finding.topic)
    title = f"  {finding.op}: {kind.en}: {topic.en}: {words.detail(finding)[:200]}"
    _report(found, good.asked, [title, f"    {finding.cases[0].id} ({len(finding.cases)} cases)"])
    if open_questions:
        print("Other changes may be unseen.", *open_questions, sep="\n")
    return CANNOT_TELL if found.undecided or open_questions else 0
