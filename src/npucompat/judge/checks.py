"""What a call must do beside giving the right values. A check that fails raises a Verdict."""

from npucompat.judge.attempt import Attempt, failure, metadata
from npucompat.judge.tensors import outputs_of, shared_inputs
from npucompat.model.facts import DIFFERENTIATING, Check, Variant
from npucompat.model.records import Expected
from npucompat.model.traits import Alteration


def _outputs_have_their_shapes_and_dtypes(attempt: Attempt) -> None:
    expectation = attempt.expectation
    if attempt.case.variant in DIFFERENTIATING:
        attempt.check_shapes_and_dtypes(expectation.gradient_shapes, expectation.gradient_dtypes, of_gradients=True)
        for index, (found, is_due) in enumerate(zip(attempt.outputs, expectation.nonzero_gradients, strict=True)):
            if found is None and is_due:
                raise failure(Check.MISSING_GRADIENT, f"gradient {index} is None", Expected(index, True))
    else:
        given = [attempt.before[sent][0] for sent in attempt.targets]
        attempt.check_shapes_and_dtypes(expectation.shapes, [*given, *expectation.dtypes[len(given) :]])


def _the_target_is_returned(attempt: Attempt) -> None:
    is_out = attempt.case.variant is Variant.OUT
    # The in-index forms of _foreach and __setitem__ return nothing.
    if attempt.targets and (attempt.result is not None or is_out):
        pairs = zip(outputs_of(attempt.result), attempt.targets, strict=False)
        if any(returned is not sent.tensor for returned, sent in pairs):
            raise failure(Check.IDENTITY, f"the result is not the {'out=' if is_out else 'self'} tensor")


def _layouts_stay(attempt: Attempt) -> None:
    for sent in attempt.targets:
        if sent.geometry and not attempt.case.operator.view and metadata(sent.tensor) != attempt.before[sent]:
            raise failure(Check.RESTRIDED, "the view that was written to has other strides or memory afterwards")
    for index, sent in enumerate(attempt.inputs):
        if sent not in attempt.targets and metadata(sent.tensor)[:3] != attempt.before[sent][:3]:
            detail = f"input {index} has another dtype, shape or strides after the call"
            raise failure(Check.INPUT_CHANGED, detail, Expected(index))


def _a_view_shares_memory(attempt: Attempt) -> None:
    if attempt.case.operator.view and attempt.case.variant is Variant.FUNCTIONAL:
        storage = attempt.inputs[0].tensor.untyped_storage().data_ptr()
        if any(output.numel() and output.untyped_storage().data_ptr() != storage for output in attempt.outputs):
            raise failure(Check.VIEW, "the result does not share memory with its input")


def _asks_for_the_host(attempt: Attempt) -> bool:
    """Such a call must copy on any other device than the CPU."""
    return attempt.case.sample.kwargs.get("device") == "cpu" and attempt.device.torch_device.type != "cpu"


def _memory_is_shared_as_on_the_cpu(attempt: Attempt) -> None:
    """Whether `reshape` or `contiguous` copies depends on the layout, and the reference has only the plain one."""
    case, tensors = attempt.case, attempt.case.sample.tensors()
    is_plain = not (case.layout or any(one.layout or one.strides or one.host for one in tensors) or attempt.formats)
    if case.variant is not Variant.FUNCTIONAL or not is_plain or case.alteration is Alteration.ALIAS:
        return
    found = shared_inputs(attempt.outputs, [sent.tensor for sent in attempt.inputs])
    for index, (own, on_cpu) in enumerate(zip(found, attempt.expectation.shared, strict=False)):
        if own is not None and on_cpu is None and not tensors[own].updated:
            raise failure(Check.ALIAS, f"output {index} shares the memory of input {own}", Expected(index))
        # A reference in plain torch may return an input where the operator has an output of its own.
        if own is None and on_cpu is not None and not (case.operator.reference or _asks_for_the_host(attempt)):
            raise failure(Check.VIEW, f"output {index} is a copy of input {on_cpu}, not a view", Expected(index))


def _outputs_stay_on_the_device(attempt: Attempt) -> None:
    if attempt.case.alteration is Alteration.ON_THE_CPU and attempt.case.operator.elementwise:
        for index, output in enumerate(attempt.outputs):
            if output.device.type != attempt.device.torch_device.type:
                raise failure(Check.DEVICE, f"output {index} is on the {output.device.type}", Expected(index))


def _outputs_stay_on_their_card(attempt: Attempt) -> None:
    if attempt.case.alteration is Alteration.SECOND_CARD:
        for index, output in enumerate(attempt.outputs):
            if not output.is_cpu and output.device != attempt.card:
                detail = f"output {index} is on {output.device}, not on {attempt.card}"
                raise failure(Check.DEVICE, detail, Expected(index))


def _formats_stay(attempt: Attempt) -> None:
    for index, sent in enumerate(attempt.inputs):
        if sent.npu_format is not None and (now := attempt.device.format_of(sent.tensor)) != sent.npu_format:
            detail = f"input {index} had the format {sent.npu_format}, and has {now} after the call"
            raise failure(Check.FORMAT_CHANGED, detail, Expected(index))


def _nothing_else_is_written(attempt: Attempt) -> None:
    if not all(sent.gaps_unchanged() for sent in attempt.targets):
        raise failure(Check.WROTE_OUTSIDE, "memory outside the view was written")
    for index, sent in enumerate(attempt.inputs):
        if sent not in attempt.targets and sent not in attempt.updated and not sent.unchanged():
            raise failure(Check.INPUT_CHANGED, f"input {index} has other values after the call", Expected(index))


# Those of metadata come first. The others count only if the values are right, and only the last read device memory.
OF_METADATA = (
    _outputs_have_their_shapes_and_dtypes,
    _outputs_stay_on_their_card,
    _the_target_is_returned,
    _layouts_stay,
    _a_view_shares_memory,
)
OF_SIDE_EFFECTS = (_memory_is_shared_as_on_the_cpu, _outputs_stay_on_the_device, _formats_stay)
OF_MEMORY = (_nothing_else_is_written,)
