"""Writes a case's arguments as Python. `check`, the page and `repro` all show calls that were written here."""

from collections.abc import Sequence
from typing import Any

from npucompat.model.facts import Status, Variant
from npucompat.model.records import CaseResult
from npucompat.model.traits import DTYPE_GAP, Argument, Operand, Traits, tensor_names
from npucompat.suite.cases import Case, Constant, Dtype, Mode, Placeholder, Sample, Scalar, Tensor, leaves


class Source(str):
    """Python source, which `repr` leaves as it is."""

    def __repr__(self) -> str:
        return str(self)


def _operand(one: Tensor) -> Operand:
    return Operand(one.shape, one.dtype, one.npu_format, one.host, one.layout.value, one.alias_of, one.grad)


def arguments_of(sample: Sample, names: Sequence[str] = (), device: str = "device") -> tuple[Argument, ...]:
    """`names` stand for the tensors, and `device` for the device."""
    next_name = iter(names or tensor_names(len(sample.tensors()))).__next__

    def as_source(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return Source(next_name())
        if isinstance(leaf, (Dtype, Constant)):
            return Source(f"torch.{leaf.name or DTYPE_GAP}")
        if isinstance(leaf, Scalar):
            return leaf.value
        return Source(device) if leaf is Placeholder.DEVICE else leaf

    args, kwargs = sample.map(as_source)
    keywords = [*[""] * len(args), *kwargs]
    arguments = []
    given = (*sample.args, *sample.kwargs.values())
    for keyword, value, written in zip(keywords, given, (*args, *kwargs.values()), strict=True):
        tensors = [_operand(one) for one in leaves(value) if isinstance(one, Tensor)]
        arguments.append(Argument(repr(written), keyword, tuple(tensors)))
    return tuple(arguments)


def traits_of(case: Case, sample: Sample | None = None) -> Traits:
    """`sample` takes the place of the case's own."""
    sample = sample or case.sample
    # Many cases share a sample, so its arguments are written once.
    if "_arguments" not in sample.__dict__:
        sample.__dict__["_arguments"] = arguments_of(sample)
    layout, out = (case.layout, case.mode) if case.variant is Variant.OUT else (case.layout or case.mode, Mode.NONE)
    if case.out and not case.calls:
        out = Mode.PREFILLED if case.out.shape == sample.tensors()[0].shape else Mode.RESHAPED
    return Traits(sample.__dict__["_arguments"], sample.values, layout.value, out.value, alteration=case.alteration)


def new_result(case: Case, status: Status = Status.NOT_RUN) -> CaseResult:
    return CaseResult(case.id, status, traits=traits_of(case), edge=case.edge, calls=case.calls)
