"""One combination made ready to measure: an interpreter, its variables and its CANN."""

import hashlib
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

import npucompat
from npucompat.environment import cann, host, npu_smi
from npucompat.environment.install import Build, Environment, installed_builds
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import digest_of
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import CannSource, Combination, Matrix
from npucompat.matrix.pythons import RUNNING_PYTHON, every_python
from npucompat.model.chips import package_family
from npucompat.model.job import DeviceName
from npucompat.model.records import Asked

CURRENT = "current"
# torch_npu's task queue reports errors late and without their codes. Only a combination's own `env` turns it on.
_SYNCHRONOUS = {"TASK_QUEUE_ENABLE": "0"}
_COMPILER_CACHE = "ACL_OP_COMPILER_CACHE_DIR"
_PIP = """#!/bin/sh
python3 -c "import pip" 2> /dev/null && exec python3 -m pip "$@"
echo "npucompat: This environment has no pip. Add packages with --with. To have pip, add --with pip." >&2
exit 127
"""


class Stack(NamedTuple):
    python: Path
    # The interpreter and every installed build.
    contents: list[str]
    variables: dict[str, str]
    cann: cann.Cann | None
    # Where the interpreter looks for packages.
    import_path: list[str]
    # What its environment was, if that has been freed. Then nothing can run in it.
    freed: Build | None = None


def installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def current_combination(
    defaults: dict[str, object], soc: str | None = None, cann_version: str | None = None
) -> Combination:
    """This environment, read without importing anything from it. [defaults] gives the chip, switches and variables."""
    versions = {name: installed_version(name) for name in ("torch", "torch_npu")}
    if not versions["torch"]:
        return Combination(asked=Asked(id=CURRENT, python=RUNNING_PYTHON), current=True)
    if versions["torch_npu"]:
        active = cann.active_cann()
        versions |= {"cann": cann_version or (active.version if active else ""), "soc": soc or ""}
    kept = {key: value for key, value in defaults.items() if key not in ("python", "packages", "cann")}
    combination = from_command_line(
        {key: value for key, value in versions.items() if value}, kept | {"python": RUNNING_PYTHON}
    )
    return replace(combination, asked=replace(combination.asked, id=f"{CURRENT}-{combination.id}"), current=True)


def _find_cann(version: str, source: CannSource) -> tuple[cann.Cann | None, list[cann.Cann]]:
    present = cann.installed_under(source.path) if source.path else cann.installed()
    return next((one for one in present if one.version == version), None), present


def cann_for(asked: Asked, device: DeviceName, matrix: Matrix) -> cann.Cann | None:
    """On an NPU, the CANN to load, installed if need be. In a dry run, the one whose kernels to offer, if any."""
    if device not in ("npu", "dry"):
        return None
    if not asked.torch_npu:
        raise SetupError(f"--device {device} needs torch_npu, and this combination has none. Use --device cpu.")
    source = matrix.cann.get(asked.cann, CannSource())
    found, present = _find_cann(asked.cann, source)
    if device == "dry":
        return found if found and found.kernel_libraries else None
    if found is None:
        if not (source.installers or host.has_driver()):
            raise SetupError(f"{host.NO_DRIVER} CANN {asked.cann} is not here either. Use --device dry.")
        if not matrix.accept_cann_licence:
            others = ", ".join(one.version for one in present) or "none"
            raise SetupError(
                f'CANN {asked.cann} is not installed (found: {others}). Give its path under [cann."{asked.cann}"], or '
                "accept Huawei's licence with --accept-cann-licence, and it will be installed."
            )
        from npucompat.environment.cann_install import install

        prefix = source.path or cann.default_prefix() / f"npucompat-{asked.cann}"
        found = install(asked.cann, source, npu_smi.installed_soc(), prefix, dict(os.environ))
    return _with_kernels(found)


def _with_kernels(found: cann.Cann) -> cann.Cann:
    if not found.kernel_libraries:
        raise SetupError(
            f"CANN {found.version} in {found.home} has no operator package. Install the one for this chip."
        )
    soc = npu_smi.installed_soc() if found.operators_family else ""
    if soc and package_family(soc).lower() != found.operators_family:
        raise SetupError(
            f"CANN {found.version} in {found.home} has the operators for {found.operators_family}, but this host's "
            f"chip is {soc}. Install Ascend-cann-{package_family(soc)}-ops. Container images follow `soc` in "
            "matrix.toml."
        )
    return found


