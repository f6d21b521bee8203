"""Asks for derivatives that the declared call does not ask for."""

from collections.abc import Iterator

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite.alterations.calls import Altered, Call
from npucompat.suite.cases import Accuracy, Tensor, Variants
from npucompat.suite.dtypes import FLOATS

_BACKWARD = (Variant.BACKWARD,)
# torch's own second derivative fails `gradgradcheck`, so it is no reference.
_WRONG_TWICE_ON_THE_CPU = ("_weight_norm",)


def _floating(call: Call) -> list[int]:
    """Returns the operands that may have a gradient."""
    if not (call.leads and call.dtype in FLOATS) or call.operator.inplace_only or call.operator.verify:
        return []
    chosen = ((index, tensor) for index, tensor in call.operands() if not (tensor.updated or tensor.host))
    return [index for index, tensor in chosen if (tensor.dtype or call.dtype) in FLOATS]


def _is_declared(call: Call) -> bool:
    return Variants.BACKWARD in call.operator.variants & call.sample.variants


def _each_gradient_alone(call: Call) -> Iterator[Altered]:
    """A backward kernel is told which gradients are wanted, and must give one to a target or a mask too."""
    if not (call.is_new_overload and _is_declared(call)):
        return
    tensors, floating = call.sample.tensors(), _floating(call)
    for index in floating:
        # An elementwise operator has a formula of its own for each gradient.
        is_one_of_several = len(floating) > 1 and not call.operator.elementwise
        # A fused operator's declaration names the gradients that its kernel's manual leaves undefined.
        if is_one_of_several if tensors[index].grad else not call.operator.reference:
            sample = call.with_tensors(lambda own, tensor, index=index: replace(tensor, grad=own == index))  # type: ignore[misc]
            yield Altered(Alteration.ONE_GRADIENT, sample, _BACKWARD, f"x{index}.grad")


def _undeclared_backward(call: Call) -> Iterator[Altered]:
    operator = call.operator
    # Where several answers are right, so are several gradients. What only selects values mostly gives no floats.
    is_unique = not (operator.canonical or operator.program or operator.accuracy is Accuracy.EXACT)
    # The second derivative of its forward operator differentiates a backward one.
    is_wanted = call.is_first and Variants.BACKWARD not in operator.variants
    if is_wanted and is_unique and 0 in _floating(call) and (operator.reference or not call.is_a_backward):
        yield Altered(Alteration.NEW_GRADIENT, call.sample, _BACKWARD, "grad", optional=bool(operator.reference))


def _transposed_grad_output(call: Call) -> Iterator[Altered]:
    if call.is_first and _is_declared(call) and _floating(call) and not call.operator.view:
        yield Altered(Alteration.GRAD_OUTPUT, call.sample, _BACKWARD, "grad.transposed")


def _forward_mode(call: Call) -> Iterator[Altered]:
    """torch_npu promises forward mode for none of its own operators."""
    if call.is_first and _is_declared(call) and _floating(call) and not call.operator.reference:
        yield Altered(Alteration.NEW_GRADIENT, call.sample, (Variant.JVP,), "tangent")


def _second_derivative(call: Call) -> Iterator[Altered]:
    """A backward kernel of torch_npu's own needs a derivative too. None is promised for a fused operator."""
    operator = call.operator
    is_wanted = not (operator.reference or operator.view or operator.name in _WRONG_TWICE_ON_THE_CPU)
    if is_wanted and call.is_first and _is_declared(call) and _floating(call):
        yield Altered(Alteration.SECOND_DERIVATIVE, call.sample, _BACKWARD, "grad.twice")


def _through_in_place(call: Call) -> Iterator[Altered]:
    """An in-place call has a derivative of its own, which must do without the input that was overwritten."""
    operator, target = call.operator, call.sample.args[0] if call.sample.args else None
    if not (call.is_new_overload and call.leads and call.dtype in FLOATS and type(target) is Tensor and target.grad):
        return
    is_in_place = Variants.INPLACE in operator.variants & call.sample.variants
    is_a_copy = operator.inplace_only and operator.accuracy is Accuracy.EXACT
    is_plain = not (operator.reference or operator.verify or operator.view or operator.program or target.dtype)
    is_on_device = not any(tensor.host for tensor in call.sample.tensors())
    if is_in_place and is_plain and is_on_device and (is_a_copy or _is_declared(call)):
        yield Altered(Alteration.THROUGH_IN_PLACE, call.sample, _BACKWARD, "grad.inplace")


def _first_output_alone(call: Call) -> Iterator[Altered]:
    """Most programs ignore a recurrent layer's last state, so its backward gets no gradient for that."""
    if call.operator.family == "recurrent" and call.is_new_path and _is_declared(call) and _floating(call):
        yield Altered(Alteration.FIRST_OUTPUT, call.sample, _BACKWARD, "grad.first")


RULES = (
    _each_gradient_alone,
    _undeclared_backward,
    _transposed_grad_output,
    _forward_mode,
    _second_derivative,
    _through_in_place,
    _first_output_alone,
)
