"""Kernels that treat each tensor of a list alike, as optimisers and the gradient scaler need."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from npucompat.emulator.declare import Formula, Kernel, Legacy
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels import arithmetic, elementwise

_SINGLE = {one.name: one for one in (*arithmetic.KERNELS, *elementwise.KERNELS) if not isinstance(one, Legacy)}
_UNARY = (
    "Abs", "Acos", "Asin", "Atan", "Cos", "Cosh", "Erf", "Erfc", "Exp", "Expm1", "Log", "Log10", "Log1p", "Log2", "Neg",
    "Reciprocal", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh",
)  # fmt: skip
_BINARY = {"Mul": "Mul", "Div": "Div", "Pow": "PowTensorTensor", "Maximum": "Maximum", "Minimum": "Minimum"}
# The manual does not list 7, which torch_npu passes for `frac`. The kernel's source has it.
_ROUNDINGS = {1: "Round", 2: "Floor", 3: "Ceil", 5: "Trunc", 7: "Frac"}


def _for_each(argument: Any) -> Any:
    """A tensor outside a list holds numbers: one for all tensors, or one for each."""
    if isinstance(argument, torch.Tensor):
        argument = argument.item() if argument.numel() == 1 else argument.reshape(-1).tolist()
    return argument if isinstance(argument, list) else itertools.repeat(argument)


def _each(name: str, formula: Formula, exact: bool = False) -> Kernel:
    def of_lists(*arguments: Any) -> Iterator[Any]:
        """Each result is computed when it is to be written, so those of a whole model are never held at once."""
        columns = list(map(_for_each, arguments))
        fewest = min(len(column) for column in columns if isinstance(column, list))
        if isinstance(arguments[0], list) and fewest < len(arguments[0]):
            raise WrongArguments(f"a list has {fewest} items for {len(arguments[0])} tensors")
        return map(formula, *columns)

    return Kernel(f"Foreach{name}", of_lists, exact=exact)


def _like(name: str, single: str, *more: Any) -> Kernel:
    kernel = _SINGLE[single]
    return _each(name, lambda *arguments: kernel.formula(*arguments, *more), kernel.exact)


def _unscale(gradients: list[torch.Tensor], found: torch.Tensor, inverse: torch.Tensor) -> tuple[Any, ...]:
    all_finite = all(gradient.isfinite().all() for gradient in gradients)
    return [gradient * inverse.reshape(()) for gradient in gradients], None if all_finite else 1


def _next_scale(scale: Any, steps: Any, found: Any, growth: float, backoff: float, interval: int) -> tuple[Any, ...]:
    if found:
        return scale * backoff, 0
    if steps + 1 != interval:
        return scale, steps + 1
    return scale * growth if (scale * growth).float().isfinite() else scale, 0


_NUMBER_FORMS = ("Scalar", "ScalarV2", "ScalarList")

KERNELS = [
    *(_like(name, name) for name in _UNARY),
    *(_like(name + form, single) for name, single in _BINARY.items() for form in ("List", *_NUMBER_FORMS)),
    *(_like(name + form, name, 1) for name in ("Add", "Sub") for form in _NUMBER_FORMS),
    *(_like(name + form, name) for name in ("Add", "Sub") for form in ("List", "ListV2")),
    *(_like(name + form, name) for name in ("Addcmul", "Addcdiv") for form in ("List", *_NUMBER_FORMS)),
    *(_like(name, "Lerp") for name in ("LerpList", "LerpScalar")),
    _like("PowScalarAndTensor", "PowScalarTensor"),
    *(
        _each(name, lambda x, mode: _SINGLE[_ROUNDINGS[mode]].formula(x))
        for name in ("RoundOffNumber", "RoundOffNumberV2")
    ),
    _each("Copy", lambda x: x, exact=True),
    _each("Norm", torch.linalg.vector_norm),
    Kernel("ForeachZeroInplace", lambda tensors: [0] * len(tensors), outs=0, updates=(0,), exact=True),
    Kernel("ForeachNonFiniteCheckAndUnscale", _unscale, outs=0, updates=(0, 1)),
    Kernel("AmpUpdateScale", _next_scale, outs=2),
]
