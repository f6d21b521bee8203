"""Finds the function that an operator's variant calls in the installed torch."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.suite.cases import Case, Operator, Sample

_paths: dict[tuple[object, ...], str | None] = {}


def candidates(operator: Operator, variant: Variant) -> list[str]:
    """Dotted paths, of which the first that exists is called."""
    name = operator.name
    if operator.program:
        return []
    if variant is Variant.MODULE:
        return [f"torch.nn.{operator.module}"]
    if operator.path and (variant is not Variant.INPLACE or operator.inplace_only):
        return [operator.path]
    if name.startswith("npu_"):
        return [f"torch_npu.{name}{'_' * (variant is Variant.INPLACE)}"]
    homes = ["torch.nn.functional", "torch", "torch.Tensor"]
    if variant is Variant.INPLACE:
        return [f"{home}.{name}_" for home in ("torch.Tensor", *homes[:2], "torch._C._nn")]
    if variant is Variant.OUT:
        # Most Python wrappers in torch.nn.functional do not pass `out=` on.
        homes = ["torch", "torch._C._nn", "torch.nn.functional"]
    return [f"{home}.{name}" for home in homes]


def as_called(case: Case) -> Sample:
    """A loss takes `out=` only in torch._C._nn, where `reduction` is a number and does not default to the mean."""
    sample = case.sample
    if case.variant is not Variant.OUT or case.operator.family != "losses" or case.calls:
        return sample
    reduction = ("none", "mean", "sum").index(sample.kwargs.get("reduction", "mean"))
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
    key = operator.name, operator.path, operator.module, operator.inplace_only, bool(operator.program), variant
    if key not in _paths:
        _paths[key] = next((path for path in candidates(operator, variant) if at_path(path)), None)
    return _paths[key]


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


def _on_a_copy(function: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
    """Autograd lets nothing write to the tensor that it differentiates by."""
    copy = target.clone()
    function(copy, *args, **kwargs)
    return copy
