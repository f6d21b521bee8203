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
# Each rank is tried in one of CANN's blocked formats: NC1HWC0 (3), FRACTAL_NZ (29) or NDC1HWC0 (32).
_NPU_FORMATS = {2: 29, 3: 29, 4: 3, 5: 32}
_OUT_LAYOUTS = (Layout.STRIDED, Layout.TRANSPOSED, Layout.OFFSET)
_OUT_MODES: tuple[Mode | Layout, ...] = (Mode.EMPTY, Mode.RESHAPED, *_OUT_LAYOUTS, Mode.WIDER, Mode.REFUSED)
_FEW_OUT_MODES: tuple[Mode | Layout, ...] = (Mode.EMPTY, Layout.STRIDED, Mode.WIDER)
_OF_FIRST_TENSOR = (Layout.STRIDED, Layout.OFFSET, Layout.TRANSPOSED, Layout.CHANNELS_LAST)
_GRADIENT_EDGES = ("boundaries", "wide", "large-mean")
# CANN's kernels end at rank 8. A permuted tensor cannot be taken for one of a lower rank.
_HIGH_RANKS = {6: Layout.PERMUTED, 7: Layout.CONTIGUOUS, 8: Layout.PERMUTED, 9: Layout.CONTIGUOUS, 10: Layout.PERMUTED}

_FLAGS = {Variant.OUT: Variants.OUT, Variant.INPLACE: Variants.INPLACE, Variant.BACKWARD: Variants.BACKWARD}


class _Form(NamedTuple):
    """One way of making a call. It becomes a case if the operator has that variant."""

    variant: Variant
    sample: Sample
    layout: Layout = Layout.CONTIGUOUS
    mode: Mode | Layout = Mode.NONE


def _layouts(sample: Sample) -> list[Layout]:
    tensors = sample.tensors()
    # A blocked format has no strides to vary.
    if not tensors or tensors[0].strides or any(tensor.npu_format is not None for tensor in tensors):
        return []
    layouts = [layout for layout in _OF_FIRST_TENSOR if geometry(tensors[0].shape, layout)]
    if any(len(tensor.shape) >= 2 for tensor in tensors[1:]):
        layouts.append(Layout.REST_TRANSPOSED)
    return layouts if expanded_position(tensors) is None else [*layouts, Layout.EXPANDED]


def _in_layouts(variant: Variant, sample: Sample, *wanted: Layout) -> list[_Form]:
    """Returns the call in each of the wanted layouts that its tensors can have."""
    return [_Form(variant, sample, layout) for layout in _layouts(sample) if layout in wanted]


def _in_npu_format(operator: Operator, sample: Sample) -> Iterator[_Form]:
    first = sample.args[0] if sample.args else None
    if type(first) is not Tensor or first.dtype or first.strides or operator.view:
        return
    if npu_format := _NPU_FORMATS.get(len(first.shape)):
        args = (replace(first, npu_format=npu_format), *sample.args[1:])
        yield _Form(Variant.FUNCTIONAL, replace(sample, args=args, edge=True))


def _each_variant(operator: Operator, sample: Sample) -> Iterator[_Form]:
    yield _Form(Variant.FUNCTIONAL, sample)
    yield _Form(Variant.OUT, sample, mode=Mode.PREFILLED)
    yield _Form(Variant.INPLACE, sample)
    yield _Form(Variant.BACKWARD, sample)
    if operator.module:
        yield _Form(Variant.MODULE, sample)


def _contracts(operator: Operator, base: Sample, dtype: str) -> Iterator[_Form]:
    """Yields the ways of handing over `out=` and `self`."""
    for mode in _OUT_MODES if dtype in FULL_DEPTH else _FEW_OUT_MODES:
        if (mode is not Mode.WIDER or dtype in WIDER) and not (mode is Mode.REFUSED and operator.takes_any_out):
            yield _Form(Variant.OUT, base, mode=mode)
    if dtype not in FULL_DEPTH:
        return
    layouts = _layouts(base)
    if Layout.CHANNELS_LAST in layouts:
        yield _Form(Variant.OUT, base, mode=Layout.CHANNELS_LAST)
    if operator.elementwise and layouts and base.tensors()[0].varies:
        yield _Form(Variant.OUT, base, mode=Mode.ALIASED)
    yield from _in_layouts(Variant.INPLACE, base, *_OF_FIRST_TENSOR)
    if layouts and geometry(base.tensors()[0].shape, Layout.EXPANDED) and not operator.view:
        yield _Form(Variant.INPLACE, base, mode=Mode.OVERLAP)
    yield from _in_layouts(Variant.BACKWARD, base, Layout.TRANSPOSED, Layout.CHANNELS_LAST)


