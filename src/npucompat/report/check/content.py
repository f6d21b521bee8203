"""Decides what the answer of `npucompat check` says, in whichever format."""

import glob
import json

from msgspec.structs import replace

from npucompat.analysis.api_changes import ApiChange
from npucompat.analysis.changes import BLOCKING, OF_INVALID_CALLS, Kind
from npucompat.analysis.compare import CANNOT_TELL, REGRESSED, Comparison, names_of
from npucompat.analysis.explain.entries import BothSides, Entry, Share
from npucompat.analysis.explain.faults import ColumnWide, column_wide
from npucompat.analysis.findings import Finding
from npucompat.analysis.grid import Grid
from npucompat.analysis.use import unconstrained_in_ordinary_use
from npucompat.errors import suggestion
from npucompat.model.facts import WORKS, Evidence, Failure
from npucompat.model.names import NO_DTYPE
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, Run
from npucompat.report import conditions, phrases, statements, words
from npucompat.report.phrases import phrase
from npucompat.report.repro.calls import call_text


def sides(*runs: Run) -> Grid:
    """Returns a grid with no cases, which has the versions and the caveats of these runs."""
    return Grid(replace(run, cases=[]) for run in runs)


def side_lines(grid: Grid) -> list[str]:
    return [f"{name}: {words.stack(column)}" for name, column in zip(("old", "new"), grid.columns, strict=False)]


def no_regression(found: Comparison, evidence: Evidence) -> str:
    judged = words.counted(found.compared_cases - len(found.without_verdict), "judged case")
    text = f"{phrase('no-regression', evidence).en} in {judged}"
    count = sum(not case.invalid for case in found.without_verdict)
    return f"{text}; {count} more had no verdict" if count else text


def _regressed(found: Comparison) -> str:
    findings = found.of_kind(Kind.REGRESSION)
    ordinary = {finding.op for finding in findings if not finding.topic.is_rare}
    only_rare = len({finding.op for finding in findings} - ordinary)
    cases = f"{sum(len(finding.pairs) for finding in findings)} of {found.compared_cases} cases"
    if not ordinary:
        return (
            f"REGRESSIONS: none in ordinary use, but in rare cases of {words.counted(only_rare, 'operator')} ({cases})"
        )
    rest = f", and {only_rare} more in rare cases" if only_rare else ""
    return f"REGRESSIONS: {words.counted(len(ordinary), 'operator')} in ordinary use{rest} ({cases})"


def headline(found: Comparison) -> str:
    if found.exit_code == REGRESSED:
        return _regressed(found)
    if found.exit_code == CANNOT_TELL or not found.new.loaded:
        return "CANNOT TELL"
    evidence = found.new.loaded.evidence
    text = f"{'SAFE on an NPU' if evidence is Evidence.NPU else 'Result'}: {no_regression(found, evidence)}."
    unread = [phrase("kind", kind).en.lower() for kind in (Kind.BEHAVIOUR, Kind.STRIDES) if found.of_kind(kind)]
    if not (found.findings or found.api_changes):
        return f"{text} {phrase('operator', 'no-difference').en}"
    return f"{text} Review the {' and the '.join(unread)}." if unread else text


def title(entry: Entry) -> str:
    first = entry.findings[0]
    if all(column_wide(case) is ColumnWide.OVERLAP for case in entry.cases):
        return phrase("change", ColumnWide.OVERLAP).en
    text = phrases.topic(first.topic).en
    return f"{text}: {words.detail(first)}" if first.accepted_by else text


def operator_names(findings: list[Finding]) -> list[str]:
    return [f"{finding.op} ×{finding.calls}" if finding.calls else finding.op for finding in findings]


def entries_by_kind(found: Comparison, both: BothSides, rare: bool) -> dict[Kind, list[Entry]]:
    """Returns the entries of ordinary use, or those of rare cases. The worst come first."""
    # The condition of a rare finding also covers the ordinary one of its cause.
    findings = [finding for finding in found.findings if rare or not finding.topic.is_rare]
    entries: dict[Kind, list[Entry]] = {}
    for entry in both.entries(findings):
        if entry.findings[0].topic.is_rare is rare:
            entries.setdefault(entry.findings[0].kind, []).append(entry)
    return entries


def heading(kind: Kind, rare: bool) -> str:
    name = phrase("kind", kind).en
    return f"{name}, in rare cases" if rare and kind not in OF_INVALID_CALLS else name


