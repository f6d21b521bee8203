"""The answer of `npucompat check`, as text, Markdown and JSON."""

import glob
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from npucompat.analysis.api_changes import ApiChange
from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.compare import CANNOT_TELL, REGRESSED, Comparison, Finding, Reason, names_of
from npucompat.analysis.explain.faults import fault_of, worst_first
from npucompat.analysis.explain.topics import Entries, Entry
from npucompat.analysis.grid import Grid
from npucompat.errors import suggestion
from npucompat.model.facts import Evidence
from npucompat.model.names import NO_DTYPE
from npucompat.model.privacy import for_publishing
from npucompat.report import markdown, phrases, words
from npucompat.report.check.entries import ALL, NAMED, SHORTER, Detail, affected, example, listed, section, title_of
from npucompat.report.terminal import printable, printable_json

_WORSE = (Kind.REGRESSION, Kind.FLAKY, Kind.NEW_AND_BROKEN)
# A pull request's comment may have 65,536 characters.
_MARKDOWN_ROWS = 25


def _sides(found: Comparison) -> Grid:
    return Grid(msgspec.structs.replace(run, cases=[]) for run in (found.old, found.new))


def _side_lines(sides: Grid) -> Iterator[str]:
    for name, column in zip(("old", "new"), sides.columns, strict=True):
        yield f"{name}: {words.versions(column) or column.name} [{f'{column.evidence} {column.chip}'.strip()}]"


def compared(found: Comparison) -> str:
    count = sum(not case.invalid for case in found.without_verdict)
    judged = words.counted(found.compared_cases - len(found.without_verdict), "judged case")
    return f"{judged}; {count} more had no verdict" if count else judged


def _headline(found: Comparison) -> str:
    if found.exit_code == REGRESSED:
        regressions = found.of_kind(Kind.REGRESSION)
        cases, ops = sum(len(finding.pairs) for finding in regressions), len({finding.op for finding in regressions})
        return f"REGRESSIONS: {cases} of {found.compared_cases} cases, in {ops} operator{'s' * (ops > 1)}"
    if found.exit_code == CANNOT_TELL or not found.new.loaded:
        return "CANNOT TELL"
    unread = " and the ".join(
        words.KINDS[kind].lower() for kind in (Kind.BEHAVIOUR, Kind.STRIDES) if found.of_kind(kind)
    )
    review = unread and f" Review the {unread}."
    evidence = found.new.loaded.evidence
    verdict = f"{words.no_regression(evidence)} in {compared(found)}.{review}"
    return f"SAFE on an NPU: {verdict}" if evidence is Evidence.NPU else f"Result: {verdict}"


def _api_change(change: ApiChange) -> str:
    if change.is_setting:
        return f"setting {change.name}: {change.old or 'unset'} → {change.new or 'unset'}"
    return for_publishing(
        f"changed {change.name}: {change.old} → {change.new}" if change.new else f"removed {change.name}"
    )


def _lists(found: Comparison) -> dict[str, list[str]]:
    known = found.new.families
    return {
        "Operators with calls that have no verdict": names_of(one for one in found.without_verdict if not one.invalid),
        "Operators that leave it to CANN to refuse an invalid call": names_of(
            case for case in found.without_verdict if case.invalid
        ),
        "Kernels newly needed from CANN": found.new_kernels,
        "torch_npu API": list(map(_api_change, found.api_changes)),
        "[[accept]] entries that match nothing": [
            f"{one.case or one.op} ({for_publishing(one.text)}){'' if one.op in known else suggestion(one.op, known)}"
            for one in found.unused_acceptances
        ],
    }


def _accepted_cases(finding: Finding) -> list[dict[str, str]]:
    """Each of the user's tests and recorded calls gets an entry of its own, which can cover no other."""
    if finding.calls or finding.distinct(2) == [NO_DTYPE]:
        return [{"case": case_id.replace("*", "\\*")} for case_id in finding.cases]
    named = {"variant": finding.distinct(1), "dtype": finding.distinct(2)}
    return [{"op": glob.escape(finding.op)} | {key: values[0] for key, values in named.items() if len(values) == 1}]


