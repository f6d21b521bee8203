"""Arithmetic on two or three operands."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npucompat.emulator.declare import Formula, Kernel, Legacy, cast, widened
from npucompat.emulator.kernels.elementwise import log_of


@functools.cache
def _kind(dtype: torch.dtype) -> int:
    """Bools, integers, floats and complex numbers are the kinds 0 to 3."""
    if dtype.is_complex:
        return 3
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


_NUMBER_DTYPES: dict[object, torch.dtype] = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float32,
    complex: torch.complex64,
}


@functools.cache
def _common_dtype(floats: bool, *operands: object) -> torch.dtype:
    """Gets the dtypes of tensors, and the types of numbers.

    Unlike torch, CANN gives a 0-d tensor the same say as any other. A number only counts by its kind.
    """
    dtype = functools.reduce(torch.promote_types, [one for one in operands if isinstance(one, torch.dtype)])
    for own in map(_NUMBER_DTYPES.get, operands):
        if own and _kind(own) > _kind(dtype):
            dtype = torch.promote_types(dtype, own)
    return torch.float32 if floats and _kind(dtype) < 2 else dtype


def _converted(operand: Any, dtype: torch.dtype, wide: torch.dtype, rounds_numbers: bool) -> Any:
    if operand is None:
        return None
    if isinstance(operand, Tensor):
        return cast(cast(operand, dtype), wide)
    if _kind(dtype) < 2:
        return cast(torch.tensor(operand, dtype=torch.int64), dtype)
    number = torch.tensor(operand, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    return cast(cast(number, dtype if rounds_numbers else torch.promote_types(dtype, torch.float32)), wide)


def alike(name: str, formula: Formula, count: int = 2, floats: bool = False, rounds_numbers: bool = False) -> Kernel:
    """Makes a kernel whose first `count` arguments, numbers too, become tensors of one dtype, which is then widened.

    With `floats`, whole numbers become float32. A number beside half-precision tensors is kept as float32, unless the
    kernel `rounds_numbers`.
    """

    def on_alike(*arguments: Any) -> Any:
        operands = arguments[:count]
        types: list[Any] = [one.dtype if isinstance(one, Tensor) else type(one) for one in operands]
        dtype = _common_dtype(floats, *types)
        wide = widened(dtype)
        return formula(*[_converted(one, dtype, wide, rounds_numbers) for one in operands], *arguments[count:])

    return Kernel(name, on_alike, exact=True)


def _scaled(x: Tensor, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


def _is_whole(x: Tensor) -> bool:
    return _kind(x.dtype) < 2


def _addcmul(x: Tensor, y: Tensor, z: Tensor, value: Any) -> Any:
    """aclnn_addcmul.cpp converts the factor to the tensors' dtype."""
    return x + _scaled(y * z, int(value) if _is_whole(x) and isinstance(value, float) else value)


def _safe_divisor(y: Tensor) -> Tensor:
    """-1 becomes 1, since the processor traps on the smallest integer divided by it."""
    if (y == 0).any():
        raise NotImplementedError("an integer divided by zero")
    return torch.where(y == -1, 1, y) if y.is_signed() else y


def _quotient(x: Tensor, y: Tensor, mode: str) -> Tensor:
    if not _is_whole(x):
        return torch.div(x, y, rounding_mode=mode)
    divisor = _safe_divisor(y)
    quotient = torch.div(x, divisor, rounding_mode=mode)
    return torch.where(divisor == y, quotient, -quotient)


def _div_mod(x: Tensor, y: Tensor, mode: int) -> Tensor:
    if mode:
        return _quotient(x, y, {1: "trunc", 2: "floor"}[mode])
    return x.double() / y.double() if _is_whole(x) else x / y


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    if _is_whole(x):
        return torch.fmod(x, _safe_divisor(y))
    # torch's vector code gives NaN where the quotient overflows.
    return torch.as_tensor(np.fmod(x.numpy(), y.numpy()))


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = _fmod(x, y)
    return torch.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _gcd(x: Tensor, y: Tensor) -> Tensor:
    # torch gets the sign wrong for the smallest integer, and can trap on it.
    return torch.as_tensor(np.gcd(x.numpy(), y.numpy()))


