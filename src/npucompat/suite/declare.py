"""Everything that an operator's declaration needs, for the catalogue and for users' own files."""

from collections.abc import Callable
from types import EllipsisType
from typing import Any

from msgspec.structs import replace

from npucompat.suite import cases
from npucompat.suite.cases import Accuracy, Constant, Domain, Dtype, Operator, Sample, Scalar, Tensor, Variants
from npucompat.suite.dtypes import ALL, BOOL, COMPLEX, FLOATS, INTEGERS, NUMBERS, REAL, SIGNED, SINGLE_AND_DOUBLE, Array

__all__ = [
    "ALL", "BACKWARD", "BOOL", "COMPLEX", "CONDITIONED", "DEVICE", "DISTINCT", "EVERY_DIM", "EVERY_VARIANT", "EXACT",
    "FLOATS", "INPLACE", "INTEGERS", "NONE", "NONZERO", "NUMBERS", "OUT", "POSITIVE", "PROBABILITY", "REAL", "RELATIVE",
    "SIGNED", "SINGLE_AND_DOUBLE", "Array", "Constant", "Domain", "Dtype", "Operator", "Sample", "Scalar", "Tensor",
    "between", "binary", "call", "exact", "index", "literal", "mask", "only", "t", "unary", "unique_index",
]  # fmt: skip

NONE, OUT, INPLACE, BACKWARD = Variants.NONE, Variants.OUT, Variants.INPLACE, Variants.BACKWARD
EVERY_VARIANT = Variants.ALL
EXACT, RELATIVE, CONDITIONED = Accuracy.EXACT, Accuracy.RELATIVE, Accuracy.CONDITIONED
DEVICE, EVERY_DIM = cases.Placeholder.DEVICE, cases.Placeholder.EVERY_DIM

POSITIVE = Domain("uniform", 0.25, 4)
PROBABILITY = Domain("uniform", 0.05, 0.95)
NONZERO = Domain("nonzero", 0.5, 3)
DISTINCT = Domain("distinct")

Formula = Callable[..., Any] | None


def t(*shape: int | str | EllipsisType, of: Domain | None = None, **options: Any) -> Tensor:
    """Describes a tensor argument."""
    return Tensor(shape, of or Domain(), **options)


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def between(low: float, high: float) -> Domain:
    return Domain("uniform", low, high)


def index(*shape: Any, below: int, low: int = 0, dtype: str = "int64") -> Tensor:
    return t(*shape, of=Domain("whole", low, below), dtype=dtype)


def unique_index(*shape: Any, below: int) -> Tensor:
    """Describes indices that do not repeat along the last dimension."""
    return t(*shape, of=Domain("permutation", 0, below), dtype="int64")


def mask(*shape: Any) -> Tensor:
    return t(*shape, dtype="bool")


def literal(*items: float, dtype: str = "int64", shape: tuple[int, ...] | None = None, **options: Any) -> Tensor:
    shape = (len(items),) if shape is None else shape
    return t(*shape, of=Domain("literal", items=items), dtype=dtype, fixed=True, **options)


def only(
    sample: Sample, dtypes: tuple[str, ...] | None = None, variants: Variants = Variants.ALL, **fields: Any
) -> Sample:
    """Limits a sample to some of its operator's dtypes or variants."""
    return replace(sample, dtypes=dtypes, variants=variants, **fields)


def exact(name: str, samples: list[Sample], formula: Formula = None, **options: Any) -> Operator:
    """Declares an operator that selects or moves values."""
    usual: dict[str, Any] = {"accuracy": EXACT, "dtypes": ALL, "variants": BACKWARD}
    return Operator(name, samples, formula, **(usual | options))


def _elementwise(name: str, samples: list[Sample], formula: Formula, options: dict[str, Any]) -> Operator:
    usual: dict[str, Any] = {"accuracy": RELATIVE, "variants": Variants.ALL, "elementwise": True}
    return Operator(name, samples, formula, **(usual | options))


def unary(name: str, formula: Formula, *more: Sample, of: Domain | None = None, **options: Any) -> Operator:
    """Declares an elementwise operator of one tensor. `more` are further calls, with other arguments."""
    return _elementwise(name, [call(t(..., of=of)), *more], formula, options)


def binary(
    name: str,
    formula: Formula,
    *more: Sample,
    of: Domain | None = None,
    other: Domain | None = None,
    scalar: float | None = None,
    mixes: bool = True,
    **options: Any,
) -> Operator:
    """Declares an elementwise operator of two tensors, which broadcast. With `mixes`, their dtypes may differ."""
    other = other or of
    samples = [
        call(t(..., of=of), t(..., of=other)),
        only(call(t(3, 1, 5, of=of), t(4, 1, of=other)), variants=~INPLACE),
        call(t(4, 5, of=of), t(5, of=other)),
        call(t(4, 5, of=of), t(of=other)),
    ]
    for dtype, wider in (("float16", "float32"), ("int8", "int32")):
        if mixes and dtype in options.get("dtypes", FLOATS):
            samples.append(only(call(t(4, 5, of=of), t(4, 5, of=other, dtype=wider)), (dtype,), ~INPLACE, edge=True))
    if scalar is not None:
        samples.append(call(t(127, of=of), Scalar(scalar)))
    return _elementwise(name, [*samples, *more], formula, options)
