"""Lists what a result depends on. A stored result is reused only while each of these is as it was."""

import os
import re
from pathlib import Path

from npucompat.environment import host
from npucompat.environment.launching.stack import Stack
from npucompat.environment.python import unpinned
from npucompat.environment.python.venv import package_digests
from npucompat.hashing import digest_of, files_digest, own_source_digest
from npucompat.model.job import CHANGE_RESULTS, INSTRUCTION_SETS, Job
from npucompat.model.records import Run

_OTHER_VARIABLES = ("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "LD_PRELOAD", *INSTRUCTION_SETS)


def _cann_libraries(stack: Stack) -> list[Path]:
    if not stack.cann:
        return []
    custom = filter(None, stack.variables.get("ASCEND_CUSTOM_OPP_PATH", "").split(":"))
    vendors = (*map(Path, custom), *stack.cann.home.glob("opp/vendors/*"))
    folders = (stack.cann.home / "lib64", *(vendor / "op_api" / "lib" for vendor in vendors))
    return sorted({path.resolve() for folder in folders for path in folder.glob("*.so*") if path.is_file()})


def dependencies(job: Job, stack: Stack, own_variables: dict[str, str]) -> dict[str, str]:
    """Returns a digest of each, under the name by which the user is told of its change."""
    variables = {name: stack.variables.get(name) for name in (*CHANGE_RESULTS, *_OTHER_VARIABLES)}
    # A torch on PYTHONPATH takes the place of the environment's, whether that was freed or not.
    packages = stack.freed_digests | package_digests(stack.import_path)
    return {
        "combination": digest_of(job.asked),
        "settings": digest_of((job.settings, job.timeout)),
        "environment variables": digest_of(variables | {"PYTHONPATH": os.environ.get("PYTHONPATH")} | own_variables),
        "Python packages": digest_of(stack.contents + unpinned.digests(stack.import_path)),
        "torch": packages.get("torch", ""),
        "torch_npu": packages.get("torch_npu", "") if job.device.uses_torch_npu else "",
        "CANN": digest_of((job.components, files_digest(_cann_libraries(stack)))),
        "hardware": digest_of(host.identity(job.device)),
    }


def memos_digest(stack: Stack, wanted: Run) -> str:
    """Digests all that the CPU's references depend on. Neither torch_npu nor CANN is among it."""
    packages = [one for one in stack.contents if not re.match("torch.npu-", one)] + unpinned.digests(stack.import_path)
    of_run = [wanted.suite, *(wanted.depends_on[name] for name in ("torch", "environment variables", "hardware"))]
    return digest_of((of_run, packages, own_source_digest()))
