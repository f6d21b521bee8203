"""Opens the device, and proves that the process holds the combination that was asked for."""

import importlib
import importlib.metadata
import platform
from pathlib import Path

import numpy as np
import torch
from packaging.version import Version

from npucompat.devices.base import Device
from npucompat.devices.messages import why_not_loaded
from npucompat.devices.plain import Cpu, Cuda
from npucompat.errors import SetupError, cause_of
from npucompat.model.chips import DEFAULT_SOC, has_graphs
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job, Measured
from npucompat.model.privacy import for_publishing
from npucompat.model.records import Api, Loaded


def import_stack(job: Job) -> None:
    """Does all that can be done before a fork."""
    torch.set_num_threads(1)
    # This compiles the masks for error texts, which would take each fork as long as twenty cases.
    for_publishing("")
    if not job.device.uses_torch_npu:
        return
    try:
        importlib.import_module("torch_npu")
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        versions = (importlib.metadata.version("torch_npu"), str(torch.__version__))
        if reason := why_not_loaded(cause_of(error), *versions, on_emulator=job.device is DeviceName.DRY):
            raise SetupError(reason) from None
        raise
    from npucompat.devices.dry import load_emulator

    if job.device is DeviceName.DRY:
        load_emulator()


def open_device(job: Job, card: int) -> Device:
    # Gradients are then computed in this thread, in the same order on every run.
    torch.autograd.set_multithreading_enabled(False)
    if not job.device.uses_torch_npu:
        return Cuda() if job.device is DeviceName.CUDA else Cpu()
    from npucompat.devices.dry import Dry
    from npucompat.devices.npu import Npu

    device = Dry(job.settings, card) if job.device is DeviceName.DRY else Npu(card, job.settings, avoids_jit=True)
    if not has_graphs(device.chip, job.asked.cann):
        device.new_graph = None
    return device


def _check_version(name: str, asked: str, found: str) -> None:
    if asked and Version(Version(found).public) != Version(asked):
        raise SetupError(f"{name} {asked} was asked for, but {found} is what loads.")


def _check_cann(home: Path) -> None:
    from npucompat.devices.npu import mapped_cann_libraries

    mapped = mapped_cann_libraries()
    strangers = sorted(str(path) for path in mapped if not path.is_relative_to(home.resolve()))
    if strangers or not mapped:
        raise SetupError(f"The CANN in {home} was asked for, but the process loaded {', '.join(strangers) or 'none'}.")


def exercise(device: Device) -> None:
    device.check_free_memory()
    torch.abs(torch.ones(4).to(device.torch_device))
    device.synchronize()


def probe(job: Job, device: Device) -> Measured:
    torch_npu, cann, chip, api = "", "", device.chip, Api()
    _check_version("torch", job.asked.torch, torch.__version__)
    if job.device.uses_torch_npu:
        from npucompat.devices.surface import describe_surface

        torch_npu = importlib.metadata.version("torch_npu")
        _check_version("torch_npu", job.asked.torch_npu, torch_npu)
        api = describe_surface()
    exercise(device)
    if job.device is DeviceName.NPU:
        _check_cann(Path(job.cann_home))
        cann = job.components.get("toolkit", "")
    elif job.device is DeviceName.DRY:
        cann, chip = job.asked.cann, job.asked.soc or DEFAULT_SOC
    loaded = Loaded(
        evidence=device.evidence,
        torch=str(torch.__version__),
        torch_npu=torch_npu,
        cann=cann,
        chip=chip,
        python=platform.python_version(),
        numpy=np.__version__,
        machine=platform.machine(),
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        cann_constraints=device.cann_constraints,
        components=job.components,
        settings=device.settings(),
        kernels_from_cann=job.device is DeviceName.DRY and bool(job.kernel_libraries),
    )
    return Measured(loaded=loaded, api=api)
