"""Writes the answer of `npucompat check` as Markdown for a pull request, and as JSON for programs."""

import textwrap

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import Comparison
from npucompat.analysis.explain.entries import Entry, entries_of
from npucompat.report import markdown, phrases, words
from npucompat.report.check import content
from npucompat.report.data import column_facts, pretty_json
from npucompat.report.markdown import text
from npucompat.report.repro.calls import call_text
from npucompat.report.terminal import printable

_WORSE = (Kind.REGRESSION, Kind.FLAKY, Kind.NEW_AND_BROKEN)
# A pull request's comment may have 65,536 characters.
_MOST_ROWS = 25


def _details(title: str, lines: list[str], is_open: bool = False) -> list[str]:
    return [f"<details{' open' if is_open else ''}><summary>{title}</summary>", "", *lines, "", "</details>", ""]


def to_accept(entries: list[str]) -> list[str]:
    code = [f"    {printable(line)}" for line in "\n\n".join(entries[:_MOST_ROWS]).split("\n")]
    return _details("To accept these, add to matrix.toml", code) if entries else []


def _row(entry: Entry) -> list[str]:
    (finding, _, workaround), case = entry.shares[0], entry.cases[0]
    happened = "" if finding.accepted_by else words.detail(finding)
    example = [call_text(case)[:140], happened[:140], words.workaround(workaround) if workaround else ""]
    return [
        text(content.title(entry)[:200]),
        str(len(entry.cases)),
        "<br>".join(text(textwrap.shorten(line, 400, placeholder=" …")) for line in content.affected(entry, 4)),
        "<br>".join([*(text(part) for part in example if part), markdown.code(case.id)]),
    ]


def as_markdown(found: Comparison) -> str:
    sides = content.sides(found.old, found.new)
    notes = (*content.side_lines(sides), *words.doubts(found), *words.caveats(sides))
    lines = [f"### npucompat: {text(content.headline(found))}", "", *(f"- {text(note)}" for note in notes), ""]
    for kind, entries in entries_of(found, *Kind).items():
        rows = [_row(entry) for entry in entries[: _MOST_ROWS if kind in _WORSE else _MOST_ROWS // 3]]
        table = list(markdown.table(["Cause", "Cases", "Operators", "Example"], rows))
        if rest := dict.fromkeys(finding.op for entry in entries[len(rows) :] for finding in entry.findings):
            table.append("Also: " + text(words.listed(list(rest), 1000)))
        title = f"{phrases.phrase('kind', kind).en} ({words.counted(len(entries), 'cause')})"
        lines += _details(title, table, kind in (Kind.REGRESSION, Kind.BEHAVIOUR))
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
            "failure": finding.change.failure,
            "documented": all(case.documented for case in finding.cases),
        }
        for finding in found.findings
    ]
    causes = [
        {"kind": kind, "cause": content.title(entry), "cases": len(entry.cases)}
        | {"operators": [{"op": one.finding.op, "when": phrases.condition(one.condition)} for one in entry.shares]}
        for kind, entries in entries_of(found, *Kind).items()
        for entry in entries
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
