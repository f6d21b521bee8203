"""Alters the sizes and the ranks of a call's tensors."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.names import USER_OPERATORS
from npucompat.model.traits import Alteration
from npucompat.suite import samples
from npucompat.suite.alterations.calls import FORWARD, FUNCTIONAL, Altered, Call
from npucompat.suite.cases import Mode, Sample, Tensor

Shape = tuple[int, ...]
_BOTH_WAYS = (Variant.FUNCTIONAL, Variant.BACKWARD)
# For an empty batch, the CPU returns memory that it has not written.
_UNDEFINED_IF_EMPTY = ("multi_margin_loss",)
_WITH_SEQUENCES = ("losses", "attention", USER_OPERATORS)
# The second size is no multiple of 16, and can still be cut into halves and quarters.
_BLOCK, _UNALIGNED = 32, 24
_INDICES = ("whole", "permutation")


def _resized(call: Call, sizes: dict[int, int], batch_only: bool = False) -> Sample | None:
    """Replaces sizes wherever they stand: in shapes, in the bounds of indices, and in a list that repeats a shape."""
    shapes = {tensor.shape[start:] for tensor in call.sample.tensors() for start in range(len(tensor.shape))}

    def shaped(shape: Shape) -> Shape:
        return tuple(size if dim and batch_only else sizes.get(size, size) for dim, size in enumerate(shape))

    def change(index: int, tensor: Tensor) -> Tensor:
        domain = tensor.domain
        if tensor.dtype and domain.kind in _INDICES and (high := sizes.get(int(domain.high))) is not None:
            domain = replace(domain, low=min(max(domain.low, -high), 0), high=high)
        return replace(samples.with_shape(tensor, shaped(tensor.shape)), domain=domain)

    def repeated(value: Any) -> Any:
        return shaped(value) if type(value) is tuple and {*map(type, value)} == {int} and value in shapes else value

    sample = call.with_tensors(change)
    # An index into nothing is out of range, which a device may answer with a fault that ends the process.
    if any(one.domain.kind in _INDICES and not one.domain.high and 0 not in one.shape for one in sample.tensors()):
        return None
    return replace(sample, args=tuple(map(repeated, sample.args)))


def _each_size_0_and_1(call: Call) -> Iterator[Altered]:
    # Complex numbers often have a path of their own in the wrapper.
    is_complex = call.dtype == "complex64" and not call.operator.elementwise
    if not (call.is_new_path and (call.leads or is_complex)) or call.trusts_indices:
        return
    sizes = list(dict.fromkeys(size for _, tensor in call.operands() for size in tensor.shape if size > 1))
    # A matrix product is reshaped in another way for each pair of ranks.
    is_own_path = call.is_new_overload or call.operator.family == "matmul"
    if call.operator.elementwise or not (is_own_path and call.is_checked):
        sizes = sizes[:1]
    changes = [(size, False) for size in sizes[:5]]
    # Another size may equal the batch's by chance.
    if sizes and call.sample.tensors()[0].shape.count(sizes[0]) > 1:
        changes = [(sizes[0], True), *changes] if call.is_new_overload else [(sizes[0], True)]
    may_be_empty = call.leads and call.operator.name not in _UNDEFINED_IF_EMPTY
    for size, batch_only in changes:
        if may_be_empty and (empty := _resized(call, {size: 0}, batch_only)):
            # A wrapper that returns early for an empty tensor must still resize `out=`.
            variants = (*FORWARD, Variant.BACKWARD) if call.is_new_overload else _BOTH_WAYS
            yield Altered(Alteration.EMPTY, empty, variants, out=Mode.RESHAPED)
        if not call.operator.elementwise and (single := _resized(call, {size: 1}, batch_only)):
            yield Altered(Alteration.SIZE_ONE, single, _BOTH_WAYS if call.leads else FUNCTIONAL)
    if len(sizes) > 1:
        for kept in dict.fromkeys((sizes[0], None)):
            if single := _resized(call, {size: 1 for size in sizes if size != kept}):
                yield Altered(Alteration.SIZE_ONE, single)


def _unaligned(call: Call) -> Iterator[Altered]:
    """A fused operator's wrapper may take another path for a size that fills no whole block of its kernel."""
    if not (call.operator.reference and call.is_new_overload and call.leads) or call.trusts_indices:
        return
    aligned = (size for _, tensor in call.operands() for size in tensor.shape[-1:] if size and not size % _BLOCK)
    for size in list(dict.fromkeys(aligned))[:2]:
        if sample := _resized(call, {size: _UNALIGNED}):
            yield Altered(Alteration.UNALIGNED, sample, _BOTH_WAYS)


