"""The calls that the vendor's own tests make of hardshrink, softplus, log1p, log_softmax and sin."""

import itertools
from collections.abc import Iterator
from typing import Any

from npucompat.model.facts import Variant
from npucompat.suite.cases import Case, Domain, Operator, Sample, Tensor, label

_BOTH = ("float32", "float16")
_IMAGES = (4, 3, 128, 128)


def _sample(shape: tuple[int, ...], low: float, high: float, npu_format: int | None, **kwargs: Any) -> Sample:
    return Sample((Tensor(shape, Domain("uniform", low, high), npu_format=npu_format),), kwargs)


def _calls(name: str) -> Iterator[tuple[Variant, str, Sample, Tensor | None]]:
    """Yields the variant, the dtype, the arguments and the `out=` tensor of each call."""
    shape: tuple[int, ...]
    if name == "hardshrink":
        for shape, dtypes in (((3, 3), _BOTH), ((100, 100), _BOTH), ((10, 10, 10, 10), ("float32",))):
            for dtype in dtypes:
                yield Variant.FUNCTIONAL, dtype, _sample(shape, -1, 1, None, lambd=0.5), None
    elif name == "softplus":
        for dtype in _BOTH:
            yield Variant.MODULE, dtype, _sample((2, 3), -2, 100, 0), None
            for shape, beta, threshold in (((8, 4, 3, 9), 0.5, 5.0), ((1, 7), 0.5, 20.0), ((1, 5, 6), 1.0, 5.0)):
                yield Variant.MODULE, dtype, _sample(shape, -2, 100, 0, beta=beta, threshold=threshold), None
    elif name == "log1p":
        for shape, npu_format in (((1,), 0), ((64, 10), 0), ((32, 1, 3, 3), 4), ((10, 128), 29)):
            for variant in (Variant.FUNCTIONAL, Variant.INPLACE):
                yield variant, "float32", _sample(shape, -1, 1, npu_format), None
        for shape in ((1,), (64, 10), (31, 1, 3)):
            yield Variant.FUNCTIONAL, "float16", _sample(shape, -1, 1, -1), None
    elif name == "log_softmax":
        of_both = itertools.product(_BOTH, ((256, 1000), (32, 24, 18, 1000)))
        for dtype, shape in (("float16", (32, 48, 64)), ("float32", (32, 48, 1024)), *of_both):
            for npu_format in (0, 3):
                yield Variant.FUNCTIONAL, dtype, _sample(shape, 0, 10, npu_format, dim=0), None
    elif name == "sin":
        yield Variant.FUNCTIONAL, "float32", _sample((5, 3), -10, 10, 0), None
        for dtype, npu_format, other_shapes in (
            ("float16", -1, []),
            ("float16", 0, [(10, 3, 64, 128), (2, 3, 256, 128)]),
            ("float32", 0, [(8, 3, 64, 128)]),
            ("float32", -1, [(4, 3, 256, 64)]),
        ):
            for shape in (_IMAGES, *other_shapes):
                yield Variant.OUT, dtype, _sample(_IMAGES, -10, 10, npu_format), Tensor(shape, npu_format=npu_format)


def vendor_cases(operator: Operator) -> Iterator[Case]:
    for variant, dtype, sample, out in _calls(operator.name):
        name = f"vendor:{label(sample)}" + (f"/{'x'.join(map(str, out.shape))}" if out else "")
        seed = f"{operator.name}/{dtype}/vendor:{'x'.join(map(str, sample.args[0].shape))}{sample.kwargs}"
        yield Case(f"{operator.name}/{variant}/{dtype}/{name}", operator, variant, dtype, sample, seed, out=out)
