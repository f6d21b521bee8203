"""Turns an operator's declaration into its cases. The result does not depend on the installed torch."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite import samples
from npucompat.suite.alterations import altered_calls
from npucompat.suite.cases import Accuracy, Case, Layout, Mode, Operator, Sample, Tensor, Variants, label
from npucompat.suite.dtypes import FLOATS, FORMATS
from npucompat.suite.layouts import PRIVATE_FORMATS, geometry
from npucompat.suite.values import expanded_position

# A call's first dtype gets every shape and layout. tools/case_yield.py has shown what the other dtypes can do without.
# These are the dtypes that models compute in.
FULL_DEPTH = ("float32", "float16", "bfloat16")
_OUT_LAYOUTS = (Layout.STRIDED, Layout.TRANSPOSED, Layout.OFFSET)
_OUT_MODES: tuple[Mode | Layout, ...] = (Mode.EMPTY, Mode.RESHAPED, *_OUT_LAYOUTS, Mode.WIDER, Mode.REFUSED)
_OF_EACH_KIND = (*FULL_DEPTH, "float64", "int64", "int32", "bool", "complex64")
# Outside its first dtype, a call gets only these of the sizes in samples.py: a short tail, and a long tensor.
_FEW_SIZES = {
    "float16": (16_411, 259, 63, 17),
    "bfloat16": (16_411, 259, 65),
    "float64": (16_411,),
    "int32": (16_411, 65),
}
_FEW_SIZES |= dict.fromkeys(("int64", "int8", "bool"), (65,))
_OF_FIRST_TENSOR = (Layout.STRIDED, Layout.OFFSET, Layout.TRANSPOSED, Layout.CHANNELS_LAST)
_GRADIENT_EDGES = ("boundaries", "wide", "large-mean")
# CANN's kernels end at rank 8. A permuted tensor cannot be taken for one of a lower rank.
_HIGH_RANKS = {6: Layout.PERMUTED, 8: Layout.PERMUTED, 9: Layout.CONTIGUOUS, 10: Layout.PERMUTED}

_WITH_DECLARED_REFERENCE = frozenset({
    Alteration.LAYOUT, Alteration.FORMAT, Alteration.GRAD_OUTPUT, Alteration.THROUGH_IN_PLACE, Alteration.SECOND_CARD,
})  # fmt: skip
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
    if npu_format := PRIVATE_FORMATS.get(len(first.shape)):
        args = (replace(first, npu_format=npu_format), *sample.args[1:])
        yield _Form(Variant.FUNCTIONAL, replace(sample, args=args, edge=True))


def _each_variant(operator: Operator, sample: Sample) -> Iterator[_Form]:
    yield _Form(Variant.FUNCTIONAL, sample)
    yield _Form(Variant.OUT, sample, mode=Mode.PREFILLED)
    yield _Form(Variant.INPLACE, sample)
    yield _Form(Variant.BACKWARD, sample)
    if operator.module:
        yield _Form(Variant.MODULE, sample)


def _contracts(operator: Operator, base: Sample) -> Iterator[_Form]:
    """Yields the ways of handing over `out=` and `self`."""
    for mode in _OUT_MODES:
        if not (mode is Mode.REFUSED and operator.takes_any_out):
            yield _Form(Variant.OUT, base, mode=mode)
    layouts = _layouts(base)
    if operator.elementwise and layouts and base.tensors()[0].varies:
        yield _Form(Variant.OUT, base, mode=Mode.ALIASED)
    yield from _in_layouts(Variant.INPLACE, base, *_OF_FIRST_TENSOR)
    if layouts and geometry(base.tensors()[0].shape, Layout.EXPANDED) and not operator.view:
        yield _Form(Variant.INPLACE, base, mode=Mode.OVERLAP)


def _each_layout(operator: Operator, base: Sample, dtype: str, leads: bool) -> Iterator[_Form]:
    """Layouts are the host's work, which seldom depends on the dtype. A dtype may take another route, though."""
    if leads:
        yield from _contracts(operator, base)
        yield from _in_layouts(Variant.FUNCTIONAL, base, *Layout)
    else:
        yield _Form(Variant.OUT, base, mode=Layout.STRIDED)
        if dtype in _OF_EACH_KIND:
            yield _Form(Variant.OUT, base, mode=Mode.EMPTY)
            yield from _in_layouts(Variant.FUNCTIONAL, base, Layout.STRIDED)
    if dtype in FULL_DEPTH:
        yield from _in_layouts(Variant.BACKWARD, base, Layout.TRANSPOSED)
        yield from _in_npu_format(operator, base)


