"""Compares an observed call's results and gradients with the suite's reference, by the suite's bounds."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from npucompat.devices.base import Arithmetic
from npucompat.devices.messages import first_lines
from npucompat.judge.bounds import Deviation
from npucompat.judge.comparison import compare_outputs
from npucompat.judge.derivatives import differentiated
from npucompat.judge.observed.call import NotJudged, ObservedCall
from npucompat.judge.observed.real_reference import RealReference
from npucompat.judge.observed.snapshots import Snapshot
from npucompat.judge.reference import NoReference, Reference
from npucompat.model.facts import Check, Variant
from npucompat.model.job import Tolerance
from npucompat.model.program import Gap
from npucompat.model.records import INFINITE, Worst
from npucompat.suite.cases import Operator
from npucompat.suite.dtypes import Array, encode
from npucompat.workload.definite import RANKING, setting
from npucompat.workload.randomness import DROPOUTS, JUDGES

# Each of these returns values and their indices along one dimension, and may choose any of several equal values.
_CHOOSE = (*RANKING, "max", "min")


class Outcome(NamedTuple):
    # This is empty if the call is right.
    check: Check = Check.NONE
    detail: str = ""
    worst: Worst | None = None
    # This is a fingerprint of the reference's values.
    reference: float | None = None


class Gradients(NamedTuple):
    """Holds what passed through a call in the backward pass."""

    # There is one for each result. It is None where no gradient came.
    of_outputs: list[Snapshot | None]
    # Each input that was asked for its gradient has the parts that add up to it, by its index among the tensors.
    of_inputs: dict[int, list[Snapshot]]
    # Inputs with the same number here are one tensor, and share their gradient.
    identities: dict[int, int]


@contextmanager
def _keeping_random_state() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether the reference has drawn random numbers."""
    state = torch.get_rng_state()

    def has_drawn() -> bool:
        return not torch.equal(torch.get_rng_state(), state)

    try:
        yield has_drawn
    finally:
        if has_drawn():
            torch.set_rng_state(state)


@contextmanager
def _needing_a_reference(call: ObservedCall) -> Iterator[None]:
    try:
        if not call.has_reference:
            raise NoReference("it is an operator from outside torch")
        with np.errstate(all="ignore"):
            yield
    except NoReference as error:
        keeps_all = call.sample.kwargs.get("keep_prob", 1) == 1 and "dropout" not in call.name
        raise NotJudged(Gap.NO_REFERENCE if keeps_all else Gap.RANDOM, first_lines(error, named=False)) from None


def _outcome(deviation: Deviation, sizes: Sequence[int]) -> Outcome:
    """Keeps none of the result's values. Its error is told as a share of the bound, so that other data compare."""
    worst = deviation.worst and replace(deviation.worst, error=deviation.worst.share_of_bound, expected="", actual="")
    if not deviation.problem:
        return Outcome(worst=worst)
    if not (worst and worst.wrong):
        return Outcome(Check.VALUES, deviation.problem, worst)
    detail = f"{worst.wrong} of {sizes[worst.output]} elements are wrong"
    # A wrong whole number, or a NaN, is infinitely wrong.
    if worst.share_of_bound < INFINITE:
        detail += f", by up to {worst.share_of_bound:,g} times the allowed error"
    return Outcome(Check.VALUES, detail, worst)


def _by_distribution(call: ObservedCall, reference: Reference, draws: Snapshot, *first: Array) -> Outcome:
    """`first` takes the place of the call's first argument."""
    if call.own_name not in JUDGES or draws.dtype.startswith("complex"):
        raise NotJudged(Gap.RANDOM)

    def judge(*args: Any, **kwargs: Any) -> str:
        return JUDGES[call.own_name](draws.values(), draws.dtype, *first, *args[len(first) :], **kwargs)

    problem = reference.apply(judge)
    return Outcome(Check.VALUES, problem) if problem else Outcome()


def _in_order(canonical: Callable[..., Any], outputs: list[Array], *args: Any, **kwargs: Any) -> Any:
    """With `sorted=False`, topk may give its results in any order."""
    order = np.argsort(outputs[0], kwargs.get("dim", -1))
    return canonical([np.take_along_axis(one, order, kwargs.get("dim", -1)) for one in outputs], *args, **kwargs)


def _metadata_fault(call: ObservedCall, reference: Reference, outputs: list[Snapshot]) -> Outcome | None:
    if len(outputs) != len(reference.outputs):
        return Outcome(Check.OUTPUTS, f"expected {len(reference.outputs)} outputs, got {len(outputs)}")
    for index, (got, want, dtype) in enumerate(zip(outputs, reference.outputs, reference.dtypes, strict=True)):
        if got.stored.shape != want.shape:
            return Outcome(Check.SHAPE, f"output {index} should be {list(want.shape)}, is {list(got.stored.shape)}")
        # The program chooses the dtype of `out=`, and the device's autocast has lists of its own.
        if got.dtype != dtype and not (call.is_autocast or call.has_out):
            return Outcome(Check.DTYPE, f"output {index} should be {dtype}, is {got.dtype}")
    return None


