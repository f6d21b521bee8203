"""What a result depends on. A stored one is reused only while each of these is as it was."""

import os
from pathlib import Path

from npucompat.environment import host, unpinned
from npucompat.environment.install import package_digest
from npucompat.environment.stack import Stack
from npucompat.hashing import digest_of, files_digest
from npucompat.model.job import CHANGE_RESULTS, INSTRUCTION_SETS, Job

_OTHER_VARIABLES = ("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "LD_PRELOAD", *INSTRUCTION_SETS)


def _package(name: str, ready: Stack) -> str:
    as_freed = ready.freed.digests.get(name) if ready.freed else None
    return package_digest(name, ready.import_path) or as_freed or files_digest(())


def _cann_libraries(ready: Stack) -> list[Path]:
    if not ready.cann:
        return []
    custom = filter(None, ready.variables.get("ASCEND_CUSTOM_OPP_PATH", "").split(":"))
    vendors = (*map(Path, custom), *ready.cann.home.glob("opp/vendors/*"))
    folders = (ready.cann.home / "lib64", *(vendor / "op_api" / "lib" for vendor in vendors))
    return sorted({path.resolve() for folder in folders for path in folder.glob("*.so*") if path.is_file()})


def dependencies(job: Job, ready: Stack, own_variables: dict[str, str]) -> dict[str, str]:
    """A digest of each, under the name by which the user is told of its change."""
    variables = {name: ready.variables.get(name) for name in (*CHANGE_RESULTS, *_OTHER_VARIABLES)}
    return {
        "combination": digest_of(job.asked),
        "settings": digest_of((job.settings, job.timeout)),
        "environment variables": digest_of(variables | {"PYTHONPATH": os.environ.get("PYTHONPATH")} | own_variables),
        "Python packages": digest_of(ready.contents + unpinned.digests(ready.import_path)),
        "torch": _package("torch", ready),
        "torch_npu": _package("torch_npu", ready) if job.device in ("npu", "dry") else "",
        "CANN": digest_of((job.components, files_digest(_cann_libraries(ready)))),
        "hardware": digest_of(host.identity(job.device)),
    }
