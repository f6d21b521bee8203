"""Answers question 2: do the names that the user's code uses still exist, and do its calls still fit them?"""

from collections.abc import Iterator

from npucompat.analysis.changes import Kind
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement, id_of
from npucompat.model.facts import Loss, Status
from npucompat.model.inspection import Inspection, Owner, Query, Reply, Source, State, Use
from npucompat.model.program import line_of

_NOT_ASKED = Reply(State.UNKNOWN)


def _exists(side: Inspection, name: str) -> bool:
    return side.replies.get(Query(name), _NOT_ASKED).state is State.PRESENT


def _is_reached(use: Use, old: Inspection, new: Inspection) -> bool:
    """Tells whether the line's guards let the new side in. If a test is not understood, any change may keep it out."""
    return all(
        _exists(new, one.name) == (_exists(old, one.name) if one.exists is None else one.exists)
        for one in use.conditions
    )


def _moved(use: Use, was: Reply, now: Reply) -> Statement | None:
    """A call can still fit, and yet give an argument to another parameter."""
    given = was.positional[: use.query.call.positional] if use.query.call else ()
    for before, after in zip(given, now.positional, strict=False):
        if before != after and (before in now.positional or after in was.positional):
            return Statement("argument-moved", (use.query.name, before, after))
    return None


def _change(use: Use, was: Reply, now: Reply) -> Statement | None:
    name = use.query.name
    if now.state is State.MISSING and use.is_patch:
        # If more than the last part is gone, the line has another use that tells so.
        return Statement("patch-lost", (name,)) if now.detail == name else None
    if now.state is State.MISSING and not use.may_be_missing:
        return Statement("name-gone", (now.detail, Statement("namesake", (now.namesake,)) if now.namesake else ""))
    if now.state is State.UNKNOWN and not (use.may_be_missing or use.is_patch):
        return Statement("name-fails", (name,))
    if was.fits and now.fits is False and not use.may_not_fit:
        return Statement("call-misfits", (name, now.detail))
    return _moved(use, was, now) if was.fits and now.fits else None


def _finding(use: Use, source: Source, what: Statement, now: Reply) -> Finding:
    kind = Kind.REGRESSION if source.owner is Owner.PROGRAM and not use.is_patch else Kind.BEHAVIOUR
    whose = "" if source.owner is Owner.PROGRAM else Statement(f"in-{source.owner}", (source.package,))
    # A lookup may fail only here, where the program has not prepared for it.
    is_open = kind is Kind.REGRESSION and now.state is State.UNKNOWN
    return Finding(
        kind=Kind.UNJUDGED if is_open else kind,
        what=Statement(what.key, (whose, *what.facts)),
        id=id_of(str(what.facts[0]), (use.place,)),
        failure=Loss.NOT_JUDGED if is_open else Status.ERROR,
        places=(use.place,),
        detail=now.detail if now.state is State.UNKNOWN else "",
    )


def _findings(old: Inspection, new: Inspection) -> Iterator[Finding]:
    # The code itself may supply a name that is gone.
    supplied = {use.query.name for one in new.sources if one.owner is Owner.PROGRAM for use in one.uses if use.is_patch}
    # If a package has another version on the old side, that may use the name in another way.
    by_name = {query.name: Reply(reply.state) for query, reply in old.replies.items()}
    for source in sorted(new.sources, key=lambda source: list(Owner).index(source.owner)):
        own = supplied | {use.query.name for use in source.uses if use.is_patch}
        for use in source.uses:
            was = old.replies.get(use.query) or by_name.get(use.query.name, _NOT_ASKED)
            now = new.replies[use.query]
            is_supplied = now.state is State.MISSING and now.detail in own and not use.is_patch
            counts = was.state is State.PRESENT and not is_supplied and _is_reached(use, old, new)
            if counts and (what := _change(use, was, now)):
                yield _finding(use, source, what, now)


def _unresolved(old: Inspection, new: Inspection) -> Iterator[str]:
    """Yields the names that the new side lacks, and that the old side is not known to have. The user's come first."""
    present = {query.name for query, reply in old.replies.items() if reply.state is State.PRESENT}
    patched = {use.query.name for source in new.sources for use in source.uses if use.is_patch}
    for use in (use for source in new.sources for use in source.uses):
        is_expected = use.is_guess or use.may_be_missing or use.query.name in patched or use.query.name in present
        if new.replies[use.query].state is not State.PRESENT and not is_expected and _is_reached(use, old, new):
            yield use.query.name


def _summary(old: Inspection, new: Inspection) -> Iterator[Statement]:
    names = {use.query.name for source in new.sources for use in source.uses if not use.is_guess}
    own = sum(source.owner is not Owner.PACKAGE for source in new.sources)
    packages = sorted({source.package for source in new.sources} - {""})
    yield Statement("names-with-packages" if packages else "names", (len(names), own, packages or ""))
    if old.install_failed and new.install_failed:
        yield Statement("packages-unread")
    if unresolved := list(dict.fromkeys(_unresolved(old, new))):
        yield Statement("names-unresolved", (len(unresolved), unresolved))
    if computed := list(dict.fromkeys(line_of((place,)) for source in new.sources for place in source.computed)):
        yield Statement("names-computed", (len(computed), computed))
    if unread := [file for file, (owner, _) in new.unread.items() if owner is not Owner.PROGRAM]:
        yield Statement("files-unread", (len(unread), unread))
    if guarded := sum(source.guarded for source in new.sources):
        yield Statement("names-guarded", (guarded,))
    called = {
        query.name
        for query, now in new.replies.items()
        if query.call and now.state is State.PRESENT and now.fits is None
    }
    if called:
        yield Statement("calls-unchecked", (len(called), sorted(called)))


def _of_unread(new: Inspection) -> Iterator[Finding]:
    for file, (owner, reason) in new.unread.items():
        if owner is Owner.PROGRAM:
            what, id = Statement("file-unread", (file, reason)), id_of("names", label=file)
            yield Finding(kind=Kind.UNJUDGED, what=what, id=id, failure=Loss.NOT_JUDGED)


def answer(old: Side, new: Side) -> Answer:
    before, after = old.inspection, new.inspection
    sides = (("old", before), ("new", after))
    doubts = [Statement("no-lookups", (name, side.lookup_error)) for name, side in sides if side.lookup_error]
    if doubts or not (before.import_path and after.import_path):
        return Answer(Question.NAMES, [], doubts=doubts, is_partial=True)
    findings = [*_findings(before, after), *_of_unread(after)]
    return Answer(Question.NAMES, findings, list(_summary(before, after)))
