"""Alters the arguments that are no tensors: numbers, lists and options."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.names import USER_OPERATORS
from npucompat.model.traits import Alteration
from npucompat.suite.alterations.calls import FORWARD, FUNCTIONAL, Altered, Call, arguments
from npucompat.suite.arguments.signatures import function_of
from npucompat.suite.cases import Scalar, Tensor

# A larger padding or count would make the result costly.
_LARGEST = 36
_WITH_WINDOWS = ("pooling", "convolution", "interpolation", USER_OPERATORS)
_ALSO_OUT = (Variant.FUNCTIONAL, Variant.OUT)
# torch's parser lets a number stand for a tensor in these, though their schemas do not say so.
_TAKE_NUMBERS_AS_TENSORS = ("add", "sub", "mul", "div", "true_divide", "floor_divide")
# By the tensor's dtype, these are numbers that it cannot hold. float32 gets an ordinary one.
_IN_PLACE_OF_A_TENSOR = {"float32": (2.5,), "int32": (2.5,), "int8": (300,), "bool": (2,)}
# torch_npu passes at most 50 tensors at once, so this makes two whole parts and a rest.
_LONG_LIST = 103
_JOINING = ("cat", "stack", "flatten_dense_tensors", "_amp_foreach_non_finite_check_and_unscale")


def _is_list_of(value: Any, *kinds: type) -> bool:
    return isinstance(value, (tuple, list)) and bool(value) and all(type(item) in kinds for item in value)


def _new_arguments(call: Call) -> Iterator[tuple[int | str, Any]]:
    if call.leads and call.is_checked:
        yield from ((key, arguments(call.sample)[key]) for key in call.new_arguments)


def _first_shape(call: Call) -> tuple[int, ...]:
    return next((tensor.shape for tensor in call.sample.tensors()), ())


def _negative_dims(call: Call) -> Iterator[Altered]:
    """Counts from the end whatever may be a dimension. A keyword that is given must say that it is one."""
    if not (call.leads and call.is_new_path and call.is_checked and (rank := len(_first_shape(call)))):
        return
    for key, value in arguments(call.sample).items():
        if isinstance(key, str) and not ("dim" in key or "ax" in key):
            continue
        if type(value) is int and 0 <= value < rank:
            yield Altered(Alteration.NEGATIVE_DIM, call.with_argument(key, value - rank), (*FORWARD, Variant.BACKWARD))
        elif _is_list_of(value, int) and len(set(value)) == len(value) and all(0 <= dim < rank for dim in value):
            dims = type(value)(dim - rank for dim in value)
            yield Altered(Alteration.NEGATIVE_DIM, call.with_argument(key, dims), (*FORWARD, Variant.BACKWARD))


def _ends_of_ranges(call: Call) -> Iterator[Altered]:
    """Tries 0, a negative number, and one that is larger than every size and rank."""
    shape = _first_shape(call)
    beyond = min(max((len(shape), *shape, 1)) + 1, _LARGEST)
    for key, value in _new_arguments(call):
        others: list[Any] = []
        if type(value) is int:
            others = [0, 1, -1] if call.trusts_its_weights else [0, 1, -1, beyond, -beyond]
        elif type(value) is float:
            others = [0.0, 1.0, -0.5, 1.5]
        elif _is_list_of(value, int, float):
            others = [type(value)((*value[:-1], last)) for last in (0, -1, beyond, value[0])]
        for other in others:
            if other != value:
                is_far = other == beyond
                yield Altered(Alteration.NUMBER, call.with_argument(key, other), _ALSO_OUT if is_far else FUNCTIONAL)


def _other_lengths(call: Call) -> Iterator[Altered]:
    for key, value in _new_arguments(call):
        others: list[Any] = []
        if _is_list_of(value, int, float, Tensor):
            shorter = [] if call.trusts_its_weights else [value[:0], value[:1], value[:-1]]
            others = [*shorter, value + value[-1:]]
        elif type(value) is int and key == "dim":
            others = [(), (value, value)]
            yield Altered(Alteration.LENGTH, call.with_argument(key, None))
        elif type(value) is int and isinstance(key, str) and call.operator.family in _WITH_WINDOWS:
            # A window's sizes are a number or a list, in which one element stands for all.
            others = [(), (value,), (value,) * 2, (value,) * 4]
        for other in others:
            if other != value:
                has_one = len(other) == 1 and type(other[0]) is int
                variants = (Variant.FUNCTIONAL, Variant.BACKWARD if has_one else Variant.INPLACE)
                yield Altered(Alteration.LENGTH, call.with_argument(key, other), variants)


def _unequal_sides(call: Call) -> Iterator[Altered]:
    """A wrapper may take a window's first size for all of them, or swap two."""
    sides = len(_first_shape(call)) - 2
    for key, value in _new_arguments(call):
        if call.operator.family not in _WITH_WINDOWS or sides < 2:
            continue
        sizes = (value,) * sides if type(value) is int and isinstance(key, str) else value
        if _is_list_of(sizes, int) and len(sizes) == sides:
            for side in (0, sides - 1):
                other = tuple(size + (own == side) for own, size in enumerate(sizes))
                yield Altered(Alteration.LENGTH, call.with_argument(key, other), (Variant.FUNCTIONAL, Variant.BACKWARD))


