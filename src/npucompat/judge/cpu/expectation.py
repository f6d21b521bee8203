"""What a device's call needs of its reference. It is plain data, without the right values, so a memo can keep it."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from npucompat.judge.cpu.reference_cache import ReferenceCache
from npucompat.judge.reference import Reference
from npucompat.model.facts import DIFFERENTIATING, Variant
from npucompat.suite import values
from npucompat.suite.cases import Case
from npucompat.suite.dtypes import Array

Shape = tuple[int, ...]
# Tensors with more elements are drawn again, since they would fill the disk.
_MOST_KEPT = 2**12


class Expectation(Struct, frozen=True, gc=False):
    # These are in their stored form, and so are `grad_outputs`.
    inputs: Sequence[Array]
    # The outputs have these shapes and dtypes.
    shapes: Sequence[Shape] = ()
    dtypes: Sequence[str] = ()
    # So many outputs are results. The rest are inputs that the call updates.
    results: int = 0
    # This has the input whose memory each output shares on the CPU.
    shared: Sequence[int | None] = ()
    # For each `out=` of a call with a bool result, this marks the elements that must become false.
    zeros: Sequence[Array] = ()
    grad_outputs: Sequence[Array] = ()
    grad_output_forms: Sequence[tuple[Shape, str]] = ()
    gradient_shapes: Sequence[Shape] = ()
    gradient_dtypes: Sequence[str] = ()
    # This tells of each gradient whether it has an element that is not zero.
    nonzero_gradients: Sequence[bool] = ()

    def without_large_tensors(self) -> "Expectation":
        kept = self
        if sum([array.size for array in self.inputs]) >= _MOST_KEPT:
            kept = replace(kept, inputs=())
        if self.grad_outputs and sum(math.prod(shape) for shape, _ in self.grad_output_forms) >= _MOST_KEPT:
            kept = replace(kept, grad_outputs=())
        return kept

    def with_large_tensors(self, case: Case, references: ReferenceCache) -> "Expectation":
        whole = self
        if not self.inputs and case.sample.tensors():
            whole = replace(whole, inputs=references.of(case).stored)
        if self.grad_output_forms and not self.grad_outputs:
            whole = replace(whole, grad_outputs=values.grad_outputs(case, self.grad_output_forms))
        return whole


def expectation_of(case: Case, reference: Reference, like: Reference | None = None) -> Expectation:
    """A call that has no result takes the shapes and dtypes of its `out=` from `like`."""
    if like and case.variant is not Variant.OUT:
        return Expectation(reference.stored)
    like = like or reference
    results = len(like.dtypes) - sum([spec.updated for spec in like.specs])
    shapes = [array.shape for array in like.outputs]
    found = Expectation(reference.stored, shapes, like.dtypes, results, reference.shared)
    if case.variant is Variant.OUT and "bool" in like.dtypes:
        return replace(found, zeros=[np.asarray(array == 0) for array in like.outputs])
    if case.variant in DIFFERENTIATING:
        return replace(
            found,
            grad_outputs=reference.grad_outputs,
            grad_output_forms=reference.grad_output_forms,
            gradient_shapes=[array.shape for array in reference.gradients],
            gradient_dtypes=reference.gradient_dtypes,
            nonzero_gradients=[bool(array.any()) for array in reference.gradients],
        )
    return found
