"""Alters one operand at a time: its dtype, its device, its layout, and the memory that it shares."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.names import USER_OPERATORS
from npucompat.model.traits import Alteration
from npucompat.suite import samples
from npucompat.suite.alterations.calls import FORWARD, FUNCTIONAL, Altered, Call, Key, arguments
from npucompat.suite.arguments.signatures import function_of
from npucompat.suite.cases import Accuracy, Dtype, Layout, Mode, Placeholder, Sample, Tensor
from npucompat.suite.dtypes import FORMATS, SIGNED
from npucompat.suite.layouts import PRIVATE_FORMATS, geometry

_IN_PLACE_TOO = (Variant.FUNCTIONAL, Variant.INPLACE)
# One operand gets these dtypes, by the dtype that it had.
_PARTNERS = {
    "float32": ("float16", "int64"),
    "float16": ("float32",),
    "int64": ("int32", "float32"),
    "int32": ("int64",),
    "bool": ("uint8", "float32"),
}
# Elementwise operators promote, so they meet each step of the lattice of dtypes.
_PROMOTED = {
    "float32": ("float16", "float64", "int64", "complex64"),
    "float16": ("bfloat16",),
    "int32": ("int64", "bool"),
    "int8": ("uint8",),
}
# A 0-d operand widens the result only if its dtype is of a higher kind.
_AS_0D = {"float16": ("float64",), "int32": ("int64", "float32"), "bool": ("int64",)}
_UNDECLARED = ("float32", "float64", "int64", "bool", "complex64")
_HOST_DTYPES = ("float32", "int32", "bool")
# These two build their iterator without leave for CPU scalars.
_NO_CPU_SCALARS = ("complex", "polar")
# torch documents that these take their indices on the CPU, whatever the tensor's device is.
_INDEXING = ("index", "index_put", "setitem")
# torch resolves a conjugate or negative view before any other operator sees it.
_SEE_VIEWS = ("matmul", "linalg", "shapes", "casts", USER_OPERATORS)
# A model in channels_last has its weights and its indices in that layout too.
_WITH_IMAGES = ("convolution", "pooling", USER_OPERATORS)
# A call with more elements, such as one with a full mask, loses only the arguments that no earlier call has.
_MOST_ELEMENTS = 2**20


def _has_several(call: Call) -> bool:
    return call.is_new_overload and len(call.sample.tensors()) > 1


def _mixed_dtypes(call: Call) -> Iterator[Altered]:
    if not _has_several(call):
        return
    for index, tensor in call.operands():
        if call.operator.elementwise and not tensor.dtype:
            others = _PROMOTED.get(call.dtype, ()) if call.is_first else ()
            for dtype in _AS_0D.get(call.dtype, ()) if call.is_first else ():
                yield Altered(Alteration.MIXED_DTYPES, call.with_operand(index, dtype=dtype, shape=(), strides=None))
        else:
            # Half precision meets float32 weights.
            is_wanted = call.leads or (call.dtype == "float16" and index and not tensor.dtype)
            others = _PARTNERS.get(tensor.dtype or call.dtype, ()) if is_wanted else ()
        for number, dtype in enumerate(others):
            variants = FORWARD if index else FUNCTIONAL
            if number == 0 and call.leads and dtype in FORMATS:
                variants = (*variants, Variant.BACKWARD)
            yield Altered(Alteration.MIXED_DTYPES, call.with_operand(index, dtype=dtype), variants)


def _mixed_dtypes_with_options(call: Call) -> Iterator[Altered]:
    """An option such as `alpha` must suit the result's dtype, which need not be that of the first operand."""
    has_new_option = any(isinstance(key, str) for key in call.new_arguments) and not call.is_new_overload
    if call.operator.elementwise and has_new_option and call.dtype == "float32" and len(call.sample.tensors()) > 1:
        for index, _ in call.operands():
            yield Altered(Alteration.MIXED_DTYPES, call.with_operand(index, dtype="int64"), FORWARD[:2])