def _specified_outputs(call: ObservedCall, reference: Reference) -> list[Snapshot]:
    """A fused operator's reference leaves out the last outputs where the call does not ask for them."""
    results, updated = call.outputs[: call.result_count], call.outputs[call.result_count :]
    if call.operator.reference:
        del results[max(len(reference.dtypes) - len(updated), 0) :]
    return results + updated


def judge_results(call: ObservedCall, arithmetic: Arithmetic, tolerances: Sequence[Tolerance]) -> Outcome:
    case = call.case(Variant.FUNCTIONAL)
    if case.operator.canonical and case.sample.kwargs.get("sorted") is False:
        canonical = functools.partial(_in_order, case.operator.canonical)
        case = replace(case, operator=replace(case.operator, canonical=canonical))
    with _needing_a_reference(call), _keeping_random_state() as has_drawn:
        reference = RealReference(case, call)
        outputs = _specified_outputs(call, reference)
        if fault := _metadata_fault(call, reference, outputs):
            return fault
        if has_drawn():
            return _by_distribution(call, reference, outputs[0])
        actual, dtypes = [taken.values() for taken in outputs], [taken.dtype for taken in outputs]
        deviation = compare_outputs(case, reference, actual, dtypes, arithmetic, tolerances)
        outcome = _outcome(deviation, [array.size for array in reference.expected])
        if outcome.check and outcome.worst and outcome.worst.output >= call.result_count > 0:
            outcome = outcome._replace(detail=f"in an input that the call has changed, {outcome.detail}")
        return outcome._replace(reference=reference.forward_fingerprint)


def _gathered(indices: Array, dim: int, input: torch.Tensor, /, *_: Any, **__: Any) -> Any:
    chosen = torch.from_numpy(indices)
    with_dim = chosen if chosen.dim() == input.dim() else chosen.unsqueeze(dim)
    return input.gather(dim, with_dim).reshape(chosen.shape), chosen


def _scaled(slack: Callable[..., Any], size: float, identities: dict[int, int], /, *args: Any, **kwargs: Any) -> Any:
    parts = [(identities.get(index), part) for index, part in enumerate(slack(*args, **kwargs))]
    return [size * sum(part for other, part in parts if other == one) for one, _ in parts]


def _for_gradients(call: ObservedCall, size: float, identities: dict[int, int]) -> Operator:
    """The suite's allowances for terms that cancel are for a grad_output of size 1. A real one has this size."""
    operator = call.operator
    slack = 1.0 if call.is_elementwise else operator.slack
    operator = replace(operator, slack=0.0 if callable(slack) else slack * size)
    if operator.gradient_slack:
        operator = replace(
            operator, gradient_slack=functools.partial(_scaled, operator.gradient_slack, size, identities)
        )
    if call.name in _CHOOSE and call.result_count == 2 and call.inputs[0].stored.ndim:
        # The gradient goes to the elements that the device chose.
        dim = setting(call.sample, "dim", 1, -1)
        operator = replace(operator, differentiable=functools.partial(_gathered, call.outputs[1].stored, dim))
    return operator


def _typical_size(arrays: Sequence[Array]) -> float:
    sizes = np.concatenate([np.abs(array[np.isfinite(array) & (array != 0)]) for array in arrays])
    return float(sizes.mean()) if sizes.size else 0.0


def judge_gradients(
    call: ObservedCall, flow: Gradients, arithmetic: Arithmetic, tolerances: Sequence[Tolerance]
) -> Outcome:
    given = [taken.values() for taken in flow.of_outputs if taken]
    case = replace(call.case(Variant.BACKWARD), operator=_for_gradients(call, _typical_size(given), flow.identities))
    wanted = differentiated(case)
    with _needing_a_reference(call), _keeping_random_state() as has_drawn:
        reference = RealReference(case, call, [flow.identities[index] for index in wanted])
        padded = [*flow.of_outputs, *[None] * len(reference.outputs)]
        reference.grad_outputs = [
            encode(taken.values() if taken else np.zeros(like.shape), dtype)
            for taken, like, dtype in zip(padded, reference.outputs, reference.dtypes, strict=False)
        ]
        if has_drawn():
            if call.own_name not in DROPOUTS or len(flow.of_inputs.get(0, ())) != 1:
                raise NotJudged(Gap.RANDOM)
            # Dropout does to grad_output what it does to its input.
            return _by_distribution(call, reference, flow.of_inputs[0][0], given[0])
        actual = []
        for index, expected in zip(wanted, reference.gradients, strict=True):
            # A gradient that the program did not ask for is taken as right.
            parts = [part.values() for part in flow.of_inputs[index]] if index in flow.of_inputs else [expected]
            if not parts and expected.any():
                return Outcome(Check.MISSING_GRADIENT, f"input {index} gets no gradient")
            actual.append(np.asarray(sum(parts, np.zeros_like(expected))))
        deviation = compare_outputs(case, reference, actual, reference.gradient_dtypes, arithmetic, tolerances)
        return _outcome(deviation, [math.prod(array.shape) for array in actual])
