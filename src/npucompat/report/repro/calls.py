"""Writes a case as the Python call that it is. Deriving the suite takes seconds, so the case's id is read instead."""

import ast
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from npucompat.analysis.explain.traits import TENSOR, Label, label_of
from npucompat.model.facts import Variant
from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.records import CaseResult
from npucompat.suite import catalogue
from npucompat.suite.cases import Case, Constant, Dtype, Operator, Placeholder, Sample, Scalar, Tensor, label
from npucompat.suite.functions import as_called
from npucompat.suite.samples import SIZES, rewritten

# Stands for the case's dtype, so that one text serves every dtype.
DTYPE = "<dtype>"
_GAP = "\0"
_SEPARATORS = re.compile("[,:]")
# A workload's labels are cut here.
_LONGEST_LABEL = 80
_CONSTANTS = ("channels_last", "channels_last_3d", "contiguous_format", "preserve_format", "strided")
_TARGETS = {"prefilled": "", "reshaped": "of another shape", "wider": "of a wider dtype", "refused": "int64"}


class Source(str):
    def __repr__(self) -> str:
        return str(self)


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    variant: str
    function: str
    label: Label
    sample: Sample
    operator: Operator | None
    # Whether all its arguments are known, so that it can be run.
    is_whole: bool

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        tensors = self.sample.tensors()
        names = "xyz" if len(tensors) <= 3 else [f"x{place}" for place in range(len(tensors))]
        return dict(zip(names, tensors, strict=False))

    def source(self, *more: str) -> str:
        names = iter(self.tensors)

        def change(leaf: Any) -> Any:
            kind = type(leaf)
            if kind is Tensor:
                return Source(next(names))
            if kind in (Dtype, Constant):
                return Source(f"torch.{leaf.name or DTYPE}")
            return Source("device") if leaf is Placeholder.DEVICE else leaf.value if kind is Scalar else leaf

        args, kwargs = self.sample.map(change)
        given, named = list(map(repr, args)), [f"{name}={value!r}" for name, value in kwargs.items()]
        function = self.function.replace("torch.nn.functional.", "F.")
        if self.variant == Variant.MODULE:
            return f"{function}({', '.join(named)})({', '.join(given)})"
        if function.startswith("torch.Tensor.") and args and type(args[0]) is Source:
            function = given.pop(0) + function.removeprefix("torch.Tensor")
        return f"{function}({', '.join([*given, *named, *more])})"

    @functools.cached_property
    def line(self) -> str:
        """The call, and a comment on its tensors."""
        told = [
            f"{name}: {tensor.dtype or DTYPE}{list(tensor.shape)}"
            + (f" in format {tensor.npu_format}" if (tensor.npu_format or 0) > 2 else "")
            for name, tensor in self.tensors.items()
        ]
        target = _TARGETS.get(self.label.target, self.label.target)
        told += [self.label.layout, self.label.values and f"{self.label.values} values", target and f"out: {target}"]
        source = self.source(*["out=out"] * (self.variant == Variant.OUT))
        source += ".backward(grad)" if self.variant == Variant.BACKWARD else ""
        return f"{source}  # {', '.join(filter(None, told))}" if any(told) else source


def _tensor(text: str, like: Tensor) -> Tensor | None:
    if not (match := TENSOR.fullmatch(text)):
        return None
    shape = () if match[1] == "0d" else tuple(map(int, match[1].split("x")))
    return replace(like, shape=shape, dtype=match[2] or "", npu_format=int(match[3]) if match[3] else None)


def _literal(text: str) -> Any:
    if text in DTYPES or text == "same" or text in _CONSTANTS:
        return Constant(text) if text in _CONSTANTS else Dtype(text.removeprefix("same"))
    if re.fullmatch(r"-?(inf|nan|\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+)", text):
        return float(text)
    if re.fullmatch(r"-?(0|[1-9]\d{0,30})|True|False|None", text, re.ASCII):
        return ast.literal_eval(text)
    if ends := re.fullmatch(r"(-?\d*)\.\.(-?\d*)\.\.(-?\d*)", text):
        return slice(*(int(end) if end.strip("-") else None for end in ends.groups()))
    return {"none": [], "...": ..., str(Placeholder.DEVICE): Placeholder.DEVICE}.get(text, text)


def _varies(leaf: Any) -> bool:
    return type(leaf) in (Tensor, Scalar) or leaf is Placeholder.EVERY_DIM or (type(leaf) is str and leaf in SIZES)


@functools.cache
def _patterns(op: str) -> list[tuple[Sample, list[str]]]:
    """Each declared sample, with its label in pieces and gaps for what the suite varies."""
    operator = catalogue.operators().get(op)
    return [
        (sample, _SEPARATORS.split(label(rewritten(sample, lambda leaf: _GAP if _varies(leaf) else leaf, values=""))))
        for sample in (operator.samples if operator else ())
    ]


