"""Comparisons, logic and selection."""

import torch

from npucompat.emulator.declare import Formula, Kernel, Legacy
from npucompat.emulator.kernels.arithmetic import alike

_RELATIONS = {"Eq": torch.eq, "Ne": torch.ne, "Lt": torch.lt, "Le": torch.le, "Gt": torch.gt, "Ge": torch.ge}
_SELECTING = alike("SWhere", lambda x, y, condition: torch.where(condition.bool(), x, y)).formula
_LEGACY_RELATIONS = {
    "Equal": "Eq",
    "NotEqual": "Ne",
    "Less": "Lt",
    "LessEqual": "Le",
    "Greater": "Gt",
    "GreaterEqual": "Ge",
}
_ON_BOTH_PATHS: dict[str, Formula] = {
    "IsFinite": torch.isfinite,
    "LogicalNot": lambda x: x == 0,
    "LogicalAnd": lambda x, y: (x != 0) & (y != 0),
    "LogicalOr": lambda x, y: (x != 0) | (y != 0),
}


KERNELS = [
    *(
        alike(name + form, relation, rounds_numbers=True)
        for name, relation in _RELATIONS.items()
        for form in ("Tensor", "Scalar")
    ),
    alike("Equal", torch.equal),
    alike("IsClose", torch.isclose),
    Kernel("IsInf", torch.isinf),
    Kernel("IsPosInf", torch.isposinf),
    Kernel("IsNegInf", torch.isneginf),
    Kernel("Signbit", torch.signbit),
    alike("IsInScalarTensor", lambda x, among, unique, invert: bool((among == x).any()) != invert, rounds_numbers=True),
    alike("IsInTensorScalar", lambda x, only, unique, invert: x != only if invert else x == only, rounds_numbers=True),
    Kernel("LogicalXor", lambda x, y: (x != 0) ^ (y != 0)),
    Kernel("SWhere", lambda condition, x, y: _SELECTING(x, y, condition), exact=True),
    *(path(name, formula) for name, formula in _ON_BOTH_PATHS.items() for path in (Kernel, Legacy)),
    *(Legacy(name, _RELATIONS[relation]) for name, relation in _LEGACY_RELATIONS.items()),
    Legacy("Select", lambda condition, x, y: torch.where(condition.bool(), x, y)),
    Legacy("IsClose", lambda x, y, *, rtol, atol, equal_nan: torch.isclose(x, y, rtol, atol, equal_nan)),
    Legacy("TensorEqual", torch.equal),
]
