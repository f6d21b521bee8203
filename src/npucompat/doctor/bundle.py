"""One text file for a bug report, which its sender can read through before posting it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from npucompat.doctor.lines import without_colours
from npucompat.errors import InputError
from npucompat.model.facts import BROKEN
from npucompat.model.privacy import Redactor
from npucompat.results.files import SUFFIX, read_run

_MOST_CASES, _END_LINES = 20, 200


def _result(path: Path) -> Iterator[str]:
    try:
        run = read_run(path)
    except InputError as error:
        yield str(error)
        return
    broken = [case for case in run.cases if case.status in BROKEN]
    yield from (f"date: {run.date}", f"asked: {run.asked}", f"loaded: {run.loaded}")
    if run.not_run:
        yield f"not-run: {run.not_run}"
    yield f"{len(broken)} of {len(run.cases)} cases are broken"
    yield from (f"{case.status} {case.id}: {case.detail}" for case in broken[:_MOST_CASES])


def stored(folder: Path) -> Iterator[tuple[str, str]]:
    """What each result says went wrong, and the logs that unfinished runs have left."""
    for path in sorted(folder.rglob(f"*{SUFFIX}")):
        if ".replaced" not in path.relative_to(folder).parts:
            # With its @, the name would be masked as an address.
            yield str(path.relative_to(folder)).replace("@", " "), "\n".join(_result(path))
    for path in sorted(path for name in ("*.log", "failure.txt") for path in folder.rglob(f".work/**/{name}")):
        yield str(path.relative_to(folder)), path.read_text(encoding="utf-8", errors="replace")


def _ends(text: str) -> str:
    lines = text.splitlines()
    if (left_out := len(lines) - 2 * _END_LINES) > 0:
        lines[_END_LINES:-_END_LINES] = [f"[{left_out} lines are left out]"]
    return "\n".join(lines)


def text_of(sections: Iterable[tuple[str, str]], variables: Iterable[Mapping[str, str]]) -> str:
    """`variables` are those of the combinations, whose secrets a runner's log may hold."""
    # One name can have a different secret in each combination.
    secrets = {f"{name}_{number}": value for number, one in enumerate(variables) for name, value in one.items()}
    clean = Redactor(secrets)
    # Cutting or colouring a secret would hide it from the redactor.
    return "".join(f"==== {clean(title)}\n{_ends(clean(without_colours(text)))}\n\n" for title, text in sections)
