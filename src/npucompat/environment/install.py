"""Python environments. Each is named by its fingerprint, so combinations that need the same packages share one."""

import contextlib
import csv
import hashlib
import importlib.metadata
import platform
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import msgspec
from filelock import FileLock
from packaging.version import Version

from npucompat.environment import indexes, releases, storage, wheels
from npucompat.environment.cann import python_requirements
from npucompat.environment.room import NoRoomError, Room
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import files_below, files_digest
from npucompat.matrix.model import Combination
from npucompat.matrix.pythons import RUNNING_PYTHON
from npucompat.model.job import REQUIREMENTS, DeviceName

_UNRESOLVABLE = "No solution found"
# From this torch on, the default wheel is a CUDA build on aarch64 as well.
_CUDA_ON_ARM_TOO = Version("2.11")


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    python: str
    torch: str
    torch_npu: str
    packages: tuple[str, ...]
    # "cpu" and "default" are demands; "any" prefers the CPU build.
    build: str
    cpu_index: str


def _for_old_torch(torch: str) -> tuple[str, ...]:
    """Before 2.3, torch was built against numpy 1, and imports a part of setuptools that has since gone."""
    return ("numpy<2", "setuptools<70") if Version(torch) < Version("2.3") else ()


def recipe_for(combination: Combination, device: DeviceName, cpu_index: str) -> Recipe:
    asked = combination.asked
    for_cann = python_requirements(asked.cann) if device == "npu" else ()
    return Recipe(
        python=asked.python,
        torch=asked.torch,
        torch_npu=asked.torch_npu if device in ("npu", "dry") else "",
        packages=(*REQUIREMENTS, *for_cann, *_for_old_torch(asked.torch), *combination.packages),
        build={"npu": "cpu", "cuda": "default"}.get(device, "any"),
        cpu_index=cpu_index,
    )


class Build(msgspec.Struct, frozen=True):
    """What results depend on in an environment."""

    contents: list[str]
    # Of the files of torch and of torch_npu.
    digests: dict[str, str]


def package_digest(name: str, import_path: list[str]) -> str | None:
    folder = next(filter(Path.is_dir, (Path(entry, name) for entry in import_path)), None)
    return files_digest(files_below(folder)) if folder else None


def _described(interpreter: Path) -> str:
    return f"{interpreter} {interpreter.stat().st_size}"