def when(share: Share) -> str:
    return conditions.condition(share.condition).en if share.condition else ""


def affected(entry: Entry, most: int | None = None) -> list[str]:
    """Tells which operators are affected, and in which calls. Only `most` conditions are spelt out."""
    groups: dict[str, list[Finding]] = {}
    for share in entry.shares:
        text = when(share)
        if share.condition and share.condition.share:
            text += f", such as {call_text(share.finding.cases[0])}"
        groups.setdefault(text, []).append(share.finding)
    lines = [f"{', '.join(operator_names(own))}: {text}".removesuffix(": ") for text, own in groups.items()]
    if most and len(lines) > most + 1:
        rest = [finding for own in list(groups.values())[most:] for finding in own]
        lines[most:] = [f"Also in some calls of: {', '.join(operator_names(rest))}"]
    return lines


def workaround(entry: Entry, both: BothSides) -> str:
    """A workaround is known to suit one operator's cases, so it names that operator if there are others."""
    if not (way := both.workaround(entry.findings[0])):
        return ""
    told = statements.of_workaround(way, entry.cases[0], both.loaded)
    subject = f" for {entry.findings[0].op}" if entry.findings[1:] else ""
    return f"Workaround{subject}: {told.line}"


def _api_change(change: ApiChange) -> str:
    if change.is_setting:
        return f"setting {change.name}: {change.old or 'unset'} → {change.new or 'unset'}"
    text = f"changed {change.name}: {change.old} → {change.new}" if change.new else f"removed {change.name}"
    return for_publishing(text)


def unconstrained(found: Comparison) -> list[CaseResult]:
    """Returns the cases that work on the new side, though its CANN may refuse them. A caveat tells of a whole CANN."""
    is_known = found.new.loaded and found.new.loaded.cann_constraints
    cases = [case for case in found.new.cases if case.unconstrained and case.status in WORKS] if is_known else []
    # Most operators reach such a kernel only in an edge case, as in a private format.
    return sorted(cases, key=lambda case: case.edge)


def lists(found: Comparison) -> dict[str, list[str]]:
    """Returns what the answer lists beside its findings, by heading."""
    known, unjudged = found.new.families, found.without_verdict
    return {
        "Operators with calls that have no verdict": names_of(case for case in unjudged if not case.invalid),
        "Operators that leave it to CANN to refuse an invalid call": names_of(one for one in unjudged if one.invalid),
        "Operators on a kernel with no known constraints": names_of(
            case for case in unconstrained(found) if unconstrained_in_ordinary_use(case.cell, [case])
        ),
        "Kernels newly needed from CANN": found.new_kernels,
        "torch_npu API": list(map(_api_change, found.api_changes)),
        "[[accept]] entries that match nothing": [
            f"{one.case or one.op} ({for_publishing(one.text)}){'' if one.op in known else suggestion(one.op, known)}"
            for one in found.unused_acceptances
        ],
    }


def existing_failures(found: Comparison) -> str:
    documented = sum(case.documented for case in found.existing_failures)
    share = f", {documented} of them documented" if documented else ""
    return f"Existing failures: {len(found.existing_failures)}{share}."


def naming(case_id: str) -> dict[str, str]:
    return {"case": case_id.replace("*", "\\*")}


def accept_entry(keys: dict[str, str], failure: Failure) -> str:
    keys = keys | {"failure": failure, "reason": "Say why this does not affect you."}
    return "\n".join(
        ["[[accept]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())]
    )


def _accepted_cases(finding: Finding) -> list[dict[str, str]]:
    """Each of the user's tests and recorded calls gets an entry of its own, which can cover no other."""
    if finding.calls or finding.dtypes == [NO_DTYPE]:
        return [naming(case.id) for case in finding.cases]
    named = {"variant": finding.variants, "dtype": finding.dtypes}
    return [{"op": glob.escape(finding.op)} | {key: values[0] for key, values in named.items() if len(values) == 1}]


def accept_entries(found: Comparison) -> list[str]:
    """Returns entries for matrix.toml. Each covers its finding, and no other failure of the same cases."""
    findings = found.of_kind(*BLOCKING)
    return list(
        dict.fromkeys(accept_entry(keys, one.change.failure) for one in findings for keys in _accepted_cases(one))
    )