def _each_layout(operator: Operator, base: Sample, dtype: str) -> Iterator[_Form]:
    yield from _contracts(operator, base, dtype)
    forms = _in_layouts(Variant.FUNCTIONAL, base, *Layout)
    if dtype in FULL_DEPTH:
        yield from (*forms, *_in_npu_format(operator, base))
    else:
        yield from forms[:1]


def _channels_last(base: Sample) -> Iterator[_Form]:
    if Layout.CHANNELS_LAST in _layouts(base):
        yield _Form(Variant.OUT, base, mode=Layout.CHANNELS_LAST)
        for variant in (Variant.FUNCTIONAL, Variant.INPLACE, Variant.BACKWARD):
            yield _Form(variant, base, Layout.CHANNELS_LAST)


def _higher_ranks(operator: Operator, declared: Sample, dtype: str, leads: bool) -> Iterator[_Form]:
    """Yields ranks 4 and above. Outside the first dtype, rank 4 gets only the layouts that lower ranks lack."""
    base = samples.at_rank(declared, 4)
    if dtype in FULL_DEPTH:
        yield from _channels_last(base)
        yield from _in_npu_format(operator, base)
        yield from (_Form(variant, base, Layout.PERMUTED) for variant in (Variant.FUNCTIONAL, Variant.INPLACE))
    if leads:
        yield from _each_layout(operator, base, dtype)
        for rank, layout in _HIGH_RANKS.items():
            yield _Form(Variant.FUNCTIONAL, replace(samples.at_rank(declared, rank), edge=True), layout)


def _of_every_call(operator: Operator, base: Sample, dtype: str, leads: bool) -> Iterator[_Form]:
    """Tries `out=`, layouts and NaN on every call, since other arguments often lead to another kernel."""
    # A view has no kernel, and not every view can be taken of every layout.
    if operator.view or not (leads or dtype in FULL_DEPTH):
        return
    yield from _in_layouts(Variant.FUNCTIONAL, base, Layout.TRANSPOSED)
    yield from _channels_last(base)
    if not leads:
        return
    yield from (_Form(Variant.OUT, base, mode=mode) for mode in (Mode.EMPTY, Layout.STRIDED))
    for name in samples.edge_classes(operator, base, dtype):
        if name in ("nan", "special") and not operator.elementwise:
            sample = samples.with_edge(base, name)
            yield _Form(Variant.FUNCTIONAL, sample)
            yield from _in_layouts(Variant.FUNCTIONAL, sample, Layout.CHANNELS_LAST)


def _shapes_and_layouts(operator: Operator, declared: Sample, dtype: str) -> Iterator[_Form]:
    yield from _each_layout(operator, samples.sized(declared), dtype)
    if ... in samples.symbols(declared) and dtype == "float32":
        yield from _each_layout(operator, samples.at_rank(declared, 4), dtype)
    shapes = list(samples.other_shapes(operator, declared))
    for sample in shapes if dtype in FULL_DEPTH else shapes[-3:]:
        yield _Form(Variant.FUNCTIONAL, sample)
        if dtype == "float32" and sample.edge:
            yield from _each_variant(operator, sample)
    if dtype not in FULL_DEPTH:
        return
    for sample in samples.longest(declared):
        yield _Form(Variant.FUNCTIONAL, sample)
        for name in samples.edge_classes(operator, sample, dtype):
            if name in ("large-mean", "zeros"):
                yield _Form(Variant.FUNCTIONAL, replace(sample, values=name))
            if name == "large-mean":
                # Kernels for other layouts often sum in another way.
                yield from _in_layouts(Variant.FUNCTIONAL, replace(sample, values=name), Layout.CHANNELS_LAST)


