"""Writes the comment after a one-line call: its tensors, and how the call is made."""

import itertools
from collections.abc import Iterator

from npucompat.model.facts import Variant
from npucompat.model.formats import is_private
from npucompat.model.traits import DTYPE_GAP, Alteration, Operand, Traits, tensor_names

_MOST_KINDS_OF_TENSOR = 6
_FORMATS = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ", 32: "NDC1HWC0"}
_VIEWS = {
    "strided": "with gaps between the elements",
    "offset": "with a storage offset",
    "transposed": "transposed",
    "channels_last": "in channels_last",
    "permuted": "with reversed strides",
    "expanded": "expanded",
    "negative": "as a negative view",
    "conjugate": "as a conjugate view",
}
# suite/layouts.py decides which of a call's tensors get its layout.
_LAYOUTS = {
    "strided": f"all {_VIEWS['strided']}",
    "offset": f"all {_VIEWS['offset']}",
    "rest-transposed": "all but {first} transposed",
    "expanded": "one of them expanded",
    "overlap": "{first} expanded",
}
_OUT = _VIEWS | {
    "empty": "with no elements",
    "reshaped": "of another shape",
    "flat": "of another shape, with as many elements",
    "private-format": "in a private format",
    "wider": "of a wider dtype",
    "refused": "of int64",
    "other-dtype": "of another dtype",
    "aliased": "is {first}",
    "last-aliased": "is {last}",
}
_VALUES = {
    "special": "NaN, inf and ±0",
    "nan": "NaN",
    "inf": "inf",
    "masked": "-inf",
    "zeros": "all values 0",
    "wide": "values of widely different sizes",
    "large-mean": "values of a large mean",
    "ties": "equal values",
    "near-overflow": "values near overflow",
    "near-underflow": "values near underflow",
    "boundaries": "boundary values",
    "extremes": "the dtype's extreme values",
    "halfway": "values halfway between two of half precision",
    "real-axis": "values on the real axis",
    "sum-overflows": "values whose sum overflows",
    "squares-overflow": "values whose squares overflow",
}
_WAYS: dict[str, str] = {
    Variant.GRAPH: "captured in a graph",
    Variant.JVP: "differentiated in forward mode",
    Alteration.GRAD_OUTPUT: "grad transposed",
    Alteration.FIRST_OUTPUT: "only the first output is differentiated",
    Alteration.SECOND_DERIVATIVE: "differentiated twice",
    Alteration.SECOND_CARD: "on npu:1, while npu:0 is the current card",
}


def _described(tensor: Operand, names: list[str], traits: Traits, rank: int | None) -> str:
    npu_format = _FORMATS.get(tensor.npu_format or 0, tensor.npu_format)
    facts = (
        f"{tensor.dtype or DTYPE_GAP}{list(tensor.shape)}",
        is_private(tensor.npu_format) and f"in format {npu_format}",
        tensor.host and ("on the CPU" if rank is None else f"on rank {rank}"),
        _VIEWS.get(tensor.layout, tensor.layout),
        tensor.alias_of in range(len(names)) and f"in the memory of {names[tensor.alias_of or 0]}",
        tensor.grad and traits.alteration is Alteration.ONE_GRADIENT and "with requires_grad",
    )
    return " ".join(fact for fact in facts if fact)


def _tensors(traits: Traits, names: list[str], has_ranks: bool) -> str:
    """Neighbours that read the same are told together. A collective has one tensor for each rank."""
    described = [
        (name, _described(tensor, names, traits, index if has_ranks else None))
        for index, (name, tensor) in enumerate(zip(names, traits.tensors, strict=True))
    ]
    kinds = [([name for name, _ in own], text) for text, own in itertools.groupby(described, lambda one: one[1])]
    if len(kinds) > _MOST_KINDS_OF_TENSOR:
        # The one tensor that an altered call is about must stay.
        kinds = [kind for index, kind in enumerate(kinds) if index < 3 or not kind[1].endswith("]")]
        kinds = kinds[:_MOST_KINDS_OF_TENSOR]
    told = [f"{', '.join(own) if len(own) <= 3 else f'{own[0]} to {own[-1]}'}: {text}" for own, text in kinds]
    left_out = len(names) - sum(len(own) for own, _ in kinds)
    return ", ".join([*told, f"and {left_out} more"] if left_out else told)


def notes_on(variant: str, traits: Traits, has_ranks: bool) -> Iterator[str]:
    names = tensor_names(len(traits.tensors))
    first, last = (names[0], names[-1]) if names else ("", "")
    if names:
        yield _tensors(traits, names, has_ranks)
    if traits.layout in _LAYOUTS and (len(names) > 1 or traits.layout not in _VIEWS):
        yield _LAYOUTS[traits.layout].format(first=first)
    elif traits.layout:
        yield f"{first} {_VIEWS.get(traits.layout, traits.layout)}"
    if traits.values:
        yield f"with {_VALUES.get(traits.values, f'{traits.values} values')}"
    if traits.out in _OUT:
        yield f"out {_OUT[traits.out].format(first=first, last=last)}"
    yield from (_WAYS[way] for way in (variant, traits.alteration) if way in _WAYS)