def accept_entries(found: Comparison) -> list[str]:
    """Returns entries for matrix.toml. Each covers its finding, and no other failure of the same cases."""
    entries = []
    for finding in found.of_kind(*BLOCKING):
        for keys in _accepted_cases(finding):
            keys |= {"failure": finding.change.failure, "reason": "Say why this does not affect you."}
            lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
            entries.append("\n".join(("[[accept]]", *lines)))
    return list(dict.fromkeys(entries))


def _existing(found: Comparison) -> str:
    documented = sum(case.documented for case in found.existing_failures)
    share = f", {documented} of them documented" if documented else ""
    return f"Existing failures: {len(found.existing_failures)}{share}."


def _existing_in_full(found: Comparison) -> Iterator[str]:
    """Lists each of the user's tests, and each operator with a count and its first case."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in sorted(found.existing_failures, key=lambda case: worst_first(fault_of(case), [case])):
        groups[phrases.fault(fault_of(case)).en][names_of([case])[0]].append(case.id)
    for title, rows in groups.items():
        yield f"  {title}"
        for name, ids in rows.items():
            yield f"    {name}: {len(ids)} cases, such as {ids[0]}" if ids[1:] else f"    {ids[0]}"


def _body(found: Comparison, kinds: dict[Kind, list[Entry]], detail: Detail, room: int | None) -> Iterator[str]:
    named = []
    for kind, entries in kinds.items():
        if detail.others == NAMED and kind is not Kind.REGRESSION:
            named.append(f"{words.KINDS[kind].lower()} ({len({one.op for one in found.of_kind(kind)})})")
        else:
            yield from section(kind, entries, detail, room)
    for title, items in _lists(found).items():
        if items and detail.others == NAMED:
            named.append(f"{title[0].lower()}{title[1:]} ({len(items)})")
        elif items and room:
            yield f"{title} ({len(items)}): {', '.join(items)}"
        elif items:
            yield from (f"{title}:", *(f"  {item}" for item in items))
    if named and room:
        yield from textwrap.wrap(f"Also: {', '.join(named)}.", room, max_lines=2, placeholder=" …")
    if found.compared_cases:
        yield _existing(found) + " --all lists everything." * bool(room)
    if not room:
        yield from _existing_in_full(found)
    if accept := accept_entries(found)[: detail.accept_entries]:
        yield f"To accept {'these' if accept[1:] else 'the first'}, add to matrix.toml:"
        yield from (line for entry in accept for line in entry.split("\n"))


def _by_kind(found: Comparison) -> dict[Kind, list[Entry]]:
    entries = Entries(found)
    return {kind: own for kind in Kind if (own := entries.of_kind(kind))}


def as_text(found: Comparison, width: int, height: int | None) -> str:
    """With `height`, less and less is told until all fits."""
    sides, kinds = _sides(found), _by_kind(found)
    # Beside regressions, the caveat says enough of a dry run, and "Not judged" of single cases.
    doubts = words.doubts(found)
    if Kind.REGRESSION in kinds:
        doubts = words.doubts(
            found._replace(doubts=[one for one in found.doubts if one.reason is not Reason.DRY], findings=[])
        )
    notes = [*(f"Cannot tell: {doubt}" for doubt in doubts), *words.caveats(sides)]
    top = [_headline(found), *_side_lines(sides)]
    top += [line for note in notes for line in textwrap.wrap(note, width, max_lines=height and 5)]
    for detail in SHORTER if height else [ALL]:
        lines = [*top, *_body(found, kinds, detail, height and width)]
        if not height or len(lines) < height:
            break
    # What is there to be copied is never cut.
    whole = ("      npucompat repro", "op = ", "case = ")
    return "".join(
        (line if not height or len(line) <= width or line.startswith(whole) else line[: width - 1] + "…") + "\n"
        for line in map(printable, lines)
    )


def _details(title: str, lines: list[str], opened: bool = False) -> list[str]:
    return [f"<details{' open' * opened}><summary>{title}</summary>", "", *lines, "", "</details>", ""]


def _row(entry: Entry) -> list[str]:
    text, lines = markdown.text, affected(entry, 4)
    call, happened, remedy = example(entry)
    told = [text(call[:140]), text(happened[:140]), text(remedy), markdown.code(entry.cases[0].id)]
    operators = [text(textwrap.shorten(line, 400, placeholder=" …")) for line in lines]
    return [text(title_of(entry)[:200]), str(len(entry.cases)), "<br>".join(operators), "<br>".join(filter(None, told))]


def as_markdown(found: Comparison) -> str:
    text, sides = markdown.text, _sides(found)
    lines = [f"### npucompat: {text(_headline(found))}", ""]
    lines += [*(f"- {text(line)}" for line in (*_side_lines(sides), *words.doubts(found), *words.caveats(sides))), ""]
    for kind, entries in _by_kind(found).items():
        rows = [_row(entry) for entry in entries[: _MARKDOWN_ROWS if kind in _WORSE else _MARKDOWN_ROWS // 3]]
        table = list(markdown.table(["Cause", "Cases", "Operators", "Example"], rows))
        if rest := dict.fromkeys(share.finding.op for entry in entries[len(rows) :] for share in entry.shares):
            table.append("Also: " + text(listed(list(rest), 1000)))
        title = f"{words.KINDS[kind]} ({words.counted(len(entries), 'cause')})"
        lines += _details(title, table, kind in (Kind.REGRESSION, Kind.BEHAVIOUR))
    for title, items in _lists(found).items():
        shown = [f"- {text(item[:200])}" for item in items[:_MARKDOWN_ROWS]]
        more = [f"- and {len(items) - len(shown)} more"] if len(items) > len(shown) else []
        lines += _details(f"{title} ({len(items)})", shown + more) if items else []
    if accept := "\n\n".join(accept_entries(found)[:_MARKDOWN_ROWS]):
        lines += _details(
            "To accept these, add to matrix.toml", [f"    {printable(one)}" for one in accept.split("\n")]
        )
    closing = f"{_existing(found)} `npucompat repro CASE` writes a script for a case."
    return "\n".join([*lines, closing, ""])


def as_json(found: Comparison) -> str:
    sides = _sides(found)
    *_, new_kernels, api_changes, unused = _lists(found).values()
    document = {
        "check_format": 1,
        "verdict": _headline(found),
        **{
            name: {"combination": side.asked.id, "evidence": side.evidence, "asked": side.asked, "loaded": side.loaded}
            for name, side in zip(("old", "new"), sides.columns, strict=True)
        },
        "caveats": words.caveats(sides),
        "accept_entries": accept_entries(found),
        "exit_code": found.exit_code,
        "doubts": words.doubts(found),
        "findings": [
            {"kind": one.kind, "op": one.op, "variants": one.distinct(1), "dtypes": one.distinct(2)}
            | {"cause": words.cause(one), "detail": words.detail(one), "cases": one.cases, "calls": one.calls}
            | {"edge_only": one.pairs[0][1].edge, "failure": one.change.failure}
            | {"documented": all(case.documented for _, case in one.pairs)}
            for one in found.findings
        ],
        "causes": [
            {"kind": kind, "cause": title_of(entry), "cases": len(entry.cases)}
            | {"operators": [{"op": one.finding.op, "when": phrases.condition(one.condition)} for one in entry.shares]}
            for kind, entries in _by_kind(found).items()
            for entry in entries
        ],
        "compared_cases": found.compared_cases,
        "standing_failures": len(found.existing_failures),
        "existing_failures": [case.id for case in found.existing_failures],
        "without_verdict": [case.id for case in found.without_verdict],
        "new_kernels": new_kernels,
        "api_changes": api_changes,
        "unused_acceptances": unused,
    }
    return printable_json(msgspec.json.format(msgspec.json.encode(document)).decode()) + "\n"