def _edge_values(operator: Operator, declared: Sample, dtype: str, deep: bool) -> Iterator[_Form]:
    varied = [tensor for tensor in declared.tensors() if tensor.varies]
    for name in samples.edge_classes(operator, declared, dtype):
        landmarks = name in ("special", "boundaries", "extremes")
        if not (deep or (operator.elementwise and (landmarks or dtype == "float32"))):
            continue
        sample = samples.with_edge(declared, name)
        yield _Form(Variant.FUNCTIONAL, sample)
        if operator.elementwise and landmarks and deep:
            # A strided tensor sends every value down the scalar path, as the tail does.
            yield _Form(Variant.FUNCTIONAL, sample, Layout.STRIDED)
            if dtype in ("float32", "int64"):
                yield from (_Form(Variant.OUT, sample, mode=Mode.PREFILLED), _Form(Variant.INPLACE, sample))
        elif name == "large-mean":
            yield from _in_layouts(Variant.FUNCTIONAL, sample, Layout.TRANSPOSED)
        smooth = operator.elementwise or operator.accuracy is Accuracy.CONDITIONED
        if name in _GRADIENT_EDGES and smooth and dtype == "float32" and varied[0].domain.low < -1:
            yield _Form(Variant.BACKWARD, sample)


def _leads(operator: Operator, sample: Sample, dtype: str) -> bool:
    """Tells whether this is the first dtype in which the call is made. It is float32 wherever the call has that."""
    return dtype == next(name for name in operator.dtypes if name in (sample.dtypes or operator.dtypes))


def _forms(operator: Operator, dtype: str) -> Iterator[_Form]:
    usable = [sample for sample in operator.samples if sample.dtypes is None or dtype in sample.dtypes]
    for position, written in enumerate(usable):
        deep = position == 0 or bool(samples.symbols(written))
        for declared in samples.each_dim(samples.for_dtype(written, dtype)):
            base = samples.sized(declared)
            if deep or dtype in FULL_DEPTH:
                yield from _each_variant(operator, base)
            else:
                yield _Form(Variant.FUNCTIONAL, base)
            if deep:
                yield from _shapes_and_layouts(operator, declared, dtype)
            yield from _edge_values(operator, declared, dtype, deep)
            yield from (_Form(Variant.FUNCTIONAL, sample) for sample in samples.special_scalars(base, dtype))
            yield from _of_every_call(operator, base, dtype, _leads(operator, written, dtype))
    if general := samples.of_any_rank(operator, usable):
        yield from _higher_ranks(operator, samples.for_dtype(general, dtype), dtype, _leads(operator, general, dtype))


def _applies(operator: Operator, form: _Form, dtype: str) -> bool:
    if flag := _FLAGS.get(form.variant):
        is_offered = flag in operator.variants and flag in form.sample.variants
        return is_offered and (flag is not Variants.BACKWARD or dtype in FORMATS)
    if form.variant is Variant.MODULE:
        return dtype in FLOATS
    if operator.inplace_only and form.layout is Layout.EXPANDED:
        return expanded_position(form.sample.tensors()) != 0
    return True


def _distinct_label(sample: Sample, namesakes: dict[str, list[str]]) -> str:
    """Returns the sample's label. A number tells apart samples that differ only in their range of values."""
    known = namesakes.setdefault(text := label(sample), [])
    description = repr((sample.args, sample.kwargs)).replace("Scalar(value=", "").replace(")", "")
    if description not in known:
        known.append(description)
    return f"{text}+{number}" if (number := known.index(description)) else text


def derive(operator: Operator, dtype: str) -> list[Case]:
    cases: dict[str, Case] = {}
    namesakes: dict[str, list[str]] = {}
    labelled, text = None, ""
    for form in _forms(operator, dtype):
        if not _applies(operator, form, dtype):
            continue
        variant, sample, layout, mode = form
        variant = Variant.INPLACE if operator.inplace_only else variant
        if sample is not labelled:
            labelled, text = sample, _distinct_label(sample, namesakes)
        seed = f"{operator.name}/{dtype}/{text}" + ("/expanded" if layout is Layout.EXPANDED else "")
        case_id = "/".join(filter(None, (operator.name, variant, dtype, text or "-", layout, mode)))
        edge = sample.edge or bool(layout) or mode not in (Mode.NONE, Mode.PREFILLED, Mode.EMPTY)
        cases.setdefault(case_id, Case(case_id, operator, variant, dtype, sample, seed, layout, mode, edge=edge))
    return list(cases.values())
