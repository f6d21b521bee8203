"""Makes the text file for a bug report. It holds only lines that doctor recognised, and those are masked."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from npucompat.doctor.diagnoses import LoggedError, explain, explain_text
from npucompat.doctor.reading import blocks_of
from npucompat.errors import InputError
from npucompat.model.facts import BROKEN
from npucompat.model.privacy import SECRET_LABEL, Redactor, masked, shortened
from npucompat.model.records import Asked
from npucompat.results.files import SUFFIX, read_run

_MOST_CASES, _MOST_ERRORS, _WIDTH = 20, 20, 1000
_NO_STACK = Asked(id="")
# A bundle is posted in public, so it is masked more widely than a result.
_MASKS = (
    # All that follows a secret's label goes, in whatever form its value is written.
    (rf"(?i)((?:{SECRET_LABEL})(?![a-z>]|_[a-z])).+", r"\1 <secret>"),
    # A long run of letters and digits goes, unless it is a C++ symbol or a kernel's name.
    (r"(?<![\w+-])(?!_Z|aclnn)[\w+-]*?(?=[a-zA-Z]*\d[a-zA-Z]*\d)[a-zA-Z\d]{20}[\w+=-]*", "<secret>"),
    # A path loses its folders, unless they are the system's.
    (r"""(?<![\w/.>~])(?!/(?:usr|dev|etc)/|~/[aA]scend)(?:~|\.\.?)?(?:/[^/\s'":]+)+/""", ".../"),
)


def recognised_lines(errors: list[LoggedError]) -> list[str]:
    lines = []
    for error in errors[:_MOST_ERRORS]:
        lines += [f"line {error.number}: {line}" for line in dict.fromkeys(error.lines + error.report)]
    return lines or ["No error was recognised."]


def _result(path: Path) -> Iterator[str]:
    run = read_run(path)
    yield from (f"date: {run.date}", f"asked: {run.asked}", f"loaded: {run.loaded}")
    if run.not_run:
        # The output of the program that failed can follow npucompat's own sentence.
        sentence, _, output = run.not_run.partition("\n")
        yield f"not-run: {sentence}"
        if output:
            yield from recognised_lines(explain_text(output, _NO_STACK))
    broken = [case for case in run.cases if case.status in BROKEN]
    yield f"{len(broken)} of {len(run.cases)} cases are broken"
    for case in broken[:_MOST_CASES]:
        yield f"{case.status} {case.id}: {case.detail}"


def _log(path: Path) -> list[str]:
    with path.open("rb") as stream:
        return recognised_lines(explain(blocks_of(stream, path.name), _NO_STACK))


def stored(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields a section for each result, and for each log that an unfinished run has left."""
    results = [path for path in folder.rglob(f"*{SUFFIX}") if ".replaced" not in path.relative_to(folder).parts]
    logs = [*folder.rglob(".work/**/*.log"), *folder.rglob(".work/**/failure.txt")]
    for path in (*sorted(results), *sorted(logs)):
        try:
            lines = list(_result(path) if path in results else _log(path))
        except InputError as error:
            lines = [str(error)]
        # With its @, the name would be masked as an address.
        yield str(path.relative_to(folder)).replace("@", " "), lines


def text_of(sections: Iterable[tuple[str, list[str]]], variables: Iterable[Mapping[str, str]]) -> str:
    """`variables` are those of the combinations, whose secrets a runner's log may hold."""
    # One name can have a different secret in each combination.
    secrets = {f"{name}_{number}": value for number, one in enumerate(variables) for name, value in one.items()}
    redactor = Redactor(secrets)
    lines = [line for title, body in sections for line in (f"==== {title}", *body, "")]
    return "\n".join(masked(shortened(redactor(line), _WIDTH), _MASKS) for line in lines)
