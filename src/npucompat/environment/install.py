"""Python environments. Each is named by its fingerprint, so combinations that need the same packages share one."""

import contextlib
import csv
import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import msgspec
from filelock import FileLock

from npucompat.environment import indexes, requirements, storage, unpinned, wheels
from npucompat.environment.requirements import Recipe
from npucompat.environment.room import NoRoomError, Room
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import files_below, files_digest
from npucompat.matrix.pythons import RUNNING_PYTHON


class Build(msgspec.Struct, frozen=True):
    """What results depend on in an environment."""

    contents: list[str]
    # Of the files of torch and of torch_npu.
    digests: dict[str, str]
    # If it has unpinned packages, only a new install tells what they are today.
    is_pinned: bool = True


def package_digest(name: str, import_path: list[str]) -> str | None:
    folder = next(filter(Path.is_dir, (Path(entry, name) for entry in import_path)), None)
    return files_digest(files_below(folder)) if folder else None


def _described(interpreter: Path) -> str:
    return f"{interpreter} {interpreter.stat().st_size}"


class Environment:
    # This process has installed their unpinned packages.
    _refreshed: ClassVar[set[Path]] = set()

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.interpreter = str(Path(sys.executable).resolve()) if recipe.python == RUNNING_PYTHON else recipe.python
        fingerprint = hashlib.sha256(msgspec.json.encode((recipe, self.interpreter, platform.machine()))).hexdigest()
        name = f"torch{recipe.torch}" + (f"-npu{recipe.torch_npu}" if recipe.torch_npu else "")
        self.folder = cache_folder() / "envs" / f"{name}-{fingerprint[:10]}"
        self.python = self.folder / "bin" / "python"
        self.stamp = self.folder / storage.STAMP

    def contents(self) -> list[str]:
        """The interpreter and every installed build."""
        builds = sorted(path.stem for path in self.folder.glob("lib/*/site-packages/*.dist-info"))
        interpreter = self.python.resolve()
        return [_described(interpreter), *builds] if interpreter.exists() else []

    def import_path(self) -> list[str]:
        return list(map(str, self.folder.glob("lib/*/site-packages")))

    def _unpinned(self) -> set[str]:
        return unpinned.names(self.recipe.packages, self.import_path())

    def _is_whole(self) -> bool:
        if not self.stamp.is_file() or self.stamp.read_bytes() != msgspec.json.encode(self.contents()):
            return False
        return not requirements.wrong_build(self.recipe, self.folder)

    def is_ready(self) -> bool:
        return self._is_whole() and (self.folder in self._refreshed or not self._unpinned())

    def ensure(self, announce: Callable[[], None], room: Room | None = None) -> None:
        with storage.in_use(self.folder), FileLock(f"{self.folder}.lock"):
            if self.is_ready():
                return
            announce()
            is_whole = self._is_whole()
            self.stamp.unlink(missing_ok=True)
            if not is_whole:
                storage.remove(self.folder)
            try:
                self._install(room or Room())
                self.note_build()
                storage.freed_build(self.folder).unlink(missing_ok=True)
                write_atomically(self.stamp, msgspec.json.encode(self.contents()))
                self._refreshed.add(self.folder)
            except BaseException as error:
                storage.remove(self.folder)
                if isinstance(error, NoRoomError):
                    with storage.freeing():
                        wheels.remove_unused()
                raise

    def note_build(self) -> None:
        """Once, while it is new: a later edit would not come back with a new install."""
        if not (self.folder / storage.BUILD).exists():
            path = self.import_path()
            digests = {name: package_digest(name, path) or files_digest(()) for name in ("torch", "torch_npu")}
            build = Build(self.contents(), digests, is_pinned=not self._unpinned())
            write_atomically(self.folder / storage.BUILD, msgspec.json.encode(build))

    def as_freed(self) -> Build | None:
        """What it was when npucompat freed it, unless its interpreter or its packages may have changed since."""
        if self._unpinned():
            return None
        with contextlib.suppress(OSError, msgspec.DecodeError, IndexError):
            build = msgspec.json.decode(storage.freed_build(self.folder).read_bytes(), type=Build)
            if build.is_pinned and _described(Path(build.contents[0].rpartition(" ")[0])) == build.contents[0]:
                return build
        return None

    def discard_if_damaged(self) -> bool:
        damaged = {
            record.parent.parent / name: record.parent.name.partition("-")[0]
            for record in self.folder.glob("lib/*/site-packages/*.dist-info/RECORD")
            for name, _, size in (
                row for row in csv.reader(record.read_text("utf-8", "replace").splitlines()) if len(row) == 3
            )
            # Some wheels of torch_npu were published with another METADATA than their RECORD describes.
            if not name.endswith(".dist-info/METADATA")
            if size and not ((file := record.parent.parent / name).is_file() and str(file.stat().st_size) == size)
        }
        if damaged:
            self.stamp.unlink(missing_ok=True)
            wheels.forget(set(damaged.values()), damaged, self.folder)
        return bool(damaged)

    def _create(self) -> None:
        if self.python.exists():
            return
        code, output = indexes.run_uv("venv", "--quiet", "--no-project", "--python", self.interpreter, self.folder)
        if code:
            cause = requirements.summary(output)
            raise SetupError(f"Python {self.recipe.python} cannot be had: {cause} Install it, or set `python`.")

    def _install(self, room: Room) -> None:
        room.make_if_full()
        for own_cache in wheels.choices():
            with wheels.installing():
                cause = self._install_packages(own_cache, room)
            if not cause:
                room.after_install()
                return
        raise SetupError(cause)

    def _install_packages(self, own_cache: bool, room: Room) -> str:
        """Returns why it failed."""
        outputs, wrong_build = [], ""
        for source in requirements.torch_sources(self.recipe):
            self._create()
            command = ["pip", "install", "--python", self.python, "--exact", "--no-editable"]
            command += wheels.options(own_cache)
            command += requirements.uv_arguments(self.recipe, source, self.folder / "requirements.py")
            variables, code, output = source.variables(), 0, ""
            if own_cache:
                code, output = indexes.run_uv(*command, "--dry-run", watch=room.watch, variables=variables)
            if not code:
                wheels.claim(self.folder, output if own_cache else None)
                room.make()
                known = self._unpinned()
                code, output = self._run_install(command, variables, room)
                # Those that another package brought along came from uv's cache, which does not notice a changed source.
                if not code and self._unpinned() - known:
                    code, output = self._run_install(command, variables, room)
            if code:
                outputs.append(output)
                if requirements.UNRESOLVABLE not in output and not source.pages:
                    break
            elif wrong_build := requirements.wrong_build(self.recipe, self.folder):
                storage.remove(self.folder)
            else:
                return ""
        return wrong_build or requirements.explain(self.recipe, outputs)

    def _run_install(self, command: list[object], variables: dict[str, str], room: Room) -> tuple[int, str]:
        if not (names := self._unpinned()):
            return indexes.run_uv(*command, "--quiet", watch=room.watch, variables=variables)
        again = [f"--{option}-package={name}" for name in sorted(names) for option in ("reinstall", "upgrade")]
        with unpinned.clean_builds(self.import_path()) as clean:
            return indexes.run_uv(*command, *again, "--quiet", watch=room.watch, variables=variables | clean)


def installed_builds() -> list[str]:
    """`contents` for the environment that is running."""
    builds = {f"{build.name}-{build.version}" for build in importlib.metadata.distributions()}
    return [sys.version, *sorted(builds)]
