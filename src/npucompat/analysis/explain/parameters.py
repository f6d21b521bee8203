"""Finds the parameter that each argument of a stored call stands for."""

import functools

from npucompat.model.traits import Argument, Traits
from npucompat.suite.arguments.signatures import REQUIRED, Parameter, Signature, overloads_of

_HOMES = ("torch.nn.functional", "torch", "torch.Tensor", "torch_npu", "torch._C._nn")
# An argument is known by its keyword, and by whether it holds a tensor, a list or anything else.
_Form = tuple[tuple[str, str], ...]


def _kind(argument: Argument) -> str:
    if argument.source == "None":
        return "none"
    if argument.tensors:
        return "tensor"
    return "list" if argument.source[:1] in "([" else "dtype" if argument.source.startswith("torch.") else "value"


def _fits(parameter: Parameter, kind: str) -> bool:
    if parameter.kind == "any" or kind == "none":
        return True
    if kind == "dtype":
        return parameter.kind in ("ScalarType", "MemoryFormat", "Layout", "int")
    return (parameter.kind == "Tensor") == (kind == "tensor") and (kind != "list" or parameter.length is not None)


def _bound(signature: Signature, form: _Form) -> list[Parameter] | None:
    positional = iter(one for one in signature.parameters if not one.keyword_only)
    by_name = {one.name: one for one in signature.parameters}
    found = []
    for name, kind in form:
        parameter = by_name.get(name) if name else next(positional, None)
        if parameter is None or not _fits(parameter, kind):
            return None
        found.append(parameter)
    return found if all(one in found for one in signature.parameters if one.default is REQUIRED) else None


@functools.cache
def _parameters(op: str, form: _Form) -> list[Parameter]:
    # A name such as `pad.circular` is one use of a function, and `tensor.unfold` is a method.
    paths = [
        f"{home}.{name}" for name in (op.removeprefix("autocast."), f"{op}_", op.rpartition(".")[0]) for home in _HOMES
    ]
    for path in [op.replace("tensor.", "torch.Tensor."), *paths]:
        for signature in overloads_of(path):
            if found := _bound(signature, form):
                return [one._replace(name="input") if one.name == "self" else one for one in found]
    return [Parameter(name or str(position), "any") for position, (name, _) in enumerate(form, 1)]


def parameters_of(op: str, traits: Traits) -> list[Parameter]:
    """Where no signature is known, a positional argument is named by its position, counted from 1."""
    return _parameters(op, tuple([(argument.name, _kind(argument)) for argument in traits.arguments]))
