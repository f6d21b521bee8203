"""Derives calls from an operator's declared ones: to its other overloads, and with other values for each parameter."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.suite import samples
from npucompat.suite.arguments.choices import Choice, Setting, choices, strings_of
from npucompat.suite.arguments.signatures import NUMBERS, REQUIRED, Parameter, Signature, function_of, signature_of
from npucompat.suite.cases import NOT_FOR_FORMULAS, Domain, Dtype, Operator, Sample, Scalar, Tensor, Variants

# An option does the same to a large tensor as to a small one.
_MOST_ELEMENTS = 5000
# Options that are switches are also tried in these, where wrappers convert their operands.
_SECOND_DTYPES = ("float16", "int32")
_FORWARD = Variants.OUT | Variants.INPLACE


class _Call(NamedTuple):
    signature: Signature
    sample: Sample

    def with_argument(self, parameter: Parameter, value: Any) -> "_Call":
        sample = self.signature.with_argument(self.sample, parameter, value)
        if type(value) is Dtype:
            # `self` cannot take another dtype, and an integer result has no gradient.
            kept = Variants.OUT | (Variants.BACKWARD if "float" in value.name else Variants.NONE)
            sample = replace(sample, variants=sample.variants & kept)
        elif parameter.kind == "Device" or (parameter.kind == "Scalar" and parameter.default in (REQUIRED, None)):
            sample = replace(sample, variants=sample.variants & _FORWARD)
        return self._replace(sample=sample)


def _signatures_to_vary(operator: Operator) -> tuple[str, list[Signature]]:
    """Returns the function's name and its overloads. Outside torch, the declaration's own parameters stand for them."""
    if operator.family == "vendor":
        # The CPU cannot say which calls CANN takes.
        return "", []
    name, known = function_of(operator, Variant.INPLACE if operator.inplace_only else Variant.FUNCTIONAL)
    if known and not operator.reference:
        return name, known
    own = operator.reference or operator.formula
    # Python's own operators, such as `x[key]`, take no keywords.
    return "", [signature_of(own)] if own and not operator.path.endswith("__") else []


def _kind_of(tensor: Tensor) -> tuple[int, str, str]:
    return len(tensor.shape), tensor.dtype, tensor.domain.kind


def _declared(operator: Operator, dtype: str, wants_images: bool) -> Iterator[Sample]:
    """Yields the declared calls at their usual sizes, but for those that differ only in their sizes."""
    seen = set()
    for written in operator.samples:
        if dtype not in (written.dtypes or operator.dtypes):
            continue
        along = samples.each_dim(samples.for_dtype(written, dtype))
        sample = along[min(1, len(along) - 1)]
        sample = (
            samples.at_rank(sample, 4) if wants_images and ... in samples.symbols(sample) else samples.sized(sample)
        )
        outline = repr(sample.map(lambda leaf: _kind_of(leaf) if type(leaf) is Tensor else leaf))
        if outline not in seen and sum(math.prod(tensor.shape) for tensor in sample.tensors()) < _MOST_ELEMENTS:
            seen.add(outline)
            yield sample


def _as_kind(parameter: Parameter, value: Any) -> Any:
    """Turns a tensor into a number of its range, or a number into a 0-d tensor, if the parameter needs that."""
    if parameter.takes(value):
        return value
    if parameter.kind == "Scalar" and parameter.length is None and type(value) is Tensor and not value.dtype:
        return Scalar(math.floor(value.domain.low + 3 * value.domain.high - 1) / 4)
    if parameter.kind == "Tensor" and parameter.length is None and type(value) in NUMBERS:
        number = value.value if type(value) is Scalar else value
        return Tensor((), Domain("literal", items=(number,)), fixed=True, grad=False)
    return value


def _to_overload(function: str, signature: Signature, sample: Sample, dtype: str) -> Sample | None:
    """Rewrites a call for another overload, whose further strings and switches get their first value."""
    for parameter in signature.parameters[len(sample.args) :]:
        first = (False,) if parameter.kind == "bool" else strings_of(function, parameter)
        if first and parameter.default is REQUIRED and parameter.name not in sample.kwargs:
            sample = signature.with_argument(sample, parameter, first[0])
    for parameter, value in (signature.given(sample) or {}).items():
        sample = signature.with_argument(sample, parameter, _as_kind(parameter, value))
    return samples.for_dtype(sample, dtype) if signature.takes(sample) else None


class _Deriver:
    def __init__(self, operator: Operator, dtype: str, function: str) -> None:
        self.operator, self.dtype, self.function = operator, dtype, function

    def leads(self, sample: Sample) -> bool:
        return samples.leads(self.operator, sample, self.dtype)

    def options(self, call: _Call) -> dict[Parameter, list[Choice]]:
        """Returns the other values of each parameter that has some."""
        given, tensors = call.signature.given(call.sample) or {}, call.sample.tensors()
        arguments = {one.name: given.get(one, one.default) for one in call.signature.parameters}
        rank = len(tensors[0].shape) if tensors else 0
        found = {}
        for parameter in call.signature.parameters:
            if self.operator.verify and parameter.name not in NOT_FOR_FORMULAS:
                # Its test of the distribution knows only the declared arguments.
                continue
            if self.function or type(parameter.default) in (bool, str):
                found[parameter] = choices(Setting(self.function, parameter, arguments, rank, self.operator.dtypes))
        return found

    def values(self, call: _Call) -> dict[Parameter, list[Any]]:
        """Returns the options that belong to this dtype."""
        own = (self.dtype, "") if self.leads(call.sample) else (self.dtype,)
        found = {
            parameter: [choice.value for choice in offered if choice.dtype in own]
            for parameter, offered in self.options(call).items()
        }
        return {parameter: values for parameter, values in found.items() if values}

    def of_first_call(self, call: _Call) -> Iterator[Sample]:
        """Yields each value of each parameter, and each pair of parameters."""
        values = self.values(call)
        for parameter, own in values.items():
            yield from (call.with_argument(parameter, value).sample for value in own)
        if self.dtype in _SECOND_DTYPES and not self.leads(call.sample):
            for parameter, offered in self.options(call).items():
                for switch in (one.value for one in offered if not one.dtype and type(one.value) in (bool, str)):
                    yield replace(call.with_argument(parameter, switch).sample, variants=Variants.NONE)
        paired = {
            parameter: [value for value in own if type(value) is str or value == ()] + own[:1]
            for parameter, own in values.items()
        }
        for (one, ones), (other, others) in itertools.combinations(paired.items(), 2):
            for first, second in itertools.product(ones, others):
                yield call.with_argument(one, first).with_argument(other, second).sample

    def of_later_call(self, call: _Call, turn: int) -> Iterator[Sample]:
        """Pairs a call's options with each parameter. The calls take its values in turn, or both of two strings."""
        if not self.leads(call.sample):
            return
        for parameter, own in self.values(call).items():
            for value in own if len(own) == 2 and type(own[0]) is str else [own[turn % len(own)]]:
                sample = call.with_argument(parameter, value).sample
                yield replace(sample, variants=sample.variants & Variants.BACKWARD)

    def of_overload(self, signature: Signature, declared: list[Sample]) -> Iterator[tuple[Sample, Sample]]:
        own = [sample for sample in declared if signature.takes(sample)]
        own = [sample for sample in own if not sample.edge] or own[:1]
        for turn, sample in enumerate(own):
            call = _Call(signature, sample)
            yield from ((sample, one) for one in (self.of_later_call(call, turn) if turn else self.of_first_call(call)))
        if own or not self.function or self.operator.verify:
            return
        for sample in declared:
            if rewritten := _to_overload(self.function, signature, sample, self.dtype):
                yield from ((sample, one) for one in (rewritten, *self.of_first_call(_Call(signature, rewritten))))
                return


def varied_calls(operator: Operator, dtype: str) -> Iterator[tuple[Sample, Sample]]:
    """Yields each derived call after the declared one from which it was made. Some calls may repeat others."""
    function, signatures = _signatures_to_vary(operator)
    # Most operators take nothing but tensors.
    if all(one.kind == "Tensor" and not one.takes_none for own in signatures for one in own.parameters):
        return
    wants_images = any(one.kind == "MemoryFormat" for signature in signatures for one in signature.parameters)
    declared, deriver = list(_declared(operator, dtype, wants_images)), _Deriver(operator, dtype, function)
    for signature in signatures:
        yield from deriver.of_overload(signature, declared)
