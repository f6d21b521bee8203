"""Tells what the program's device is, from inside the program. It changes nothing of the device's state."""

import importlib.metadata
import os
import platform
from pathlib import Path

import numpy as np
import torch

from npucompat.devices.base import Arithmetic
from npucompat.emulator import SOC
from npucompat.model.facts import DeviceName, Evidence
from npucompat.model.records import Loaded
from npucompat.workload.definite import MOST_ELEMENTS

# The judge holds about eight copies of a call's tensors, in float64.
_BYTES_FOR_AN_ELEMENT = 64


def loaded_on(device: DeviceName) -> Loaded:
    evidence, torch_npu, chip, constraints = Evidence(device.value), "", "", ""
    if device is DeviceName.DRY:
        from npucompat.emulator import planning

        chip, constraints = SOC, planning.constraints.source if planning.constraints else ""
    elif device is DeviceName.NPU:
        from npucompat.devices.npu import on_emulator

        chip = vars(torch)["npu"].get_device_name()
        evidence = Evidence.TEST_KERNELS if on_emulator() else evidence
    if device.uses_torch_npu:
        torch_npu = importlib.metadata.version("torch_npu")
    return Loaded(
        evidence=evidence,
        torch=str(torch.__version__),
        torch_npu=torch_npu,
        chip=chip,
        python=platform.python_version(),
        numpy=np.__version__,
        machine=platform.machine(),
        cann_constraints=constraints,
    )


def arithmetic_now(loaded: Loaded) -> Arithmetic:
    """The program may turn HF32 on or off at any time."""
    if not loaded.torch_npu:
        return Arithmetic()
    from npucompat.devices import npu, switches

    return npu.arithmetic_of(loaded.chip, switches.read())


def is_capturing(device: DeviceName) -> bool:
    """A copy to the host would break the capture of a graph."""
    return bool(getattr(getattr(torch, device.in_torch), "is_current_stream_capturing", bool)())


def most_elements() -> int:
    """Returns the size of the largest call that can be judged. The ranks of a host share its memory."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "").strip()
    share = 1024 * int(fields["MemAvailable:"]) // max(int(ranks) if ranks.isdecimal() else 1, 1)
    return min(MOST_ELEMENTS, share // _BYTES_FOR_AN_ELEMENT)