def _undeclared_dtypes(call: Call) -> Iterator[Altered]:
    operator = call.operator
    if not (call.is_new_overload and call.leads) or operator.program or (operator.reference and not call.is_first):
        return
    for dtype in _UNDECLARED if call.is_first else ("int64",):
        if dtype not in call.operator.dtypes:

            def change(leaf: object, dtype: str = dtype) -> object:
                if type(leaf) is Tensor and not leaf.dtype:
                    return replace(leaf, dtype=dtype)
                return Dtype(dtype) if leaf == Dtype() else leaf

            yield Altered(
                Alteration.OTHER_DTYPE,
                samples.rewritten(call.sample, change),
                FORWARD if dtype == "int64" and call.is_first else FUNCTIONAL,
                optional=True,
            )


def _on_the_cpu(call: Call) -> Iterator[Altered]:
    """torch promises that a 0-d CPU tensor joins binary arithmetic, and may be the value that is filled in."""
    if not (_has_several(call) and (call.leads or call.dtype in _HOST_DTYPES)):
        return
    operator, tensors = call.operator, call.sample.tensors()
    for index, tensor in call.operands():
        # No device writes to a CPU tensor in place.
        if tensor.host or (operator.inplace_only and not index):
            continue
        tag, variants = f"x{index}.cpu", FORWARD if index else FORWARD[:2]
        if operator.elementwise and call.is_first:
            sample = call.with_operand(index, host=True, shape=(), strides=None)
            is_binary = len(tensors) == 2 and operator.name not in _NO_CPU_SCALARS and not call.is_a_backward
            is_promised = (is_binary and operator.family != USER_OPERATORS) or operator.name == "where"
            yield Altered(Alteration.ON_THE_CPU, sample, variants, tag, optional=not is_promised)
            if call.leads:
                scalars = call._replace(sample=call.with_tensors(lambda _, one: samples.with_shape(one, ())))
                yield Altered(
                    Alteration.ON_THE_CPU,
                    scalars.with_operand(index, host=True),
                    FUNCTIONAL,
                    tag,
                    optional=not is_promised,
                )
            for dtype in () if tensor.dtype else _AS_0D.get(call.dtype, ())[-1:]:
                sample = call.with_operand(index, host=True, shape=(), strides=None, dtype=dtype)
                yield Altered(Alteration.ON_THE_CPU, sample, FUNCTIONAL, tag, optional=not is_promised)
        elif index and call.leads and not operator.elementwise:
            is_index = operator.name in _INDEXING and bool(tensor.dtype)
            if is_index or not tensor.shape:
                is_promised = is_index or operator.family == "scatter"
                sample = call.with_operand(index, host=True)
                yield Altered(Alteration.ON_THE_CPU, sample, variants, tag, optional=not is_promised)


def _on_a_second_card(call: Call) -> Iterator[Altered]:
    """A wrapper must switch to its tensors' card, and a factory or a copy to the card that it is given."""
    given = arguments(call.sample)
    names_a_device = any(given[key] is Placeholder.DEVICE for key in call.new_arguments)
    has_tensors = any(not tensor.host for tensor in call.sample.tensors())
    if call.leads and (names_a_device or (call.is_first and has_tensors)):
        yield Altered(Alteration.SECOND_CARD, call.sample, tag="second-card")


def _takes_any_layout(call: Call) -> bool:
    tensors = call.sample.tensors()
    is_laid_out = bool(tensors and tensors[0].strides) or any(tensor.npu_format is not None for tensor in tensors)
    return call.is_new_overload and bool(tensors) and not (is_laid_out or call.operator.view)


