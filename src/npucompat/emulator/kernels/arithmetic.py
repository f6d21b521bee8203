"""Arithmetic on two or three operands."""

import functools
from typing import Any

import numpy as np
import torch

from npucompat.emulator.declare import Formula, Kernel


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}
_WIDE = {2: torch.float64, 3: torch.complex128}


def _common_dtype(operands: tuple[Any, ...]) -> torch.dtype:
    """Unlike torch, CANN gives a 0-d tensor the same say as any other. A number only counts by its kind."""
    dtype = functools.reduce(torch.promote_types, [one.dtype for one in operands if isinstance(one, torch.Tensor)])
    for one in operands:
        if (own := _NUMBER_DTYPES.get(type(one))) and _kind(own) > _kind(dtype):
            dtype = torch.promote_types(dtype, own)
    return dtype


def _converted(operand: Any, dtype: torch.dtype, rounds_numbers: bool) -> Any:
    wide = _WIDE.get(_kind(dtype), dtype)
    if operand is None:
        return None
    if isinstance(operand, torch.Tensor):
        return operand.to(dtype).to(wide)
    number = torch.tensor(operand, dtype=_WIDE.get(_kind(dtype), torch.int64))
    if _kind(dtype) >= 2:
        number = number.to(dtype if rounds_numbers else torch.promote_types(dtype, torch.float32))
    return number.to(wide)


def alike(name: str, formula: Formula, count: int = 2, floats: bool = False, rounds_numbers: bool = False) -> Kernel:
    """A kernel whose first `count` arguments, numbers too, become tensors of one dtype, which is then widened.

    With `floats`, whole numbers become float32. A number beside half-precision tensors is kept as float32, unless the
    kernel `rounds_numbers`.
    """

    def on_alike(*arguments: Any) -> Any:
        dtype = _common_dtype(arguments[:count])
        dtype = torch.float32 if floats and _kind(dtype) < 2 else dtype
        return formula(*(_converted(one, dtype, rounds_numbers) for one in arguments[:count]), *arguments[count:])

    return Kernel(name, on_alike, exact=True)


def _scaled(x: torch.Tensor, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


def _is_whole(x: torch.Tensor) -> bool:
    return _kind(x.dtype) < 2


def _safe_divisor(y: torch.Tensor) -> torch.Tensor:
    """-1 becomes 1, since the processor traps on the smallest integer divided by it."""
    if (y == 0).any():
        raise NotImplementedError("an integer divided by zero")
    return torch.where(y == -1, 1, y) if y.is_signed() else y


def _quotient(x: torch.Tensor, y: torch.Tensor, mode: str) -> torch.Tensor:
    if not _is_whole(x):
        return torch.div(x, y, rounding_mode=mode)
    divisor = _safe_divisor(y)
    quotient = torch.div(x, divisor, rounding_mode=mode)
    return torch.where(divisor == y, quotient, -quotient)


def _div_mod(x: torch.Tensor, y: torch.Tensor, mode: int) -> torch.Tensor:
    if mode:
        return _quotient(x, y, {1: "trunc", 2: "floor"}[mode])
    return x.double() / y.double() if _is_whole(x) else x / y


def _fmod(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if _is_whole(x):
        return torch.fmod(x, _safe_divisor(y))
    # torch's vector code gives NaN where the quotient overflows.
    return torch.as_tensor(np.fmod(x.numpy(), y.numpy()))


def _remainder(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    rest = _fmod(x, y)
    return torch.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _gcd(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    # torch gets the sign wrong for the smallest integer, and can trap on it.
    return torch.as_tensor(np.gcd(x.numpy(), y.numpy()))


def _clamp(x: torch.Tensor, low: torch.Tensor | None, high: torch.Tensor | None) -> torch.Tensor:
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
    alike("Addcmul", lambda x, y, z, value: x + _scaled(y * z, value), 3),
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
]