def _channels_last(base: Sample, every_variant: bool = True) -> Iterator[_Form]:
    if Layout.CHANNELS_LAST in _layouts(base):
        yield _Form(Variant.FUNCTIONAL, base, Layout.CHANNELS_LAST)
        if every_variant:
            yield _Form(Variant.OUT, base, mode=Layout.CHANNELS_LAST)
            yield from (_Form(variant, base, Layout.CHANNELS_LAST) for variant in (Variant.INPLACE, Variant.BACKWARD))


def _higher_ranks(operator: Operator, declared: Sample, dtype: str, leads: bool) -> Iterator[_Form]:
    """Yields ranks 4 and above, in the layouts that lower ranks lack."""
    base = samples.at_rank(declared, 4)
    if leads or dtype == "float16":
        yield from _channels_last(base)
        yield from _in_npu_format(operator, base)
    if not leads:
        return
    yield from (_Form(variant, base, Layout.PERMUTED) for variant in (Variant.FUNCTIONAL, Variant.INPLACE))
    if operator.batched:
        yield from (_Form(Variant.OUT, base, mode=mode) for mode in (Layout.STRIDED, Layout.TRANSPOSED))
    for rank, layout in _HIGH_RANKS.items():
        yield _Form(Variant.FUNCTIONAL, replace(samples.at_rank(declared, rank), edge=True), layout)


def _of_every_call(operator: Operator, base: Sample, dtype: str) -> Iterator[_Form]:
    """Tries `out=`, layouts and NaN on every call, since other arguments often lead to another kernel."""
    # A view has no kernel, and not every view can be taken of every layout.
    if operator.view:
        return
    yield from _in_layouts(Variant.FUNCTIONAL, base, Layout.TRANSPOSED)
    yield from _channels_last(base)
    yield from (_Form(Variant.OUT, base, mode=mode) for mode in (Mode.EMPTY, Layout.STRIDED))
    for name in samples.edge_classes(operator, base, dtype):
        if name in ("nan", "special") and not operator.elementwise:
            yield _Form(Variant.FUNCTIONAL, samples.with_edge(base, name))


def _sizes(operator: Operator, declared: Sample, dtype: str, leads: bool) -> Iterator[_Form]:
    """Kernels cut a tensor into blocks by its bytes, so the dtypes that models compute in all get a long one."""
    for sample in samples.other_shapes(operator, declared, None if leads else _FEW_SIZES.get(dtype, ())):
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
        if dtype not in ("float32", "int64"):
            continue
        if operator.elementwise and landmarks and deep:
            # A strided tensor sends every value down the scalar path, as the tail does.
            yield _Form(Variant.FUNCTIONAL, sample, Layout.STRIDED)
            yield from (_Form(Variant.OUT, sample, mode=Mode.PREFILLED), _Form(Variant.INPLACE, sample))
        elif name == "large-mean":
            yield from _in_layouts(Variant.FUNCTIONAL, sample, Layout.TRANSPOSED)
        smooth = operator.elementwise or operator.accuracy is Accuracy.CONDITIONED
        if name in _GRADIENT_EDGES and smooth and dtype == "float32" and varied[0].domain.low < -1:
            yield _Form(Variant.BACKWARD, sample)


