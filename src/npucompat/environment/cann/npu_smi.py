"""Asks the driver's npu-smi which chip this host has."""

import functools
import os
import re
import shutil
import subprocess

from npucompat import processes
from npucompat.environment import host
from npucompat.model.chips import CHIPS, package_family

_TIMEOUT = 30
# A row of `npu-smi info -m` has the card, the chip on it, its logical id, perhaps its physical id, and its name.
_CHIP_ROW = re.compile(r"^[ \t]*(\d+)[ \t]+(\d+)[ \t]+\d+[ \t]+(?:\d+[ \t]+)?(\S.*?)\s*$", re.MULTILINE)


def _info(*arguments: str) -> str:
    # The driver installs it in a folder that only root has on its PATH.
    program = shutil.which("npu-smi", path=f"{os.environ.get('PATH', os.defpath)}:/usr/local/sbin:/usr/local/bin")
    libraries = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, host.driver_libraries())]))
    if not program:
        return ""
    try:
        code, output = processes.run(
            [program, "info", *arguments], {**os.environ, "LD_LIBRARY_PATH": libraries}, _TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if code else output


def _soc_on_board(*place: str) -> str:
    lines = (line.partition(":") for line in _info("-t", "board", *place).splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    kind, chip, model = (fields.get(name, "") for name in ("Chip Type", "Chip Name", "NPU Name"))
    soc = f"{chip}_{model}" if chip.startswith("Ascend") and model else kind + chip
    return soc if soc in CHIPS or soc.startswith("Ascend950") else ""


@functools.cache
def installed_soc() -> str:
    """Returns the chip's name. It is empty unless every card is known, and all take the same operator package."""
    # A card's id is not the number of its /dev/davinci node.
    places = {name: (card, chip) for card, chip, name in _CHIP_ROW.findall(_info("-m"))}
    # The 950 takes no chip id.
    found = [_soc_on_board("-i", card, "-c", chip) or _soc_on_board("-i", card) for card, chip in places.values()]
    return found[0] if all(found) and len(set(map(package_family, found))) == 1 else ""
