"""Answers question 1: does the user's stack install, and does each requirement import?"""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from npucompat.analysis.changes import Kind
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement, id_of
from npucompat.environment.inspection.packages import comes_with_torch
from npucompat.model.facts import Loss, Status
from npucompat.model.inspection import Inspection, Package, State
from npucompat.model.names import PROGRAM
from npucompat.model.requirements import OF_THE_COMBINATION, Conflict


def _of_conflict(conflict: Conflict, kind: Kind, side: str) -> Finding:
    advice = (
        Statement("take-version", (conflict.name, conflict.fitting)) if conflict.fitting else Statement("change-pin")
    )
    facts = (conflict.asked, conflict.needs, conflict.has, Statement(side), advice)
    return Finding(
        kind=kind,
        what=Statement("pins-conflict" if conflict.needs else "unresolvable", facts),
        id=id_of(conflict.name or PROGRAM, label="install"),
        failure=Status.ERROR if kind is Kind.REGRESSION else Loss.NOT_JUDGED,
        places=(conflict.place,) if conflict.place else (),
        detail="" if conflict.needs else conflict.detail,
    )


def _of_conflicts(old: Side, new: Side) -> Iterator[Finding]:
    before, after = ({one.name: one for one in side.inspection.conflicts} for side in (old, new))
    # The old side's install may have failed for this very reason, before uv came to tell it.
    is_known = not old.not_run or bool(before)
    for name, conflict in after.items():
        if name in before:
            yield _of_conflict(conflict, Kind.UNJUDGED, "both-sides")
        else:
            is_new = not old.not_run or (is_known and bool(conflict.needs))
            yield _of_conflict(conflict, Kind.REGRESSION if is_new else Kind.UNJUDGED, "new-side")
    for name, conflict in before.items():
        if name not in after:
            yield _of_conflict(conflict, Kind.UNJUDGED, "old-side")


def _of_imports(old: Inspection, new: Inspection) -> Iterator[Finding]:
    failed_before = {one.package for one in old.imports.values() if one.reply.state is not State.PRESENT}
    imported_before = {one.package for one in old.imports.values()} - failed_before
    for module, now in new.imports.items():
        was = old.imports.get(module)
        if now.reply.state is State.PRESENT:
            continue
        is_new = was.reply.state is State.PRESENT if was else now.package in imported_before
        unjudged = "never-imports" if now.package in failed_before else "import-fails-on-new"
        yield Finding(
            kind=Kind.REGRESSION if is_new else Kind.UNJUDGED,
            what=Statement("import-fails" if is_new else unjudged, (module,)),
            id=id_of(now.package, label="import"),
            failure=Status.ERROR if is_new else Loss.NOT_JUDGED,
            places=(now.place,) if now.place else (),
            detail=now.reply.detail,
        )


def _excludes(package: Package, name: str, other: Package) -> bool:
    return not SpecifierSet(package.needs.get(name, "")).contains(other.version, prereleases=True)


def must_change(old: dict[str, Package], new: dict[str, Package]) -> list[str]:
    """Returns the packages whose old version does not fit the new torch and torch_npu, or what changes with those."""
    others = {name for name in old.keys() & new.keys() if old[name].version != new[name].version}
    changing = [name for name in OF_THE_COMBINATION if name in new]
    for cause in changing:
        for name in sorted(others - set(changing)):
            if _excludes(old[name], cause, new[cause]) or _excludes(new[cause], name, old[name]):
                changing.append(name)
    return [name for name in changing if not comes_with_torch(name)]


def _summary(old: Inspection, new: Inspection) -> Iterator[Statement]:
    if working := {one.package for one in new.imports.values() if one.reply.state is State.PRESENT}:
        yield Statement("requirements-import", (len(working),))
    if not (old.install_failed or new.install_failed):
        forced = must_change(old.packages, new.packages)
        both = sorted(name for name in old.packages.keys() & new.packages.keys() if not comes_with_torch(name))
        versions = {name: (old.packages[name].version, new.packages[name].version) for name in both}
        moves = {name: f"{name} {was} → {now}" for name, (was, now) in versions.items() if was != now}
        if forced:
            yield Statement("must-change", ([moves[name] for name in forced],))
        if others := [text for name, text in moves.items() if name not in forced]:
            yield Statement("also-differ", (others,))
    if absent := sorted({*old.absent, *new.absent}):
        yield Statement("not-in-current", (absent,))
    if new.replaced_pins:
        yield Statement("pins-replaced", (list(new.replaced_pins),))


def answer(old: Side, new: Side) -> Answer:
    before, after = old.inspection, new.inspection
    findings = [*_of_conflicts(old, new), *_of_imports(before, after)]
    is_partial = bool(new.not_run or after.lookup_error)
    return Answer(Question.INSTALL, findings, list(_summary(before, after)), is_partial=is_partial)
