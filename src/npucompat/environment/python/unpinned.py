"""Finds the packages that can change under one requirement: folders, wheel files, git branches and URLs."""

import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from npucompat.hashing import files_digest

# A whole commit id or a hash fixes what a URL gives.
_PINNED = re.compile(r"^git\+.*@[0-9a-f]{40}(#|$)|^https?:.*[#&]sha256=")


def _from_urls(import_path: list[str]) -> Iterator[tuple[importlib.metadata.Distribution, Path | None, bool]]:
    """Yields each installed package that no index gave, its source folder if it has one, and whether it is editable."""
    for package in importlib.metadata.distributions(path=import_path):
        if text := package.read_text("direct_url.json"):
            origin = json.loads(text)
            folder = Path(urllib.request.url2pathname(urllib.parse.urlsplit(origin["url"]).path))
            yield package, folder if "dir_info" in origin else None, origin.get("dir_info", {}).get("editable", False)


def names(requirements: Iterable[str], import_path: list[str]) -> set[str]:
    """Returns the unpinned ones among the requirements, and among the installed packages that these brought along."""
    urls = {canonicalize_name(one.name): one.url for one in map(Requirement, requirements) if one.url}
    installed = {canonicalize_name(package.name) for package, _, _ in _from_urls(import_path)}
    return {name for name in {*urls, *installed} if not _PINNED.search(urls.get(name, ""))}


def _code_below(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (f"{parent}/{name}" for name in sorted(files) if name.endswith((".py", ".so")))


def editable_files(import_path: list[str]) -> dict[str, tuple[Path, list[str]]]:
    """Returns the folder and the code of each editable package, whose RECORD does not list them."""
    editable = ((package, folder) for package, folder, is_editable in _from_urls(import_path) if is_editable)
    return {canonicalize_name(one.name): (folder, list(_code_below(folder))) for one, folder in editable if folder}


def digests(import_path: list[str]) -> list[str]:
    """Describes each such package by its files, because its version does not tell whether it has changed."""
    found = []
    for package, folder, is_editable in _from_urls(import_path):
        # Their files are accounted for elsewhere.
        if canonicalize_name(package.name) in ("npucompat", "torch", "torch-npu"):
            continue
        own = (file for file in package.files or () if file.suffix != ".pyc" and ".dist-info/" not in str(file))
        files = sorted(str(file.locate()) for file in own)
        if folder and is_editable:
            files += _code_below(folder)
        found.append(f"{package.name} {files_digest(files)}")
    return sorted(found)


@contextlib.contextmanager
def clean_builds(import_path: list[str]) -> Iterator[dict[str, str]]:
    """Yields variables that give setuptools a new build folder. Its usual one keeps files that the user has deleted."""
    with tempfile.NamedTemporaryFile("w", prefix="npucompat-") as settings:
        build = f"build/{Path(settings.name).name}"
        print(f"[build]\nbuild_base = {build}", file=settings, flush=True)
        yield {"DIST_EXTRA_CONFIG": settings.name}
    for _, folder, _ in _from_urls(import_path):
        if folder:
            shutil.rmtree(folder / build, ignore_errors=True)
