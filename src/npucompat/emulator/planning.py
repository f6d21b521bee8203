"""Makes the launch of a kernel from its arguments, unless CANN's constraints refuse them. Nothing is computed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from npucompat.emulator import CANN, IS_950, SOC
from npucompat.emulator.constraints import constraints_of, masks, nearest_constraints
from npucompat.emulator.failures import INVALID_PARAMETER, CannError
from npucompat.emulator.kernels import argument_indices
from npucompat.emulator.launches import KernelLaunch

constraints = constraints_of(CANN, SOC)
nearest = None if constraints else nearest_constraints(CANN, SOC)


def _refusal(name: str, reason: str, source: str) -> CannError:
    return CannError(INVALID_PARAMETER, f"{name}: {reason} (documented in {source}, not measured)")


def plan_aclnn(name: str, arguments: Sequence[Any]) -> KernelLaunch:
    if constraints and (reason := constraints.refusal(name, arguments)):
        raise _refusal(name, reason, f"CANN {constraints.source} for {SOC}")
    if constraints and not IS_950 and (reason := masks.mask_refusal(name, arguments)):
        raise _refusal(name, reason, masks.SOURCE)
    doubt = ""
    if nearest and (reason := nearest.refusal(name, arguments)):
        doubt = f"this CANN's constraints are unknown, and CANN {nearest.source} refuses the call ({name}: {reason})"
    inputs, outputs = (tuple([arguments[index] for index in indices]) for indices in argument_indices(name))
    return KernelLaunch(name, inputs, outputs, doubt=doubt)


def plan_legacy(
    name: str, inputs: Sequence[Any], outputs: Sequence[Any], attributes: Mapping[str, Any]
) -> KernelLaunch:
    """No source tells the constraints of these operators."""
    return KernelLaunch(name, tuple(inputs), tuple(outputs), MappingProxyType(dict(attributes)))
