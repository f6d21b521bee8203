"""Grouped and quantised matrix products."""

from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from npucompat.emulator.declare import Kernel
from npucompat.emulator.kernels.quantisation import cast, only_without, unpacked_scale
from npucompat.emulator.kernels.validation import check_length, spans_of
from npucompat.emulator.launches import KernelLaunch

_BY_DEPTH = 2


def _widened(x: Tensor, described: Any) -> Tensor:
    """An int32 holds eight int4, along the dimension that is innermost in memory."""
    if x.dtype is not torch.int32:
        return x.double()
    only_without(format=described.format == 29)
    dim = -2 if described.strides and described.strides[-1] != 1 else -1
    halves = x.transpose(dim, -1)[..., None] << torch.arange(28, -4, -4, dtype=torch.int32) >> 28
    return halves.flatten(-2).transpose(dim, -1).double()


def _stretched(scale: Tensor, shape: Any, sizes: tuple[int, int]) -> Tensor:
    """The scales form a matrix, with one for each block. A size of 0 follows from the shapes."""
    rows, columns = (
        torch.arange(length, dtype=torch.int64) // (size or -(-length // count))
        for length, count, size in zip(shape[-2:], scale.shape[-2:], sizes, strict=True)
    )
    return scale[..., rows[:, None], columns]


def _microscaled(x: Tensor, weight: Tensor, of_x: Tensor, of_weight: Tensor) -> Tensor:
    of_weight = of_weight.mT.flatten(0, 1)
    return x * _stretched(of_x.flatten(1), x.shape, (1, 32)) @ (weight * _stretched(of_weight, weight.shape, (32, 1)))


def _finished(product: Tensor, bias: Any, scale: Any, of_rows: Any, offset: Any, out: Any) -> Tensor:
    early = bias is not None and (not bias.is_floating_point() or (scale is not None and not scale.is_floating_point()))
    if early:
        product = product + bias
    if out.dtype == "int32":
        return product
    if scale is not None and not scale.is_floating_point():
        scale, offset = unpacked_scale(scale)
        offset = offset if out.dtype == "int8" else None
    product = product * (1 if scale is None else scale) * (1 if of_rows is None else of_rows[..., None])
    return cast(product + (0 if offset is None else offset) + (0 if early or bias is None else bias), out)


def _quantised(
    x1: Tensor, x2: Tensor, scale1: Any, scale2: Tensor, y_scale: Any, *rest: Any, launch: KernelLaunch
) -> Tensor:
    offset1, offset2, y_offset, bias, swap1, swap2, sizes = rest
    only_without(yScale=y_scale, x1Offset=offset1, yOffset=y_offset, transpose=swap1 or swap2)
    only_without(mixed=x1.dtype != x2.dtype or launch.inputs[1].dtype == "float32")
    x1, x2 = map(_widened, (x1, x2), launch.inputs)
    if launch.inputs[3].dtype == "float8_e8m0":
        return _finished(_microscaled(x1, x2, scale1, scale2), bias, None, None, None, launch.out)
    if scale2.dim() > 1 and (sizes or scale2.numel() != x2.shape[-1]):
        only_without(x2Offset=offset2)
        rows, columns, depth = (sizes >> shift & 0xFFFF for shift in (32, 16, 0))
        x1, x2 = x1 * _stretched(scale1, x1.shape, (rows, depth)), x2 * _stretched(scale2, x2.shape, (depth, columns))
        return _finished(x1 @ x2, bias, None, None, None, launch.out)
    return _finished(x1 @ x2, bias, scale2, scale1 if scale1 is None else scale1.flatten(), offset2, launch.out)


def _antiquantised(weight: Tensor, scale: Tensor, offset: Tensor | None, size: int = 0) -> Tensor:
    only_without(packed=not scale.is_floating_point())
    factor, shift = (
        0 if one is None else _stretched(one.reshape(-1, one.shape[-1]), weight.shape, (size, 0))
        for one in (scale, offset)
    )
    return weight * factor + shift * factor


def _weight_quantised(
    x: Tensor, weight: Tensor, factor: Tensor, shift: Any, *rest: Any, launch: KernelLaunch
) -> Tensor:
    scale, _, bias, size, *_ = rest
    only_without(float4=launch.inputs[1].dtype == "float32")
    product = x @ _antiquantised(_widened(weight, launch.inputs[1]), factor, shift, size)
    return _finished(product, bias, scale, None, None, launch.out)


