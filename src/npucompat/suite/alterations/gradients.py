"""Asks for derivatives that the declared call does not ask for."""

from collections.abc import Iterator

from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite.alterations.calls import Altered, Call
from npucompat.suite.cases import Accuracy, Variants
from npucompat.suite.dtypes import FLOATS

_BACKWARD = (Variant.BACKWARD,)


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
    if call.is_first and Variants.BACKWARD not in operator.variants and is_unique and 0 in _floating(call):
        yield Altered(Alteration.NEW_GRADIENT, call.sample, _BACKWARD, "grad", optional=bool(operator.reference))


def _transposed_grad_output(call: Call) -> Iterator[Altered]:
    if call.is_first and _is_declared(call) and _floating(call) and not call.operator.view:
        yield Altered(Alteration.GRAD_OUTPUT, call.sample, _BACKWARD, "grad.transposed")


def _forward_mode(call: Call) -> Iterator[Altered]:
    """torch_npu promises forward mode for none of its own operators."""
    if call.is_first and _is_declared(call) and _floating(call) and not call.operator.reference:
        yield Altered(Alteration.NEW_GRADIENT, call.sample, (Variant.JVP,), "tangent")


RULES = (_each_gradient_alone, _undeclared_backward, _transposed_grad_output, _forward_mode)
