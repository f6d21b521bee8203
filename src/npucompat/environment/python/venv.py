"""Installs Python environments. Each is named by a digest, so combinations that need the same packages share one."""

import contextlib
import csv
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from npucompat.environment.disk import storage
from npucompat.environment.disk.budget import NoSpaceError
from npucompat.environment.indexes import settings
from npucompat.environment.python import recipe, unpinned
from npucompat.environment.python.recipe import Recipe, TorchSource
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import digest_of, files_below, files_digest
from npucompat.matrix.pythons import RUNNING_PYTHON

# This process has installed the unpinned packages of these environments, or has repaired them.
_refreshed: set[Path] = set()
_repaired: set[Path] = set()
_SECONDS_TO_RESOLVE = 60


class Manifest(msgspec.Struct, frozen=True):
    """Describes an environment as it was installed. The manifest stays when the environment is freed."""

    contents: list[str]
    # These are the digests of the files of torch and of torch_npu.
    digests: dict[str, str]
    # With unpinned packages, only a new install tells what the environment is today.
    is_pinned: bool


def _read_manifest(file: Path) -> Manifest | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Manifest)
    return None


def package_digests(import_path: list[str]) -> dict[str, str]:
    digests = {}
    for name in ("torch", "torch_npu"):
        if folder := next(filter(Path.is_dir, (Path(entry, name) for entry in import_path)), None):
            digests[name] = files_digest(files_below(folder))
    return digests


def _described(interpreter: Path) -> str:
    return f"{interpreter} {interpreter.stat().st_size}" if interpreter.exists() else ""