def _other_layouts(call: Call) -> Iterator[Altered]:
    """The first tensor of every call gets its layouts elsewhere."""
    if not (_takes_any_layout(call) and call.leads):
        return
    if call.is_first:
        yield Altered(Alteration.FORMAT, call.sample, (Variant.OUT,), out=Mode.PRIVATE_FORMAT)
    elif call.sample.tensors()[0].shape:
        sample = call.with_operand(0, layout=Layout.STRIDED)
        yield Altered(Alteration.LAYOUT, sample, (Variant.INPLACE, Variant.BACKWARD), "x0.strided")
    if call.operator.elementwise and not call.is_first:
        return
    for index, tensor in call.operands():
        if tensor.host or tensor.strides:
            continue
        npu_format = PRIVATE_FORMATS.get(len(tensor.shape)) if not tensor.dtype else None
        if npu_format and (index or not call.is_first):
            yield Altered(Alteration.FORMAT, call.with_operand(index, npu_format=npu_format), _IN_PLACE_TOO)
        elif npu_format:
            variants = (Variant.OUT, Variant.INPLACE, Variant.BACKWARD)
            yield Altered(Alteration.FORMAT, call.with_operand(index, npu_format=npu_format), variants)
        layout = Layout.TRANSPOSED if geometry(tensor.shape, Layout.TRANSPOSED) else Layout.STRIDED
        if index and tensor.shape:
            variants = (*_IN_PLACE_TOO, Variant.BACKWARD)
            yield Altered(Alteration.LAYOUT, call.with_operand(index, layout=layout), variants, f"x{index}.{layout}")
        if index and len(tensor.shape) in (4, 5) and call.operator.family in _WITH_IMAGES:
            sample, tag = call.with_operand(index, layout=Layout.CHANNELS_LAST), f"x{index}.channels_last"
            yield Altered(Alteration.LAYOUT, sample, (Variant.FUNCTIONAL, Variant.BACKWARD), tag)


def _views(call: Call) -> Iterator[Altered]:
    """A negative or conjugate view has a flag that a kernel cannot see."""
    view = {"float32": Layout.NEGATIVE, "complex64": Layout.CONJUGATE}.get(call.dtype)
    if not (view and _takes_any_layout(call)):
        return
    operator = call.operator
    is_a_copy = operator.inplace_only and operator.accuracy is Accuracy.EXACT
    sees_views = operator.family in _SEE_VIEWS or is_a_copy
    # For any other target, torch makes the call on a plain tensor and then copies, which tests only `copy_`.
    writes_views = is_a_copy or operator.family == USER_OPERATORS or (operator.cube and view is Layout.CONJUGATE)
    if not (sees_views or call.is_first):
        return
    for index, tensor in call.operands():
        is_wanted = sees_views or not (index or operator.inplace_only)
        if is_wanted and not (tensor.dtype or tensor.strides or tensor.updated):
            variants = _IN_PLACE_TOO if index or writes_views else FUNCTIONAL
            yield Altered(Alteration.LAYOUT, call.with_operand(index, layout=view), variants, f"x{index}.{view}")
    if writes_views:
        yield Altered(Alteration.LAYOUT, call.sample, (Variant.OUT,), out=view)


def _aliases(call: Call) -> Iterator[Altered]:
    """Passes one tensor twice. An in-place call also gets a part of its target as an operand."""
    if not (call.is_new_overload and call.leads) or call.operator.view:
        return
    varying = [(index, tensor) for index, tensor in call.operands() if tensor.varies and not tensor.updated]
    varying = [(index, tensor) for index, tensor in varying if not (tensor.host or tensor.strides)]
    if not varying or call.operator.verify:
        return
    (first, whole), *others = varying
    for index, tensor in others:
        sample, tag = call.with_operand(index, alias_of=first), f"x{index}.alias"
        if tensor.shape == whole.shape and tensor.domain == whole.domain:
            yield Altered(Alteration.ALIAS, sample, _IN_PLACE_TOO, tag)
        elif math.prod(tensor.shape) <= math.prod(whole.shape) and not first:
            yield Altered(Alteration.ALIAS, sample, (Variant.INPLACE,), tag)
    if others and call.operator.elementwise and call.is_first:
        yield Altered(Alteration.ALIAS, call.sample, (Variant.OUT,), out=Mode.LAST_ALIASED)
    elif not first and call.operator.family in ("indexing", "scatter", "shapes", USER_OPERATORS):
        yield Altered(Alteration.ALIAS, call.sample, (Variant.OUT,), out=Mode.ALIASED)


