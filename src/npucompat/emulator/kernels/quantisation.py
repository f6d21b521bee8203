"""The kernels that quantise. Each takes its target dtype from its output, in which an int32 may hold eight int4."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.kernels.fused import rms_norm
from npucompat.emulator.kernels.validation import axis_of, spans_of
from npucompat.emulator.launches import KernelLaunch

# Each dtype has its largest number, the bits of the mantissa, and the smallest normal exponent.
_FLOATS = {"float8_e4m3fn": (448.0, 3, -6), "float8_e5m2": (57344.0, 2, -14), "float4_e2m1": (6.0, 1, 0)}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "rint": torch.round,
    "floor": torch.floor,
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
}
_MX_BLOCK = 32


def only_without(**options: Any) -> None:
    for name, option in options.items():
        if option.numel() if isinstance(option, Tensor) else option:
            raise NotImplementedError(name)


def _limits(dtype: str) -> tuple[float, float]:
    if dtype in _FLOATS:
        return -_FLOATS[dtype][0], _FLOATS[dtype][0]
    return (
        (-8, 7) if dtype == "int4" else (torch.iinfo(getattr(torch, dtype)).min, torch.iinfo(getattr(torch, dtype)).max)
    )


def _target(x: Tensor, out: Any) -> str:
    return "int4" if out.dtype == "int32" and math.prod(out.shape) != x.numel() else str(out.dtype)


def cast(x: Tensor, out: Any, mode: str = "rint") -> Tensor:
    """Rounds, saturates and packs. A float stays as it is, unless it is quantised."""
    dtype = _target(x, out)
    if dtype in ("float16", "bfloat16", "float32"):
        return x
    if dtype in _FLOATS:
        _, bits, lowest = _FLOATS[dtype]
        step = ((torch.frexp(x).exponent - 1).clamp(min=lowest) - bits).double().exp2()
        return (_ROUNDINGS[mode](x / step) * step).clamp(*_limits(dtype))
    whole = _ROUNDINGS[mode](x).nan_to_num(0).clamp(*_limits(dtype)).long()
    if dtype == out.dtype:
        return whole
    return ((whole.reshape(-1, 8) & 15) << torch.arange(0, 32, 4, dtype=torch.int64)).sum(1).int()


def by_peak(x: Tensor, out: Any, dims: Any = -1) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(dims, keepdim=True) / _limits(_target(x, out))[1]
    return cast(x / scale, out), scale


def _dynamic(
    x: Tensor,
    smooth: Any,
    ends: Any,
    _: int,
    symmetric: bool = True,
    mode: str = "pertoken",
    largest: float = 0,
    *,
    launch: KernelLaunch,
) -> Any:
    only_without(largest=largest, perchannel=mode == "perchannel")
    rows = x.flatten(0, -2)
    if ends is not None:
        spans_of(ends.tolist(), len(rows), "the group list")
        smooth = smooth.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)), 0)
    rows, dims = rows if smooth is None else rows * smooth, (0, 1) if mode == "pertensor" else 1
    if len(launch.outputs) < 3 or launch.outputs[2] is None or (symmetric and len(launch.inputs) > 4):
        return *by_peak(rows, launch.out, dims), *[None] * (len(launch.outputs) - 2)
    low, high = _limits(_target(x, launch.out))
    scale = (rows.amax(dims, keepdim=True) - rows.amin(dims, keepdim=True)) / (high - low)
    offset = high - rows.amax(dims, keepdim=True) / scale
    return cast(rows / scale + offset, launch.out), scale, offset


def _blocks(
    x: Tensor, least: float, mode: str, _: int, rows: int, columns: int, largest: float = 0, *, launch: KernelLaunch
) -> Any:
    only_without(minScale=least, largest=largest)
    height, width = x.shape[-2:]
    padded = pad(x, (0, -width % columns, 0, -height % rows))
    tiles = padded.reshape(*x.shape[:-2], -1, rows, padded.shape[-1] // columns, columns)
    scale = tiles.abs().amax((-3, -1), keepdim=True) / _limits(launch.out.dtype)[1]
    return cast((tiles / scale).reshape(padded.shape)[..., :height, :width], launch.out, mode), scale


def _microscaled(x: Tensor, axis: int, mode: str, size: int, algorithm: int, out: Any) -> tuple[Tensor, Tensor]:
    only_without(scaleAlg=algorithm > 1, infinity=not x.isfinite().all())
    axis, largest = axis_of(axis, x.dim()), _FLOATS[out.dtype][0]
    rows = x.movedim(axis, -1)
    length, pairs = rows.shape[-1], -(-rows.shape[-1] // (2 * size))
    blocks = pad(rows, (0, 2 * size * pairs - length)).reshape(*rows.shape[:-1], pairs, 2, size)
    peak = blocks.abs().amax(-1, keepdim=True)
    fraction, exponent = torch.frexp(peak / largest if algorithm else peak)
    exponent = exponent - (fraction == 0.5).int() if algorithm else exponent - math.frexp(largest)[1]
    scale = exponent.masked_fill(peak == 0, -127).clamp(min=-127).double().exp2()
    return cast((blocks / scale).flatten(-3)[..., :length].movedim(-1, axis), out, mode), scale[..., 0].movedim(
        -2, axis
    )


def _mx(
    x: Tensor, axis: int, mode: str, _: int, size: int, algorithm: int, *unusual: float, launch: KernelLaunch
) -> Any:
    only_without(dstTypeMax=any(unusual))
    return _microscaled(x, axis, mode, size, algorithm, launch.out)


def _mx_both_ways(x: Tensor, mode: str, _: int, algorithm: int, largest: float = 0, *, launch: KernelLaunch) -> Any:
    only_without(dstTypeMax=largest)
    return [one for axis in (-1, -2) for one in _microscaled(x, axis, mode, _MX_BLOCK, algorithm, launch.out)]


def _mx_by_group(
    x: Tensor,
    ends: Tensor,
    mode: str,
    _: int,
    size: int,
    algorithm: int = 0,
    largest: float = 0,
    *,
    launch: KernelLaunch,
) -> Any:
    only_without(dstTypeMax=largest)
    scales = launch.outputs[1].read()
    for group, rows in enumerate(spans_of(ends.tolist(), len(x), "the group list")):
        x[rows], own = _microscaled(x[rows], 0, mode, size, algorithm, launch.out)
        scales[rows.start // (2 * size) + group :][: len(own)] = own
    return x, scales


def _along(x: Tensor, axis: int, one: Tensor | None) -> Any:
    shape = [-1 if dim == axis_of(axis, x.dim()) else 1 for dim in range(x.dim())]
    return 0 if one is None else one.reshape(shape)


def _ascend_quant(
    x: Tensor, scale: Tensor, offset: Any, twice: bool, mode: str, _: int, axis: int = -1, *, launch: KernelLaunch
) -> Tensor:
    # This kernel's "round" is to even.
    only_without(roundMode=mode != "round")
    return cast(x * _along(x, axis, scale) ** (1 + twice) + _along(x, axis, offset), launch.out)


def _norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scale: Tensor,
    scale2: Any,
    zero: Any,
    zero2: Any,
    *rest: Any,
    launch: KernelLaunch,
) -> Any:
    *beta, _, eps, divides = rest
    plain = rms_norm(x1 + x2, gamma, eps)[0]
    y = plain + beta[0] if beta and beta[0] is not None else plain

    def quantised(by: Any, shift: Any) -> Any:
        return (
            None if by is None else cast((y / by if divides else y * by) + (0 if shift is None else shift), launch.out)
        )

    return quantised(scale, zero), quantised(scale2, zero2), x1 + x2, *[plain] * len(beta)


def _norm_dynamic(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    smooth1: Any,
    smooth2: Any,
    beta: Any,
    eps: float,
    wanted: Any,
    launch: KernelLaunch,
) -> Any:
    y = rms_norm(x1 + x2, gamma, eps)[0] + (0 if beta is None else beta)
    wanted = wanted if wanted and any(wanted) else (True, smooth2 is not None)
    first, second = (
        by_peak(y if smooth is None else y * smooth, out) if on and out.shape else (None, None)
        for smooth, on, out in zip((smooth1, smooth2), wanted, launch.outputs, strict=False)
    )
    return first[0], second[0], x1 + x2, first[1], second[1]


def _packed_scale(scale: Tensor, offset: Tensor | None, rounds: int = 0) -> Tensor:
    """Returns the form in which the cube unit takes a scale of 19 bits and an offset of 9."""
    only_without(roundMode=rounds)
    packed = scale.float().view(torch.int32).long() & 0xFFFFE000 | 1 << 46
    return packed if offset is None else packed | (offset.round().clamp(-256, 255).long() & 0x1FF) << 37


def unpacked_scale(scale: Tensor) -> tuple[Tensor, Tensor]:
    return scale.int().view(torch.float32).double(), (scale >> 37 & 0x1FF ^ 256) - 256


def _along_axis(values: Tensor, axis: int, x: Tensor) -> Tensor:
    return (
        values.reshape(()) if values.numel() == 1 else values.reshape(-1, *[1] * (x.dim() - 1 - axis_of(axis, x.dim())))
    )


def _quantize(x: Any, scales: Any, zeros: Any, dtype: torch.dtype, axis: int) -> Any:
    levels = x / _along_axis(scales, axis, x) + (0 if zeros is None else _along_axis(zeros, axis, x))
    return levels.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _fake_quantize(x: Any, scale: Any, zero: Any, axis: int, low: int, high: int) -> tuple[Any, ...]:
    scale, zero = _along_axis(scale, axis, x), _along_axis(zero, axis, x)
    levels = (x / scale + zero).round() if zero.is_floating_point() else (x / scale).round() + zero
    return (levels.clamp(low, high) - zero) * scale, (levels >= low) & (levels <= high)


def _fake_quantize_whole(x: Any, scale: Any, zero: Any, enabled: float, low: int, high: int) -> tuple[Any, ...]:
    return _fake_quantize(x, scale, zero, 0, low, high) if enabled >= 1 else (x, True)


def _legacy_quantize(x: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, launch: KernelLaunch) -> Tensor:
    limits = torch.iinfo(launch.out.torch_dtype)
    # CANN divides in float32, which decides the ties.
    scaled = (x.float() / scales.float()).double() + (0 if zero_points is None else zero_points)
    return scaled.round().clamp(limits.min, limits.max)


KERNELS = [
    Kernel("DynamicQuant", lambda x, smooth, launch: _dynamic(x, smooth, None, 0, launch=launch), outs=2),
    *(Kernel(f"DynamicQuantV{version}", _dynamic, outs=3) for version in (2, 3, 4)),
    *(Kernel(f"DynamicBlockQuant{version}", _blocks, outs=2) for version in ("", "V2")),
    *(Kernel(f"DynamicMxQuant{version}", _mx, outs=2) for version in ("", "V2", "V3")),
    *(Kernel(f"DynamicMxQuantWithDualAxis{version}", _mx_both_ways, outs=4) for version in ("", "V2")),
    *(Kernel(f"GroupedDynamicMxQuant{version}", _mx_by_group, outs=2) for version in ("", "V2")),
    *(Kernel(f"AscendQuant{version}", _ascend_quant) for version in ("", "V3")),
    Kernel("AddRmsNormQuant", _norm_quant, outs=3),
    Kernel("AddRmsNormQuantV2", _norm_quant, outs=4),
    Kernel("AddRmsNormDynamicQuantV2", _norm_dynamic, outs=5),
    *(Kernel(f"TransQuantParam{version}", _packed_scale) for version in ("V2", "V3")),
    Kernel("Quantize", _quantize),
    Kernel("FakeQuantPerChannelAffineCachemask", _fake_quantize, outs=2),
    Kernel("FakeQuantPerTensorAffineCachemask", _fake_quantize_whole, outs=2),
    Legacy("Quantize", _legacy_quantize),
]