def _for_hardware(ready: Stack, combination: Combination) -> Stack:
    if combination.device != "npu" or not ready.cann:
        return ready
    # By default, every CANN on a host shares one cache of compiled kernels.
    parent = Path(ready.variables.get(_COMPILER_CACHE) or cache_folder() / "compiled").absolute()
    own = parent / f"cann-{ready.cann.version}-{digest_of((str(ready.cann.home), ready.cann.components()))[:8]}"
    own.mkdir(parents=True, exist_ok=True)
    # NNAL's script resets ATB's switches.
    switches = {name: value for name, value in combination.env.items() if name.startswith("ATB_")}
    variables = cann.with_nnal(ready.cann, ready.variables, ready.import_path) | switches
    return ready._replace(variables=variables | {_COMPILER_CACHE: str(own)})


def _own_code() -> Path:
    """A folder that holds this very npucompat and nothing else of its environment."""
    package = Path(npucompat.__file__).resolve().parent
    folder = cache_folder() / "code" / hashlib.sha256(bytes(package)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / "npucompat").symlink_to(package)
    except FileExistsError:
        return folder
    return folder


def pip_folder() -> Path:
    """Returns a folder with each name of pip. On PATH after an environment that has none, it hides the host's."""
    folder = cache_folder() / "code" / digest_of(_PIP)[:12]
    for name in ("pip", "pip3", *(f"pip{python}" for python in every_python())):
        if not os.access(folder / name, os.X_OK):
            write_atomically(folder / name, _PIP.encode())
            (folder / name).chmod(0o755)
    return folder


def installed_stack(
    combination: Combination, found: cann.Cann | None, environment: Environment, freed: Build | None = None
) -> Stack:
    device, variables = combination.device, dict(os.environ)
    if found and device == "npu":
        variables = cann.activated(found, variables, host.driver_libraries())
    elif device == "dry":
        variables = cann.without_cann(variables)
    variables |= _SYNCHRONOUS | combination.env
    variables["PYTHONPATH"] = ":".join(filter(None, [str(_own_code()), variables.get("PYTHONPATH")]))
    # CANN's operator compiler starts `python3` by name.
    variables["PATH"] = f"{environment.python.parent}:{variables.get('PATH', os.defpath)}"
    # Without compiled bytecode, every import of torch takes twice as long.
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONHOME"):
        variables.pop(name, None)
    # Otherwise `uv pip` would take the host's environment.
    variables["VIRTUAL_ENV"] = str(environment.folder)
    import_path = [*variables["PYTHONPATH"].split(":"), *environment.import_path()]
    contents = freed.contents if freed else environment.contents()
    return _for_hardware(Stack(environment.python, contents, variables, found, import_path, freed), combination)


def current_stack(combination: Combination, matrix: Matrix) -> Stack:
    asked, device, variables = combination.asked, combination.device, dict(os.environ)
    if not asked.torch:
        raise SetupError("torch is not installed in this environment. `npucompat matrix` installs its own.")
    if device == "npu" and asked.torch_npu:
        if (active := cann.active_cann()) is None:
            raise SetupError(
                f"{'' if host.has_driver() else host.NO_DRIVER} ASCEND_HOME_PATH is not set to a CANN.".strip()
            )
        if active.version != asked.cann:
            raise SetupError(f"CANN {asked.cann} was asked for, but CANN {active.version} is active.")
        found: cann.Cann | None = _with_kernels(active)
    else:
        found = cann_for(asked, device, matrix)
    variables = cann.without_cann(variables) if device == "dry" else variables
    # An editable install is in no folder of sys.path.
    specs = map(importlib.util.find_spec, ("torch", "torch_npu"))
    import_path = [*sys.path[1:], *(str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin)]
    variables |= _SYNCHRONOUS | combination.env
    return _for_hardware(Stack(Path(sys.executable), installed_builds(), variables, found, import_path), combination)
