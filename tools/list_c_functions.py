"""Lists the C functions that releases of torch_npu can call, by what the emulator does with each.

    python tools/list_c_functions.py FOLDER... > tests/data/c_functions.txt

Each FOLDER is the `torch_npu` of an unpacked wheel. Kernels are left out, since one without a formula always raises.
"""

import sys
from pathlib import Path

from npucompat.emulator.library.build import entry_points, implemented, kernels_among
from npucompat.emulator.library.functions import HARMLESS, WITHHELD
from npucompat.emulator.library.interface import PLANNER


def functions_of(package: Path) -> set[str]:
    names = entry_points(package)
    kernels = kernels_among(names)
    return {name for name in names if name.removesuffix(PLANNER) not in kernels}


def main() -> None:
    names = {name for folder in sys.argv[1:] for name in functions_of(Path(folder))}
    groups = {"implemented": implemented(), "harmless": HARMLESS, "withheld": set(filter(WITHHELD.fullmatch, names))}
    print(f"# tools/list_c_functions.py read {len(sys.argv[1:])} releases. Some strings only look like functions.")
    for name in sorted(names):
        print(next((kind for kind, members in groups.items() if name in members), "raising"), name)


if __name__ == "__main__":
    main()
