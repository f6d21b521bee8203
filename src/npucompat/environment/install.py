"""Python environments. Each is named by its fingerprint, so combinations that need the same packages share one."""

import contextlib
import csv
import fcntl
import hashlib
import importlib.metadata
import platform
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from filelock import FileLock
from packaging.version import Version

from npucompat.environment import indexes, releases
from npucompat.environment.cann import python_requirements
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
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


@contextlib.contextmanager
def in_use(folder: Path, alone: bool = False) -> Iterator[None]:
    """Any number of runs may use an environment; whoever removes it must be alone, or gets BlockingIOError."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.use").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield


class Environment:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.interpreter = str(Path(sys.executable).resolve()) if recipe.python == RUNNING_PYTHON else recipe.python
        fingerprint = hashlib.sha256(msgspec.json.encode((recipe, self.interpreter, platform.machine()))).hexdigest()
        name = f"torch{recipe.torch}" + (f"-npu{recipe.torch_npu}" if recipe.torch_npu else "")
        self.folder = cache_folder() / "envs" / f"{name}-{fingerprint[:10]}"
        self.python = self.folder / "bin" / "python"
        self.stamp = self.folder / "npucompat.json"

    def contents(self) -> list[str]:
        """The interpreter and every installed build."""
        builds = sorted(path.stem for path in self.folder.glob("lib/*/site-packages/*.dist-info"))
        interpreter = self.python.resolve()
        return [f"{interpreter} {interpreter.stat().st_size}", *builds] if interpreter.exists() else []

    def _has_wrong_build(self) -> bool:
        return self.recipe.build == "cpu" and any(self.folder.glob("lib/*/site-packages/torch/lib/libc10_cuda.so"))

    def is_ready(self) -> bool:
        is_whole = self.stamp.is_file() and self.stamp.read_bytes() == msgspec.json.encode(self.contents())
        return is_whole and not self._has_wrong_build()

    def ensure(self, announce: Callable[[], None]) -> None:
        with in_use(self.folder), FileLock(f"{self.folder}.lock"):
            if self.is_ready():
                return
            announce()
            shutil.rmtree(self.folder, ignore_errors=True)
            try:
                self._install()
            except BaseException:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise
            write_atomically(self.stamp, msgspec.json.encode(self.contents()))

    def borrow_bytecode(self) -> None:
        """Compiling torch takes longer than installing it. Environments that share a file share its bytecode."""
        if any(self.folder.glob("lib/*/site-packages/torch/__pycache__")):
            return
        for other in self.folder.parent.glob(f"torch{self.recipe.torch}-*/"):
            for compiled in other.glob("lib/*/site-packages/**/__pycache__/*.pyc") if other != self.folder else ():
                source = compiled.parent.with_name(compiled.name.partition(".")[0] + ".py")
                own = self.folder / compiled.relative_to(other)
                with contextlib.suppress(OSError):
                    if source.samefile(self.folder / source.relative_to(other)):
                        own.parent.mkdir(exist_ok=True)
                        own.hardlink_to(compiled)

    def discard_if_damaged(self) -> bool:
        damaged = {
            record.parent.name.partition("-")[0]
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
            # The files are hard links into uv's cache, which is therefore damaged too.
            indexes.run_uv("cache", "clean", *sorted(damaged))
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

    def _install(self) -> None:
        recipe = self.recipe
        code, output = indexes.run_uv("venv", "--quiet", "--no-project", "--python", self.interpreter, self.folder)
        if code:
            raise SetupError(f"Python {recipe.python} cannot be had: {_summary(output)} Install it, or set `python`.")
        others = [*([f"torch_npu=={recipe.torch_npu}"] if recipe.torch_npu else []), *recipe.packages]
        for torch, options in self._torch_choices():
            # torch_npu's wheels pin one build of torch; the override lets in the one that was asked for.
            override = self.folder / "override.txt"
            override.write_text(torch)
            code, output = indexes.run_uv(
                "pip",
                "install",
                "--quiet",
                "--python",
                self.python,
                "--overrides",
                override.as_uri(),
                *options,
                torch,
                *others,
            )
            if self._has_wrong_build():
                raise SetupError(self._needs_cpu_build())
            if not code:
                return
            if _UNRESOLVABLE not in output and not options:
                break
        raise SetupError(self._explain(output))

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
    return textwrap.shorten(re.sub("[×│├╰─▶]", "", output), 700, break_on_hyphens=False)


def installed_builds() -> list[str]:
    """`contents` for the environment that is running."""
    builds = {f"{build.name}-{build.version}" for build in importlib.metadata.distributions()}
    return [sys.version, *sorted(builds)]
