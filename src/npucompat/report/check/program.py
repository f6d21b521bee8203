"""Writes the answer of `check -- COMMAND`: as text that fits a screen, as Markdown, and as JSON."""

from collections.abc import Iterator

from npucompat.analysis.changes import Kind
from npucompat.analysis.program.compare import ProgramComparison
from npucompat.analysis.program.findings import Answer, Finding
from npucompat.report import words
from npucompat.report.check import content, documents
from npucompat.report.check import program_content as told
from npucompat.report.check.text import Block, Need, cut, fitted, wrapped
from npucompat.report.data import column_facts, pretty_json
from npucompat.report.markdown import text
from npucompat.report.plain import printable

_NEED_OF_KIND = {Kind.REGRESSION: Need.REGRESSION, Kind.UNJUDGED: Need.OTHER_KIND, Kind.BEHAVIOUR: Need.WORKAROUND}
# A pull request's comment may have 65,536 characters.
_MOST_ENTRIES, _LONGEST_LINE = 8, 400
_UNUSED = "[[accept]] entries that match nothing"


def _title(finding: Finding) -> str:
    return f"{told.label(finding)}: {told.what(finding)}"


def _also(entry: told.Entry, room: int | None) -> str:
    return f"Also: {words.listed(list(dict.fromkeys(map(told.in_brief, entry.others))), room)}"


def _in_full(finding: Finding, width: int | None) -> Iterator[Block]:
    """On a small screen, the message gives way first, then the advice, and last what happened and where."""
    need = _NEED_OF_KIND.get(finding.kind, Need.FURTHER_CAUSE)
    places = [cut(f"     {place}", width) for place in told.places(finding)]
    yield Block(need, [*wrapped(_title(finding), width, 3), *places], told.in_brief(finding))
    if (detail := told.detail(finding)) and not (width and finding.kind is Kind.FIX):
        yield Block(max(need, Need.CALL), wrapped(detail, width, 5, most_lines=2))
    if advice := told.advice(finding):
        yield Block(max(need, Need.WORKAROUND), wrapped(f"To do: {advice}", width, 5))


def _section(answer: Answer, width: int | None, is_tight: bool) -> Iterator[Block]:
    """Where room is tight, a question keeps only one line."""
    question, notes = told.question(answer), told.summary(answer, width and width // 2)
    if notes and not (is_tight and width and len(f"{question} {notes[0]}") > width):
        question += f" {notes.pop(0)}"
    yield Block(Need.QUESTION, wrapped(question, width, 3, hanging=True))
    yield from (Block(Need.MESSAGE, wrapped(note, width, 3), "notes") for note in notes)
    for entry in told.entries(answer):
        blocks = list(_in_full(entry.first, width))
        yield from blocks
        if entry.others and width:
            yield Block(
                blocks[0].need, [cut(f"     {_also(entry, width - 11)}", width)], told.in_brief(entry.others[0])
            )
        for finding in () if width else entry.others:
            yield from _in_full(finding, width)


def _blocks(found: ProgramComparison, width: int | None, is_tight: bool = False) -> Iterator[Block]:
    for answer in found.answers:
        yield from _section(answer, width, is_tight)
    if unused := told.unused_acceptances(found):
        yield Block(Need.MESSAGE, wrapped(f"{_UNUSED}: {', '.join(unused)}", width), "unused entries")
    if entries := told.accept_entries(found)[: 1 if width else None]:
        heading = f"To accept {'these' if entries[1:] else 'the first'}, add to matrix.toml:"
        yield Block(Need.ACCEPT_ENTRY, [heading, *"\n".join(entries).split("\n")])


def _doubts(found: ProgramComparison) -> list[str]:
    """Beside a regression, the caveat says enough of a dry run."""
    if found.of_kind(Kind.REGRESSION):
        found = found._replace(doubts=[doubt for doubt in found.doubts if doubt.key != "dry"])
    return [f"Cannot tell: {doubt}" for doubt in told.doubts(found)]


def as_text(found: ProgramComparison, width: int, height: int | None) -> str:
    """Without a height, the answer is whole, and its lines are not cut."""
    screen = width if height else None
    lines = wrapped(told.headline(found), screen)
    lines += [cut(line, screen) for line in content.side_lines(told.sides(found.old, found.new))]
    for note in (*_doubts(found), *told.caveats(found)):
        lines += wrapped(note, screen)
    blocks = list(_blocks(found, screen))
    is_abridged = any(entry.others for answer in found.answers for entry in told.entries(answer))
    is_too_long = height and len(lines) + sum(len(block.lines) for block in blocks) >= height
    if height and (is_abridged or is_too_long):
        blocks = fitted(list(_blocks(found, screen, bool(is_too_long))), width, height - len(lines) - 1)
    lines += [line for block in blocks for line in block.lines]
    return "".join(f"{printable(line)}\n" for line in lines)


def _as_item(entry: told.Entry) -> Iterator[str]:
    finding = entry.first
    advice = told.advice(finding)
    facts = (*told.places(finding), told.detail(finding), advice and f"To do: {advice}")
    yield f"- {text(_title(finding)[:_LONGEST_LINE])}"
    yield from (f"  - {text(fact[:_LONGEST_LINE])}" for fact in facts if fact)
    if entry.others:
        yield f"  - {text(_also(entry, _LONGEST_LINE))}"


def as_markdown(found: ProgramComparison) -> str:
    notes = (*content.side_lines(told.sides(found.old, found.new)), *_doubts(found), *told.caveats(found))
    lines = [f"### npucompat: {text(told.headline(found))}", "", *(f"- {text(note)}" for note in notes), ""]
    for answer in found.answers:
        lines += [f"**{text(told.question(answer))}** {text(' '.join(told.summary(answer)))}".strip(), ""]
        entries = told.entries(answer)
        lines += [line for entry in entries[:_MOST_ENTRIES] for line in _as_item(entry)]
        if rest := [one for entry in entries[_MOST_ENTRIES:] for one in (entry.first, *entry.others)]:
            lines.append(f"- {text(_also(told.Entry(rest[0], rest), _LONGEST_LINE))}")
        lines += [""] if entries else []
    if unused := told.unused_acceptances(found):
        lines += [text(f"{_UNUSED}: {words.listed(unused, _LONGEST_LINE)}"), ""]
    return "\n".join([*lines, *documents.to_accept(told.accept_entries(found))])


def described(answer: Answer, finding: Finding) -> dict[str, object]:
    return {
        "question": answer.question.value,
        "kind": finding.kind,
        "id": finding.id,
        "op": finding.subject,
        "failure": finding.failure,
        "cause": told.what(finding),
        "detail": told.detail(finding),
        "lines": told.places(finding),
        "advice": told.advice(finding),
    }


def as_json(found: ProgramComparison) -> str:
    old, new = told.sides(found.old, found.new).columns
    return pretty_json(
        check_format=1,
        verdict=told.headline(found),
        old=column_facts(old) | {"exit_code": None if found.old.not_run else found.old.ran.code},
        new=column_facts(new) | {"exit_code": None if found.new.not_run else found.new.ran.code},
        caveats=told.caveats(found),
        accept_entries=told.accept_entries(found),
        exit_code=found.exit_code,
        doubts=told.doubts(found),
        questions=[
            {"question": answer.question.value, "answer": told.question(answer), "summary": told.summary(answer, None)}
            for answer in found.answers
        ],
        findings=[described(answer, finding) for answer in found.answers for finding in answer.findings],
        unused_acceptances=told.unused_acceptances(found),
    )
