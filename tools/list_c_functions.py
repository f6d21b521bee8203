"""Lists the C functions that releases of torch_npu can call, by what the emulator does with each.

    python tools/list_c_functions.py FOLDER... > tests/data/c_functions.txt

Each FOLDER is the `torch_npu` of an unpacked wheel. Kernels are left out, since one without a formula always raises.
Without a FOLDER, it keeps the names in that file, and writes again what the emulator does with each.
"""

import sys
from pathlib import Path

from npucompat.emulator.library.build import entry_points, implemented, kernels_among
from npucompat.emulator.library.functions import HARMLESS, WITHHELD
from npucompat.emulator.library.interface import PLANNER

_LIST = Path(__file__).parents[1] / "tests/data/c_functions.txt"


def functions_of(package: Path) -> set[str]:
    names = entry_points(package)
    kernels = kernels_among(names)
    return {name for name in names if name.removesuffix(PLANNER) not in kernels}


def listed(heading: str, names: set[str]) -> str:
    groups = {"implemented": implemented(), "harmless": HARMLESS, "withheld": set(filter(WITHHELD.fullmatch, names))}
    kinds = {name: next((kind for kind, members in groups.items() if name in members), "raising") for name in names}
    return "\n".join([heading, *(f"{kinds[name]} {name}" for name in sorted(names))])


def main() -> None:
    if folders := sys.argv[1:]:
        heading = f"# tools/list_c_functions.py read {len(folders)} releases. Some strings only look like functions."
        print(listed(heading, {name for folder in folders for name in functions_of(Path(folder))}))
    else:
        heading, *lines = _LIST.read_text().splitlines()
        _LIST.write_text(listed(heading, {line.split()[1] for line in lines}) + "\n")


if __name__ == "__main__":
    main()
