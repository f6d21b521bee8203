"""Writes the answer of `npucompat check` as text. A screen loses the least important lines until the rest fits."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

from npucompat.analysis.changes import Kind
from npucompat.analysis.compare import Comparison, Reason, names_of
from npucompat.analysis.explain.entries import BothSides, Entry
from npucompat.analysis.explain.faults import fault_of
from npucompat.analysis.ranking import rank
from npucompat.model.names import NO_DTYPE
from npucompat.report import phrases, statements, words
from npucompat.report.check import content
from npucompat.report.plain import printable
from npucompat.report.repro.calls import call_text

_MOST_CONDITIONS, _MOST_LINES, _CLOSING_LINES = 2, 4, 2
_MINOR = (Kind.ERROR_GROWTH, Kind.ROUTE, Kind.KERNELS, Kind.MILDER_FAILURE)


class Need(IntEnum):
    """Tells how much a reader needs some lines, from the most down."""

    QUESTION = auto()
    REGRESSION = auto()
    OTHER_KIND = auto()
    WORKAROUND = auto()
    CAUSE = auto()
    MINOR_KIND = auto()
    CALL = auto()
    MESSAGE = auto()
    FURTHER_CAUSE = auto()
    COMMAND = auto()
    ACCEPT_ENTRY = auto()


class Block(NamedTuple):
    """These lines are shown or left out together."""

    need: Need
    lines: list[str]
    # The closing line names this if the block is left out.
    subject: str = ""


def wrapped(
    text: str, width: int | None, indent: int = 0, most_lines: int = _MOST_LINES, hanging: bool = False
) -> list[str]:
    """With `hanging`, the first line is not indented."""
    margin = " " * indent
    first = "" if hanging else margin
    if not width:
        return [first + text]
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=margin, max_lines=most_lines, placeholder=" …"
    )


def cut(line: str, width: int | None) -> str:
    return line if not width or len(line) <= width else line[: width - 1] + "…"


def _in_full(entry: Entry, both: BothSides, width: int | None, is_first: bool) -> Iterator[Block]:
    finding, case = entry.findings[0], entry.cases[0]
    lines = wrapped(f"{content.title(entry)} ({words.counted(len(entry.cases), 'case')})", width, indent=2)
    for line in content.affected(entry, width and _MOST_CONDITIONS):
        lines += wrapped(line, width, indent=4, most_lines=2)
    yield Block(Need.REGRESSION, lines, "more regressions")
    happened = "" if finding.accepted_by else words.detail(finding)
    cause = finding.topic.fault and statements.cause(finding.topic.fault)
    workaround = content.workaround(entry, both)
    told = {Need.CAUSE: cause and cause.en, Need.REGRESSION if is_first else Need.WORKAROUND: workaround}
    yield from (Block(need, wrapped(text, width, indent=6)) for need, text in told.items() if text)
    facts = {Need.CALL: call_text(case), Need.MESSAGE: happened}
    yield from (Block(need, [cut(f"      {text}", width)]) for need, text in facts.items() if text)
    if case.cell.dtype != NO_DTYPE:
        # What is there to be copied is never cut.
        yield Block(Need.COMMAND, [f"      npucompat repro {shlex.quote(case.id)}"])


def _in_brief(entry: Entry, room: int) -> str:
    title = content.title(entry)
    return f"{title} ({words.listed(content.operator_names(entry.findings), max(room - len(title) - 3, 1))})"


def _section(kind: Kind, entries: list[Entry], both: BothSides, width: int | None) -> Iterator[Block]:
    name = content.heading(kind, entries[0].findings[0].topic.is_rare)
    operators = words.counted(len({finding.op for entry in entries for finding in entry.findings}), "operator")
    heading = f"{name}:" if kind is Kind.REGRESSION else f"{name}, {operators}:"
    if kind is Kind.REGRESSION or not width:
        yield Block(Need.REGRESSION, [heading])
        for entry in entries:
            yield from _in_full(entry, both, width, entry is entries[0])
        return
    first = f"{heading} {_in_brief(entries[0], width - len(heading) - 4)}{', …' if entries[1:] else ''}"
    yield Block(Need.MINOR_KIND if kind in _MINOR else Need.OTHER_KIND, [cut(first, width)], name.lower())
    for entry in entries[1:_MOST_LINES]:
        yield Block(Need.FURTHER_CAUSE, [cut(f"  {_in_brief(entry, width - 2)}", width)])


def _existing_failures(found: Comparison) -> Iterator[str]:
    """Lists each of the user's tests, and each operator with a count and its first case."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in sorted(found.existing_failures, key=lambda case: rank(fault_of(case), [case])):
        groups[phrases.fault(fault_of(case)).en][names_of([case])[0]].append(case.id)
    for title, rows in groups.items():
        yield f"  {title}"
        for name, ids in rows.items():
            yield f"    {name}: {len(ids)} cases, such as {ids[0]}" if ids[1:] else f"    {ids[0]}"


