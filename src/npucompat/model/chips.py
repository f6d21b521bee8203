"""Lists the chips that torch_npu knows by name."""

from typing import NamedTuple

DEFAULT_SOC = "Ascend910B3"
# The cube unit of these chips computes in float16 alone, and CANN compiles their operators just in time.
_FIRST_GENERATION = (
    "Ascend910A", "Ascend910B", "Ascend910ProA", "Ascend910ProB", "Ascend910PremiumA",
    *(f"Ascend310P{number}" for number in (1, 2, 3, 4, 5, 7)),
)  # fmt: skip
CHIPS = (
    *_FIRST_GENERATION,
    *(f"Ascend910B{model}" for model in ("1", "2", "2C", "3", "4", "4-1")),
    *(f"Ascend310B{number}" for number in (1, 2, 3, 4)),
    *(f"Ascend910_{model}" for model in (9362, 9372, 9381, 9382, 9391, 9392)),
    "Ascend950",
)
# The detail of a case begins so if it is `absent` because of the chip.
FOR_OTHER_CHIPS = "the vendor documents this call only for"


class Capacity(NamedTuple):
    """The sizes are in bytes."""

    memory: int
    cube_cores: int
    vector_cores: int
    l2_cache: int
    # Only a chip with SIMT cores has this part of the unified buffer.
    simt_buffer: int = 0


def _capacity(memory_gib: float, cube_cores: int, vector_cores: int, l2_cache_mib: int) -> Capacity:
    return Capacity(round(memory_gib * 2**10) * 2**20, cube_cores, vector_cores, l2_cache_mib * 2**20)


# The longest beginning of a chip's name counts. The figures are from the platform files of CANN 9.1, except for the
# memory of the 910s. The driver keeps a part of that, so the 910B and the A3 have what public logs show.
_CAPACITIES = {
    **dict.fromkeys(("Ascend910A", "Ascend910ProA", "Ascend910PremiumA"), _capacity(32, 32, 0, 32)),
    **dict.fromkeys(("Ascend910B", "Ascend910ProB"), _capacity(32, 30, 0, 32)),
    **dict.fromkeys(("Ascend910B1", "Ascend910B2"), _capacity(60.96, 24, 48, 192)),
    "Ascend910B3": _capacity(60.96, 20, 40, 192),
    "Ascend910B4": _capacity(29.5, 20, 40, 96),
    "Ascend910B4-1": _capacity(60.96, 20, 40, 168),
    "Ascend910_": _capacity(61.27, 24, 48, 192),
    "Ascend910_936": _capacity(61.27, 20, 40, 168),
    "Ascend910_937": _capacity(61.27, 20, 40, 192),
    "Ascend310P": _capacity(22.35, 8, 7, 16),
    "Ascend310P1": _capacity(22.35, 10, 8, 16),
    "Ascend310B": _capacity(32, 1, 1, 4),
    # Its models differ. This is the 950PR 9579.
    "Ascend950": _capacity(128, 28, 56, 128)._replace(simt_buffer=216 * 2**10),
}


def capacity_of(soc: str) -> Capacity:
    return _CAPACITIES[max(filter(soc.startswith, _CAPACITIES), key=len, default=DEFAULT_SOC)]


def is_first_generation(soc: str) -> bool:
    return soc in _FIRST_GENERATION


def has_graphs(soc: str, cann: str) -> bool:
    """CANN's runtime lists the chips that can capture a graph. It lists the 310P from 9.0."""
    family = package_family(soc)
    return family not in ("910", "310b") and not (family == "310p" and cann.startswith("8.5"))


def package_family(soc: str) -> str:
    """Returns the word for this chip in the names of CANN's packages and images."""
    for start, family in (("Ascend910_", "A3"), ("Ascend950", "950"), ("Ascend310P", "310p"), ("Ascend310B", "310b")):
        if soc.startswith(start):
            return family
    # Plain Ascend910B, with no digit after it, is of the first generation.
    return "910b" if soc[len("Ascend910B") :][:1].isdigit() else "910"
