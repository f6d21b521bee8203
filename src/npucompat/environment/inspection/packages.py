"""Reads the installed packages of a side: their versions, their modules, and those of their files that use torch."""

import contextlib
import csv
import importlib.metadata
import os
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from npucompat.environment.python import unpinned
from npucompat.model.inspection import Package
from npucompat.model.requirements import OF_THE_COMBINATION

# A package is made for the NPU if this share of its files names it. Of any other, only those files are read.
_SHARE_OF_FILES = 0.05
_SIGNS_OF_NPU = (b"torch_npu", b"torch.npu", b"ops.npu")
# Some wheels ship these by mistake.
_NO_LIBRARIES = ("test", "tests", "docs", "examples", "benchmarks", "scripts", "tools")


class Installed(NamedTuple):
    name: str
    package: Package
    root: Path
    # These are relative to the root.
    files: list[str]


def comes_with_torch(name: str) -> bool:
    return name in ("triton", *OF_THE_COMBINATION) or name.startswith(("nvidia-", "cuda-"))


def _needs(requirements: list[str]) -> dict[str, str]:
    needs = {}
    for text in requirements:
        with contextlib.suppress(InvalidRequirement):
            if "extra" not in text.partition(";")[2] and applies(parsed := Requirement(text)):
                needs[str(canonicalize_name(parsed.name))] = str(parsed.specifier)
    return needs


def applies(requirement: Requirement) -> bool:
    return not requirement.marker or requirement.marker.evaluate()


def installed_in(import_path: list[str]) -> dict[str, Installed]:
    editable = unpinned.editable_files(import_path)
    found: dict[str, Installed] = {}
    for one in importlib.metadata.distributions(path=import_path):
        metadata = one.metadata
        name = str(canonicalize_name(metadata["Name"] or ""))
        if not name or name in found or name == "npucompat":
            continue
        record = "" if comes_with_torch(name) else one.read_text("RECORD") or ""
        root, files = Path(str(one.locate_file(""))), [row[0] for row in csv.reader(record.splitlines()) if row]
        if name in editable:
            root, paths = editable[name]
            files = [os.path.relpath(path, root) for path in paths]
        package = Package(metadata["Version"] or "", _needs(metadata.get_all("Requires-Dist") or []))
        found[name] = Installed(name, package, root, files)
    return found


def modules_of(installed: Installed, is_own: bool) -> list[str]:
    """Returns what a user of the package imports. A single file of the user's own may be a script."""
    parts = [Path(file).parts for file in installed.files if file.endswith((".py", ".so"))]
    packages = {".".join(one[:-1]) for one in parts if one[-1] == "__init__.py" and one[1:]}
    depth = min((name.count(".") for name in packages), default=0)
    packages = {name for name in packages if name.count(".") == depth}
    single = set() if is_own else {one[0].partition(".")[0] for one in parts if not one[1:]}
    if namesakes := [name for name in packages | single if canonicalize_name(name) == installed.name]:
        return namesakes
    public = (name for name in packages or single if all(map(str.isidentifier, name.split("."))))
    return sorted(name for name in public if not name.startswith("_") and name not in _NO_LIBRARIES)


def files_for_npu(installed: Installed) -> list[Path]:
    files = [installed.root / file for file in installed.files if file.endswith(".py")]
    with_torch, with_npu = [], []
    for file in files:
        with contextlib.suppress(OSError):
            if b"torch" in (content := file.read_bytes()):
                with_torch.append(file)
                if any(sign in content for sign in _SIGNS_OF_NPU):
                    with_npu.append(file)
    is_for_npu = "torch-npu" in installed.package.needs or len(with_npu) > _SHARE_OF_FILES * len(files)
    return with_torch if is_for_npu else with_npu