def _left_out(call: Call) -> Iterator[Altered]:
    """A weight or a bias may often be None, also where a later one is given."""
    if call.is_new_overload and call.leads and not (call.operator.elementwise or call.operator.program):
        for key, value in list(arguments(call.sample).items())[2:]:
            if type(value) is Tensor and len(value.shape) == 1 and not value.dtype:
                yield Altered(
                    Alteration.LEFT_OUT, call.with_argument(key, None), (Variant.FUNCTIONAL, Variant.BACKWARD)
                )


def _without(call: Call, key: Key) -> Sample:
    """Only the last positional argument can be dropped. An earlier one may take None."""
    sample = call.sample
    if isinstance(key, str):
        return replace(sample, kwargs={name: value for name, value in sample.kwargs.items() if name != key})
    return replace(sample, args=sample.args[:-1]) if key == len(sample.args) - 1 else call.with_argument(key, None)


def _each_option_left_out(call: Call) -> Iterator[Altered]:
    """A fused operator's wrapper may count on an optional argument that its other arguments make necessary."""
    if not (call.leads and call.operator.reference):
        return
    _, signatures = function_of(call.operator, Variant.FUNCTIONAL)
    is_small = sum(math.prod(tensor.shape) for tensor in call.sample.tensors()) <= _MOST_ELEMENTS
    keys = arguments(call.sample) if call.is_new_path and is_small else call.new_arguments
    for key, value in arguments(call.sample).items():
        # Other rules vary switches and strings.
        if value is None or type(value) in (bool, str) or key not in keys:
            continue
        shorter = _without(call, key)
        if any(signature.takes(shorter) for signature in signatures):
            yield Altered(Alteration.LEFT_OUT, shorter)


def _indices_out_of_range(call: Call) -> Iterator[Altered]:
    """Some operators count negative indices from the end, and some wrappers check the range on the host."""
    if not (call.is_new_overload and call.leads and call.is_checked) or call.operator.reference:
        return
    # With such a label the CPU reads outside its input, so its result changes from run to run.
    if call.operator.name == "ctc_loss":
        return
    for index, tensor in call.operands():
        domain = tensor.domain
        if tensor.dtype in SIGNED and domain.kind == "whole" and not (domain.low or call.operator.elementwise):
            for tag, low in (("negative", -domain.high), ("beyond", domain.high)):
                sample = call.with_operand(index, domain=replace(domain, low=low, high=low + domain.high))
                yield Altered(Alteration.INDICES, sample, FUNCTIONAL, f"x{index}.indices-{tag}")


def _other_outs(call: Call) -> Iterator[Altered]:
    if call.is_new_overload and call.leads:
        yield Altered(Alteration.MIXED_DTYPES, call.sample, (Variant.OUT,), out=Mode.OTHER_DTYPE)
        # `arange` and its like keep the shape of an `out=` that has the right size.
        if call.sample.tensors():
            yield Altered(Alteration.LAYOUT, call.sample, (Variant.OUT,), out=Mode.FLAT)
        if not call.is_first:
            yield Altered(Alteration.MIXED_DTYPES, call.sample, (Variant.OUT,), out=Mode.WIDER)
            yield Altered(Alteration.LAYOUT, call.sample, (Variant.OUT,), out=Mode.RESHAPED)


RULES = (
    _mixed_dtypes,
    _mixed_dtypes_with_options,
    _undeclared_dtypes,
    _on_the_cpu,
    _on_a_second_card,
    _other_layouts,
    _views,
    _aliases,
    _left_out,
    _each_option_left_out,
    _indices_out_of_range,
    _other_outs,
)