def _unknown_options(call: Call) -> Iterator[Altered]:
    for key, value in _new_arguments(call):
        if type(value) is str:
            yield Altered(Alteration.OPTION, call.with_argument(key, "unknown"))


def _scalars_of_other_types(call: Call) -> Iterator[Altered]:
    """A number's type takes part in the choice of the result's dtype."""
    others = {"float32": (True, 2, 1j), "int32": (True, 2.5), "uint8": (-2, 300), "bool": (2, 2.5)}.get(call.dtype, ())
    for key in call.new_arguments:
        value = arguments(call.sample)[key]
        is_operand = type(value) in (int, float) and call.operator.family in ("binary", "foreach")
        if is_operand or (type(value) is Scalar and not value.counts):
            for other in others:
                yield Altered(Alteration.SCALAR_TYPE, call.with_argument(key, Scalar(other)), FORWARD)  # type: ignore[arg-type]


def _numbers_for_tensors(call: Call) -> Iterator[Altered]:
    """Python makes a tensor of a number in either place, which a wrapper may then cast to the other's dtype."""
    if not (call.is_first and call.operator.elementwise and len(call.sample.tensors()) == len(call.sample.args) == 2):
        return
    for position in (0, 1):
        for number in _IN_PLACE_OF_A_TENSOR.get(call.dtype, ()):
            sample = call.with_argument(position, Scalar(number))
            # Few functions have such an overload, so the others raise a TypeError on every device.
            name, overloads = function_of(call.operator, Variant.FUNCTIONAL)
            if name in _TAKE_NUMBERS_AS_TENSORS or any(one.takes(sample) for one in overloads):
                yield Altered(Alteration.SCALAR_TYPE, sample, _ALSO_OUT)


def _uneven_scales(call: Call) -> Iterator[Altered]:
    """If a factor gives no whole size, a kernel cannot recover it from the sizes of its input and output."""
    for key, value in _new_arguments(call):
        if type(value) is float and "scale" in str(key) and call.operator.family in _WITH_WINDOWS:
            for scale in (1.37, 0.83):
                yield Altered(Alteration.NUMBER, call.with_argument(key, scale), (Variant.FUNCTIONAL, Variant.BACKWARD))


def _long_lists(call: Call) -> Iterator[Altered]:
    """A kernel takes a limited number of tensors, so a wrapper cuts long lists and their scalars into parts."""
    first: Any = call.sample.args[0] if call.sample.args else None
    takes_many = call.operator.family == "foreach" or call.operator.name in _JOINING
    if not (takes_many and call.leads and call.is_new_overload and _is_list_of(first, Tensor)):
        return
    count = len(first)
    times = -(-_LONG_LIST // count)

    def longer(value: Any) -> Any:
        if type(value) is Tensor and value.host and value.shape == (count,):
            return replace(value, shape=(count * times,))
        return value * times if isinstance(value, (tuple, list)) and len(value) == count else value

    yield Altered(Alteration.LENGTH, replace(call.sample, args=tuple(map(longer, call.sample.args))), FORWARD)


RULES = (
    _negative_dims,
    _ends_of_ranges,
    _other_lengths,
    _unequal_sides,
    _unknown_options,
    _scalars_of_other_types,
    _numbers_for_tensors,
    _uneven_scales,
    _long_lists,
)
