"""Legacy operators that work on each element: arithmetic, comparisons, activations and their gradients."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from npucompat.emulator.declare import Call, Formula, Kernel, Legacy, aten, gradient
from npucompat.emulator.kernels.activations import celu, elu, selu, selu_gradient
from npucompat.emulator.kernels.elementwise import BY_NUMPY

_LIKE_TORCH = (
    "Abs Acosh Asinh Atan2 Atanh Ceil Cos Erf Erfc Erfinv Expm1 Floor Maximum Minimum Mul "
    "Neg Reciprocal Relu Rsqrt Sigmoid Sin Sqrt Square Tan Tanh Trunc Xlogy Add Sub Greater Less IsFinite"
)
_RENAMED: dict[str, Formula] = {
    **BY_NUMPY,
    "Equal": torch.eq,
    "NotEqual": torch.ne,
    "GreaterEqual": torch.ge,
    "LessEqual": torch.le,
    "LogicalAnd": torch.logical_and,
    "LogicalOr": torch.logical_or,
    "LogicalNot": torch.logical_not,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Invert": torch.bitwise_not,
    "LeftShift": torch.bitwise_left_shift,
    "RightShift": torch.bitwise_right_shift,
    "Select": lambda condition, x, y: torch.where(condition.bool(), x, y),
}


def _dividing(divide: Formula) -> Formula:
    def formula(x: Tensor, y: Tensor) -> Tensor:
        if x.is_floating_point() or y.is_floating_point():
            return torch.as_tensor(divide(x, y))
        # The processor traps on the smallest integer over -1.
        if ((x == torch.iinfo(torch.int64).min) & (y == -1)).any():
            raise NotImplementedError("the quotient overflows")
        return torch.as_tensor(divide(x.long(), y.long()))

    return formula


def _real_div(x: Tensor, y: Tensor) -> Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        raise NotImplementedError("the rounding of an integer quotient is not documented")
    return x / y


def _log_of(base: float) -> float:
    """-1 stands for e."""
    return 1.0 if base == -1 else math.log(base)


def _log_add_exp(x: Tensor, y: Tensor, *, base: float, scale: float, shift: float) -> Tensor:
    return torch.logaddexp((x * scale + shift) * _log_of(base), (y * scale + shift) * _log_of(base)) / _log_of(base)


def _gelu(x: Tensor) -> Tensor:
    """The operator behind aclnnGelu."""
    return F.gelu(x, approximate="tanh")


def _fast_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def _fast_gelu_gradient(dy: Tensor, x: Tensor) -> Tensor:
    gate = torch.sigmoid(1.702 * x)
    return dy * gate * (1 + 1.702 * x * (1 - gate))


def _nan_to_num(x: Tensor, *, nan: float, posinf: float, neginf: float) -> Tensor:
    return torch.nan_to_num(x, nan, posinf, neginf)


def _per_channel(weight: Tensor, x: Tensor) -> Tensor:
    return weight.reshape([-1] + [1] * (x.dim() - 2)) if x.dim() > 1 else weight.reshape(-1)


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * _per_channel(weight, x))


def _quantize(x: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, call: Call) -> Tensor:
    limits = torch.iinfo(call.out.torch_dtype)
    # CANN divides in float32, which decides the ties.
    scaled = (x.float() / scales.float()).double() + (0 if zero_points is None else zero_points)
    return scaled.round().clamp(limits.min, limits.max)


def _rotary_mul(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


KERNELS = [
    *(Legacy(name, getattr(torch, name.lower())) for name in _LIKE_TORCH.split()),
    *(Legacy(name, formula) for name, formula in _RENAMED.items()),
    Legacy("Sign", lambda x: torch.sgn(x)),
    Legacy("Exp", lambda x, *, base=-1, scale=1, shift=0: torch.exp((x * scale + shift) * _log_of(base))),
    Legacy("Log", lambda x, *, base=-1, scale=1, shift=0: torch.log(x * scale + shift) / _log_of(base)),
    Legacy("LogAddExp", _log_add_exp),
    Legacy("Round", lambda x, *, decimals=0: torch.round(x, decimals=decimals) if x.is_floating_point() else x),
    Legacy("Pow", torch.pow),
    Legacy("RealDiv", _real_div),
    Legacy("FloorDiv", _dividing(torch.floor_divide)),
    Legacy("FloorMod", _dividing(torch.remainder)),
    Legacy("Mod", _dividing(torch.fmod)),
    Legacy("AxpyV2", lambda x, y, alpha: x + y * alpha),
    Legacy("Axpy", lambda x, y, *, alpha: x + y * alpha),
    Legacy("Addcmul", lambda x, a, b, value: x + value * a * b),
    Legacy("Addcdiv", lambda x, a, b, value: x + value * _real_div(a, b)),
    Legacy("Lerp", lambda start, end, weight: start + weight * (end - start)),
    *(
        Legacy(name, lambda x, low, high: torch.minimum(torch.maximum(x, low), high))
        for name in ("ClipByValue", "ClipByValueV2")
    ),
    Legacy("IsClose", lambda x, y, *, rtol, atol, equal_nan: torch.isclose(x, y, rtol, atol, equal_nan)),
    Legacy("TensorEqual", torch.equal),
    Legacy("NanToNum", _nan_to_num),
    Legacy("Quantize", _quantize),
    Legacy("RotaryMul", _rotary_mul),
    Legacy("RotaryMulGrad", lambda x, cos, sin, dy: gradient(_rotary_mul, dy, x, cos, sin)),
    Legacy("CeluV2", celu),
    Legacy("Elu", elu),
    Legacy(
        "EluGradV2",
        lambda dy, x, *, alpha, scale, input_scale, is_result: aten.elu_backward(
            dy, alpha, scale, input_scale, is_result, x
        ),
    ),
    # The aclnn kernels run the same operators.
    *(kind("FastGelu", _fast_gelu) for kind in (Legacy, Kernel)),
    Legacy("FastGeluGrad", _fast_gelu_gradient),
    Kernel("FastGeluBackward", _fast_gelu_gradient),
    Legacy("Gelu", _gelu),
    Legacy("GeluGrad", lambda dy, x, y: gradient(_gelu, dy, x)),
    Legacy("GLU", lambda x, *, dim: F.glu(x, dim)),
    Legacy("GLUGrad", lambda dy, x, *, dim: aten.glu_backward(dy, x, dim)),
    Legacy("HardShrink", lambda x, *, lambd: F.hardshrink(x, lambd)),
    Legacy("HardShrinkGrad", lambda dy, x, *, lambd: aten.hardshrink_backward(dy, x, lambd)),
    Legacy("HardSigmoid", lambda x: F.hardsigmoid(x)),
    Legacy("HardSigmoidGrad", aten.hardsigmoid_backward),
    Legacy("HardSwish", lambda x: F.hardswish(x)),
    Legacy("HardSwishGrad", aten.hardswish_backward),
    Legacy("HardtanhGrad", lambda x, dy, *, min_val, max_val: aten.hardtanh_backward(dy, x, min_val, max_val)),
    Legacy("LeakyRelu", lambda x, *, negative_slope: F.leaky_relu(x, negative_slope)),
    Legacy("LeakyReluGrad", lambda dy, x, *, negative_slope: torch.where(x > 0, dy, dy * negative_slope)),
    Legacy("LogSigmoid", F.logsigmoid),
    Legacy("LogSigmoidGrad", lambda dy, x: dy * torch.sigmoid(-x)),
    Legacy("Mish", lambda x: F.mish(x)),
    Legacy("MishGrad", aten.mish_backward),
    Legacy("PRelu", _prelu),
    Legacy("PReluGrad", lambda dy, x, weight: gradient(_prelu, dy, x, weight)),
    Legacy("ReluGrad", lambda dy, x: aten.threshold_backward(dy, x, 0)),
    Legacy("Selu", selu),
    Legacy("SeluGrad", selu_gradient),
    Legacy("SigmoidGrad", lambda y, dy: dy * y * (1 - y)),
    Legacy("SiluGrad", aten.silu_backward),
    Legacy("SoftShrink", lambda x, *, lambd: F.softshrink(x, lambd)),
    Legacy("SoftShrinkGrad", lambda dy, x, *, lambd: aten.softshrink_backward(dy, x, lambd)),
    Legacy("SoftplusV2", lambda x, *, beta, threshold: F.softplus(x, beta, threshold)),
    Legacy("SoftplusV2Grad", lambda dy, x, *, beta, threshold: aten.softplus_backward(dy, x, beta, threshold)),
    Legacy("Swish", lambda x, *, scale: x * torch.sigmoid(scale * x)),
    Legacy("SwishGrad", lambda dy, x, y: aten.silu_backward(dy, x)),
    Legacy("TanhGrad", lambda y, dy: dy * (1 - y * y)),
    Legacy("ThresholdV2D", lambda x, *, threshold, value: torch.where(x <= threshold, value, x)),
    Legacy("ThresholdGradV2D", lambda dy, x, *, threshold: torch.where(x <= threshold, 0, dy)),
]