def _group_rows(listed: Any, kind: int, rows: int) -> list[tuple[int, slice]]:
    """Returns each group's weight, and its rows."""
    listed = torch.as_tensor(listed, dtype=torch.int64)
    counts = listed[:, 1] if kind == 2 else listed if kind else listed.diff(prepend=listed.new_zeros(1))
    groups = listed[:, 0].tolist() if kind == 2 else range(len(listed))
    return list(zip(groups, spans_of(counts.cumsum(0).tolist(), rows, "the group list"), strict=True))


def _grouped(
    xs: Any,
    weights: Any,
    biases: Any,
    scales: Any,
    offsets: Any,
    factors: Any,
    shifts: Any,
    *rest: Any,
    launch: KernelLaunch,
) -> Any:
    of_rows, listed, _, _, _, _, axis, kind, activation, *_ = rest
    only_without(offset=offsets, actType=activation, mixed=scales and xs[0].dtype != weights[0].dtype)
    only_without(float4=launch.inputs[1][0].dtype == "float32" != launch.inputs[0][0].dtype, mixed=factors and of_rows)
    xs, weights = list(map(_widened, xs, launch.inputs[0])), list(map(_widened, weights, launch.inputs[1]))
    outs: Any = launch.outputs[0]
    is_mx = scales and launch.inputs[3][0].dtype == "float8_e8m0"
    if axis == _BY_DEPTH:
        only_without(bias=biases, lists=len(weights) > 1, scale=scales and not is_mx)
        parts = [
            _microscaled(
                xs[0][:, rows],
                weights[0][rows],
                of_rows[0][:, (first := rows.start // 64 + group) :],
                scales[0][first:],
            )
            if is_mx
            else xs[0][:, rows] @ weights[0][rows]
            for group, rows in _group_rows(listed, kind, xs[0].shape[1])
        ]
        return [torch.stack(parts)], None, None
    split = len(xs) == 1 and listed is not None and len(listed) > 0
    groups = _group_rows(listed, kind, len(xs[0])) if split else [(group, slice(None)) for group in range(len(xs))]
    parts = []
    weight: Any
    scale: Any
    for group, rows in groups:
        check_length(group, (len(weights[0]) if weights[0].dim() == 3 else len(weights)) - 1, "group")
        weight, bias, scale, factor, shift = (
            None if not one else one[0][group] if weights[0].dim() == 3 else one[group]
            for one in (weights, biases, scales, factors, shifts)
        )
        x = xs[0 if split else group][rows]
        own: Any = of_rows[0 if split else group][rows] if of_rows else None
        if is_mx:
            parts.append(_finished(_microscaled(x, weight, own, scale), bias, None, None, None, outs[0]))
        else:
            only_without(scale=scale is not None and scale.numel() > weight.shape[-1])
            product = x @ (weight if factor is None else _antiquantised(weight, factor, shift))
            parts.append(_finished(product, bias, scale, own, None, outs[0]))
    if len(outs) == 1:
        # Rows after the last group keep what they had.
        done = torch.cat([part.flatten() for part in parts]).double()
        parts = [torch.cat((done, outs[0].read().flatten()[len(done) :].double()))]
    return parts, None, None


KERNELS = [
    *(Kernel(f"QuantMatmul{version}", _quantised) for version in ("V5", "WeightNz")),
    Kernel(
        "QuantMatmulV4",
        lambda x1, x2, scale, offset, of_rows, bias, swap1, swap2, launch: _quantised(
            x1,
            x2,
            of_rows,
            scale,
            None,
            None,
            offset,
            None,
            bias,
            swap1,
            swap2,
            0,
            launch=replace(launch, inputs=(*launch.inputs[:2], None, launch.inputs[2])),
        ),
    ),
    *(Kernel(f"WeightQuantBatchMatmul{version}", _weight_quantised) for version in ("V2", "V3", "Nz")),
    *(Kernel(f"GroupedMatmul{version}", _grouped, outs=3) for version in ("V4", "V5", "WeightNz")),
    Kernel(
        "GroupedMatmul",
        lambda *given, launch: _grouped(*given[:7], None, given[7], None, None, None, given[8], 0, 0, 0, launch=launch)[
            0
        ],
    ),
]
