"""Finds installed CANN versions, and activates one of them alone."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from npucompat import processes
from npucompat.errors import SetupError
from npucompat.matrix.versions import cann_order, cann_version

_RELEASE_FILES = ("*-linux/ascend_toolkit_install.info", "*-linux/ascend_all_cann_install.info")
# A file with this ending lies beside a prefix until its install has ended.
UNFINISHED = ".unfinished"
_NNAL_SCRIPT = "atb/set_env.sh"
_SET_BY_CANN = (
    "ASCEND_HOME_PATH",
    "ASCEND_TOOLKIT_HOME",
    "ASCEND_AICPU_PATH",
    "ASCEND_OPP_PATH",
    "TOOLCHAIN_HOME",
    "ATB_HOME_PATH",
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "CMAKE_PREFIX_PATH", "ASCEND_CUSTOM_OPP_PATH")
# CANN's operator compiler imports these from the caller's environment.
_PACKAGES = (
    "absl-py", "attrs", "cffi", "cloudpickle", "cython", "decorator", "ml-dtypes", "pathlib2", "psutil", "pyyaml",
    "requests", "scipy", "sympy", "tornado",
)  # fmt: skip


def python_requirements(version: str) -> tuple[str, ...]:
    before_nine = cann_order(version) < (9,)
    return (*_PACKAGES, *(("numpy<2", "protobuf<3.21") if before_nine else ("protobuf",)))


def operator_package(version: str, family: str) -> str:
    """Returns the name of the package that has the kernels for a family of chips."""
    if cann_order(version) >= cann_order("8.5.0"):
        return f"Ascend-cann-{family}-ops"
    return "Atlas-A3-cann-kernels" if family == "A3" else f"Ascend-cann-kernels-{family}"


def info_value(file: Path, key: str) -> str:
    """Reads a file of key=value lines. The whole key must match: `innerversion` is not `version`."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if os.access(file, os.R_OK) else []
    pairs = (line.partition("=") for line in lines)
    return next((value.strip().strip('"') for name, _, value in pairs if name.strip().lower() == key.lower()), "")


class Cann(NamedTuple):
    version: str
    home: Path

    @property
    def prefix(self) -> Path:
        return self.home.parent.parent if self.home.parent.name == "ascend-toolkit" else self.home.parent

    @property
    def script(self) -> Path:
        """Returns the set_env.sh that pins this version. The documented one follows a pointer to the current one."""
        own = self.home / "set_env.sh"
        return own if own.is_file() else next(self.home.glob("*-linux/script/set_env.sh"), own)

    @property
    def kernel_libraries(self) -> list[Path]:
        found = (path for name in ("libopapi*.so", "libaclnn_*.so") for path in self.home.glob(f"lib64/{name}"))
        return sorted({path.resolve() for path in found if path.exists()})

    @property
    def nnal(self) -> Path | None:
        """Returns the folder of this CANN's ATB. `latest` may belong to another CANN, and then lacks symbols."""
        names = [self.version, *(["latest"] if installed_under(self.prefix) == [self] else [])]
        folders = (self.prefix / "nnal" / "atb" / name for name in names)
        return next((folder.resolve() for folder in folders if (folder / _NNAL_SCRIPT).is_file()), None)

    def _of_operators(self, key: str) -> str:
        return next((info_value(file, key) for file in self.home.glob("*-linux/ascend_ops_install.info")), "")

    @property
    def operators_family(self) -> str:
        """Names the chips of the operator package, in lower case. Before CANN 8.5 the name is empty."""
        named = re.fullmatch(r"ascend-cann-(\w+)-ops", self._of_operators("package_name").lower())
        return named[1] if named else ""

    def components(self) -> dict[str, str]:
        found = {
            "toolkit": self.version,
            "ops": self._of_operators("version")
            or info_value(self.home / "opp_kernel" / "version.info", "version_dir"),
            "nnal": self.nnal.name if self.nnal else "",
        }
        return {name: version for name, version in found.items() if version}


def cann_at(folder: Path) -> Cann | None:
    """Returns the CANN in a folder, or behind a `latest` or `cann` pointer."""
    for file in (file for pattern in _RELEASE_FILES for file in folder.glob(pattern)):
        try:
            # The old layout's `latest` is a real folder of links, so only the file's own path tells the home.
            return Cann(cann_version(info_value(file, "version")), file.resolve().parent.parent)
        except ValueError:
            continue
    return None


