"""The emulated kernels, by family. Each family lists its aclnn kernels and its legacy operators as KERNELS."""

import functools
import importlib
import pkgutil

from msgspec.structs import replace

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.library.interface import kernel_signatures

_INPLACE = "aclnnInplace"


def _split(name: str, kernel: Kernel) -> tuple[list[int], list[int]]:
    """Returns the indices of the kernel's inputs among its parameters, and those of all that it writes to."""
    names = [parameter.name for parameter in kernel_signatures()[name]]
    outs = names[len(names) - kernel.outs :] if isinstance(kernel.outs, int) else kernel.outs
    inputs = [index for index, one in enumerate(names) if one not in outs]
    return inputs, [*map(names.index, outs), *(inputs[index] for index in kernel.updates)]


def _input_kinds(name: str, kernel: Kernel) -> list[str]:
    return [kernel_signatures()[name][index].kind for index in _split(name, kernel)[0]]


@functools.cache
def declared() -> dict[str, Kernel]:
    """Returns each kernel under the name that torch_npu calls."""
    found: dict[str, Kernel] = {}
    for family in pkgutil.iter_modules(__path__):
        for kernel in getattr(importlib.import_module(f"{__name__}.{family.name}"), "KERNELS", ()):
            name = kernel.name if isinstance(kernel, Legacy) or kernel.name.startswith("acl") else f"aclnn{kernel.name}"
            assert name not in found, f"{name} is declared twice"
            is_inplace = name.startswith(_INPLACE) and kernel.outs == 1
            found[name] = replace(kernel, outs=0, updates=(0,)) if is_inplace else kernel
    for name in kernel_signatures().keys() - found.keys():
        if name.startswith(_INPLACE) and (plain := found.get(base := "aclnn" + name.removeprefix(_INPLACE))):
            derived = replace(plain, outs=0, updates=(0,))
            if plain.outs == 1 and not plain.updates and _input_kinds(name, derived) == _input_kinds(base, plain):
                found[name] = derived
    return found


@functools.cache
def argument_indices(name: str) -> tuple[list[int], list[int]]:
    """Nothing tells the outputs of a kernel that is not declared, so all its arguments count as inputs."""
    return _split(name, declared().get(name) or Kernel(name, NotImplemented, outs=0))
