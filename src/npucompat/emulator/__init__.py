"""The emulator takes CANN's place, so that the real torch_npu runs without an NPU."""

import os

from npucompat.model.chips import package_family

# These are the chip and the CANN version that this process simulates.
SOC, CANN = os.environ.get("NPUCOMPAT_EMULATOR_SOC", ""), os.environ.get("NPUCOMPAT_EMULATOR_CANN", "")
IS_950 = package_family(SOC) == "950"