def active_cann() -> Cann | None:
    home = os.environ.get("ASCEND_HOME_PATH")
    return cann_at(Path(home)) if home else None


def active_nnal(variables: Mapping[str, str]) -> str:
    """Returns the version of the active NNAL. ATB_HOME_PATH ends in VERSION/atb/cxx_abi_N."""
    return Path(variables["ATB_HOME_PATH"]).resolve().parent.parent.name if variables.get("ATB_HOME_PATH") else ""


def default_prefix() -> Path:
    return Path("/usr/local/Ascend") if os.geteuid() == 0 else Path.home() / "Ascend"


def _prefixes() -> Iterator[Path]:
    if active := active_cann():
        yield active.prefix
    for record in (Path.home() / "Ascend", Path("/etc/Ascend")):
        if recorded := info_value(record / "ascend_cann_install.info", "Install_Path"):
            yield Path(recorded)
    for prefix in (Path.home() / "Ascend", Path("/usr/local/Ascend")):
        yield from (prefix, *sorted(prefix.glob("npucompat-*")))
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "Ascend")


def homes_under(folder: Path) -> list[Cann]:
    """`folder` is a prefix, its ascend-toolkit folder, or one version's home."""
    homes = (folder, *sorted(folder.glob("ascend-toolkit/*")), *sorted(folder.glob("*")))
    return list(dict.fromkeys(filter(None, map(cann_at, homes))))


def installed_under(folder: Path) -> list[Cann]:
    return [] if Path(f"{folder}{UNFINISHED}").exists() else homes_under(folder)


def installed() -> list[Cann]:
    return list(dict.fromkeys(cann for prefix in _prefixes() for cann in installed_under(prefix)))


def _belongs_to_cann(entry: str) -> bool:
    path = Path(entry)
    return (
        "ascend-toolkit" in path.parts
        or "/nnal/" in entry
        or any(cann_at(folder) for folder in (path, *path.parents[:-1]))
    )


def without_cann(variables: Mapping[str, str]) -> dict[str, str]:
    cleared = {name: value for name, value in variables.items() if name not in _SET_BY_CANN}
    for name in cleared.keys() & _SEARCH_PATHS:
        cleared[name] = ":".join(entry for entry in cleared[name].split(":") if entry and not _belongs_to_cann(entry))
    return {name: value for name, value in cleared.items() if value or name not in _SEARCH_PATHS}


def _sourced(script: Path, variables: Mapping[str, str], *arguments: str) -> dict[str, str]:
    # The path is an argument, so bash never reads it as code; `shift` keeps it from the script.
    source = 'script=$1; shift; source "$script" >/dev/null 2>&1; env -0'
    _, output = processes.run(["bash", "-c", source, "bash", script, *arguments], variables)
    return dict(entry.split("=", 1) for entry in output.split("\0") if "=" in entry)


def with_nnal(cann: Cann, variables: dict[str, str], import_path: list[str]) -> dict[str, str]:
    """ATB comes in both C++ ABIs. Its script would import torch to choose; torch's symbols tell at once."""
    if not cann.nnal or variables.get("ATB_HOME_PATH"):
        return variables
    c10 = next(filter(Path.is_file, (Path(entry, "torch/lib/libc10.so") for entry in import_path)), None)
    has_new_abi = c10 is None or b"SourceLocationENSt7__cxx11" in c10.read_bytes()
    return _sourced(cann.nnal / _NNAL_SCRIPT, variables, f"--cxx_abi={has_new_abi:d}")


def activated(cann: Cann, variables: Mapping[str, str], driver_libraries: list[Path]) -> dict[str, str]:
    if not cann.script.is_file():
        raise SetupError(f"CANN {cann.version} in {cann.home} has no set_env.sh. Install it again.")
    found = _sourced(cann.script, without_cann(variables))
    home = found.get("ASCEND_HOME_PATH", "")
    now = cann_at(Path(home)) if home else None
    if now != cann:
        instead = f"CANN {now.version} in {now.home}" if now else f"no CANN (ASCEND_HOME_PATH is {home or 'unset'})"
        raise SetupError(f"{cann.script} should activate CANN {cann.version}, but activates {instead}. Was it moved?")
    # The scripts of the old layout leave the driver out.
    found["LD_LIBRARY_PATH"] = ":".join(filter(None, [found.get("LD_LIBRARY_PATH"), *map(str, driver_libraries)]))
    return found
