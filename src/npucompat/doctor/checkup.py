"""Examines the running environment from outside, so that a broken `import torch` is only one more finding."""

import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator

from packaging.requirements import Requirement

from npucompat import processes
from npucompat.doctor import remedies
from npucompat.doctor.remedies import Diagnosis
from npucompat.environment import host
from npucompat.environment.cann import toolkit
from npucompat.environment.launching.stack import installed_version
from npucompat.matrix.model import CPU_INDEX
from npucompat.model.records import Asked

_TIMEOUT = 180
# The format cast is a legacy kernel, which starts CANN's operator compiler.
_FIRST_STEPS = """
import torch, torch_npu
x = torch.ones(16, 16).npu()
print("chip", torch.npu.get_device_name(0), flush=True)
torch.npu.config.allow_internal_format = True
torch_npu.npu_format_cast(x.abs(), 29)
torch.npu.synchronize()
"""


def facts(stack: Asked) -> Iterator[tuple[str, str]]:
    yield "Python", f"{platform.python_version()} on {platform.machine()}"
    for package in ("torch", "torch_npu", "numpy"):
        yield package, installed_version(package) or "not installed"
    active = toolkit.active_cann()
    parts = ", ".join(f"{name} {version}" for name, version in active.components().items()) if active else ""
    yield "active CANN", f"{parts} in {active.home}" if active else "none"
    yield "CANN on disk", ", ".join(f"{one.version} in {one.home}" for one in toolkit.installed()) or "none"
    yield "driver", host.driver_version() or ("of unknown version" if host.has_driver() else "none")
    if stack.torch_npu:
        yield "vendor pairing", f"no: {stack.unlisted}" if stack.unlisted else f"yes, with CANN {stack.cann}"


def first_steps(stack: Asked) -> tuple[bool, str]:
    """Returns whether the import and a first operator work, and what they printed."""
    variables = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "PYTHONSAFEPATH": "1"}
    program = _FIRST_STEPS if stack.torch_npu else "import torch"
    try:
        code, output = processes.run([sys.executable, "-c", program], variables, _TIMEOUT)
    except subprocess.TimeoutExpired:
        return False, f"The import and a first operator did not end within {_TIMEOUT} s."
    return not code, output + (f"\n{processes.ending(code)}" if code else "")


def _unmet(requirements: tuple[str, ...]) -> list[str]:
    versions = {text: installed_version(Requirement(text).name) for text in requirements}
    return [text for text, version in versions.items() if not version or version not in Requirement(text).specifier]


def problems(stack: Asked) -> Iterator[Diagnosis]:
    """Yields the problems that can be found without importing anything."""
    if not stack.torch:
        yield Diagnosis("torch is not installed.", f"pip install torch --index-url {CPU_INDEX}")
    if not stack.torch_npu:
        return
    if mismatch := remedies.mismatch(stack):
        yield mismatch
    if missing := _unmet(("numpy", "pyyaml", "setuptools")):
        yield Diagnosis("torch_npu imports packages that it does not declare.", f"pip install {' '.join(missing)}")
    active = toolkit.active_cann()
    if active is None:
        yield Diagnosis("CANN is not activated.", remedies.activation(stack))
        return
    if not active.kernel_libraries:
        fix = f"install {remedies.ops_package(active.version)}, with --install-path={active.prefix}"
        yield Diagnosis(f"CANN {active.version} has no operator package.", fix)
    if missing := _unmet(toolkit.python_requirements(active.version)):
        yield Diagnosis("CANN's operator compiler lacks Python packages.", f"pip install {shlex.join(missing)}")
