"""Makes the launch of a kernel from its arguments, unless CANN's constraints refuse them. Nothing is computed."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from npucompat.emulator import CANN, SOC
from npucompat.emulator.constraints import Constraints, constraints_of, nearest_constraints
from npucompat.emulator.failures import INVALID_PARAMETER, CannError
from npucompat.emulator.kernels import argument_indices, declared
from npucompat.emulator.launches import KernelLaunch, Narrowing
from npucompat.emulator.memory import Tensor

_REMEMBERED_CALLS = 2048
constraints = constraints_of(CANN, SOC)
nearest = None if constraints else nearest_constraints(CANN, SOC)


def _documented(name: str, fact: str, source: Constraints) -> str:
    return f"{name}: {fact} (documented in CANN {source.source} for {SOC}, not measured)"


def _narrowings(name: str, arguments: Sequence[Any], source: Constraints) -> tuple[Narrowing, ...]:
    inputs, _ = argument_indices(name)
    return tuple(
        Narrowing(inputs.index(at), narrow, _documented(name, f"{which} is {wide}; it is computed in {narrow}", source))
        for at, which, wide, narrow in source.casts(name, arguments)
        if at in inputs
    )


def load_tables() -> None:
    """Loads now what the first launch would load. The question about any one kernel needs all the tables."""
    declared()
    if source := constraints or nearest:
        source.has_any_for("aclnnAbs")


def has_constraints(name: str) -> bool:
    """A kernel or a legacy operator that has none accepts every call here, whatever a real CANN does."""
    return bool(constraints and constraints.has_any_for(name))


def _without_addresses(arguments: Sequence[Any]) -> list[Any]:
    return [
        replace(one, address=0, handle=0)
        if type(one) is Tensor
        else tuple(_without_addresses(one))
        if type(one) is tuple
        else one
        for one in arguments
    ]


@functools.lru_cache(maxsize=_REMEMBERED_CALLS)
def _checked(name: str, *arguments: Any) -> tuple[str, tuple[Narrowing, ...]]:
    """Returns the call's doubt and its narrowings. The constraints see only the cache's key. A refusal is not kept."""
    if constraints and (reason := constraints.refusal(name, arguments)):
        raise CannError(INVALID_PARAMETER, _documented(name, reason, constraints))
    doubt = ""
    if nearest and (reason := nearest.refusal(name, arguments)):
        doubt = f"this CANN's constraints are unknown, and CANN {nearest.source} refuses the call ({name}: {reason})"
    narrows = constraints and constraints.casts(name, arguments)
    return doubt, _narrowings(name, arguments, constraints) if constraints and narrows else ()


def plan_aclnn(name: str, arguments: Sequence[Any]) -> KernelLaunch:
    doubt, narrowings = _checked(name, *_without_addresses(arguments))
    read, written = argument_indices(name)
    inputs, outputs = tuple(map(arguments.__getitem__, read)), tuple(map(arguments.__getitem__, written))
    return KernelLaunch(name, inputs, outputs, doubt=doubt, narrowings=narrowings)


def plan_legacy(
    name: str, inputs: Sequence[Any], outputs: Sequence[Any], attributes: Mapping[str, Any]
) -> KernelLaunch:
    """No source tells the constraints of these operators."""
    return KernelLaunch(name, tuple(inputs), tuple(outputs), MappingProxyType(dict(attributes)))
