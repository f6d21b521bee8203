"""Varies a declared sample in shape, scalars and values."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from npucompat.suite.cases import Accuracy, Operator, Placeholder, Sample, Scalar, Tensor, leaves
from npucompat.suite.dtypes import COMPLEX, FLOATS, INTEGERS

# Each letter has its usual size, and then the others that are tried. 16, 32 and 64 are vector and block widths.
SIZES: dict[Any, tuple[int, ...]] = {
    "N": (3, 0, 1, 33, 259),  # rows or batch
    "B": (2, 0, 1, 9),  # a batch of costly items
    "M": (5, 1, 16, 17, 131),  # columns or channels
    "K": (35, 1, 15, 16, 17, 64, 65, 70_001),  # a reduced length; the last is past float16's largest count
    "J": (19, 1, 16, 33, 2051),  # a reduced length that is costly
    "H": (8, 7, 17, 64),  # height and width
    "D": (6, 5, 17),  # the sides of a volume
    "S": (4, 1, 2, 17),  # the side of a square matrix
}
LONG = ("K", "J", "H")
ANY_SHAPE = ((4, 5), (), (0,), (2, 0, 3), (1,), (15,), (16,), (17,), (63,), (64,), (65,), (2, 3, 4, 5), (16_411,))
# These sizes are one short of a power of two, so that vector loops leave their longest tail.
_EDGE_SHAPES = {1: (127,), 2: (255,), 3: (767,)}
# The ranks above 5 take their sizes from these: the whole shape for `...`, and leading dimensions for other calls.
_HIGH_SHAPE = (2, 3, 1, 2, 1, 2, 2, 1, 2, 3)
_LEADING = (2, 2, 1, 1, 1, 1, 1, 1, 1)

_ELEMENTWISE_EDGES = ("tiny", "near-underflow", "wide", "huge", "near-overflow", "special", "boundaries", "extremes")
_EXACT_EDGES = ("special", "near-overflow", "ties", "extremes")
_CONDITIONED_EDGES = ("tiny", "large", "large-mean", "zeros", "nan")
_FLOAT_SCALARS = (math.nan, math.inf, -math.inf, 0.0, 1.0, -1.0, 2.0, 0.5, -0.375)
_WHOLE_SCALARS = (1, -1, 2.5, math.inf, -math.inf)
_LARGEST_INTEGERS = (2**31 - 1, -(2**31), 2**63 - 1, -(2**63))


def rewritten(sample: Sample, change: Callable[[Any], Any], **fields: Any) -> Sample:
    args, kwargs = sample.map(change)
    return replace(sample, args=args, kwargs=kwargs, **fields)


def symbols(sample: Sample) -> list[Any]:
    found = [size for tensor in sample.tensors() for size in tensor.shape if not isinstance(size, int)]
    return list(dict.fromkeys(found))


def _filled(shape: tuple[Any, ...], sizes: dict[Any, Any]) -> tuple[int, ...]:
    return tuple(leaves([sizes.get(size, size) for size in shape]))


def sized(sample: Sample, chosen: dict[Any, Any] | None = None, **fields: Any) -> Sample:
    """Puts numbers in place of the letters in shapes and other arguments: the chosen ones, or else the usual."""
    sizes: dict[Any, Any] = {name: ANY_SHAPE[0] if name is ... else SIZES[name][0] for name in symbols(sample)}
    sizes |= chosen or {}

    def change(leaf: Any) -> Any:
        if type(leaf) is Tensor:
            return leaf if sizes.keys().isdisjoint(leaf.shape) else replace(leaf, shape=_filled(leaf.shape, sizes))
        return sizes.get(leaf, leaf) if type(leaf) is str else leaf

    return rewritten(sample, change, **fields)


def with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A tensor that has strides of its own keeps the order in which its last dimensions lie."""
    if not tensor.strides or shape == tensor.shape:
        return replace(tensor, shape=shape)
    old = (*[math.inf] * len(shape), *tensor.strides)[len(tensor.strides) :]
    order = sorted(range(len(shape)), key=lambda dim: -old[dim])
    strides = (math.prod(shape[inner] for inner in order[order.index(dim) + 1 :]) for dim in range(len(shape)))
    return replace(tensor, shape=shape, strides=tuple(strides) or None)


def leads(operator: Operator, sample: Sample, dtype: str) -> bool:
    """Tells whether this is the first dtype in which the call is made. It is float32 wherever the call has that."""
    return dtype == next(name for name in operator.dtypes if name in (sample.dtypes or operator.dtypes))


def longest(sample: Sample) -> Iterator[Sample]:
    """Yields the call with each long size at its largest, and the other sizes small to keep the cost down."""
    small = {name: size for name, size in (("N", 1), ("B", 1), ("M", 2)) if name in symbols(sample)}
    for name in symbols(sample):
        if name in LONG:
            yield sized(sample, {**small, name: SIZES[name][-1]}, edge=True)