def _clamp(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """The upper bound wins, as in the kernel's source. The manual has it the other way round."""
    x = x if low is None else torch.maximum(x, low)
    return x if high is None else torch.minimum(x, high)


_WITH_NUMBER_FORMS: dict[tuple[str, ...], Formula] = {
    ("Add", "Adds", "AddV3"): lambda x, y, alpha: x + _scaled(y, alpha),
    ("Sub", "Subs"): lambda x, y, alpha: x - _scaled(y, alpha),
    ("Mul", "Muls"): torch.mul,
    ("DivMod", "DivMods"): _div_mod,
    ("FloorDivide", "FloorDivides"): lambda x, y: _quotient(x, y, "floor"),
    ("PowTensorTensor", "PowTensorScalar", "PowScalarTensor"): torch.pow,
    ("Maximum", "ClampMin", "ClampMinTensor"): torch.maximum,
    ("Minimum", "ClampMax", "ClampMaxTensor"): torch.minimum,
    ("BitwiseAndTensor", "BitwiseAndTensorOut", "BitwiseAndScalar"): torch.bitwise_and,
    ("BitwiseOrTensor", "BitwiseOrScalar"): torch.bitwise_or,
    ("BitwiseXorTensor", "BitwiseXorScalar"): torch.bitwise_xor,
    ("LeftShift", "LeftShifts"): torch.bitwise_left_shift,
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


def _log_add_exp(x: Tensor, y: Tensor, *, base: float, scale: float, shift: float) -> Tensor:
    return torch.logaddexp((x * scale + shift) * log_of(base), (y * scale + shift) * log_of(base)) / log_of(base)


KERNELS = [
    *(alike(name, formula) for names, formula in _WITH_NUMBER_FORMS.items() for name in names),
    *(alike(name, lambda x, y, alpha: y - _scaled(x, alpha), rounds_numbers=True) for name in ("Rsub", "Rsubs")),
    *(alike(f"Fmod{form}", _fmod, rounds_numbers=True) for form in ("Tensor", "Scalar")),
    *(
        alike(f"Remainder{form}", _remainder, rounds_numbers=True)
        for form in ("TensorTensor", "TensorScalar", "ScalarTensor")
    ),
    *(alike(name, torch.div, floats=True) for name in ("Div", "Divs")),
    *(alike(name, torch.xlogy, floats=True) for name in ("XLogYTensor", "XLogYScalarOther", "XLogYScalarSelf")),
    *(alike(name, _clamp, 3) for name in ("Clamp", "ClampTensor")),
    *(alike(name, torch.lerp, 3) for name in ("Lerp", "Lerps")),
    alike("AddRelu", lambda x, y, alpha: torch.relu(x + _scaled(y, alpha))),
    alike("Addcmul", _addcmul, 3),
    alike("Addcdiv", lambda x, y, z, value: x + _scaled(y / z, value), 3),
    alike("RightShift", torch.bitwise_right_shift),
    alike("Gcd", _gcd),
    alike("Atan2", torch.atan2, floats=True),
    alike("LogAddExp", torch.logaddexp, floats=True),
    alike("LogAddExp2", torch.logaddexp2, floats=True),
    alike("Xlog1py", torch.special.xlog1py, floats=True),
    alike("Heaviside", torch.heaviside),
    Kernel("Complex", torch.complex),
    Kernel("Polar", torch.polar),
    Kernel("MaskedScale", lambda x, mask, scale: x * mask * scale),
    Legacy("LogAddExp", _log_add_exp),
    Legacy("Pow", torch.pow),
    *(Legacy(name, _real_div) for name in ("RealDiv", "Div")),
    Legacy("FloorDiv", _dividing(torch.floor_divide)),
    Legacy("FloorMod", _dividing(torch.remainder)),
    Legacy("Mod", _dividing(torch.fmod)),
    Legacy("AxpyV2", lambda x, y, alpha: x + y * alpha),
    Legacy("Axpy", lambda x, y, *, alpha: x + y * alpha),
    Legacy("Addcmul", lambda x, a, b, value: x + value * a * b),
    Legacy("Addcdiv", lambda x, a, b, value: x + value * _real_div(a, b)),
    Legacy("Lerp", lambda start, end, weight: start + weight * (end - start)),
    *(Legacy(name, _clamp) for name in ("ClipByValue", "ClipByValueV2")),
    *(
        Legacy(name, getattr(torch, name.lower()))
        for name in ("Add", "Sub", "Mul", "Maximum", "Minimum", "Atan2", "Xlogy")
    ),
    *(Legacy(f"Bitwise{name}", getattr(torch, f"bitwise_{name.lower()}")) for name in ("And", "Or", "Xor")),
    Legacy("LeftShift", torch.bitwise_left_shift),
    Legacy("RightShift", torch.bitwise_right_shift),
]