def _filled(sample: Sample, texts: Iterator[str], batched: bool) -> Sample | None:
    sizes: dict[Any, Any] = {}
    fits = []

    def change(leaf: Any) -> Any:
        if not _varies(leaf):
            return leaf
        if type(leaf) is not Tensor:
            number = _literal(next(texts))
            fits.append(isinstance(number, (int, float)))
            return number
        found = _tensor(next(texts), leaf)
        shape = found.shape[-len(leaf.shape) * batched :] if found else ()
        fits.append(found is not None and found.dtype == leaf.dtype and _fits(shape, leaf.shape, sizes))
        return found

    filled = rewritten(sample, change)
    return filled if all(fits) else None


def _fits(shape: tuple[int, ...], declared: tuple[Any, ...], sizes: dict[Any, Any]) -> bool:
    """A letter stands for one size in all of a call's tensors, and `...` for one shape."""
    if ... in declared:
        return len(declared) > 1 or sizes.setdefault(..., shape) == shape
    wanted = (
        own if type(own) is int else sizes.setdefault(own, size) for own, size in zip(declared, shape, strict=False)
    )
    return len(shape) == len(declared) and shape == tuple(wanted)


def _declared(op: str, arguments: str, batched: bool) -> Iterator[Sample]:
    """Only a declaration tells a vector's length from a number, and the range of a tensor's values."""
    pieces = _SEPARATORS.split(arguments)
    for sample, pattern in _patterns(op):
        pairs = list(zip(pattern, pieces, strict=False))
        alike = (piece.startswith(own[:-1]) if own.endswith(_GAP) else piece == own for own, piece in pairs)
        gaps = (piece[len(own) - 1 :] for own, piece in pairs if own.endswith(_GAP))
        if len(pattern) == len(pieces) and all(alike) and (found := _filled(sample, gaps, batched)):
            yield found


def _as_written(arguments: str) -> Sample:
    """For a workload's case, and one that the catalogue no longer has."""
    args, kwargs = [], {}
    for place, argument in enumerate(arguments.split(",") if arguments else ()):
        name, _, text = (
            argument.partition("=") if re.match(r"[a-zA-Z_]\w*=", argument, re.ASCII) else ("", "", argument)
        )
        items = [
            ((not item.isdecimal() or not (place or "." in arguments)) and _tensor(item, Tensor(()))) or _literal(item)
            for item in text.split(":")
        ]
        value = items if len(items) > 1 else items[0]
        if name:
            kwargs[name] = value
        else:
            args.append(value)
    return Sample(tuple(args), kwargs)


@functools.cache
def _sample(op: str, arguments: str, twin: str) -> Sample | None:
    # The cases of high rank put more dimensions before the declared ones.
    found = list(_declared(op, arguments, batched=False)) or list(_declared(op, arguments, batched=True))
    # A number that fits as the length of a vector is one.
    found = [one for one in found if len(one.tensors()) == max(len(other.tensors()) for other in found)]
    return found[min(int(twin or 0), len(found) - 1)] if found else None


@functools.cache
def _call(op: str, variant: str, text: str, function: str, recorded: bool) -> Call:
    named, operator = label_of(text, variant == Variant.OUT), catalogue.operators().get(op)
    # A result file is data: only a dotted name from it may become code.
    known = bool(re.fullmatch(r"torch(_npu)?(\.\w+)+", function, re.ASCII))
    sample = None if recorded or not (named.twin or "0").isdecimal() else _sample(op, named.arguments, named.twin)
    if sample and operator and variant == Variant.OUT:
        sample = as_called(Case("", operator, Variant.OUT, "", sample, ""))
    if not known:
        module = operator.module if operator and variant == Variant.MODULE else ""
        function = module or op + "_" * (variant == Variant.INPLACE)
    is_whole = bool(sample) or (len(named.arguments) < _LONGEST_LABEL if recorded else text.startswith("vendor:"))
    return Call(variant, function, named, sample or _as_written(named.arguments), operator, known and is_whole)


def call_of(case: CaseResult, function: str = "") -> Call | None:
    """None for a user's test. `function` is that of another case of its variant: one that works records none."""
    op, variant, dtype, text = case.id.split("/", 3)
    return None if dtype == NO_DTYPE else _call(op, variant, text, case.function or function, bool(case.calls))


def call_text(case: CaseResult, function: str = "") -> str:
    call = call_of(case, function)
    return call.line.replace(DTYPE, case.cell[2]) if call else case.id.split("/", 3)[3]


def other_names() -> dict[str, list[str]]:
    """Each operator's module and function, where the catalogue names them."""
    return {name: [one.module, one.path] for name, one in catalogue.operators().items()}
