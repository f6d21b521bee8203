"""`python -m npucompat.runner.repro SCRIPT` runs a script that reads no values, on the emulator as the suite sets it.

A kernel that cannot be computed, as for an output of the wrong shape, then does not hide the script's own assertion.
"""

import runpy
import sys

from npucompat.devices.dry import Dry
from npucompat.model.job import Settings

if __name__ == "__main__":
    Dry(Settings()).begin_case()
    runpy.run_path(sys.argv[1], run_name="__main__")
