"""Finds the function that an operator's variant calls in the installed torch."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite.cases import Case, Operator, Sample


def candidates(operator: Operator, variant: Variant) -> list[str]:
    """Returns dotted paths, of which the first that exists is called."""
    name = operator.name
    if operator.program:
        return []
    if variant is Variant.MODULE:
        return [f"torch.nn.{operator.module}"]
    if operator.path and (variant is not Variant.INPLACE or operator.inplace_only):
        return [operator.path]
    if name.startswith("npu_"):
        return [f"torch_npu.{name}_" if variant is Variant.INPLACE else f"torch_npu.{name}"]
    if variant is Variant.INPLACE or (variant is Variant.BACKWARD and operator.inplace_only):
        return [f"{home}.{name}_" for home in ("torch.Tensor", "torch.nn.functional", "torch", "torch._C._nn")]
    if variant is Variant.OUT:
        # Most Python wrappers in torch.nn.functional do not pass `out=` on.
        return [f"{home}.{name}" for home in ("torch", "torch._C._nn", "torch.nn.functional")]
    return [f"{home}.{name}" for home in ("torch.nn.functional", "torch", "torch.Tensor")]


def as_called(case: Case) -> Sample:
    """Returns the real arguments. A loss takes `out=` only in torch._C._nn, which needs `reduction` as a number."""
    sample = case.sample
    if case.variant is not Variant.OUT or case.operator.family != "losses" or case.calls:
        return sample
    named = sample.kwargs.get("reduction", "mean")
    reduction = {"none": 0, "mean": 1, "sum": 2}.get(named, named)
    return replace(sample, kwargs={**sample.kwargs, "reduction": reduction})


@functools.cache
def at_path(path: str) -> Callable[..., Any] | None:
    root, *names = path.split(".")
    # torch_npu is there only if the device has loaded it. A user's operator may live in any other module.
    if root and root not in sys.modules and root != "torch_npu" and importlib.util.find_spec(root):
        importlib.import_module(root)
    found: Any = sys.modules.get(root)
    for name in names:
        # A package of the user's need not import its own modules.
        if root not in ("torch", "torch_npu") and hasattr(found, "__path__") and not hasattr(found, name):
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(f"{found.__name__}.{name}")
        found = getattr(found, name, None)
    return found if callable(found) else None


def path_of(operator: Operator, variant: Variant) -> str | None:
    return next(filter(at_path, candidates(operator, variant)), None)


def find(operator: Operator, variant: Variant) -> Callable[..., Any] | None:
    if operator.program:
        return functools.partial(operator.program, sys.modules["torch"])
    found = at_path(path_of(operator, variant) or "")
    if found is None:
        return None
    if operator.then:
        return lambda *args, **kwargs: getattr(found(*args, **kwargs), operator.then)()
    if variant is Variant.MODULE:
        return lambda *tensors, **settings: found(**settings)(*tensors)
    return functools.partial(_on_a_copy, found) if variant is Variant.BACKWARD and operator.inplace_only else found


def of_case(case: Case) -> Callable[..., Any] | None:
    found = find(case.operator, case.called_as)
    return functools.partial(_on_a_copy, found) if found and case.alteration is Alteration.THROUGH_IN_PLACE else found


def _on_a_copy(function: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
    """Makes an in-place call on a copy, since autograd lets nothing write to the tensor that it differentiates by."""
    copy = target.clone()
    function(copy, *args, **kwargs)
    return copy
