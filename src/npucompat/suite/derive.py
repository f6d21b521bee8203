"""Turns an operator's declaration into its cases. The result does not depend on the installed torch."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.suite import samples
from npucompat.suite.cases import Accuracy, Case, Layout, Mode, Operator, Sample, Tensor, Variants, label
from npucompat.suite.dtypes import FLOATS, FORMATS
from npucompat.suite.layouts import geometry
from npucompat.suite.values import expanded_position

# The dtypes that models compute in get every shape and layout. The others get every sample, value class and variant.
FULL_DEPTH = ("float32", "float16", "bfloat16")
WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64", "int32": "int64"}
# For each rank, CANN's blocked formats: NC1HWC0 (3), FRACTAL_NZ (29) and NDC1HWC0 (32).
_NPU_FORMATS = {2: (29,), 3: (29,), 4: (3,), 5: (32,)}
_FEW_OUT_MODES: tuple[Mode | Layout, ...] = (Mode.EMPTY, Layout.STRIDED, Mode.WIDER)
_OUT_MODES: tuple[Mode | Layout, ...] = (
    Mode.EMPTY,
    Mode.RESHAPED,
    Layout.STRIDED,
    Layout.TRANSPOSED,
    Layout.OFFSET,
    Mode.WIDER,
    Mode.REFUSED,
)
_GRADIENT_EDGES = ("boundaries", "wide", "large-mean")
# CANN's kernels end at rank 8. A permuted tensor cannot be taken for one of a lower rank.
_HIGH_RANKS = {6: Layout.PERMUTED, 7: Layout.CONTIGUOUS, 8: Layout.PERMUTED, 9: Layout.CONTIGUOUS, 10: Layout.PERMUTED}

_FLAGS = {Variant.OUT: Variants.OUT, Variant.INPLACE: Variants.INPLACE, Variant.BACKWARD: Variants.BACKWARD}


class _Plan(NamedTuple):
    variant: Variant
    sample: Sample
    layout: Layout = Layout.CONTIGUOUS
    mode: Mode | Layout = Mode.NONE


def _layouts(sample: Sample) -> list[Layout]:
    tensors = sample.tensors()
    # A blocked format has no strides to vary.
    if not tensors or tensors[0].strides or any(tensor.npu_format is not None for tensor in tensors):
        return []
    layouts = [
        name
        for name in (Layout.STRIDED, Layout.OFFSET, Layout.TRANSPOSED, Layout.CHANNELS_LAST)
        if geometry(tensors[0].shape, name)
    ]
    if any(len(tensor.shape) >= 2 for tensor in tensors[1:]):
        layouts.append(Layout.REST_TRANSPOSED)
    return layouts if expanded_position(tensors) is None else [*layouts, Layout.EXPANDED]


def _in_npu_formats(operator: Operator, sample: Sample) -> Iterator[Sample]:
    first = sample.args[0] if sample.args else None
    if type(first) is Tensor and not (first.dtype or first.strides or operator.view):
        for npu_format in _NPU_FORMATS.get(len(first.shape), ()):
            yield replace(sample, args=(replace(first, npu_format=npu_format), *sample.args[1:]), edge=True)


def _each_variant(operator: Operator, sample: Sample) -> Iterator[_Plan]:
    yield _Plan(Variant.FUNCTIONAL, sample)
    yield _Plan(Variant.OUT, sample, mode=Mode.PREFILLED)
    yield _Plan(Variant.INPLACE, sample)
    yield _Plan(Variant.BACKWARD, sample)
    if operator.module:
        yield _Plan(Variant.MODULE, sample)


def _contracts(operator: Operator, base: Sample, dtype: str) -> Iterator[_Plan]:
    """The ways of handing over `out=` and `self`."""
    for mode in _OUT_MODES if dtype in FULL_DEPTH else _FEW_OUT_MODES:
        if (mode is not Mode.WIDER or dtype in WIDER) and not (mode is Mode.REFUSED and operator.takes_any_out):
            yield _Plan(Variant.OUT, base, mode=mode)
    if dtype not in FULL_DEPTH:
        return
    layouts = _layouts(base)
    if Layout.CHANNELS_LAST in layouts:
        yield _Plan(Variant.OUT, base, mode=Layout.CHANNELS_LAST)
    if operator.elementwise and layouts and base.tensors()[0].varies:
        yield _Plan(Variant.OUT, base, mode=Mode.ALIASED)
    yield from (
        _Plan(Variant.INPLACE, base, name) for name in layouts if name not in (Layout.EXPANDED, Layout.REST_TRANSPOSED)
    )
    if layouts and geometry(base.tensors()[0].shape, Layout.EXPANDED) and not operator.view:
        yield _Plan(Variant.INPLACE, base, mode=Mode.OVERLAP)
    yield from (
        _Plan(Variant.BACKWARD, base, name) for name in layouts if name in (Layout.TRANSPOSED, Layout.CHANNELS_LAST)
    )


def _each_layout(operator: Operator, base: Sample, dtype: str) -> Iterator[_Plan]:
    yield from _contracts(operator, base, dtype)
    layouts = _layouts(base)
    yield from (_Plan(Variant.FUNCTIONAL, base, name) for name in (layouts if dtype in FULL_DEPTH else layouts[:1]))
    if dtype in FULL_DEPTH:
        yield from (_Plan(Variant.FUNCTIONAL, sample) for sample in _in_npu_formats(operator, base))


def _channels_last(base: Sample) -> Iterator[_Plan]:
    if Layout.CHANNELS_LAST in _layouts(base):
        yield _Plan(Variant.OUT, base, mode=Layout.CHANNELS_LAST)
        for variant in (Variant.FUNCTIONAL, Variant.INPLACE, Variant.BACKWARD):
            yield _Plan(variant, base, Layout.CHANNELS_LAST)


def _higher_ranks(operator: Operator, declared: Sample, dtype: str, leads: bool) -> Iterator[_Plan]:
    """Beside the leading dtype, rank 4 gets only the layouts that the lower ranks do not have."""
    base = samples.at_rank(declared, 4)
    if dtype in FULL_DEPTH:
        yield from _channels_last(base)
        yield from (_Plan(Variant.FUNCTIONAL, sample) for sample in _in_npu_formats(operator, base))
        yield from (_Plan(variant, base, Layout.PERMUTED) for variant in (Variant.FUNCTIONAL, Variant.INPLACE))
    if leads:
        yield from _each_layout(operator, base, dtype)
        for rank, layout in _HIGH_RANKS.items():
            yield _Plan(Variant.FUNCTIONAL, replace(samples.at_rank(declared, rank), edge=True), layout)


def _of_every_call(operator: Operator, base: Sample, dtype: str, leads: bool) -> Iterator[_Plan]:
    """Other arguments often lead to another kernel, which handles `out=`, layouts and NaN in its own way."""
    # A view has no kernel, and not every view can be taken of every layout.
    if operator.view or not (leads or dtype in FULL_DEPTH):
        return
    yield from (_Plan(Variant.FUNCTIONAL, base, name) for name in _layouts(base) if name is Layout.TRANSPOSED)
    yield from _channels_last(base)
    if not leads:
        return
    yield from (_Plan(Variant.OUT, base, mode=mode) for mode in (Mode.EMPTY, Layout.STRIDED))
    varies = any(tensor.varies for tensor in base.tensors())
    for name in samples.edge_classes(operator, dtype) if varies and not operator.elementwise else ():
        if name in ("nan", "special"):
            sample = samples.with_edge(base, name)
            yield _Plan(Variant.FUNCTIONAL, sample)
            yield from (_Plan(Variant.FUNCTIONAL, sample, one) for one in _layouts(base) if one is Layout.CHANNELS_LAST)


def _shapes_and_layouts(operator: Operator, declared: Sample, dtype: str) -> Iterator[_Plan]:
    yield from _each_layout(operator, samples.sized(declared), dtype)
    if ... in samples.symbols(declared) and dtype == "float32":
        yield from _each_layout(operator, samples.at_rank(declared, 4), dtype)
    shapes = list(samples.other_shapes(operator, declared))
    for sample in shapes if dtype in FULL_DEPTH else shapes[-3:]:
        yield _Plan(Variant.FUNCTIONAL, sample)
        if dtype == "float32" and sample.edge:
            yield from _each_variant(operator, sample)
    stress = [name for name in samples.edge_classes(operator, dtype) if name in ("large-mean", "zeros")]
    for sample in samples.longest(declared) if dtype in FULL_DEPTH else ():
        yield _Plan(Variant.FUNCTIONAL, sample)
        for name in stress if any(tensor.varies for tensor in sample.tensors()) else ():
            stressed = replace(sample, values=name)
            yield _Plan(Variant.FUNCTIONAL, stressed)
            # Kernels for other layouts often sum in another way.
            if name == "large-mean" and Layout.CHANNELS_LAST in _layouts(sample):
                yield _Plan(Variant.FUNCTIONAL, stressed, Layout.CHANNELS_LAST)


def _edge_values(operator: Operator, declared: Sample, dtype: str, deep: bool) -> Iterator[_Plan]:
    varied = [tensor for tensor in declared.tensors() if tensor.varies]
    for name in samples.edge_classes(operator, dtype) if varied else ():
        landmarks = name in ("special", "boundaries", "extremes")
        if not (deep or (operator.elementwise and (landmarks or dtype == "float32"))):
            continue
        sample = samples.with_edge(declared, name)
        yield _Plan(Variant.FUNCTIONAL, sample)
        if operator.elementwise and landmarks and deep:
            # A strided tensor sends every value down the scalar path, as the tail does.
            yield _Plan(Variant.FUNCTIONAL, sample, Layout.STRIDED)
            if dtype in ("float32", "int64"):
                yield from (_Plan(Variant.OUT, sample, mode=Mode.PREFILLED), _Plan(Variant.INPLACE, sample))
        elif name == "large-mean":
            yield from (_Plan(Variant.FUNCTIONAL, sample, one) for one in _layouts(sample) if one is Layout.TRANSPOSED)
        smooth = operator.elementwise or operator.accuracy is Accuracy.CONDITIONED
        if name in _GRADIENT_EDGES and smooth and dtype == "float32" and varied[0].domain.low < -1:
            yield _Plan(Variant.BACKWARD, sample)


def _leads(operator: Operator, sample: Sample, dtype: str) -> bool:
    """Whether this is the first dtype in which the call is made. It is float32 wherever the call has that."""
    return dtype == next(name for name in operator.dtypes if name in (sample.dtypes or operator.dtypes))


def _plans(operator: Operator, dtype: str) -> Iterator[_Plan]:
    usable = [sample for sample in operator.samples if sample.dtypes is None or dtype in sample.dtypes]
    for position, written in enumerate(usable):
        deep = position == 0 or bool(samples.symbols(written))
        for declared in samples.each_dim(samples.for_dtype(written, dtype)):
            base = samples.sized(declared)
            if deep or dtype in FULL_DEPTH:
                yield from _each_variant(operator, base)
            else:
                yield _Plan(Variant.FUNCTIONAL, base)
            if deep:
                yield from _shapes_and_layouts(operator, declared, dtype)
            yield from _edge_values(operator, declared, dtype, deep)
            yield from (_Plan(Variant.FUNCTIONAL, sample) for sample in samples.special_scalars(base, dtype))
            yield from _of_every_call(operator, base, dtype, _leads(operator, written, dtype))
    if general := samples.of_any_rank(operator, usable):
        yield from _higher_ranks(operator, samples.for_dtype(general, dtype), dtype, _leads(operator, general, dtype))


def _applies(operator: Operator, plan: _Plan, dtype: str) -> bool:
    if flag := _FLAGS.get(plan.variant):
        is_offered = flag in operator.variants and flag in plan.sample.variants
        return is_offered and (flag is not Variants.BACKWARD or dtype in FORMATS)
    match plan.variant:
        case Variant.FUNCTIONAL if operator.inplace_only and plan.layout is Layout.EXPANDED:
            return expanded_position(plan.sample.tensors()) != 0
        case Variant.MODULE:
            return dtype in FLOATS
    return True


def _distinct_label(sample: Sample, namesakes: dict[str, list[str]]) -> str:
    """Samples that differ only in their range of values have one label; a number tells them apart."""
    known = namesakes.setdefault(text := label(sample), [])
    description = repr((sample.args, sample.kwargs)).replace("Scalar(value=", "").replace(")", "")
    if description not in known:
        known.append(description)
    return f"{text}+{number}" if (number := known.index(description)) else text


def derive(operator: Operator, dtype: str) -> list[Case]:
    cases: dict[str, Case] = {}
    namesakes: dict[str, list[str]] = {}
    labelled, text = None, ""
    for plan in _plans(operator, dtype):
        if not _applies(operator, plan, dtype):
            continue
        variant, sample, layout, mode = plan
        variant = Variant.INPLACE if operator.inplace_only else variant
        if sample is not labelled:
            labelled, text = sample, _distinct_label(sample, namesakes)
        seed = f"{operator.name}/{dtype}/{text}" + ("/expanded" if layout is Layout.EXPANDED else "")
        case_id = "/".join(filter(None, (operator.name, variant, dtype, text or "-", layout, mode)))
        edge = sample.edge or bool(layout) or mode not in (Mode.NONE, Mode.PREFILLED, Mode.EMPTY)
        cases.setdefault(case_id, Case(case_id, operator, variant, dtype, sample, seed, layout, mode, edge=edge))
    return list(cases.values())
