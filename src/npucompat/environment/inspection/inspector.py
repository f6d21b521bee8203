"""Inspects one side: it reads the code and the libraries, and has the names looked up in the side's own Python."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from npucompat.environment.inspection import packages
from npucompat.environment.inspection.libraries import Candidate, Libraries
from npucompat.environment.inspection.own_files import OwnFiles, holds_installed_packages, inline_code, own_files, shown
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
        self._of_packages = Reading()
        self._of_queries: dict[Query, Reply] = {}
        self._of_modules: dict[str, Reply] = {}
        self._lookup_error = ""

    def _own_files(self) -> OwnFiles:
        entries = [Path(entry).resolve() for entry in self._stack.variables.get("PYTHONPATH", "").split(":") if entry]
        if cann := self._stack.cann:
            entries = [entry for entry in entries if not entry.is_relative_to(cann.home.resolve())]
        python_path = [entry for entry in entries if not holds_installed_packages(entry)]
        return own_files(self._command, [Path(line.folder) for line in self._lines if line.folder], python_path)

    def _read_packages(self) -> None:
        own = {line.name for line in self._lines if line.folder}
        for installed in self._others:
            if installed.name not in own and installed.root != Path.cwd():
                self._of_packages.add_package(installed)

    def _read(self, own: OwnFiles) -> Reading:
        reading = Reading()
        reading.add_own(own, inline_code(self._command))
        reading.sources += self._of_packages.sources
        reading.unread |= self._of_packages.unread
        return reading

    def _modules(self) -> dict[str, Line]:
        lines = [] if self._is_bare else [line for line in self._lines if line.name in self._installed]
        return {
            module: line
            for line in lines
            for module in packages.modules_of(self._installed[line.name], is_own=bool(line.folder))
        }

    def _look_up(self, job: Job, look_up: runner.LookUp, queries: list[Query], modules: list[str]) -> None:
        """Keeps the replies to what has not been asked yet, or else why there are none."""
        queries = [query for query in queries if query not in self._of_queries]
        modules = [module for module in modules if module not in self._of_modules]
        clean = Redactor(self._combination.env)
        try:
            replies = look_up(Request(queries, modules, job.timeout)) if queries or modules else []
        except SetupError as error:
            self._lookup_error = " ".join(clean(str(error)).split())
            return
        replies = [replace(one, detail=clean(one.detail)) if one.state is State.UNKNOWN else one for one in replies]
        self._of_queries |= zip(queries, replies, strict=False)
        self._of_modules |= zip(modules, replies[len(queries) :], strict=True)

    def _libraries(self, libraries: Libraries, own: dict[Path, str]) -> Iterator[Library]:
        yield from libraries.resolve([Candidate(file, shown(file), place=place) for file, place in own.items()])
        places = {line.name: line.place for line in self._lines}
        for one in self._others:
            files = [file for file in one.files if re.search(r"\.so(\.\d+)*$", file) and one.root / file not in own]
            place = places.get(one.name, "")
            yield from libraries.resolve([Candidate(one.root / file, file, one.name, place) for file in files])

    def _begin(self, job: Job, look_up: runner.LookUp) -> None:
        self._read_packages()
        reading = self._read(self._own_files())
        # A lookup or an import may open a card, so on hardware those wait until the command has ended.
        if not job.device.is_accelerator:
            self._look_up(job, look_up, _queries_of(reading), list(self._modules()))

    @contextlib.contextmanager
    def started(self, job: Job) -> Iterator[Callable[[Collection[str]], Inspection]]:
        """Works beside the command. What it yields does the rest, given the modules that the command has imported."""
        with ThreadPoolExecutor(1) as pool, runner.lookups(job, self._stack) as look_up:
            begun = pool.submit(self._begin, job, look_up)

            def finish(imported: Collection[str]) -> Inspection:
                begun.result()
                return self._finish(job, look_up, imported)

            yield finish

    def inspect(self, job: Job) -> Inspection:
        with self.started(job) as finish:
            return finish(())

    def _finish(self, job: Job, look_up: runner.LookUp, imported: Collection[str]) -> Inspection:
        # The user's files are read again, since the command may have written code or built a library.
        reading, modules = self._read(own := self._own_files()), self._modules()
        # The program itself has shown that these work.
        self._of_modules |= {module: Reply(State.PRESENT) for module in modules if module in imported}
        self._look_up(job, look_up, _queries_of(reading), list(modules))
        libraries = Libraries(self._stack.import_path)
        extensions = list(self._libraries(libraries, own.libraries))
        wanted = [line.name for line in self._lines if packages.applies(Requirement(line.text))]
        return Inspection(
            replaced_pins=self._combination.requirements.replaced,
            import_path=self._stack.import_path,
            packages={name: one.package for name, one in self._installed.items()},
            imports={
                name: Imported(modules[name].name, modules[name].place, one) for name, one in self._of_modules.items()
            },
            absent=[name for name in wanted if name not in self._installed and self._combination.current],
            sources=reading.sources,
            unread=reading.unread,
            replies=self._of_queries,
            lookup_error=self._lookup_error,
            libraries=extensions,
            has_cxx11_abi=libraries.has_cxx11_abi() if extensions else None,
            unread_libraries=libraries.unread,
        )