def _usable(operator: Operator, dtype: str) -> list[Sample]:
    return [sample for sample in operator.samples if sample.dtypes is None or dtype in sample.dtypes]


def _has_channels(sample: Sample) -> bool:
    return any(len(tensor.shape) in (4, 5) for tensor in sample.tensors()[:1])


def _forms(operator: Operator, dtype: str) -> Iterator[_Form]:
    usable = _usable(operator, dtype)
    first_with_channels = next((one for one in usable if _has_channels(one)), None)
    for position, written in enumerate(usable):
        leads = samples.leads(operator, written, dtype)
        deep = position == 0 or (bool(samples.symbols(written)) and (leads or dtype in FULL_DEPTH))
        along_each = samples.each_dim(samples.for_dtype(written, dtype))
        # The second dimension lies between others, if any does.
        typical = along_each[min(1, len(along_each) - 1)]
        for declared in along_each if leads else along_each[:2] if dtype == "float16" else [typical]:
            base = samples.sized(declared)
            if leads or deep or samples.symbols(written) or dtype == "float16":
                yield from _each_variant(operator, base)
            else:
                yield _Form(Variant.FUNCTIONAL, base)
                if dtype in FULL_DEPTH:
                    yield _Form(Variant.BACKWARD, base)
            if deep:
                yield from _each_layout(operator, base, dtype, leads)
                yield from _sizes(operator, declared, dtype, leads)
            yield from _edge_values(operator, declared, dtype, deep)
            yield from (_Form(Variant.FUNCTIONAL, sample) for sample in samples.special_scalars(base, dtype))
            if leads and declared is typical:
                yield from _of_every_call(operator, base, dtype)
            elif deep and dtype in FULL_DEPTH and not operator.view:
                yield from _channels_last(base, every_variant=dtype == "float16")
            elif dtype == "float16" and (deep or (written is first_with_channels and not operator.view)):
                yield from _channels_last(base, every_variant=False)
    if general := samples.of_any_rank(operator, usable):
        leads = samples.leads(operator, general, dtype)
        yield from _higher_ranks(operator, samples.for_dtype(general, dtype), dtype, leads)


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


def _altered_cases(operator: Operator, dtype: str, namesakes: dict[str, list[str]]) -> Iterator[Case]:
    """An altered call is named by its arguments, and by a tag if those do not show the change."""
    origin = None
    for declared, altered in altered_calls(operator, _usable(operator, dtype), dtype):
        if origin is None or origin.sample is not declared:
            text_of_origin = _distinct_label(declared, namesakes)
            origin = Case(
                "", operator, Variant.FUNCTIONAL, dtype, declared, f"{operator.name}/{dtype}/{text_of_origin}"
            )
        alteration, sample = altered.alteration, altered.sample
        if altered.tag:
            text = label(sample) if alteration.is_blind else text_of_origin
        else:
            text = _distinct_label(sample, namesakes)
        # Cases with one seed share a reference, and only these have the reference of the declared call.
        if alteration in _WITH_DECLARED_REFERENCE:
            seed = origin.seed
        else:
            seed = f"{operator.name}/{dtype}/{text}/{altered.tag or alteration}"
        for variant in altered.variants:
            is_undeclared = alteration in (Alteration.NEW_GRADIENT, Alteration.THROUGH_IN_PLACE)
            if is_undeclared or _applies(operator, _Form(variant, sample), dtype):
                variant = Variant.INPLACE if operator.inplace_only and not is_undeclared else variant
                mode = altered.out if variant is Variant.OUT else Mode.NONE
                case_id = "/".join(filter(None, (operator.name, variant, dtype, text or "-", mode, altered.tag)))
                yield Case(
                    case_id, operator, variant, dtype, sample, seed, mode=mode, edge=True, alteration=alteration,
                    origin=origin, optional=altered.optional,
                )  # fmt: skip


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
    for case in _altered_cases(operator, dtype, namesakes):
        cases.setdefault(case.id, case)
    return list(cases.values())
