"""The constraints that cannot be derived, since they stand in a tiling, or depend on a string or a scalar's value.

Each is a function of a `Call`, and names its source file. It has only what that file refuses in every release that it
is declared for. Unless it names other chips, it is for the 910B and the A3, whose tiling was read.
"""

import functools
import importlib
import pkgutil

from npucompat.emulator.constraints.written.declare import WRITTEN, Written


@functools.cache
def every_written() -> list[Written]:
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
    return WRITTEN


def written_for(kernel: str, series: tuple[int, ...], family: str) -> list[Written]:
    return [
        one
        for one in every_written()
        if one.kernel == kernel and family in one.chips and one.since <= series <= one.until
    ]
