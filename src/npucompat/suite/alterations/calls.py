"""Chooses the declared calls that are altered. Calls that torch_npu is likely to handle alike stand for each other."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite import samples
from npucompat.suite.cases import Layout, Mode, Operator, Sample, Scalar, Tensor, leaves

FUNCTIONAL: tuple[Variant, ...] = (Variant.FUNCTIONAL,)
# torch_npu has a wrapper of its own for each of these.
FORWARD: tuple[Variant, ...] = (Variant.FUNCTIONAL, Variant.OUT, Variant.INPLACE)
_MOST_OPERANDS = 6
_UNCHECKED = ("grid_sampler", "_", "native_batch", "slow_", "thnn_")
# An argument is known by its position or by its keyword.
Key = int | str


class Altered(NamedTuple):
    alteration: Alteration
    sample: Sample
    variants: tuple[Variant, ...] = FUNCTIONAL
    # This ends the case's id where the arguments do not show the change.
    tag: str = ""
    # This tells how `out=` is prepared.
    out: Mode | Layout = Mode.PREFILLED
    # torch does not promise that a device takes the call.
    optional: bool = False


class Call(NamedTuple):
    """A declared call in one dtype, at its usual sizes."""

    operator: Operator
    sample: Sample
    dtype: str
    # This is the first dtype in which the call is made.
    leads: bool
    # No earlier call of the operator has operands of these kinds, in these places.
    is_new_overload: bool
    # No earlier call has operands of these ranks together with these options.
    is_new_path: bool
    # No earlier call of the overload has these arguments.
    new_arguments: tuple[Key, ...]
    is_first: bool

    @property
    def is_checked(self) -> bool:
        """torch's private operators trust their callers. Sizes that do not fit make them write outside their memory."""
        name = self.operator.name
        is_private = name.startswith(_UNCHECKED) and not name.startswith("_foreach")
        is_private = is_private or (self.is_a_backward and not self.operator.elementwise)
        return bool(self.operator.reference) or not (is_private or self.trusts_indices)

    @property
    def is_a_backward(self) -> bool:
        return self.operator.name.endswith("_backward")

    @property
    def trusts_its_weights(self) -> bool:
        """A recurrent layer reads past a list of weights that is too short, which can fill the host's memory."""
        return self.operator.family == "recurrent" and not self.operator.name.endswith("_cell")

    @property
    def trusts_indices(self) -> bool:
        """LAPACK's pivots, and the offsets of an unsafe call, lead outside a tensor that has been made smaller."""
        has_pivots = self.operator.family == "linalg" and any(one.dtype == "int32" for one in self.sample.tensors())
        return has_pivots or bool(self.sample.kwargs.get("unsafe"))

    def operands(self) -> Iterator[tuple[int, Tensor]]:
        """Yields the tensors with their indices. The first and the last of a list stand for all of it."""
        chosen, start = [], 0
        for key, value in arguments(self.sample).items():
            count = sum(type(leaf) is Tensor for leaf in leaves(value))
            # A fused operator has many optional tensors, and one wrapper for them all.
            if count and (key in self.new_arguments or not self.operator.reference):
                chosen += sorted({start, start + count - 1})
            start += count
        tensors = self.sample.tensors()
        return ((index, tensors[index]) for index in chosen[:_MOST_OPERANDS])

    def with_tensors(self, change: Callable[[int, Tensor], Any]) -> Sample:
        indices = iter(range(len(self.sample.tensors())))
        return samples.rewritten(
            self.sample, lambda leaf: change(next(indices), leaf) if type(leaf) is Tensor else leaf
        )

    def with_operand(self, index: int, **fields: Any) -> Sample:
        return self.with_tensors(lambda own, tensor: replace(tensor, **fields) if own == index else tensor)

    def with_argument(self, key: Key, value: Any) -> Sample:
        if isinstance(key, str):
            return replace(self.sample, kwargs={**self.sample.kwargs, key: value})
        return replace(self.sample, args=(*self.sample.args[:key], value, *self.sample.args[key + 1 :]))


def arguments(sample: Sample) -> dict[Key, Any]:
    return {**dict(enumerate(sample.args)), **sample.kwargs}  # type: ignore[dict-item]


def _kind(value: Any) -> object:
    if type(value) is Tensor:
        return "tensor", bool(value.shape), value.dtype == "bool", value.host
    if isinstance(value, (tuple, list)):
        return frozenset(map(_kind, value))
    return "number" if type(value) in (int, float, Scalar) else type(value).__name__


def _overload(sample: Sample) -> object:
    named = [name for name, value in sample.kwargs.items() if name == "dim" or Tensor in map(type, leaves(value))]
    return *map(_kind, sample.args), frozenset(named)


def _path(operator: Operator, sample: Sample) -> object:
    options = [(key, value) for key, value in arguments(sample).items() if type(value) in (bool, str)]
    ranks = [] if operator.elementwise else [min(len(tensor.shape), 5) for tensor in sample.tensors()]
    # Where a call names its dimension, its rank chooses no kernel.
    return _overload(sample), frozenset(options), () if "dim" in sample.kwargs else tuple(ranks)


def chosen_calls(operator: Operator, usable: Sequence[Sample], dtype: str) -> Iterator[Call]:
    seen: set[object] = set()

    def is_new(*facts: object) -> bool:
        before = len(seen)
        seen.add(facts)
        return len(seen) > before

    for position, written in enumerate(usable):
        sample = samples.sized(samples.each_dim(samples.for_dtype(written, dtype))[0])
        count = 0 if operator.reference else len(sample.tensors())
        keys = [key for key, value in arguments(sample).items() if is_new(key, _kind(value), count)]
        yield Call(
            operator,
            sample,
            dtype,
            samples.leads(operator, written, dtype),
            is_new("overload", _overload(sample)),
            is_new("path", _path(operator, sample)),
            tuple(keys),
            position == 0,
        )
