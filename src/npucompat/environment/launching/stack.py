"""Makes one combination ready to measure. Its stack is an interpreter, with its variables and its CANN."""

import contextlib
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

import npucompat
from npucompat.environment import host
from npucompat.environment.cann import provision, toolkit
from npucompat.environment.python.venv import Environment, Manifest
from npucompat.errors import SetupError
from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import digest_of
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.pythons import PYTHONS, RUNNING_PYTHON
from npucompat.model.facts import DeviceName
from npucompat.model.notes import HIDDEN_VARIABLE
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
    # This lists the interpreter and every installed build.
    contents: list[str]
    variables: dict[str, str]
    cann: toolkit.Cann | None
    # The interpreter looks for packages in these folders.
    import_path: list[str]
    # If the environment was freed, these stand for the files of its torch and torch_npu.
    freed_digests: dict[str, str]


def installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def current_combination(
    defaults: dict[str, object], soc: str | None = None, cann_version: str | None = None
) -> Combination:
    """Describes the running environment, and imports nothing from it. [defaults] gives the chip and the set-up."""
    versions = {name: installed_version(name) for name in ("torch", "torch_npu")}
    if not versions["torch"]:
        return Combination(asked=Asked(id=CURRENT, python=RUNNING_PYTHON), current=True)
    if versions["torch_npu"]:
        active = toolkit.active_cann()
        versions |= {"cann": cann_version or (active.version if active else ""), "soc": soc or ""}
    kept = {key: value for key, value in defaults.items() if key not in ("python", "packages", "cann")}
    combination = from_command_line(
        {key: value for key, value in versions.items() if value}, kept | {"python": RUNNING_PYTHON}
    )
    return replace(combination, asked=replace(combination.asked, id=f"{CURRENT}-{combination.id}"), current=True)


def _for_hardware(stack: Stack, combination: Combination) -> Stack:
    if combination.device is not DeviceName.NPU or not stack.cann:
        return stack
    # By default, every CANN on a host shares one cache of compiled kernels.
    parent = Path(stack.variables.get(_COMPILER_CACHE) or cache_folder() / "compiled").absolute()
    own = parent / f"cann-{stack.cann.version}-{digest_of((str(stack.cann.home), stack.cann.components()))[:8]}"
    own.mkdir(parents=True, exist_ok=True)
    # NNAL's script resets ATB's switches.
    switches = {name: value for name, value in combination.env.items() if name.startswith("ATB_")}
    variables = toolkit.with_nnal(stack.cann, stack.variables, stack.import_path) | switches
    return stack._replace(variables=variables | {_COMPILER_CACHE: str(own)})


def _own_code() -> Path:
    """Returns a folder that holds this very npucompat and nothing else of its environment."""
    package = Path(npucompat.__file__).resolve().parent
    folder = cache_folder() / "code" / digest_of(ascii(package))
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / "npucompat").symlink_to(package)
    return folder


def pip_folder() -> Path:
    """Returns a folder with each name of pip. On PATH after an environment that has none, it hides the host's."""
    folder = cache_folder() / "code" / digest_of(_PIP)
    for name in ("pip", "pip3", *(f"pip{python}" for python in PYTHONS)):
        if not os.access(folder / name, os.X_OK):
            write_atomically(folder / name, _PIP.encode())
            (folder / name).chmod(0o755)
    return folder


def installed_stack(
    combination: Combination, found: toolkit.Cann | None, environment: Environment, freed: Manifest | None = None
) -> Stack:
    """With `freed`, nothing can run in the stack. It then serves only to look for stored results."""
    device, variables = combination.device, dict(os.environ)
    if found and device is DeviceName.NPU:
        variables = toolkit.activated(found, variables, host.driver_libraries())
    elif device is DeviceName.DRY:
        variables = toolkit.without_cann(variables)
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
    contents, digests = (freed.contents, freed.digests) if freed else (environment.contents(), {})
    return _for_hardware(Stack(environment.python, contents, variables, found, import_path, digests), combination)


def current_stack(combination: Combination, matrix: Matrix) -> Stack:
    asked, device, variables = combination.asked, combination.device, dict(os.environ)
    if not asked.torch:
        raise SetupError("torch is not installed in this environment. `npucompat matrix` installs its own.")
    if device is DeviceName.NPU and asked.torch_npu:
        if (active := toolkit.active_cann()) is None:
            raise SetupError(
                f"{'' if host.has_driver() else host.NO_DRIVER} ASCEND_HOME_PATH is not set to a CANN.".strip()
            )
        if active.version != asked.cann:
            raise SetupError(f"CANN {asked.cann} was asked for, but CANN {active.version} is active.")
        found: toolkit.Cann | None = provision.with_kernels(active)
    else:
        found = provision.cann_for(asked, device, matrix)
    if device is DeviceName.DRY:
        variables = toolkit.without_cann(variables)
        # NVIDIA's triton came with torch's CUDA build, and cannot be left out of the user's own environment.
        if installed_version("triton") and not installed_version("triton-ascend"):
            variables[HIDDEN_VARIABLE] = "triton"
    # An editable install is in no folder of sys.path.
    specs = map(importlib.util.find_spec, ("torch", "torch_npu"))
    import_path = [*sys.path[1:], *(str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin)]
    variables |= _SYNCHRONOUS | combination.env
    contents = [sys.version, *sorted({f"{one.name}-{one.version}" for one in importlib.metadata.distributions()})]
    return _for_hardware(Stack(Path(sys.executable), contents, variables, found, import_path, {}), combination)
