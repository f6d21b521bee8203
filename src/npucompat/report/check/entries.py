"""The entries of `npucompat check`, one for each cause, in more or less detail."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from npucompat.analysis.changes import Kind
from npucompat.analysis.explain.faults import ColumnWide, column_wide
from npucompat.analysis.explain.topics import Entry, Share, was_broken
from npucompat.model.facts import Status
from npucompat.model.names import NO_DTYPE
from npucompat.report import phrases, words
from npucompat.report.repro.calls import call_text

# Why it matters, where the entries do not say so themselves.
_MATTERS = {Kind.KERNELS: "speed and rounding may differ", Kind.BEHAVIOUR: "your results may differ"}


def _name(share: Share) -> str:
    return share.finding.op + (f" ×{share.finding.calls}" if share.finding.calls else "")


def title_of(entry: Entry) -> str:
    first = entry.shares[0].finding
    if all(column_wide(case) is ColumnWide.OVERLAP for case in entry.cases):
        return "Writing to overlapping memory raises no error: CANN does not check for it"
    title = words.topic(entry.topic).en + ", in calls that failed before" * was_broken(entry.topic, entry.pairs)
    return f"{title}: {words.detail(first)}" if first.accepted_by else title


def listed(names: list[str], room: int | None) -> str:
    """As many as fit."""
    for count in range(len(names), 0, -1):
        text = ", ".join(names[:count]) + (f" +{len(names) - count}" if names[count:] else "")
        if room is None or len(text) <= room:
            break
    return text


def affected(entry: Entry, most: int | None = None) -> list[str]:
    """What a call must have to be affected, and of which operators."""
    return [
        f"{phrases.condition(condition)}: ".removeprefix(": ") + ", ".join(map(_name, shares))
        for condition, shares in entry.by_condition(most).items()
    ]


def example(entry: Entry) -> tuple[str, str, str]:
    """Its first case's call, what happened, and a workaround."""
    finding, _, way = entry.shares[0]
    remedy = f"Workaround ({way.case.status}): {phrases.remedy(way.remedy, way.subject).en}" if way else ""
    shown = finding.pairs[0][1].status is not Status.NOT_RUN
    return call_text(finding.pairs[0][1]) if shown else "", "" if finding.accepted_by else words.detail(finding), remedy


class Detail(NamedTuple):
    """How much of each thing is told. None is all of it."""

    regressions: int | None
    # Of one regression: its conditions, the lines for each, and how many of its workaround, call, message and id.
    conditions: int | None
    lines: int | None
    facts: int
    # Entries of each other kind. With 0, a kind has one line, and with NAMED, all share two.
    others: int | None
    accept_entries: int | None


NAMED = -1
ALL = Detail(None, None, None, 4, None, None)
SHORTER = [
    *(Detail(None, 4, 4, 4, others, 1) for others in (8, 4, 2)),
    *(Detail(None, 3, 4, facts, 2, 0) for facts in (4, 3, 2)),
    Detail(None, 2, 4, 2, 1, 0),
    *(Detail(None, 2, 4, facts, 0, 0) for facts in (2, 1, 0)),
    *(Detail(None, 2, lines, 0, NAMED, 0) for lines in (4, 2, 1)),
    *(Detail(count, 1, 1, 0, NAMED, 0) for count in range(30, 0, -1)),
]


def _in_full(entry: Entry, detail: Detail, room: int | None) -> Iterator[str]:
    yield f"  {title_of(entry)} ({words.counted(len(entry.cases), 'case')})"
    for line in affected(entry, detail.conditions):
        indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 4}
        yield from textwrap.wrap(line, room or len(line) + 4, max_lines=detail.lines, placeholder=" …", **indents)
    call, happened, remedy = example(entry)
    command = call and entry.cases[0].cell[2] != NO_DTYPE and f"npucompat repro {shlex.quote(entry.cases[0].id)}"
    facts = [(1, call), (2, happened), (0, remedy), (3, command)]
    yield from (f"      {text}" for rank, text in facts if text and rank < detail.facts)


def _in_brief(entry: Entry, room: int) -> str:
    condition, shares = max(entry.by_condition().items(), key=lambda item: len(item[1]))
    when = f", {phrases.condition(condition)}" if condition and len(shares) == len(entry.shares) else ""
    title = title_of(entry) + (when if len(title_of(entry) + when) < room - 20 else "")
    return f"{title} ({listed(list(map(_name, entry.shares)), max(room - len(title) - 3, 1))})"


def section(kind: Kind, entries: list[Entry], detail: Detail, room: int | None) -> Iterator[str]:
    ops = {share.finding.op for entry in entries for share in entry.shares}
    title = words.KINDS[kind]
    count = detail.regressions if kind is Kind.REGRESSION else detail.others
    if kind is not Kind.REGRESSION:
        title += f" in {words.counted(len(ops), 'operator')}"
    if count == 0 and room:
        yield f"{title}: {_in_brief(entries[0], room - len(title) - 5)}" + ", …" * bool(entries[1:])
        return
    if entries[len(entries[:count]) :] and kind is not Kind.REGRESSION:
        title += f", the first of {len(entries)} causes"
    yield f"{title}; {_MATTERS[kind]}:" if kind in _MATTERS else f"{title}:"
    for entry in entries[:count]:
        brief = room and kind is not Kind.REGRESSION
        yield from [f"  {_in_brief(entry, room - 2)}"] if brief and room else _in_full(entry, detail, room)
    if rest := entries[len(entries[:count]) :] if kind is Kind.REGRESSION else []:
        names = list(dict.fromkeys(_name(share) for entry in rest for share in entry.shares))
        yield f"  and {words.counted(len(rest), 'more cause')}: {listed(names, room and room - 24)}"
