"""Tells what this machine has: the Ascend driver, cards and processors."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from npucompat.environment.cann.toolkit import Cann, active_nnal, info_value
from npucompat.errors import InputError
from npucompat.model.facts import DeviceName

NO_DRIVER = "This host has no Ascend driver: there is no /dev/davinci_manager and no driver/version.info."
_MOST_WORKERS = 8


def _driver_folder() -> Path:
    return Path(
        info_value(Path("/etc/ascend_install.info"), "Driver_Install_Path_Param") or "/usr/local/Ascend", "driver"
    )


def driver_version() -> str:
    return info_value(_driver_folder() / "version.info", "Version")


def has_driver() -> bool:
    return Path("/dev/davinci_manager").exists() or bool(driver_version())


def driver_libraries() -> list[Path]:
    libraries = _driver_folder() / "lib64"
    return [folder for folder in (libraries, libraries / "common", libraries / "driver") if folder.is_dir()]


def components(cann: Cann | None, device: DeviceName, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the versions of CANN's parts and of the driver. NNAL counts only if it is active."""
    of_host = {"nnal": active_nnal(variables), "driver": driver_version()} if device is DeviceName.NPU else {"nnal": ""}
    return {name: version for name, version in ((cann.components() if cann else {}) | of_host).items() if version}


def choose_device(wanted: str, with_torch_npu: bool) -> DeviceName:
    if wanted in list(DeviceName):
        return DeviceName(wanted)
    if wanted != "auto":
        raise InputError(f"There is no device named {wanted!r}. The devices are {', '.join(DeviceName)}.")
    if not with_torch_npu:
        return DeviceName.CPU
    return DeviceName.NPU if has_driver() else DeviceName.DRY


def worker_count(device: DeviceName, wanted: int | None, variables: dict[str, str]) -> int:
    if device is DeviceName.NPU:
        visible = variables.get("ASCEND_RT_VISIBLE_DEVICES")
        present = [node for node in Path("/dev").glob("davinci*") if node.name[len("davinci") :].isdigit()]
        cards = max(len(present if visible is None else re.findall(r"\d+", visible)), 1)
        return min(wanted or cards, cards)
    return wanted or (1 if device is DeviceName.CUDA else min(len(os.sched_getaffinity(0)), _MOST_WORKERS))


def identity(device: DeviceName) -> list[str]:
    """Describes the hardware that a result depends on. Only a digest of this is stored."""
    processor = re.findall(
        r"^(?:model name|flags|Features|CPU part).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE
    )
    found = [platform.machine(), *processor[:2]]
    if device.is_accelerator:
        devices = sorted(file.read_text() for file in Path("/sys/bus/pci/devices").glob("*/device"))
        nvidia = Path("/proc/driver/nvidia/version")
        found += [platform.node(), *devices, driver_version(), nvidia.read_text() if nvidia.exists() else ""]
    return found
