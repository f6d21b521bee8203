"""Writes a case as the Python call that it is."""

import functools
import re
from collections.abc import Sequence

from npucompat.model.facts import Variant
from npucompat.model.formats import is_private
from npucompat.model.names import DISTRIBUTED, NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.model.traits import DTYPE_GAP, Alteration, Argument, Operand, Traits, tensor_names
from npucompat.plan.traits import traits_of
from npucompat.suite import catalogue
from npucompat.suite.cases import Case
from npucompat.suite.functions import as_called

_OUT = {
    "prefilled": "",
    "reshaped": "of another shape",
    "wider": "of a wider dtype",
    "refused": "int64",
    "other-dtype": "of another dtype",
    "aliased": "the first input",
    "last-aliased": "the last input",
}


def call_source(function: str, arguments: Sequence[Argument], variant: str = "", out: str = "") -> str:
    """`out` is the expression to pass as `out=`."""
    given = [argument.source for argument in arguments if not argument.name]
    # A workload chooses its own keywords, and they must not become code.
    named = [
        f"{one.name}={one.source}" if one.name.isidentifier() else f"**{{{one.name!r}: {one.source}}}"
        for one in arguments
        if one.name
    ]
    if variant == Variant.MODULE:
        return f"{function}({', '.join(named)})({', '.join(given)})"
    if function.startswith("torch.Tensor.") and given and given[0].isidentifier():
        function = given.pop(0) + function.removeprefix("torch.Tensor")
    return f"{function}({', '.join([*given, *named, *([f'out={out}'] if out else [])])})"


@functools.cache
def _declared_cases(op: str, dtype: str) -> dict[str, Case]:
    operator = catalogue.operators().get(op)
    return {case.id: case for case in catalogue.cases_of(operator, [dtype])} if operator else {}


def declared_case(result: CaseResult) -> Case | None:
    """Returns the catalogue's case of that name. There is none for the user's rows, or for a case that was retired."""
    return None if result.calls else _declared_cases(result.op, result.cell.dtype).get(result.id)


def function_of(result: CaseResult) -> str:
    """Returns the function that was called, if the result names it. Only a dotted name from a file may become code."""
    is_known = re.fullmatch(r"torch(_npu)?(\.\w+)+", result.function, re.ASCII)
    return result.function.replace("torch.nn.functional.", "F.") if is_known else ""


def _tensor_note(name: str, tensor: Operand, names: list[str], traits: Traits, function: str) -> str:
    # A collective has one tensor for each rank.
    place = f"on rank {names.index(name)}" if function.startswith(f"{DISTRIBUTED}.") else "on the CPU"
    facts = (
        f"{name}: {tensor.dtype or DTYPE_GAP}{list(tensor.shape)}",
        is_private(tensor.npu_format) and f"in format {tensor.npu_format}",
        tensor.host and place,
        tensor.layout and f"as a {tensor.layout} view",
        tensor.alias_of in range(len(names)) and f"in the memory of {names[tensor.alias_of or 0]}",
        tensor.grad and traits.alteration is Alteration.ONE_GRADIENT and "with requires_grad",
    )
    return " ".join(fact for fact in facts if fact)


@functools.cache
def _line(function: str, variant: str, traits: Traits) -> str:
    source = call_source(function, traits.arguments, variant, "out" if variant == Variant.OUT else "")
    if variant == Variant.BACKWARD:
        source += ".backward(grad)"
    names = tensor_names(len(traits.tensors))
    notes = [
        _tensor_note(name, tensor, names, traits, function) for name, tensor in zip(names, traits.tensors, strict=True)
    ]
    notes += ["captured in a graph"] if variant == Variant.GRAPH else []
    notes += ["in forward mode"] if variant == Variant.JVP else []
    notes += ["grad: transposed"] if traits.alteration is Alteration.GRAD_OUTPUT else []
    notes += ["first output alone"] if traits.alteration is Alteration.FIRST_OUTPUT else []
    notes += ["differentiated twice"] if traits.alteration is Alteration.SECOND_DERIVATIVE else []
    out = _OUT.get(traits.out, traits.out)
    notes += filter(None, [traits.layout, traits.values and f"{traits.values} values", out and f"out: {out}"])
    return f"{source}  # {', '.join(notes)}" if notes else source


def call_line(result: CaseResult, function: str = "") -> str:
    """Returns the call and a comment on its tensors, with a gap for the dtype. It is only for reading.

    A result that works does not name its function, so `function` can give that of another case.
    """
    (op, variant, dtype), traits = result.cell, result.traits
    if dtype == NO_DTYPE:
        return result.label
    operator = catalogue.operators().get(op)
    # A loss takes other arguments when it gets `out=`.
    needs_case = traits.guessed or (variant == Variant.OUT and operator and operator.family == "losses")
    if needs_case and (case := declared_case(result)):
        traits = traits_of(case, as_called(case))
    if variant == Variant.MODULE and operator:
        op = f"torch.nn.{operator.module}"
    return _line(function_of(result) or function or (f"{op}_" if variant == Variant.INPLACE else op), variant, traits)


def call_text(result: CaseResult) -> str:
    return call_line(result).replace(DTYPE_GAP, result.cell.dtype)