def other_shapes(operator: Operator, sample: Sample, only: tuple[int, ...] | None = None) -> Iterator[Sample]:
    """Varies one size at a time. `only` has the sizes that are wanted, if not all are."""
    for name in symbols(sample):
        options = ANY_SHAPE[1:] if name is ... else SIZES[name][1 : -1 if name in LONG else None]
        for size in options:
            dims = size if isinstance(size, tuple) else (size,)
            is_wanted = only is None or (len(dims) == 1 and dims[0] in only)
            if is_wanted and not (operator.needs_elements and 0 in dims):
                yield sized(sample, {name: size}, edge=sample.edge or not dims or 0 in dims)


def _takes_every_dim(sample: Sample) -> bool:
    return any(leaf is Placeholder.EVERY_DIM for leaf in leaves((sample.args, sample.kwargs)))


def _along(sample: Sample, dim: int) -> Sample:
    return rewritten(sample, lambda leaf: dim if leaf is Placeholder.EVERY_DIM else leaf)


def each_dim(sample: Sample) -> list[Sample]:
    if not _takes_every_dim(sample):
        return [sample]
    rank = max(len(sample.tensors()[0].shape), 1)
    return [_along(sample, dim) for dim in dict.fromkeys([*range(rank), -1, -rank])]


def of_any_rank(operator: Operator, usable: list[Sample]) -> Sample | None:
    """Returns the first call that takes batch dimensions, any shape or every dimension."""
    able = (sample for sample in usable if operator.batched or ... in symbols(sample) or _takes_every_dim(sample))
    return next(able, None)


def at_rank(sample: Sample, rank: int) -> Sample:
    if ... in symbols(sample):
        return sized(sample, {...: (2, 3, 4, 5) if rank == 4 else _HIGH_SHAPE[-rank:]})
    base = sized(_along(sample, -1))
    own = len(base.tensors()[0].shape)

    def change(leaf: Any) -> Any:
        grows = type(leaf) is Tensor and len(leaf.shape) == own < rank
        return replace(leaf, shape=(*_LEADING[: rank - own], *leaf.shape)) if grows else leaf

    return rewritten(base, change)


def for_dtype(sample: Sample, dtype: str) -> Sample:
    def change(leaf: Any) -> Any:
        if type(leaf) is not Scalar or leaf.counts or dtype not in (*INTEGERS, "bool"):
            return leaf
        whole = math.ceil(abs(leaf.value))
        if dtype == "bool":
            return Scalar(bool(whole))
        return Scalar(-whole if leaf.value < 0 and dtype != "uint8" else whole)

    return rewritten(sample, change)


def _special_values(operand: Scalar, dtype: str) -> tuple[float, ...]:
    if operand.counts:
        return _LARGEST_INTEGERS if dtype == "float32" else ()
    if dtype in ("int64", "int32"):
        return (*_WHOLE_SCALARS, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return _FLOAT_SCALARS if dtype in ("float32", "float16") else ()


def special_scalars(sample: Sample, dtype: str) -> Iterator[Sample]:
    operands = [leaf for leaf in leaves((sample.args, sample.kwargs)) if type(leaf) is Scalar]

    def swapped(operand: Scalar, value: float) -> Sample:
        return rewritten(sample, lambda leaf: replace(operand, value=value) if leaf is operand else leaf, edge=True)

    return (swapped(operand, value) for operand in operands for value in _special_values(operand, dtype))


def edge_classes(operator: Operator, sample: Sample, dtype: str) -> list[str]:
    """Returns the names of the edge values that this call gets."""
    if not any(tensor.varies for tensor in sample.tensors()):
        return []
    usual = _EXACT_EDGES if operator.accuracy is Accuracy.EXACT else _CONDITIONED_EDGES
    declared = (_ELEMENTWISE_EDGES if operator.elementwise else usual) if operator.edges is None else operator.edges
    if dtype not in FLOATS + COMPLEX:
        return [name for name in declared if name in ("extremes", "ties") and dtype in INTEGERS]
    left_out = {"extremes"}
    if dtype == "float64":
        # The reference has no wider dtype to compute in.
        left_out |= {"squares-overflow", "sum-overflows"}
    if dtype in COMPLEX and operator.complex_edges is not None:
        declared = operator.complex_edges
    elif dtype in COMPLEX and operator.accuracy is not Accuracy.EXACT:
        # C, numpy and torch each have their own arithmetic of complex infinities.
        left_out |= {"inf", "masked"}
        declared = tuple("nan" if name == "special" else name for name in declared)
        if "huge" in declared:
            declared += ("real-axis",)
    return [name for name in declared if name not in left_out]


def with_edge(sample: Sample, values: str) -> Sample:
    operands = min(sum(tensor.varies for tensor in sample.tensors()), 3)
    return sized(sample, {...: _EDGE_SHAPES[operands]}, values=values, edge=True)
