"""Operators and cases as data. Nothing here needs torch."""

from collections.abc import Callable, Sequence
from enum import Enum, Flag, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from npucompat.model.facts import Text, Variant
from npucompat.model.formats import is_private
from npucompat.model.names import DISTRIBUTED, FLOATS, USER_OPERATORS
from npucompat.model.traits import Alteration

# An operator's numpy functions get all keywords but these.
NOT_FOR_FORMULAS = ("device", "dtype", "memory_format")
_LONGEST_IN_AN_ID = 100


class Domain(Struct, frozen=True):
    """Where a tensor's ordinary values come from. values.py has a generator for each kind."""

    kind: str = "uniform"
    low: float = -2.0
    high: float = 2.0
    items: tuple[Any, ...] = ()


class Layout(Text):
    CONTIGUOUS = ""
    STRIDED = "strided"
    OFFSET = "offset"
    TRANSPOSED = "transposed"
    CHANNELS_LAST = "channels_last"
    # Every tensor but the first is transposed.
    REST_TRANSPOSED = "rest-transposed"
    EXPANDED = "expanded"
    # All dimensions lie in reverse order, those of the batch too.
    PERMUTED = "permuted"
    # These views are contiguous. A flag tells torch to negate or conjugate what their memory holds.
    NEGATIVE = "negative"
    CONJUGATE = "conjugate"


class Tensor(Struct, frozen=True):
    # A letter is a size that the suite varies (see derive.py); `...` alone is any shape.
    shape: tuple[Any, ...]
    domain: Domain = Domain()
    # An empty name stands for the dtype of the case.
    dtype: str = ""
    # Its values have a structure that edge values or an expanded layout would break.
    fixed: bool = False
    grad: bool = True
    # The tensor stays on the CPU, whatever the device.
    host: bool = False
    # The call writes to it, as to a running mean; it is judged as a further output.
    updated: bool = False
    strides: tuple[int, ...] | None = None
    npu_format: int | None = None
    # Only altered calls have these. The second is the index of the tensor at the start of whose memory this one lies.
    layout: Layout = Layout.CONTIGUOUS
    alias_of: int | None = None

    @property
    def varies(self) -> bool:
        return not (self.fixed or self.dtype)


class Scalar(Struct, frozen=True, repr_omit_defaults=True):
    """A number that is an operand, not a setting: it also takes special values, and is whole for integer dtypes."""

    value: float
    # It is an offset, such as a diagonal or a shift. Its special values are then the largest integers, in every dtype.
    counts: bool = False


class Dtype(Struct, frozen=True):
    """A dtype argument. An empty name stands for the dtype of the case."""

    name: str = ""


class Constant(Struct, frozen=True):
    """An attribute of torch, such as `channels_last`."""

    name: str


class Placeholder(Enum):
    DEVICE = "device"
    EVERY_DIM = "dim"


class Variants(Flag):
    """The variants that an operator has beside the functional one."""

    NONE = 0
    OUT = auto()
    INPLACE = auto()
    BACKWARD = auto()
    ALL = OUT | INPLACE | BACKWARD