def _left_to_all(found: Comparison, width: int) -> Iterator[Block]:
    """Names the operators that got worse in rare cases alone, since those count for the exit code too."""
    findings = found.of_kind(Kind.REGRESSION)
    ordinary = {finding.op for finding in findings if not finding.topic.is_rare}
    if ops := list(dict.fromkeys(finding.op for finding in findings if finding.op not in ordinary)):
        heading = "Regressions in rare cases only (see --all): "
        yield Block(Need.QUESTION, [cut(heading + words.listed(ops, max(width - len(heading), 1)), width)])


def _blocks(found: Comparison, width: int | None) -> Iterator[Block]:
    both = BothSides(found.old, found.new)
    ordinary = content.entries_by_kind(found, both, rare=False)
    if regressions := ordinary.pop(Kind.REGRESSION, None):
        yield from _section(Kind.REGRESSION, regressions, both, width)
    if width:
        yield from _left_to_all(found, width)
    rare = {} if width else content.entries_by_kind(found, both, rare=True)
    for kind, entries in (*ordinary.items(), *rare.items()):
        yield from _section(kind, entries, both, width)
    for title, items in content.lists(found).items():
        if items and width:
            line = cut(f"{title} ({len(items)}): {', '.join(items)}", width)
            yield Block(Need.MINOR_KIND, [line], title[0].lower() + title[1:])
        elif items:
            yield Block(Need.OTHER_KIND, [f"{title}:", *(f"  {item}" for item in items)])
    if found.compared_cases:
        lines = [content.existing_failures(found), *(() if width else _existing_failures(found))]
        yield Block(Need.MINOR_KIND, lines, "existing failures")
    if entries_to_paste := content.accept_entries(found)[: 1 if width else None]:
        heading = f"To accept {'these' if entries_to_paste[1:] else 'the first'}, add to matrix.toml:"
        yield Block(Need.ACCEPT_ENTRY, [heading, *"\n".join(entries_to_paste).split("\n")])


def fitted(blocks: list[Block], width: int, room: int) -> list[Block]:
    """Keeps the blocks that are needed most, in their order, and names what is left out."""
    chosen = set()
    for index in sorted(range(len(blocks)), key=lambda index: blocks[index].need):
        room -= len(blocks[index].lines)
        if room < _CLOSING_LINES:
            break
        chosen.add(index)
    closing = "--all lists everything."
    if left_out := [block.subject for index, block in enumerate(blocks) if index not in chosen and block.subject]:
        closing += f" Not shown: {words.listed(list(dict.fromkeys(left_out)), _CLOSING_LINES * (width - 30))}."
    kept = [*(blocks[index] for index in sorted(chosen)), Block(Need.REGRESSION, wrapped(closing, width))]
    # The entry comes last, so that all from its heading on can be pasted.
    return sorted(kept, key=lambda block: block.need is Need.ACCEPT_ENTRY)


def as_text(found: Comparison, width: int, height: int | None) -> str:
    """Without a height, the answer is whole, and its lines are not cut."""
    sides, told = content.sides(found.old, found.new), found
    if found.of_kind(Kind.REGRESSION):
        # The caveat then says enough of a dry run, and the section "Not judged" of single cases.
        told = found.without_doubt(Reason.DRY)._replace(findings=[])
    screen = width if height else None
    lines = [cut(line, screen) for line in (content.headline(found), *content.side_lines(sides))]
    for note in (*(f"Cannot tell: {doubt}" for doubt in words.doubts(told)), *words.caveats(sides)):
        lines += wrapped(note, screen)
    blocks = list(_blocks(found, screen))
    if height:
        blocks = fitted(blocks, width, height - len(lines) - 1)
    lines += [line for block in blocks for line in block.lines]
    return "".join(f"{printable(line)}\n" for line in lines)