def _reshaped(call: Call, change: Callable[[Shape], Shape], chosen: Callable[[int, Tensor], bool]) -> Sample:
    return call.with_tensors(
        lambda index, tensor: samples.with_shape(tensor, change(tensor.shape)) if chosen(index, tensor) else tensor
    )


def _other_ranks(call: Call) -> Iterator[Altered]:
    """Takes the batch dimension away, adds one, and makes every tensor a vector or 0-d."""
    tensors = call.sample.tensors()
    if not (call.is_new_path and call.leads and call.is_checked and tensors and (first := tensors[0].shape)):
        return

    def is_batched(index: int, tensor: Tensor) -> bool:
        return tensor.shape[:1] == first[:1]

    variants = (*_BOTH_WAYS, Variant.OUT) if call.is_new_overload else _BOTH_WAYS
    scalars = _reshaped(call, lambda shape: (), lambda *_: True)
    yield Altered(Alteration.FEWER_DIMS, scalars, (*variants, Variant.INPLACE) if call.is_new_overload else FUNCTIONAL)
    if call.operator.elementwise:
        return
    yield Altered(Alteration.FEWER_DIMS, _reshaped(call, lambda shape: shape[1:], is_batched), variants)
    if call.is_new_overload:
        yield Altered(Alteration.FEWER_DIMS, _reshaped(call, lambda shape: shape[-1:], lambda *_: True))
        yield Altered(Alteration.MORE_DIMS, _reshaped(call, lambda shape: (2, *shape), is_batched), _BOTH_WAYS)


def _without_second_dim(call: Call) -> Iterator[Altered]:
    """Where time comes first, the batch is the second dimension. A list with a number for each sample shrinks too."""
    tensors = call.sample.tensors()
    if not (call.is_new_overload and call.leads and call.is_checked and call.operator.family in _WITH_SEQUENCES):
        return
    if not tensors or len(first := tensors[0].shape) != 3:
        return

    def unbatched(shape: Shape) -> Shape:
        dim = 1 if len(shape) == 3 else 0
        return shape[:dim] + shape[dim + 1 :] if shape[dim : dim + 1] == first[1:2] else shape

    def of_one_sample(value: Any) -> Any:
        return value[:1] if type(value) is tuple and [*map(type, value)] == [int] * first[1] else value

    sample = _reshaped(call, unbatched, lambda *_: True)
    yield Altered(Alteration.FEWER_DIMS, replace(sample, args=tuple(map(of_one_sample, sample.args))), _BOTH_WAYS)


def _one_operand_apart(call: Call) -> Iterator[Altered]:
    """Gives one operand a shape that broadcasts, or that does not fit the others."""
    if not (call.is_new_overload and call.leads and call.is_checked and len(call.sample.tensors()) > 1):
        return
    # Only the wrappers that write to a given tensor must compare its shape with the broadcast one.
    variants = FORWARD if call.operator.elementwise else (Variant.FUNCTIONAL, Variant.INPLACE)
    for index, tensor in call.operands():
        shape = tensor.shape
        shapes = [(Alteration.OTHER_RANK, (2, *shape))]
        if shape and (call.is_first or not call.operator.elementwise):
            shapes += [(Alteration.OTHER_RANK, shape[1:]), (Alteration.OTHER_RANK, ())]
            shapes += [(Alteration.OTHER_SIZE, (*shape[:-1], last)) for last in (shape[-1] + 1, 1, 0)]
            # torch lets an empty vector stand for no tensor in some calls, and an empty batch broadcasts.
            shapes.append((Alteration.OTHER_RANK, (0, *shape) if call.operator.elementwise else (0,)))
        if len(shape) > 1 and not call.operator.elementwise:
            shapes += [(Alteration.OTHER_SIZE, (rows, *shape[1:])) for rows in (shape[0] + 1, 1)]
        for alteration, own in shapes:
            if own != shape:
                sample = call.with_operand(index, shape=own, strides=samples.with_shape(tensor, own).strides)
                yield Altered(alteration, sample, variants if own == (2, *shape) or 1 in own else FUNCTIONAL)


RULES = (_each_size_0_and_1, _unaligned, _other_ranks, _without_second_dim, _one_operand_apart)
