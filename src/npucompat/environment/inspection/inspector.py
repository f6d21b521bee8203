"""Inspects one side: it reads the code and the libraries, and has the names looked up in the side's own Python."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from npucompat.environment.inspection import packages
from npucompat.environment.inspection.libraries import Candidate, Libraries
from npucompat.environment.inspection.own_files import inline_code, own_files, shown
from npucompat.environment.inspection.sources import Reading
from npucompat.environment.launching import runner
from npucompat.environment.launching.stack import Stack
from npucompat.errors import SetupError
from npucompat.matrix.model import Combination
from npucompat.model.inspection import Imported, Inspection, Library, Query, Reply, Request, State
from npucompat.model.job import Job
from npucompat.model.privacy import Redactor
from npucompat.model.requirements import Line

# Importing this changes torch's own functions, so it is looked up last.
_PATCHES_TORCH = "transfer_to_npu"


def lines_of(combination: Combination) -> list[Line]:
    """Returns the matrix's packages, and the user's requirements."""
    of_matrix = [Line(name=canonicalize_name(Requirement(text).name), text=text) for text in combination.packages]
    return [*of_matrix, *combination.requirements.lines]


def _queries_of(reading: Reading) -> list[Query]:
    uses = [use for source in reading.sources for use in source.uses]
    queries = {use.query for use in uses} | {Query(one.name) for use in uses for one in use.conditions}
    return sorted(queries, key=lambda query: (_PATCHES_TORCH in query.name, query.name, repr(query.call)))


class Inspector:
    """`borrowed` is the import path of another side, whose packages stand in for those that could not be installed."""

    def __init__(
        self, combination: Combination, stack: Stack, command: Sequence[str], borrowed: list[str] | None = None
    ) -> None:
        self._combination, self._stack, self._command = combination, stack, command
        self._is_bare = borrowed is not None
        self._lines = [line for line in lines_of(combination) if line.name and not line.is_constraint]
        self._installed = packages.installed_in(stack.import_path)
        everything = packages.installed_in(borrowed or []) | self._installed
        self._others = [one for one in everything.values() if not packages.comes_with_torch(one.name)]
        python_path = [Path(entry).resolve() for entry in stack.variables.get("PYTHONPATH", "").split(":") if entry]
        self._own = own_files(command, [Path(line.folder) for line in self._lines if line.folder], python_path)

    def _read(self) -> Reading:
        reading = Reading()
        reading.add_own(self._own, inline_code(self._command))
        own = {line.name for line in self._lines if line.folder}
        for installed in self._others:
            if installed.name not in own and installed.root != Path.cwd():
                reading.add_package(installed)
        return reading

    def _modules(self) -> dict[str, Line]:
        lines = [] if self._is_bare else [line for line in self._lines if line.name in self._installed]
        return {
            module: line
            for line in lines
            for module in packages.modules_of(self._installed[line.name], is_own=bool(line.folder))
        }

    def _look_up(self, job: Job, queries: list[Query], modules: list[str]) -> tuple[list[Reply], str]:
        """Returns the replies, or else why there are none."""
        clean, request = (
            Redactor(self._combination.env),
            Request(queries, modules, job.device.uses_torch_npu, job.timeout),
        )
        try:
            replies = runner.look_up(job, self._stack, request) if queries or modules else []
        except SetupError as error:
            return [], " ".join(clean(str(error)).split())
        return [replace(one, detail=clean(one.detail)) if one.state is State.UNKNOWN else one for one in replies], ""

    def _libraries(self, libraries: Libraries) -> Iterator[Library]:
        own = self._own.libraries
        yield from libraries.resolve([Candidate(file, shown(file), place=place) for file, place in own.items()])
        places = {line.name: line.place for line in self._lines}
        for one in self._others:
            files = [file for file in one.files if re.search(r"\.so(\.\d+)*$", file) and one.root / file not in own]
            place = places.get(one.name, "")
            yield from libraries.resolve([Candidate(one.root / file, file, one.name, place) for file in files])

    def inspect(self, job: Job, imported: Collection[str] = ()) -> Inspection:
        """The program itself has shown that the modules in `imported` work."""
        reading, modules = self._read(), self._modules()
        queries, untried = _queries_of(reading), [module for module in modules if module not in imported]
        replies, lookup_error = self._look_up(job, queries, untried)
        of_modules = {module: Reply(State.PRESENT) for module in modules if module in imported}
        of_modules |= zip(untried, replies[len(queries) :], strict=False)
        libraries = Libraries(self._stack.import_path)
        extensions = list(self._libraries(libraries))
        wanted = [line.name for line in self._lines if packages.applies(Requirement(line.text))]
        return Inspection(
            replaced_pins=self._combination.requirements.replaced,
            import_path=self._stack.import_path,
            packages={name: one.package for name, one in self._installed.items()},
            imports={name: Imported(modules[name].name, modules[name].place, one) for name, one in of_modules.items()},
            absent=[name for name in wanted if name not in self._installed and self._combination.current],
            sources=reading.sources,
            unread=reading.unread,
            replies=dict(zip(queries, replies, strict=False)),
            lookup_error=lookup_error,
            libraries=extensions,
            has_cxx11_abi=libraries.has_cxx11_abi() if extensions else None,
            unread_libraries=libraries.unread,
        )
