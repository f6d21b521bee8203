"""Activation functions and softmax, with their gradients."""

import math
from typing import Any

import torch
from torch.nn import functional

from npucompat.emulator.declare import Kernel, aten

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _gelu(x: torch.Tensor, tanh: Any) -> torch.Tensor:
    """Written so that the negative tail keeps its precision."""
    return x * (torch.sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x**3)) if tanh else torch.erfc(-x / math.sqrt(2)) / 2)


def elu(x: torch.Tensor, alpha: float, scale: float, input_scale: float) -> torch.Tensor:
    """Older torch takes 1 from the exponential, which leaves nothing of a small input."""
    return scale * torch.where(x > 0, x, alpha * torch.expm1(x * input_scale))


def celu(x: torch.Tensor, alpha: float) -> torch.Tensor:
    return elu(x, alpha, 1, 1 / alpha)


def selu(x: torch.Tensor) -> torch.Tensor:
    return elu(x, _SELU_ALPHA, _SELU_SCALE, 1)


def selu_gradient(flowing: torch.Tensor, y: torch.Tensor) -> Any:
    return aten.elu_backward(flowing, _SELU_ALPHA, _SELU_SCALE, 1, True, y)


def _softplus(x: torch.Tensor, beta: float = 1, threshold: float = math.inf) -> torch.Tensor:
    return torch.where(x * beta > threshold, x, -functional.logsigmoid(-x * beta) / beta)


def _hardswish_gradient(flowing: torch.Tensor, x: torch.Tensor, low: Any, high: Any) -> torch.Tensor:
    return torch.where(low, 0, torch.where(high, flowing, flowing * (x / 3 + 0.5)))


def _by_channel(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return weight.reshape(-1, *[1] * (x.dim() - 2)) if weight.numel() != 1 else weight.reshape(())


def _prelu_gradients(flowing: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    slope = _by_channel(weight, x)
    return torch.where(x > 0, flowing, flowing * slope), torch.where(x > 0, 0, flowing * x).sum_to_size(slope.shape)


def _softmax_gradient(flowing: torch.Tensor, y: torch.Tensor, dim: int) -> torch.Tensor:
    return y * (flowing - (flowing * y).sum(dim, keepdim=True))


def _swish_gradient(flowing: torch.Tensor, x: torch.Tensor, beta: float | None) -> Any:
    return aten.silu_backward(flowing, x if beta is None else x * beta)


# Those that only select are exact, so that a bound is compared in the tensor's own dtype.
KERNELS = [
    Kernel("Relu", torch.relu),
    Kernel("Threshold", lambda x, threshold, value: torch.where(x <= threshold, value, x), exact=True),
    Kernel("ThresholdBackward", lambda flowing, x, threshold: torch.where(x <= threshold, 0, flowing), exact=True),
    Kernel("LeakyRelu", functional.leaky_relu),
    Kernel("LeakyReluBackward", lambda flowing, x, slope, is_result: torch.where(x > 0, flowing, flowing * slope)),
    Kernel("Prelu", lambda x, weight: torch.where(x > 0, x, x * _by_channel(weight, x))),
    Kernel("PreluBackward", _prelu_gradients, outs=2),
    Kernel("Elu", elu),
    Kernel("EluBackward", aten.elu_backward),
    Kernel("Celu", celu),
    Kernel("Selu", selu),
    Kernel("SeluBackward", selu_gradient),
    Kernel("Gelu", lambda x: _gelu(x, tanh=True)),
    Kernel("GeluV2", _gelu),
    # The manual gives both forms. The kernel's source has the constants of the tanh approximation.
    Kernel("GeluBackward", lambda flowing, x: aten.gelu_backward(flowing, x, approximate="tanh")),
    Kernel("GeluBackwardV2", lambda flowing, x, form: aten.gelu_backward(flowing, x, approximate=form)),
    Kernel("Silu", lambda x: x * torch.sigmoid(x)),
    Kernel("SiluBackward", aten.silu_backward),
    Kernel("Swish", lambda x, beta: x * torch.sigmoid(x if beta is None else x * beta)),
    Kernel("SwishBackward", _swish_gradient),
    Kernel("Mish", lambda x: x * torch.tanh(_softplus(x))),
    Kernel("MishBackward", aten.mish_backward),
    Kernel("Softplus", _softplus),
    Kernel(
        "SoftplusBackward", lambda flowing, x, beta, top: flowing * torch.where(x * beta > top, 1, (x * beta).sigmoid())
    ),
    Kernel("LogSigmoid", functional.logsigmoid),
    Kernel("LogSigmoidForward", lambda x: (functional.logsigmoid(x), None), outs=2),
    Kernel("LogSigmoidBackward", lambda flowing, x, buffer: flowing * torch.sigmoid(-x)),
    Kernel("Hardsigmoid", functional.hardsigmoid),
    Kernel("HardsigmoidBackward", lambda flowing, x: torch.where(x.abs() < 3, flowing / 6, 0)),
    Kernel("Hardswish", lambda x: x * functional.hardsigmoid(x)),
    Kernel("HardswishBackward", lambda flowing, x: _hardswish_gradient(flowing, x, x < -3, x > 3)),
    Kernel("HardswishBackwardV2", lambda flowing, x: _hardswish_gradient(flowing, x, x <= -3, x >= 3)),
    Kernel("Hardtanh", torch.clamp),
    # The manual lets the gradient through at the bounds. The kernel's source does not.
    Kernel(
        "HardtanhBackward", lambda flowing, x, low, high: torch.where((x <= low) | (x >= high), 0, flowing), exact=True
    ),
    Kernel("Hardshrink", lambda x, bound: torch.where(x.abs() <= bound, 0, x), exact=True),
    Kernel("Softshrink", lambda x, bound: torch.where(x.abs() <= bound, 0, x - x.sign() * bound)),
    Kernel("Shrink", lambda x, bound, bias: torch.where(x.abs() <= bound, 0, x - x.sign() * bias)),
    *(
        Kernel(name, lambda flowing, x, bound: torch.where(x.abs() <= bound, 0, flowing), exact=True)
        for name in ("HardshrinkBackward", "SoftshrinkBackward")
    ),
    Kernel("Glu", functional.glu),
    Kernel("GluBackward", aten.glu_backward),
    Kernel("Softmax", torch.softmax),
    Kernel("SoftmaxBackward", _softmax_gradient),
    Kernel("LogSoftmax", torch.log_softmax),
    Kernel("LogSumExp", lambda x, dims, keep: x.logsumexp(dims or list(range(x.dim())) or 0, keep), promotes=True),
    Kernel("LogSoftmaxBackward", lambda flowing, y, dim: flowing - y.exp() * flowing.sum(dim, keepdim=True)),
]
