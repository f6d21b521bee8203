"""Writes the answer of `npucompat check` as Markdown for a pull request, and as JSON for programs."""

import textwrap

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.compare import Comparison
from npucompat.analysis.explain.entries import BothSides, Entry
from npucompat.report import markdown, phrases, words
from npucompat.report.check import content
from npucompat.report.data import column_facts, pretty_json
from npucompat.report.markdown import text
from npucompat.report.plain import printable
from npucompat.report.repro.calls import call_text

_WORSE = (Kind.REGRESSION, Kind.FLAKY, Kind.NEW_AND_BROKEN)
# A pull request's comment may have 65,536 characters.
_MOST_ROWS = 25


def _details(title: str, lines: list[str], is_open: bool = False) -> list[str]:
    return [f"<details{' open' if is_open else ''}><summary>{title}</summary>", "", *lines, "", "</details>", ""]


def to_accept(entries: list[str]) -> list[str]:
    code = [f"    {printable(line)}" for line in "\n\n".join(entries[:_MOST_ROWS]).split("\n")]
    return _details("To accept these, add to matrix.toml", code) if entries else []


def _row(entry: Entry, both: BothSides) -> list[str]:
    finding, case = entry.findings[0], entry.cases[0]
    happened = "" if finding.accepted_by else words.detail(finding)
    example = [call_text(case)[:140], happened[:140], content.workaround(entry, both)]
    return [
        text(content.title(entry)[:200]),
        str(len(entry.cases)),
        "<br>".join(text(textwrap.shorten(line, 400, placeholder=" …")) for line in content.affected(entry, 4)),
        "<br>".join([*(text(part) for part in example if part), markdown.code(case.id)]),
    ]


def _section(kind: Kind, entries: list[Entry], both: BothSides) -> list[str]:
    rare = entries[0].findings[0].topic.is_rare
    rows = [_row(entry, both) for entry in entries[: _MOST_ROWS if kind in _WORSE and not rare else _MOST_ROWS // 5]]
    table = list(markdown.table(["Cause", "Cases", "Operators", "Example"], rows))
    if rest := dict.fromkeys(finding.op for entry in entries[len(rows) :] for finding in entry.findings):
        table.append("Also: " + text(words.listed(list(rest), 1000)))
    title = f"{content.heading(kind, rare)} ({words.counted(len(entries), 'cause')})"
    return _details(title, table, kind in (Kind.REGRESSION, Kind.BEHAVIOUR) and not rare)


def as_markdown(found: Comparison) -> str:
    sides, both = content.sides(found.old, found.new), BothSides(found.old, found.new)
    notes = (*content.side_lines(sides), *words.doubts(found), *words.caveats(sides))
    lines = [f"### npucompat: {text(content.headline(found))}", "", *(f"- {text(note)}" for note in notes), ""]
    for rare in (False, True):
        for kind, entries in content.entries_by_kind(found, both, rare).items():
            if not rare or kind in (*BLOCKING, Kind.ACCEPTED, Kind.INVALID_CALLS):
                lines += _section(kind, entries, both)
    for title, items in content.lists(found).items():
        shown = [f"- {text(item[:200])}" for item in items[:_MOST_ROWS]]
        if len(items) > len(shown):
            shown.append(f"- and {len(items) - len(shown)} more")
        if items:
            lines += _details(f"{title} ({len(items)})", shown)
    lines += to_accept(content.accept_entries(found))
    closing = f"{content.existing_failures(found)} `npucompat repro CASE` writes a script for a case."
    return "\n".join([*lines, closing, ""])


def as_json(found: Comparison) -> str:
    sides = content.sides(found.old, found.new)
    *_, new_kernels, api_changes, unused = content.lists(found).values()
    findings = [
        {
            "kind": finding.kind,
            "op": finding.op,
            "variants": finding.variants,
            "dtypes": finding.dtypes,
            "cause": phrases.topic(finding.topic).en,
            "detail": words.detail(finding),
            "cases": [case.id for case in finding.cases],
            "calls": finding.calls,
            "edge_only": all(case.edge for case in finding.cases),
            "rare": finding.topic.is_rare,
            "failure": finding.change.failure,
            "documented": all(case.documented for case in finding.cases),
        }
        for finding in found.findings
    ]
    causes = [
        {
            "kind": entry.findings[0].kind,
            "cause": content.title(entry),
            "cases": len(entry.cases),
            "rare": entry.findings[0].topic.is_rare,
            "operators": [{"op": share.finding.op, "when": content.when(share)} for share in entry.shares],
        }
        for entry in BothSides(found.old, found.new).entries(found.findings)
    ]
    return pretty_json(
        check_format=1,
        verdict=content.headline(found),
        old=column_facts(sides.columns[0]),
        new=column_facts(sides.columns[1]),
        caveats=words.caveats(sides),
        accept_entries=content.accept_entries(found),
        exit_code=found.exit_code,
        doubts=words.doubts(found),
        findings=findings,
        causes=causes,
        compared_cases=found.compared_cases,
        standing_failures=len(found.existing_failures),
        existing_failures=[case.id for case in found.existing_failures],
        without_verdict=[case.id for case in found.without_verdict],
        unconstrained=[case.id for case in content.unconstrained(found)],
        new_kernels=new_kernels,
        api_changes=api_changes,
        unused_acceptances=unused,
    )