class Sample(Struct, frozen=True, dict=True):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # These narrow the operator's dtypes and variants for this call.
    dtypes: tuple[str, ...] | None = None
    variants: Variants = Variants.ALL
    edge: bool = False
    # The class of edge values in its tensors; empty for ordinary values.
    values: str = ""
    # The one family of chips, as model/chips.py names it, for which the vendor documents this call.
    chips: str = ""
    # The operator's formula does not take these arguments, so torch's float64 result on the CPU is the reference.
    beyond_formula: bool = False

    def tensors(self) -> list[Tensor]:
        if "_tensors" not in self.__dict__:
            self.__dict__["_tensors"] = [leaf for leaf in leaves((self.args, self.kwargs)) if type(leaf) is Tensor]
        return list(self.__dict__["_tensors"])

    def map(self, change: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the arguments with `change` applied to every leaf, in the order of `tensors`."""
        return _mapped(self.args, change), {name: _mapped(value, change) for name, value in self.kwargs.items()}


class Accuracy(Enum):
    # The operator selects or moves values, or rounds them once, so no error is allowed.
    EXACT = auto()
    # Each element is right relative to its own size.
    RELATIVE = auto()
    # Terms may cancel: the bound grows with the sensitivity of the result to its inputs.
    CONDITIONED = auto()


class Operator(Struct, frozen=True):
    name: str
    # The first sample, and every sample with a letter in a shape, is varied in shape, layout and values.
    samples: Sequence[Sample]
    # The same call on numpy arrays. Without one, torch's float64 result on the CPU is the reference.
    formula: Callable[..., Any] | None = None
    dtypes: tuple[str, ...] = FLOATS
    variants: Variants = Variants.NONE
    accuracy: Accuracy = Accuracy.CONDITIONED
    # Each output element depends only on the input elements with its index.
    elementwise: bool = False
    # Classes of edge values (see values.py); None for the usual ones.
    edges: tuple[str, ...] | None = None
    # The same for complex dtypes, where they differ.
    complex_edges: tuple[str, ...] | None = None
    # The size of terms that cancel inside the operator, as a number or a function of the arguments.
    slack: float | Callable[..., Any] = 0.0
    # The same for its gradients, where a right kernel computes them from a result that was rounded. It gives a size for
    # each of the first tensors.
    gradient_slack: Callable[..., Any] | None = None
    # Where several answers are right, this turns (outputs, *arguments) into arrays that are the same for all of them.
    canonical: Callable[..., Any] | None = None
    # Where values cannot be compared, this takes (outputs, *arguments) and returns what is wrong, or "".
    verify: Callable[..., str] | None = None
    # Plain torch that stands in for an operator that the CPU does not have.
    reference: Callable[..., Any] | None = None
    # Plain torch whose gradient is the reference, where torch's own is wrong even in float64.
    differentiable: Callable[..., Any] | None = None
    # The outputs that are specified; None for all.
    outputs: tuple[int, ...] | None = None
    # The dotted path of the function, if it cannot be found by name.
    path: str = ""
    # A function of programs.py, perhaps with keywords bound, is called instead. It gets the module torch first.
    program: Callable[..., Any] | None = None
    # This program makes the reference, where only some versions of torch run the call on a CPU, or none gets it right.
    stand_in: Callable[..., Any] | None = None
    # The device's autocast chooses the dtype of its one output, which is therefore recorded and not judged.
    autocast: bool = False
    # A method of Tensor that makes the result readable, as `int_repr` does for a quantized one.
    then: str = ""
    # The class in torch.nn that takes the samples' keywords.
    module: str = ""
    # "matmul" or "conv": the HF32 switch that governs it.
    cube: str = ""
    view: bool = False
    signed_zeros: bool = False
    # It exists only in place, as `fill_` does.
    inplace_only: bool = False
    # It has no result for a tensor with no elements.
    needs_elements: bool = False
    # In its first call, the tensors that have the rank of the first take any number of leading dimensions.
    batched: bool = False
    # torch documents that it computes in the dtype of `out=`, so an integer one need not be refused.
    takes_any_out: bool = False
    family: str = USER_OPERATORS

    @property
    def needs_two_ranks(self) -> bool:
        return self.family == DISTRIBUTED


class Mode(Text):
    """How `out=` or `self` is prepared, unless it is in a layout."""

    NONE = ""
    PREFILLED = "prefilled"
    EMPTY = "empty"
    RESHAPED = "reshaped"
    # It has as many elements as the result, in another shape.
    FLAT = "flat"
    PRIVATE_FORMAT = "private-format"
    WIDER = "wider"
    # An integer tensor for a floating result.
    REFUSED = "refused"
    # A narrower dtype, or integers for a bool result.
    OTHER_DTYPE = "other-dtype"
    # It is the first tensor of the call, or the last.
    ALIASED = "aliased"
    LAST_ALIASED = "last-aliased"
    OVERLAP = "overlap"


class Case(Struct, frozen=True):
    id: str
    operator: Operator
    variant: Variant
    dtype: str
    sample: Sample
    # The part of the id that decides the input values. Cases with one seed share their reference.
    seed: str
    layout: Layout = Layout.CONTIGUOUS
    mode: Mode | Layout = Mode.NONE
    # The shape, dtype and format of an `out=` tensor that is given, not derived.
    out: Tensor | None = None
    edge: bool = False
    calls: int = 0
    # This replayed call is over the size limit, so it is judged without its values.
    too_large: bool = False
    alteration: Alteration = Alteration.NONE
    # This is the declared call that was altered. If the altered one is invalid, its `out=` suits the declared one.
    origin: "Case | None" = None
    # torch does not promise that a device takes this call. If the device does, the result must be right.
    optional: bool = False

    @property
    def outside_graph(self) -> "Case":
        """The ordinary case that a case of the variant `graph` captures. Any other case is its own."""
        if self.variant is not Variant.GRAPH:
            return self
        return replace(self, variant=Variant.INPLACE if self.operator.inplace_only else Variant.FUNCTIONAL)

    @property
    def called_as(self) -> Variant:
        """The variant whose function the case calls."""
        return Variant.INPLACE if self.alteration is Alteration.THROUGH_IN_PLACE else self.outside_graph.variant

    @property
    def cast_format(self) -> int | None:
        """The format that the call itself asks for."""
        if self.operator.name != "npu_format_cast":
            return None
        wanted = self.sample.args[1] if self.sample.args[1:] else self.sample.kwargs.get("acl_format")
        return wanted if isinstance(wanted, int) else None

    @property
    def has_private_format(self) -> bool:
        for tensor in [*self.sample.tensors(), self.out] if self.out else self.sample.tensors():
            if tensor.npu_format is not None and is_private(tensor.npu_format):
                return True
        return self.mode is Mode.PRIVATE_FORMAT or is_private(self.cast_format)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, (tuple, list)):
        return [value]
    found: list[Any] = []
    for item in value:
        if isinstance(item, (tuple, list, dict)):
            found += leaves(item)
        else:
            found.append(item)
    return found


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([_mapped(item, change) for item in value])
    return change(value)


def _text(value: Any) -> str:
    if type(value) is Tensor:
        parts = ["x".join(map(str, value.shape)) or "0d", value.dtype]
        if value.npu_format is not None:
            parts.append(f"format{value.npu_format}")
        return ".".join(filter(None, parts))
    if isinstance(value, (tuple, list)) and len(value) > _LONGEST_IN_AN_ID:
        return f"{_text(value[:3])}:{len(value) - 3}more"
    if isinstance(value, (tuple, list)):
        return ":".join(map(_text, value)) or "none"
    if isinstance(value, slice):
        return "..".join("" if end is None else str(end) for end in (value.start, value.stop, value.step))
    if isinstance(value, (Dtype, Constant)):
        return value.name or "same"
    if isinstance(value, Scalar):
        return str(value.value)
    return "..." if value is ... else str(value).replace(">", "").replace(" ", "")


def label(sample: Sample) -> str:
    """Writes the arguments in a few characters, none of which a shell reads."""
    named = [f"{name}={_text(value)}" for name, value in sample.kwargs.items() if value is not Placeholder.DEVICE]
    text = ",".join([*map(_text, sample.args), *named])
    return f"{text}@{sample.values}" if sample.values else text
