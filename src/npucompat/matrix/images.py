"""Lists the vendor's container images that are known to exist."""

from npucompat.model.chips import package_family
from npucompat.model.records import Asked

_BEFORE_THE_950 = ("310p", "910", "910b", "a3")
_THREE = ("3.11", "3.10", "3.12")
# This gives the Pythons of the Ubuntu 22.04 images for each CANN and family of chips. Up to 9.0.1, they come from the
# Dockerfiles of Ascend/cann-container-image. The later ones are tags that public projects build on.
_PYTHONS: dict[str, dict[str, tuple[str, ...]]] = {
    "8.1.RC1": dict.fromkeys(("310p", "910b", "a3"), ("3.11", "3.10")),
    **{cann: dict.fromkeys(_BEFORE_THE_950, ("3.11",)) for cann in ("8.2.RC1", "8.2.RC2", "8.3.RC1", "8.3.RC2")},
    **{
        cann: {"310p": ("3.11",), "910": ("3.11",), "910b": ("3.11", "3.10"), "a3": ("3.11", "3.10")}
        for cann in ("8.5.0", "8.5.2")
    },
    "8.5.1": {"310p": ("3.11", "3.12"), "910": ("3.11", "3.12"), "910b": _THREE, "a3": _THREE},
    **{cann: dict.fromkeys((*_BEFORE_THE_950, "950"), _THREE) for cann in ("9.0.0", "9.0.1")},
    "9.1.0": {
        "310p": ("3.12", "3.10"), "910b": ("3.12", "3.10"), "a3": ("3.12", "3.11"), "950": ("3.12", "3.10"),
    },
    "9.2.0": {"910b": ("3.12",)},
}  # fmt: skip


def vendor_image(asked: Asked) -> str:
    """Prefers the image with the combination's Python. The name is empty if no image is known."""
    family = package_family(asked.soc).lower()
    pythons = _PYTHONS.get(asked.cann, {}).get(family)
    if not pythons:
        return ""
    python = next((one for one in pythons if f"{asked.python}.".startswith(f"{one}.")), pythons[0])
    return f"quay.io/ascend/cann:{asked.cann.lower()}-{family}-ubuntu22.04-py{python}"
