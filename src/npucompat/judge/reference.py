"""What a case should give: shapes and dtypes from torch on the CPU, values from a formula or from float64."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from npucompat.devices import messages
from npucompat.judge.derivatives import differentiated, gradients, tangents
from npucompat.judge.tensors import arguments, dtype_name, from_stored, outputs_of, readable, shared_inputs, to_values
from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite import functions, values
from npucompat.suite.cases import NOT_FOR_FORMULAS, Accuracy, Case, Scalar, Tensor, leaves
from npucompat.suite.dtypes import FORMATS, Array, decode, encode, rounded
from npucompat.suite.outputs import Output

_HALVES = ("float16", "bfloat16")
_NUDGE = 2.0**-30
_NUDGES = 6


class NoReference(Exception):
    """The CPU has no result for this call."""


class Reference:
    """The inputs and right results of all cases with one seed. Each part is computed when it is first needed."""

    def __init__(self, case: Case, stored: list[Array] | None = None) -> None:
        self.case = case
        # A formula knows only the declared calls.
        is_beyond = case.alteration.is_blind or case.sample.beyond_formula
        self.operator = replace(case.operator, formula=None) if is_beyond else case.operator
        # This has the input whose memory each output shares on the CPU, once `dtypes` is known.
        self.shared: list[int | None] = []
        self.specs: list[Tensor] = case.sample.tensors()
        self.input_dtypes = [spec.dtype or case.dtype for spec in self.specs]
        # The outputs that have more than one right answer, by their index.
        self.leeway: dict[int, Output] = {}
        self._sensitivities: dict[bool, list[Array]] = {}
        # A call of the user's program brings its own inputs.
        self.stored = values.inputs(case) if stored is None else stored
        self.elements = sum(array.size for array in self.stored)

    @functools.cached_property
    def inputs(self) -> list[Array]:
        return list(map(decode, self.stored, self.input_dtypes))

    def _with_nearest_values(self, result: Any, widen: bool) -> list[Any]:
        found = [leaf for leaf in leaves(result) if leaf is not None]
        for index, output in enumerate(found):
            if isinstance(output, Output):
                found[index] = from_stored(output.stored(), output.dtype) if output.quantised else output.values
                if widen:
                    # The first wide call has the case's own inputs. Later ones are nudged.
                    self.leeway.setdefault(index, output)
        return found

    def _on_cpu(
        self, tensors: Sequence[torch.Tensor], dtype: str, widen: bool = False, backward: bool = False
    ) -> list[torch.Tensor]:
        variant = Variant.INPLACE if self.operator.inplace_only else Variant.FUNCTIONAL
        function = self.operator.reference
        if backward:
            variant, function = Variant.BACKWARD, self.operator.differentiable or function
        if self.operator.stand_in:
            function = functools.partial(self.operator.stand_in, torch)
        function = function or functions.find(self.operator, variant)
        if function is None:
            raise NoReference(f"this torch has no {self.operator.name}")
        args, kwargs = arguments(self.case.sample, tensors, dtype, widen=widen)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            who = "the reference refuses this call" if self.operator.reference else "torch refuses this call on the CPU"
            raise NoReference(f"{who}: {error}") from error
        if self.operator.reference:
            result = self._with_nearest_values(result, widen)
        elif variant is Variant.INPLACE:
            result = args[0]
        outputs = outputs_of(result, None if self.operator.reference else self.operator.outputs)
        if not all(readable(output.dtype) for output in outputs):
            raise NoReference("the result has a dtype that the suite cannot read")
        return outputs + [tensor for tensor, spec in zip(tensors, self.specs, strict=True) if spec.updated]

    def _dtypes_for(self, tensors: list[torch.Tensor], dtype: str) -> list[str]:
        outputs = self._on_cpu(tensors, dtype)
        self.shared = shared_inputs(outputs, tensors)
        return [dtype_name(output.dtype) for output in outputs]

    @functools.cached_property
    def refusal(self) -> NoReference | None:
        """The CPU raises this for the call in its own dtypes. It is kept, since raising is slow."""
        try:
            self._dtypes = self._run_in_own_dtypes()
        except NoReference as error:
            return error
        return None

    @property
    def dtypes(self) -> list[str]:
        if self.refusal:
            raise self.refusal.with_traceback(None)
        return self._dtypes

    def _run_in_own_dtypes(self) -> list[str]:
        """The outputs' dtypes come from a run in the case's own dtypes, on values that cannot crash it."""
        case, stored = self.case, self.stored
        if self.operator.needs_two_ranks:
            return self.input_dtypes
        if self.operator.autocast:
            # The CPU's autocast has lists of its own. No result need be better than the dtype that it casts to.
            return [case.dtype]
        if case.sample.values == "extremes":
            stored = values.inputs(replace(case, sample=replace(case.sample, values="")))
        try:
            tensors = [from_stored(array, dtype) for array, dtype in zip(stored, self.input_dtypes, strict=True)]
            return self._dtypes_for(tensors, case.dtype)
        except NoReference as error:
            if case.dtype not in _HALVES or case.alteration.is_blind or not messages.lacks_dtype(error.__cause__):
                raise
        # Devices have half-precision kernels that the CPU lacks.
        singles = [
            from_stored(encode(array, "float32"), "float32") if dtype in _HALVES else from_stored(own, dtype)
            for array, own, dtype in zip(self.inputs, stored, self.input_dtypes, strict=True)
        ]
        return [case.dtype if name == "float32" else name for name in self._dtypes_for(singles, "float32")]

    def _promoted(self, inputs: Sequence[Array]) -> list[Array]:
        """Converts the integer operands of an operator that gives floats, and rounds them as torch does."""
        if not self.dtypes or self.dtypes[0] not in FORMATS:
            return list(inputs)
        return [
            rounded(array, self.dtypes[0]).real if array.dtype.kind in "biu" and not spec.dtype else array
            for array, spec in zip(inputs, self.specs, strict=True)
        ]

    def apply(self, function: Callable[..., Any], *first: Any, inputs: Sequence[Array] | None = None) -> Any:
        """Calls a formula or a hook with the case's arguments as numpy arrays."""
        supply = iter(self._promoted(self.inputs if inputs is None else inputs))

        def as_array(leaf: Any) -> Any:
            if type(leaf) is Tensor:
                return next(supply)
            return leaf.value if type(leaf) is Scalar else leaf

        args, kwargs = self.case.sample.map(as_array)
        return function(*first, *args, **{name: kwargs[name] for name in kwargs if name not in NOT_FOR_FORMULAS})

    def _wide_tensors(self, inputs: Sequence[Array]) -> list[torch.Tensor]:
        return [torch.from_numpy(np.array(array, order="C")) for array in self._promoted(inputs)]

    def _forward(self, inputs: Sequence[Array]) -> list[Array]:
        if self.operator.formula:
            return [np.asarray(array) for array in leaves(self.apply(self.operator.formula, inputs=inputs))]
        return [to_values(output) for output in self._on_cpu(self._wide_tensors(inputs), self.case.dtype, widen=True)]

    @functools.cached_property
    def outputs(self) -> list[Array]:
        if self.refusal:
            raise self.refusal.with_traceback(None)
        return self._forward(self.inputs)

    @functools.cached_property
    def grad_output_forms(self) -> list[tuple[tuple[int, ...], str]]:
        """In forward mode, the inputs' tangents stand for `grad_outputs`, and the outputs' for `gradients`."""
        if self.case.variant is Variant.JVP:
            return [(self.inputs[index].shape, self.input_dtypes[index]) for index in differentiated(self.case)]
        return [(array.shape, dtype) for array, dtype in zip(self.outputs, self.dtypes, strict=True)]

    @functools.cached_property
    def grad_outputs(self) -> list[Array]:
        return values.grad_outputs(self.case, self.grad_output_forms)

    def _tangents(self, tensors: list[torch.Tensor], given: Sequence[Array]) -> list[Array]:
        call = functools.partial(self._on_cpu, dtype=self.case.dtype, widen=True, backward=True)
        own = [torch.from_numpy(np.array(array)) for array in given]
        found = tangents(call, tensors, dict(zip(differentiated(self.case), own, strict=True)))
        floating = [output for output, dtype in zip(self.outputs, self.dtypes, strict=True) if dtype in FORMATS]
        if all(tangent is None for tangent in found):
            raise NoReference("torch has no tangent for this call on the CPU")
        pairs = zip(found, floating, strict=True)
        return [np.zeros_like(output) if tangent is None else to_values(tangent) for tangent, output in pairs]

    def _backward(self, arrays: Sequence[Array]) -> list[Array]:
        tensors = self._wide_tensors(arrays[: len(self.inputs)])
        if self.case.variant is Variant.JVP:
            return self._tangents(tensors, arrays[len(self.inputs) :])
        wanted = [tensors[index].requires_grad_() for index in differentiated(self.case)]
        outputs = self._on_cpu(tensors, self.case.dtype, widen=True, backward=True)
        try:
            grad_outputs = [torch.from_numpy(np.array(array)) for array in arrays[len(self.inputs) :]]
            found = gradients(self.case, outputs, wanted, grad_outputs)
        except Exception as error:
            raise NoReference(f"torch has no gradient for this call on the CPU: {error}") from error
        pairs = zip(found, wanted, strict=True)
        return [to_values(torch.zeros_like(tensor) if grad is None else grad) for grad, tensor in pairs]

    def _backward_inputs(self) -> list[Array]:
        return [*self.inputs, *map(decode, self.grad_outputs, (dtype for _, dtype in self.grad_output_forms))]

    @functools.cached_property
    def gradients(self) -> list[Array]:
        found = self._backward(self._backward_inputs())
        may_be_undefined = self.case.alteration.is_blind or self.case.alteration is Alteration.SECOND_DERIVATIVE
        if may_be_undefined and not all(np.isfinite(array).all() for array in found):
            raise NoReference("the gradient of this call is not defined")
        return found

    @property
    def gradient_dtypes(self) -> list[str]:
        if self.case.variant is Variant.JVP:
            return [dtype for dtype in self.dtypes if dtype in FORMATS]
        return [self.input_dtypes[index] for index in differentiated(self.case)]

    def comparable(self, outputs: Sequence[Array], inputs: Sequence[Array] | None = None) -> list[Array]:
        if self.operator.canonical is None:
            return list(outputs)
        return [np.asarray(array) for array in leaves(self.apply(self.operator.canonical, outputs, inputs=inputs))]

    @functools.cached_property
    def expected(self) -> list[Array]:
        outputs = self.outputs
        try:
            return self.comparable(outputs)
        except Exception as error:
            if not self.case.alteration.is_blind:
                raise
            # The hook knows only the declared calls. Where values are selected, one of the right answers will do.
            if self.operator.accuracy is not Accuracy.EXACT:
                raise NoReference(f"the suite cannot tell which results are right: {error}") from None
            self.operator = replace(self.operator, canonical=None)
            return outputs

    @functools.cached_property
    def input_peak(self) -> float:
        return max((_peak(array) for array in self.inputs if array.dtype.kind in "fc"), default=1.0)

    def sensitivity(self, backward: bool) -> list[Array]:
        """Tells how far each result moves when the inputs move by a relative unit. That is the size of its terms."""
        if backward in self._sensitivities:
            return self._sensitivities[backward]
        base = self.gradients if backward else self.expected
        found = [np.zeros(array.shape) for array in base]
        if backward or self.operator.accuracy is Accuracy.CONDITIONED:
            for moved in self._nudged_results(backward):
                for index, (before, after) in enumerate(zip(base, moved, strict=True)):
                    if before.shape == after.shape and before.dtype.kind in "fc":
                        shift = np.abs(after - before)
                        # A larger shift is a jump across a boundary, which excuses nothing.
                        smooth = shift < 2.0**-14 * max(_peak(before), self.input_peak)
                        found[index] = np.maximum(found[index], np.where(smooth, shift, 0) / _NUDGE)
        self._sensitivities[backward] = found
        return found

    def _nudged_results(self, backward: bool) -> Iterator[list[Array]]:
        arrays = self._backward_inputs() if backward else self._promoted(self.inputs)
        random = values.generator(self.case.seed + "/nudge")
        for _ in range(_NUDGES):
            nudged = list(arrays)
            for index, array in enumerate(arrays):
                if array.dtype.kind in "fc":
                    nudged[index] = np.asarray(array * (1 + (4 * random.random(array.shape) - 2) * _NUDGE))
            with contextlib.suppress(NoReference):
                yield self._backward(nudged) if backward else self.comparable(self._forward(nudged), nudged)

    @functools.cached_property
    def forward_fingerprint(self) -> float | None:
        if self.operator.verify:
            return None
        # A formula's values are the same in every version, but the dtypes that torch gives them need not be.
        return round(_fingerprint(self.expected) + values.seed_number(" ".join(self.dtypes)) % 1000, 6)

    @functools.cached_property
    def backward_fingerprint(self) -> float | None:
        return None if self.operator.verify else _fingerprint(self.gradients)


def _peak(array: Array) -> float:
    sizes = np.asarray(np.abs(array))
    if sizes.size and math.isfinite(peak := float(sizes.item(sizes.argmax()))):
        return peak
    return float(np.max(sizes, initial=0.0, where=np.isfinite(sizes)))


_WEIGHTS = 0.5 + values.generator("fingerprint").random(4096)


def _fingerprint(arrays: Sequence[Array]) -> float:
    """Returns a weighted sum of compressed values. Rounding noise barely moves it, and a changed value does."""
    total = 0.0
    for array in arrays:
        flat = array.reshape(-1)[:: array.size // len(_WEIGHTS) + 1]
        compressed = np.arcsinh((flat.real + 2 * flat.imag if flat.dtype.kind == "c" else flat) * 64.0)
        weights = _WEIGHTS[: len(flat)]
        part = float(compressed @ weights)
        if not math.isfinite(part):
            part = float(np.nan_to_num(compressed, nan=777.0, posinf=999.0, neginf=-888.0) @ weights)
        total += part + array.size
    return round(total, 6)