class Environment:
    def __init__(self, wanted: Recipe) -> None:
        self.recipe = wanted
        self.interpreter = str(Path(sys.executable).resolve()) if wanted.python == RUNNING_PYTHON else wanted.python
        name = f"torch{wanted.torch}" + (f"-npu{wanted.torch_npu}" if wanted.torch_npu else "")
        self.folder = (
            cache_folder() / "envs" / f"{name}-{digest_of((wanted, self.interpreter, platform.machine())):.10}"
        )
        self.python = self.folder / "bin" / "python"
        self.manifest = self.folder / storage.MANIFEST

    def import_path(self) -> list[str]:
        return list(map(str, self.folder.glob("lib/*/site-packages")))

    def contents(self) -> list[str]:
        """Lists the interpreter and every installed build."""
        builds = sorted(path.stem for path in self.folder.glob("lib/*/site-packages/*.dist-info"))
        return [_described(self.python.resolve()), *builds]

    def _whole_manifest(self) -> Manifest | None:
        manifest = _read_manifest(self.manifest)
        return manifest if manifest and manifest.contents == self.contents() else None

    def is_ready(self) -> bool:
        manifest = self._whole_manifest()
        return manifest is not None and (manifest.is_pinned or self.folder in _refreshed)

    def freed_manifest(self) -> Manifest | None:
        """Tells what the environment was when npucompat freed it, if a new install would give the same."""
        manifest = _read_manifest(storage.freed_manifest(self.folder))
        if not manifest or not manifest.is_pinned:
            return None
        interpreter = manifest.contents[0]
        return manifest if _described(Path(interpreter.rpartition(" ")[0])) == interpreter else None

    def install(self) -> None:
        """Brings a whole environment up to date, and builds any other anew."""
        is_whole = self._whole_manifest() is not None
        self.manifest.unlink(missing_ok=True)
        if not is_whole:
            storage.remove(self.folder)
        try:
            self._install_from_first_source()
            manifest = Manifest(self.contents(), package_digests(self.import_path()), not self._unpinned())
            storage.freed_manifest(self.folder).unlink(missing_ok=True)
            write_atomically(self.manifest, msgspec.json.encode(manifest))
            _refreshed.add(self.folder)
        except BaseException:
            storage.remove(self.folder)
            raise

    def _install_from_first_source(self) -> None:
        outputs, wrong_build = [], ""
        for source in recipe.torch_sources(self.recipe):
            if not self.python.exists():
                self._create()
            known = self._unpinned()
            code, output = self._install_packages(source)
            # Those that another package brought along came from uv's cache, which does not notice a changed source.
            if not code and self._unpinned() - known:
                code, output = self._install_packages(source)
            if code:
                outputs.append(output)
                if recipe.UNRESOLVABLE not in output and not source.pages:
                    break
            elif wrong_build := recipe.wrong_build(self.recipe, self.folder):
                storage.remove(self.folder)
            else:
                return
        raise SetupError(wrong_build) if wrong_build else recipe.failure(self.recipe, outputs)

    def _create(self) -> None:
        code, output = settings.run_uv("venv", "--quiet", "--no-project", "--python", self.interpreter, self.folder)
        if code:
            cause = recipe.summary(output)
            raise SetupError(f"Python {self.recipe.python} cannot be had: {cause} Install it, or set `python`.")

    def _unpinned(self) -> set[str]:
        return unpinned.names(self.recipe.named_packages, self.import_path())

    def _cache_variables(self) -> dict[str, str]:
        own = storage.uv_cache(self.recipe.torch)
        if settings.uv_has_cache_setting() or (settings.uv_switch("offline") and not own.exists()):
            return {}
        # Clones could not be told from copies when counting, and symbolic links would break.
        return {"UV_CACHE_DIR": str(own), "UV_LINK_MODE": "hardlink"}

    def _pip_install(
        self, source: TorchSource, words: Sequence[object], variables: dict[str, str], timeout: float | None = None
    ) -> tuple[int, str]:
        variables = source.variables(self.recipe) | self._cache_variables() | variables
        with tempfile.TemporaryDirectory(prefix="npucompat-") as folder:
            words = [*words, "--no-editable", *recipe.uv_arguments(self.recipe, source, Path(folder))]
            code, output = settings.run_uv("pip", "install", *words, variables=variables, timeout=timeout)
        return code, recipe.without_logins(self.recipe, output)

    def resolve(self, only_wheels: Sequence[str]) -> tuple[dict[str, str], str]:
        """Returns the versions that an install would choose, and uv's output. Nothing is installed."""
        outputs = []
        with tempfile.TemporaryDirectory(prefix="npucompat-") as empty:
            words = ["--dry-run", "--python", self.interpreter, "--target", empty]
            words += [f"--only-binary={name}" for name in only_wheels]
            for source in recipe.torch_sources(self.recipe):
                code, output = self._pip_install(source, words, {}, _SECONDS_TO_RESOLVE)
                if not code:
                    return dict(re.findall(r"^ \+ (\S+)==(\S+)", output, re.MULTILINE)), output
                outputs.append(output)
        return {}, next((output for output in reversed(outputs) if not recipe.lacks_torch(output)), outputs[-1])

    def _install_packages(self, source: TorchSource) -> tuple[int, str]:
        command: list[object] = ["--quiet", "--python", self.python, "--exact"]
        variables: dict[str, str] = {}
        with contextlib.ExitStack() as cleanup:
            if names := sorted(self._unpinned()):
                command += [f"--{option}-package={name}" for name in names for option in ("reinstall", "upgrade")]
                variables |= cleanup.enter_context(unpinned.clean_builds(self.import_path()))
            code, output = self._pip_install(source, command, variables)
        if code and recipe.says_disk_is_full(output):
            raise NoSpaceError
        return code, output

    def share_bytecode(self) -> None:
        """Links a sibling's bytecode, which saves compiling torch again. Python ignores what fits no source here."""
        compiled = "lib/*/site-packages/torch/__pycache__"
        if any(self.folder.glob(compiled)):
            return
        sibling = next((one for one in storage.environments(self.recipe.torch) if any(one.glob(compiled))), None)
        if sibling:
            for folder in sibling.glob("lib/**/__pycache__"):
                with contextlib.suppress(OSError):
                    (own := self.folder / folder.relative_to(sibling)).mkdir()
                    for file in folder.iterdir():
                        (own / file.name).hardlink_to(file)

    def _damaged_files(self) -> dict[Path, str]:
        """Maps each file that is missing or has the wrong size to its package."""
        damaged = {}
        for record in self.folder.glob("lib/*/site-packages/*.dist-info/RECORD"):
            for row in csv.reader(record.read_text("utf-8", "replace").splitlines()):
                # Some wheels of torch_npu were published with another METADATA than their RECORD describes.
                if len(row) == 3 and row[2] and not row[0].endswith(".dist-info/METADATA"):
                    file = record.parent.parent / row[0]
                    if not file.is_file() or str(file.stat().st_size) != row[2]:
                        damaged[file] = record.parent.name.partition("-")[0]
        return damaged

    def remove_if_damaged(self) -> bool:
        """Removes a damaged environment, so that it is installed again. A command does this only once for each."""
        if self.folder in _repaired or not (damaged := self._damaged_files()):
            return False
        _repaired.add(self.folder)
        with storage.changing():
            # The files are hard links, so uv's cache is damaged too. uv keeps a file while any environment has it.
            for sibling in set(storage.environments(self.recipe.torch)) - {self.folder}:
                for file in damaged:
                    with contextlib.suppress(OSError):
                        if file.samefile(twin := sibling / file.relative_to(self.folder)):
                            twin.unlink()
            storage.remove(self.folder)
            settings.run_uv("cache", "clean", *set(damaged.values()), variables=self._cache_variables())
        return True
