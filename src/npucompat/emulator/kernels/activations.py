"""Activation functions and softmax, with their gradients."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Kernel, Legacy, aten

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_BITS = {torch.float16: torch.int16, torch.bfloat16: torch.int16, torch.float32: torch.int32}


def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return torch.where(x <= threshold, value, x)


def _zero_where(condition: Tensor, values: Tensor) -> Tensor:
    """This clears the bits, since `torch.where` takes twenty times as long on a condition without a pattern."""
    if values.dtype not in _BITS:
        return torch.where(condition, 0, values)
    return (values.view(_BITS[values.dtype]) * ~condition).view(values.dtype)


def _threshold_gradient(grad_output: Tensor, x: Tensor, threshold: float) -> Tensor:
    return _zero_where(x <= threshold, grad_output)


def _leaky_gradient(grad_output: Tensor, x: Tensor, negative_slope: Any) -> Tensor:
    return torch.where(x > 0, grad_output, grad_output * negative_slope)


def _by_channel(weight: Tensor, x: Tensor) -> Tensor:
    return weight.reshape(-1, *[1] * (x.dim() - 2)) if weight.numel() != 1 else weight.reshape(())


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * _by_channel(weight, x))


def _prelu_gradients(grad_output: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    slope = _by_channel(weight, x)
    return _leaky_gradient(grad_output, x, slope), torch.where(x > 0, 0, grad_output * x).sum_to_size(slope.shape)


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    """Older torch takes 1 from the exponential, which leaves nothing of a small input."""
    return scale * torch.where(x > 0, x, alpha * torch.expm1(x * input_scale))


def _celu(x: Tensor, alpha: float) -> Tensor:
    return _elu(x, alpha, 1, 1 / alpha)


def _selu(x: Tensor) -> Tensor:
    return _elu(x, _SELU_ALPHA, _SELU_SCALE, 1)


def _selu_gradient(grad_output: Tensor, y: Tensor) -> Any:
    return aten.elu_backward(grad_output, _SELU_ALPHA, _SELU_SCALE, 1, True, y)


def gelu(x: Tensor, tanh: Any) -> Tensor:
    """This form keeps the precision of the negative tail."""
    return x * (torch.sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x**3)) if tanh else torch.erfc(-x / math.sqrt(2)) / 2)


def _gelu_gradient(grad_output: Tensor, x: Tensor) -> Any:
    return aten.gelu_backward(grad_output, x, approximate="tanh")


def swish(x: Tensor, scale: float = 1) -> Tensor:
    return x * torch.sigmoid(x if scale == 1 else scale * x)


def _swish_gradient(grad_output: Tensor, x: Tensor, beta: float | None) -> Any:
    return aten.silu_backward(grad_output, x if beta is None else x * beta)


def _fast_gelu(x: Tensor) -> Tensor:
    return swish(x, 1.702)


def _fast_gelu_gradient(dy: Tensor, x: Tensor) -> Tensor:
    gate = torch.sigmoid(1.702 * x)
    return dy * gate * (1 + 1.702 * x * (1 - gate))


def _softplus(x: Tensor, beta: float = 1, threshold: float = math.inf) -> Tensor:
    return torch.where(x * beta > threshold, x, -F.logsigmoid(-x * beta) / beta)


def _softplus_gradient(grad_output: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return grad_output * torch.where(x * beta > threshold, 1, (x * beta).sigmoid())


def _mish(x: Tensor) -> Tensor:
    return x * torch.tanh(_softplus(x))


def _log_sigmoid_gradient(grad_output: Tensor, x: Tensor, *buffer: Any) -> Tensor:
    return grad_output * torch.sigmoid(-x)


def _hardsigmoid_gradient(grad_output: Tensor, x: Tensor) -> Tensor:
    return torch.where(x.abs() < 3, grad_output / 6, 0)


def _hardswish(x: Tensor) -> Tensor:
    return x * F.hardsigmoid(x)


def _hardswish_gradient(grad_output: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    return torch.where(low, 0, torch.where(high, grad_output, grad_output * (x / 3 + 0.5)))


def _hardtanh_gradient(grad_output: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return _zero_where((x <= low) | (x >= high), grad_output)


def _hardshrink(x: Tensor, lambd: float) -> Tensor:
    return torch.where(x.abs() <= lambd, 0, x)


def _softshrink(x: Tensor, lambd: float) -> Tensor:
    return torch.where(x.abs() <= lambd, 0, x - x.sign() * lambd)


def _shrink_gradient(grad_output: Tensor, x: Tensor, lambd: float) -> Tensor:
    return torch.where(x.abs() <= lambd, 0, grad_output)


def softmax_gradient(grad_output: Tensor, y: Tensor, dim: int) -> Tensor:
    return y * (grad_output - (grad_output * y).sum(dim, keepdim=True))


def _log_softmax_gradient(grad_output: Tensor, y: Tensor, dim: int) -> Tensor:
    return grad_output - y.exp() * grad_output.sum(dim, keepdim=True)


# The kernels that only select are exact, so that a bound is compared in the tensor's own dtype.
KERNELS = [
    Kernel("Relu", torch.relu),
    Kernel("Threshold", _threshold, exact=True),
    Kernel("ThresholdBackward", _threshold_gradient, exact=True),
    Kernel("LeakyRelu", F.leaky_relu),
    Kernel("LeakyReluBackward", lambda grad_output, x, slope, is_result: _leaky_gradient(grad_output, x, slope)),
    Kernel("Prelu", _prelu),
    Kernel("PreluBackward", _prelu_gradients, outs=2),
    Kernel("Elu", _elu),
    Kernel("EluBackward", aten.elu_backward),
    Kernel("Celu", _celu),
    Kernel("Selu", _selu),
    Kernel("SeluBackward", _selu_gradient),
    Kernel("Gelu", lambda x: gelu(x, tanh=True)),
    Kernel("GeluV2", gelu),
    # The manual gives both forms. The kernel's source has the constants of the tanh approximation.
    Kernel("GeluBackward", _gelu_gradient),
    Kernel("GeluBackwardV2", lambda grad_output, x, form: aten.gelu_backward(grad_output, x, approximate=form)),
    Kernel("Silu", swish),
    Kernel("SiluBackward", aten.silu_backward),
    Kernel("Swish", lambda x, beta: swish(x, 1 if beta is None else beta)),
    Kernel("SwishBackward", _swish_gradient),
    Kernel("Mish", _mish),
    Kernel("MishBackward", aten.mish_backward),
    Kernel("Softplus", _softplus),
    Kernel("SoftplusBackward", _softplus_gradient),
    Kernel("LogSigmoid", F.logsigmoid),
    Kernel("LogSigmoidForward", lambda x: (F.logsigmoid(x), None), outs=2),
    Kernel("LogSigmoidBackward", _log_sigmoid_gradient),
    Kernel("Hardsigmoid", F.hardsigmoid),
    Kernel("HardsigmoidBackward", _hardsigmoid_gradient),
    Kernel("Hardswish", _hardswish),
    Kernel("HardswishBackward", lambda grad_output, x: _hardswish_gradient(grad_output, x, x < -3, x > 3)),
    Kernel("HardswishBackwardV2", lambda grad_output, x: _hardswish_gradient(grad_output, x, x <= -3, x >= 3)),
    Kernel("Hardtanh", torch.clamp),
    # The manual lets the gradient through at the bounds. The kernel's source does not.
    Kernel("HardtanhBackward", _hardtanh_gradient, exact=True),
    Kernel("Hardshrink", _hardshrink, exact=True),
    Kernel("Softshrink", _softshrink),
    Kernel("Shrink", lambda x, lambd, bias: torch.where(x.abs() <= lambd, 0, x - x.sign() * bias)),
    *(Kernel(name, _shrink_gradient, exact=True) for name in ("HardshrinkBackward", "SoftshrinkBackward")),
    Kernel("Glu", F.glu),
    Kernel("GluBackward", aten.glu_backward),
    Kernel("Softmax", torch.softmax),
    Kernel("SoftmaxBackward", softmax_gradient),
    Kernel("LogSoftmax", torch.log_softmax),
    Kernel("LogSumExp", lambda x, dims, keep: x.logsumexp(dims or list(range(x.dim())) or 0, keep), promotes=True),
    Kernel("LogSoftmaxBackward", _log_softmax_gradient),
    Kernel("FastGelu", _fast_gelu),
    Kernel("FastGeluBackward", _fast_gelu_gradient),
    Legacy("FastGelu", _fast_gelu),
    Legacy("FastGeluGrad", _fast_gelu_gradient),
    Legacy("Relu", torch.relu),
    Legacy("ReluGrad", lambda dy, x: _threshold_gradient(dy, x, 0)),
    Legacy("ThresholdV2D", _threshold),
    Legacy("ThresholdGradV2D", _threshold_gradient),
    Legacy("LeakyRelu", lambda x, *, negative_slope: F.leaky_relu(x, negative_slope)),
    Legacy("LeakyReluGrad", _leaky_gradient),
    Legacy("PRelu", _prelu),
    Legacy("PReluGrad", _prelu_gradients),
    Legacy("Elu", _elu),
    Legacy("CeluV2", _celu),
    Legacy("Selu", _selu),
    Legacy("SeluGrad", _selu_gradient),
    Legacy("Gelu", lambda x: gelu(x, tanh=True)),
    Legacy("GeluGrad", lambda dy, x, y: _gelu_gradient(dy, x)),
    Legacy("Swish", swish),
    Legacy("SwishGrad", lambda dy, x, y: aten.silu_backward(dy, x)),
    Legacy("SiluGrad", aten.silu_backward),
    Legacy("Mish", _mish),
    Legacy("MishGrad", aten.mish_backward),
    Legacy("SoftplusV2", _softplus),
    Legacy("SoftplusV2Grad", _softplus_gradient),
    Legacy("LogSigmoid", F.logsigmoid),
    Legacy("LogSigmoidGrad", _log_sigmoid_gradient),
    Legacy("HardSigmoid", lambda x: F.hardsigmoid(x)),
    Legacy("HardSigmoidGrad", _hardsigmoid_gradient),
    Legacy("HardSwish", _hardswish),
    Legacy("HardSwishGrad", aten.hardswish_backward),
    Legacy("HardtanhGrad", lambda x, dy, *, min_val, max_val: _hardtanh_gradient(dy, x, min_val, max_val)),
    Legacy("HardShrink", _hardshrink),
    Legacy("SoftShrink", _softshrink),
    *(Legacy(name, _shrink_gradient) for name in ("HardShrinkGrad", "SoftShrinkGrad")),
    Legacy("SoftmaxGrad", lambda y, dy, *, axes: softmax_gradient(dy, y, *axes)),
    Legacy("LogSoftmaxGrad", lambda dy, y, *, axis: _log_softmax_gradient(dy, y, *axis)),
    Legacy(
        "EluGradV2",
        lambda dy, x, *, alpha, scale, input_scale, is_result: aten.elu_backward(
            dy, alpha, scale, input_scale, is_result, x
        ),
    ),
    Legacy("GLU", lambda x, *, dim: F.glu(x, dim)),
    Legacy("GLUGrad", lambda dy, x, *, dim: aten.glu_backward(dy, x, dim)),
    Legacy("SoftmaxV2", lambda x, *, axes: x.softmax(*axes)),
    Legacy("LogSoftmaxV2", lambda x, *, axes: x.log_softmax(*axes)),
]
