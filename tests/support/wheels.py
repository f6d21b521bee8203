"""Small wheels and repositories for the real uv to install."""

import sysconfig
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from npucompat.model.job import REQUIREMENTS
from support.commands import run


def wheel(folder, name, version="1", files=None, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = (files or {}) | {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},,{len(content)}\n" for path, content in files.items()) + f"{stem}.dist-info/RECORD,,\n"
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for inside, content in (files | {f"{stem}.dist-info/RECORD": record}).items():
            archive.writestr(inside, content)
    return path


def commit_all(folder):
    """Makes the folder a git repository if it is none, and returns the id of a new commit of all its files."""
    for words in ("init -b main", "add .", "commit -m change"):
        run(["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words.split()], folder)
    return run(["git", "rev-parse", "HEAD"], folder).stdout.strip()


def add_requirements(folder):
    """Adds stand-ins for the suite's requirements. They lead to the packages that run these tests, except pip."""
    (real := folder / "real").mkdir(parents=True)
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith("pip"):
            (real / package.name).symlink_to(package)
    for name in (*REQUIREMENTS, "protobuf"):
        # A dry run of an older release asks for a setuptools before 82.
        wheel(folder, Requirement(name).name, "81" if name == "setuptools" else "99")
    wheel(folder, "msgspec", "99", {"real.pth": str(real)})


def install_only_from(folder, tmp_path, monkeypatch):
    """Makes npucompat install from this folder alone, into an empty cache with uv caches of its own."""
    monkeypatch.delenv("UV_CACHE_DIR")
    variables = {"NPUCOMPAT_CACHE": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path / "home", "PIP_FIND_LINKS": folder}
    for name, value in (variables | {"PIP_NO_INDEX": 1, "NPUCOMPAT_CPU_INDEX": "off"}).items():
        monkeypatch.setenv(name, str(value))
