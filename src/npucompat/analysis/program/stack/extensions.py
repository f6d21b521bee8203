"""Answers question 3: do the user's compiled extensions, and those of the installed wheels, still load?"""

from collections.abc import Iterator
from pathlib import PurePath

from npucompat.analysis.changes import Kind
from npucompat.analysis.program.findings import Answer, Finding, Question, Side, Statement, id_of
from npucompat.model.facts import Status
from npucompat.model.inspection import Inspection, Library


def _finding(library: Library, kind: Kind, key: str, *facts: object) -> Finding:
    advice = Statement("other-wheel", (library.package,)) if library.package else Statement("rebuild")
    return Finding(
        kind=kind,
        what=Statement(key, (library.path, advice, *facts)),
        id=id_of(
            library.package or PurePath(library.path).name.partition(".")[0], label=library.path.replace("/", ":")
        ),
        failure=Status.ERROR,
        places=(library.place,) if library.place else (),
    )


def _is_regression(library: Library, old: Inspection, new: Inspection) -> bool:
    """A wheel may ship one library for each torch version, and load the one that fits."""
    kin = [one for one in old.libraries if one.package == library.package]
    broken = {one.path for one in kin if one.lacking_of_torch}
    # After a failed install, the wheels are the old side's, and the new side may get other builds.
    if library.path in broken or (library.package and new.install_failed):
        return False
    has_other_build = any(one.path in broken and not one.lacking_of_torch for one in new.libraries)
    return not library.package or (bool(kin) and not has_other_build)


def _torch_release(side: Inspection) -> list[str]:
    return side.packages["torch"].version.split(".")[:2] if "torch" in side.packages else []


def _findings(old: Inspection, new: Inspection) -> Iterator[Finding]:
    found_before = {name for one in old.libraries for name in one.found}
    before = {(one.package, one.path): one for one in old.libraries}
    abis = (old.has_cxx11_abi, new.has_cxx11_abi)
    has_other_abi = None not in abis and abis[0] != abis[1]
    has_other_torch = has_other_abi or _torch_release(old) != _torch_release(new)
    for library in new.libraries:
        was = before.get((library.package, library.path))
        newly = library.lacking.keys() - (was.lacking if was else ())
        if gone := sorted(
            library.lacking[name] for name in newly if name in found_before or name in library.lacking_of_torch
        ):
            kind = Kind.REGRESSION if _is_regression(library, old, new) else Kind.BEHAVIOUR
            yield _finding(
                library,
                kind,
                "other-abi" if has_other_abi else "symbols-gone",
                gone[0],
                len(gone),
                gone,
                int(bool(abis[1])),
            )
        elif has_other_torch and library.uses_cpp and was and was.digest and was.digest == library.digest:
            yield _finding(library, Kind.BEHAVIOUR, "not-rebuilt")


def answer(old: Side, new: Side) -> Answer:
    before, after = old.inspection, new.inspection
    if not (before.import_path and after.import_path):
        return Answer(Question.EXTENSIONS, [], is_partial=True)
    resolving = [one.path for one in after.libraries if not one.lacking_of_torch]
    summary = [Statement("libraries-resolve", (resolving,))] if resolving else []
    summary += [] if after.libraries else [Statement("no-libraries")]
    broken = {one.path for one in before.libraries if one.lacking_of_torch}
    if never := [one.path for one in after.libraries if one.lacking_of_torch and one.path in broken]:
        summary.append(Statement("libraries-never-load", (never,)))
    if after.unread_libraries:
        summary.append(Statement("files-unread", (len(after.unread_libraries), after.unread_libraries)))
    return Answer(
        Question.EXTENSIONS, list(_findings(before, after)), summary, is_partial=bool(never) or after.install_failed
    )