class Environment:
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

    def _has_wrong_build(self) -> bool:
        return self.recipe.build == "cpu" and any(self.folder.glob("lib/*/site-packages/torch/lib/libc10_cuda.so"))

    def is_ready(self) -> bool:
        is_whole = self.stamp.is_file() and self.stamp.read_bytes() == msgspec.json.encode(self.contents())
        return is_whole and not self._has_wrong_build()

    def ensure(self, announce: Callable[[], None], room: Room | None = None) -> None:
        with storage.in_use(self.folder), FileLock(f"{self.folder}.lock"):
            if self.is_ready():
                return
            announce()
            self.stamp.unlink(missing_ok=True)
            storage.remove(self.folder)
            try:
                self._install(room or Room())
                self.note_build()
                storage.freed_build(self.folder).unlink(missing_ok=True)
                write_atomically(self.stamp, msgspec.json.encode(self.contents()))
            except BaseException as error:
                storage.remove(self.folder)
                if isinstance(error, NoRoomError):
                    with storage.freeing():
                        wheels.remove_unused()
                raise

    def note_build(self) -> None:
        """Once, while it is new: a later edit would not come back with a new install."""
        if not (self.folder / storage.BUILD).exists():
            import_path = list(map(str, self.folder.glob("lib/*/site-packages")))
            digests = {name: package_digest(name, import_path) or files_digest(()) for name in ("torch", "torch_npu")}
            write_atomically(self.folder / storage.BUILD, msgspec.json.encode(Build(self.contents(), digests)))

    def as_freed(self) -> Build | None:
        """What it was when npucompat freed it, unless its interpreter has changed since."""
        with contextlib.suppress(OSError, msgspec.DecodeError, IndexError):
            build = msgspec.json.decode(storage.freed_build(self.folder).read_bytes(), type=Build)
            if _described(Path(build.contents[0].rpartition(" ")[0])) == build.contents[0]:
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

    def _torch_choices(self) -> list[tuple[str, list[str]]]:
        """Requirements for torch, each with its installer options, from the most to the least wanted."""
        recipe = self.recipe
        plain: tuple[str, list[str]] = (
            f"torch==={recipe.torch}" if recipe.build == "default" else f"torch=={recipe.torch}",
            [],
        )
        if recipe.build == "default":
            return [plain]
        choices: list[tuple[str, list[str]]] = [(f"torch=={recipe.torch}+cpu", [])]
        if recipe.cpu_index and not indexes.offline() and (page := indexes.torch_page(recipe.cpu_index)):
            choices.append((choices[0][0], ["--find-links", page]))
        plain_is_for_cpu = platform.machine() != "x86_64" and Version(recipe.torch) < _CUDA_ON_ARM_TOO
        return [*choices, plain] if recipe.build == "any" or plain_is_for_cpu else choices

    def _install(self, room: Room) -> None:
        recipe = self.recipe
        room.make_if_full()
        code, output = indexes.run_uv("venv", "--quiet", "--no-project", "--python", self.interpreter, self.folder)
        if code:
            raise SetupError(f"Python {recipe.python} cannot be had: {_summary(output)} Install it, or set `python`.")
        for own_cache in wheels.choices():
            with wheels.installing():
                code, output = self._install_packages(own_cache, room)
            if not code:
                room.after_install()
                return
        raise SetupError(self._explain(output))

    def _install_packages(self, own_cache: bool, room: Room) -> tuple[int, str]:
        recipe = self.recipe
        others = [*([f"torch_npu=={recipe.torch_npu}"] if recipe.torch_npu else []), *recipe.packages]
        for torch, options in self._torch_choices():
            # torch_npu's wheels pin one build of torch; the override lets in the one that was asked for.
            override = self.folder / "override.txt"
            override.write_text(torch)
            command = ["pip", "install", "--python", self.python, "--overrides", override.as_uri(), *options]
            command += [*wheels.options(own_cache), torch, *others]
            code, output = indexes.run_uv(*command, "--dry-run", watch=room.watch) if own_cache else (0, "")
            if not code:
                wheels.claim(self.folder, output if own_cache else None)
                room.make()
                code, output = indexes.run_uv(*command, "--quiet", watch=room.watch)
            if self._has_wrong_build():
                raise SetupError(self._needs_cpu_build())
            if not code or (_UNRESOLVABLE not in output and not options):
                break
        return code, output

    def _needs_cpu_build(self) -> str:
        return (
            f"An NPU needs the CPU build of torch, and torch {self.recipe.torch}+cpu was not found. Set cpu_index "
            "under [install] to a mirror of PyTorch's CPU index, or put the wheel in a find-links folder."
        )

    def _explain(self, output: str) -> str:
        recipe = self.recipe
        if _UNRESOLVABLE in output:
            for package, version in (("torch_npu", recipe.torch_npu), ("torch", recipe.torch)):
                near = releases.nearest(package, version, recipe.python) if version else [version]
                if version not in near:
                    hint = (
                        f"The nearest versions that do: {', '.join(near)}." if near else "No other version has, either."
                    )
                    return (
                        f"{package} {version} does not exist for Python {recipe.python} on {platform.machine()}. {hint}"
                    )
            if recipe.build == "cpu" and "+cpu" in output:
                return self._needs_cpu_build()
        return f"The install failed: {_summary(output)}"


def _summary(output: str) -> str:
    return textwrap.shorten(re.sub("^Using Python .*|[×│├╰─▶]", "", output), 700, break_on_hyphens=False)


def installed_builds() -> list[str]:
    """`contents` for the environment that is running."""
    builds = {f"{build.name}-{build.version}" for build in importlib.metadata.distributions()}
    return [sys.version, *sorted(builds)]
