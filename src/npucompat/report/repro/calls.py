"""Writes a case as the Python call that it is."""

import functools
import re
from collections.abc import Sequence

from npucompat.model.facts import Variant
from npucompat.model.names import DISTRIBUTED, NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.model.traits import DTYPE_GAP, Alteration, Argument, Traits
from npucompat.report.repro.comments import notes_on

# These rows are not named as their functions are.
_FUNCTIONS = {
    r"(interpolate|pad)\..*": r"F.\1",
    r"autocast\.(.*)": r"\1",
    r"tensor\.(.*)": r"torch.Tensor.\1",
    r"nn\.utils\.clip_grad_norm": "nn.utils.clip_grad_norm_",
    r"(.*)\.(?:out|out_dtype|integer|rare|mask|weighted|max_norm|statistics|eval|magnitudes)": r"\1",
}
_OPERATORS = {"lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {f"i{op}": f"{sign}=" for op, sign in _OPERATORS.items()}
_OPTIMISERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_SLICE = re.compile(r"slice\((-?\w+), (-?\w+), (-?\w+)\)")
# This matches a list of more than 12 items, and keeps the first two and the last.
_LONG_LIST = re.compile(r"(?<![\w)])([(\[](?:[^,()\[\]'\"]+, ){2})(?:[^,()\[\]'\"]+, ){10,}([^,()\[\]'\"]+[)\]])")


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


def _function_named_in(result: CaseResult) -> str:
    """Returns the function that was called, if the result names it. Only a dotted name from a file may become code."""
    is_known = re.fullmatch(r"torch(_npu)?(\.\w+)+", result.function, re.ASCII)
    return result.function.replace("torch.nn.functional.", "F.") if is_known else ""


def _function_for(op: str, variant: str) -> str:
    matches = ((re.fullmatch(pattern, op), function) for pattern, function in _FUNCTIONS.items())
    name = next((match.expand(function) for match, function in matches if match), op)
    return f"{name.removesuffix('_')}_" if variant == Variant.INPLACE else name


def _subscript(source: str) -> str:
    def as_typed(match: re.Match[str]) -> str:
        start, stop, step = (end.replace("None", "") for end in match.groups())
        return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"

    is_tuple = source.startswith("(") and source != "()"
    return _SLICE.sub(as_typed, source[1:-1] if is_tuple else source).replace("Ellipsis", "...")


def _statement(op: str, function: str, variant: str, arguments: Sequence[Argument]) -> tuple[str, str]:
    """Returns the call as people write it, and what the comment must add to that."""
    given, named = [one.source for one in arguments if not one.name], [one for one in arguments if one.name]
    family, _, rest = op.partition(".")
    if op in _OPERATORS and len(given) == len(arguments) == 2:
        return f"{given[0]} {_OPERATORS[op]} {given[1]}", ""
    if op in ("index", "slice", "setitem") and len(given) == len(arguments) == 2 + (op == "setitem"):
        return " = ".join([f"{given[0]}[{_subscript(given[1])}]", *given[2:]]), ""
    if family == "optim" and given:
        name, _, mode = rest.partition(".")
        settings = [Argument(given[0]), *named, *([Argument("True", mode)] if mode else [])]
        step = call_source(f"torch.optim.{_OPTIMISERS.get(name, name)}", settings)
        return f"{step}.step()", f"the gradients are {', then '.join(given[1:])}"
    if family == "autocast" and (dtype := next((one.source for one in named if one.name == "to"), "")):
        own = [one for one in arguments if one.name not in ("to", "device")]
        return call_source(function, own), f"under autocast to {dtype.removeprefix('torch.')}"
    return call_source(function, arguments, variant, "out" if variant == Variant.OUT else ""), ""


@functools.cache
def _line(op: str, function: str, variant: str, traits: Traits) -> str:
    source, note = _statement(op, function, variant, traits.arguments)
    if variant == Variant.BACKWARD:
        source += "; x.backward(grad)" if op == "setitem" else ".backward(grad)"
    notes = filter(None, [*notes_on(variant, traits, op.startswith(f"{DISTRIBUTED}.")), note])
    return "  # ".join(filter(None, [_LONG_LIST.sub(r"\1..., \2", source), "; ".join(notes)]))


def call_text(result: CaseResult) -> str:
    """Returns the call and a comment on its tensors. It is only for reading."""
    (op, variant, dtype), traits = result.cell, result.traits
    if dtype == NO_DTYPE:
        return result.label
    function = _function_named_in(result)
    # A loss takes other arguments when it gets `out=`.
    is_called_otherwise = variant == Variant.OUT and re.match(r"torch\._C\._nn\.\w*(loss|entropy)", function)
    lacks_module = variant == Variant.MODULE and not function
    if traits.guessed or is_called_otherwise or lacks_module:
        # The catalogue takes longer to load than all else that `show` does.
        from npucompat.report.repro import declared

        traits = declared.traits_as_called(result)
        function = declared.module_of(op) if lacks_module else function
    called_as = Variant.INPLACE if traits.alteration is Alteration.THROUGH_IN_PLACE else variant
    return _line(op, function or _function_for(op, called_as), variant, traits).replace(DTYPE_GAP, dtype)
