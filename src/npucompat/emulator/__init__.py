"""The emulator takes CANN's place, so that the real torch_npu runs without an NPU."""

import os

from npucompat.model.chips import package_family
from npucompat.model.notes import PRECISION_VARIABLE, SHAPES_ONLY_VARIABLE

# These are the chip and the CANN version that this process simulates.
SOC, CANN = os.environ.get("NPUCOMPAT_EMULATOR_SOC", ""), os.environ.get("NPUCOMPAT_EMULATOR_CANN", "")
IS_950 = package_family(SOC) == "950"
# Under --shapes-only, a tensor of floats with more elements than this has no values. Otherwise this is None.
SHAPES_ONLY_ABOVE = int(os.environ[SHAPES_ONLY_VARIABLE]) if SHAPES_ONLY_VARIABLE in os.environ else None
# In a program, large launches are computed in this dtype. It is empty in the suite, and under --shapes-only.
PROGRAM_PRECISION = os.environ.get(PRECISION_VARIABLE, "")
