"""Inspects one side. The lookups run in the side's own Python, and can do so while the program runs."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from npucompat import processes
from npucompat.environment.inspection import packages
from npucompat.environment.inspection.libraries import Candidate, Libraries
from npucompat.environment.inspection.own_files import OwnFiles, inline_code, own_files, shown
from npucompat.environment.inspection.sources import Reading
from npucompat.environment.launching import runner
from npucompat.environment.launching.stack import Stack
from npucompat.matrix.model import Combination
from npucompat.model.inspection import Imported, Inspection, Library, Query, Reply, Request, State
from npucompat.model.job import Job
from npucompat.model.privacy import Redactor
from npucompat.model.requirements import Line

_SECONDS_TO_IMPORT_TORCH = 600
# Importing this changes torch's own functions, so it is looked up last.
_PATCHES_TORCH = "transfer_to_npu"


def lines_of(combination: Combination) -> list[Line]:
    """Returns the matrix's packages, and the user's requirements."""
    of_matrix = [Line(name=canonicalize_name(Requirement(text).name), text=text) for text in combination.packages]
    return [*of_matrix, *combination.requirements.lines]


class Inspector:
    """`borrowed` is the import path of another side, whose packages stand in for those that could not be installed."""

    def __init__(
        self, combination: Combination, stack: Stack, command: Sequence[str], borrowed: list[str] | None = None
    ) -> None:
        self._combination, self._stack, self._command = combination, stack, command
        self._lines = [line for line in lines_of(combination) if line.name and not line.is_constraint]
        self._installed = packages.installed_in(stack.import_path)
        self._others = [
            one
            for one in (packages.installed_in(borrowed or []) | self._installed).values()
            if not packages.comes_with_torch(one.name)
        ]
        self._reading = Reading()
        self._reading.add_own(self._own_files(), inline_code(command))
        own = {line.name for line in self._lines if line.folder}
        for installed in self._others:
            if installed.name not in own and installed.root != Path.cwd():
                self._reading.add_package(installed)
        self._modules = {
            module: line
            for line in self._lines
            if line.name in self._installed and borrowed is None
            for module in packages.modules_of(self._installed[line.name], is_own=bool(line.folder))
        }
        self._queries = self._all_queries()
        self._replies: list[Reply] = []
        self._lookup_error = ""

    def _own_files(self) -> OwnFiles:
        python_path = filter(None, self._stack.variables.get("PYTHONPATH", "").split(":"))
        folders = [Path(line.folder) for line in self._lines if line.folder]
        return own_files(self._command, folders, [Path(entry).resolve() for entry in python_path])

    def _all_queries(self) -> list[Query]:
        uses = [use for source in self._reading.sources for use in source.uses]
        queries = {use.query for use in uses} | {Query(one.name) for use in uses for one in use.conditions}
        return sorted(queries, key=lambda query: (_PATCHES_TORCH in query.name, query.name, repr(query.call)))

    @contextlib.contextmanager
    def looking_up(self, job: Job) -> Iterator[None]:
        """Starts the lookups, and waits for them at the end of the block."""
        if not (self._queries or self._modules):
            yield
            return
        request = Request(self._queries, list(self._modules), job.device.uses_torch_npu, job.timeout)
        with tempfile.TemporaryDirectory(prefix="npucompat-") as name:
            asked, replied, log = (Path(name, file) for file in ("request.json", "replies.json", "log"))
            asked.write_bytes(msgspec.json.encode(request))
            words = [self._stack.python, "-m", "npucompat.runner.lookups", asked, replied]
            job = replace(job, folder=name, shapes_only=False)
            with log.open("wb") as output, runner.start_aside(job, self._stack, words, output) as process:
                try:
                    yield
                    # Each task has its own limit, so this one only ends an import of torch that hangs.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_SECONDS_TO_IMPORT_TORCH + job.timeout * len(self._modules))
                finally:
                    process.kill()
            clean = Redactor(self._combination.env)
            if replied.exists():
                replies = msgspec.json.decode(replied.read_bytes(), type=list[Reply])
                self._replies = [
                    replace(one, detail=clean(one.detail)) if one.state is State.UNKNOWN else one for one in replies
                ]
            else:
                last_line = clean(log.read_text(errors="replace").strip().rpartition("\n")[2])
                self._lookup_error = f"{processes.ending(process.returncode)}. {processes.last_lines(last_line, 300)}"

    def _libraries(self, libraries: Libraries) -> Iterator[Library]:
        """The user's own are searched for again, since the command may have built them."""
        own = self._own_files().libraries
        yield from libraries.resolve([Candidate(file, shown(file), place=place) for file, place in own.items()])
        places = {line.name: line.place for line in self._lines}
        for one in self._others:
            files = [file for file in one.files if re.search(r"\.so(\.\d+)*$", file) and one.root / file not in own]
            yield from libraries.resolve(
                [Candidate(one.root / file, file, one.name, places.get(one.name, "")) for file in files]
            )

    def result(self) -> Inspection:
        libraries = Libraries(self._stack.import_path)
        extensions = list(self._libraries(libraries))
        imports = zip(self._modules.items(), self._replies[len(self._queries) :], strict=False)
        wanted = [line.name for line in self._lines if packages.applies(Requirement(line.text))]
        return Inspection(
            replaced_pins=self._combination.requirements.replaced,
            import_path=self._stack.import_path,
            packages={name: one.package for name, one in self._installed.items()},
            imports={module: Imported(line.name, line.place, reply) for (module, line), reply in imports},
            absent=[name for name in wanted if name not in self._installed and self._combination.current],
            sources=self._reading.sources,
            unread=self._reading.unread,
            replies=dict(zip(self._queries, self._replies, strict=False)),
            lookup_error=self._lookup_error,
            libraries=extensions,
            has_cxx11_abi=libraries.has_cxx11_abi() if extensions else None,
            unread_libraries=libraries.unread,
        )
