"""torch_npu's quantising operators, and those that repack a weight."""

import math
from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import EXACT, POSITIVE, Constant, between, call, index, literal, only, t
from npucompat.suite.minifloats import MINIFLOATS
from npucompat.suite.operators.fused_shared import (
    DTYPES,
    FLOAT4,
    FRACTAL_NZ,
    HALVES,
    counting,
    fused,
    on_950,
    quantised_name,
    rms_norm,
    single,
    spans,
    unused,
)
from npucompat.suite.outputs import Output, Ties

_LARGEST = {"int8": 127.0, "int4": 7.0} | {name: float(kind.magnitudes[-1]) for name, kind in MINIFLOATS.items()}
# A shared scale is a power of two, and is stored as its exponent plus this.
_BIAS = 127


def per_row(values: Any, like: Any, dtype: str = "int8") -> tuple[Output, Any]:
    scale = values.abs().amax(-1) / _LARGEST[dtype]
    return Output(values / scale[..., None], dtype), single(scale, like)


def _dynamic_quant(
    input: Any,
    smooth_scales: Any = None,
    group_index: Any = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
    **rest: Any,
) -> Any:
    unused(**rest, quant_mode=quant_mode not in ("pertoken", "pertensor"))
    values, dtype = input.double(), quantised_name(dst_type)
    if group_index is not None:
        groups = (counting(input, math.prod(input.shape[:-1]))[:, None] >= group_index).sum(1)
        smooth_scales = smooth_scales[groups].reshape(input.shape)
    if smooth_scales is not None:
        values = values * smooth_scales
    if quant_mode == "pertoken":
        return per_row(values, input, dtype)
    output, scale = per_row(values.reshape(1, -1), input, dtype)
    return Output(output.values.reshape(input.shape), dtype), scale


def _block_peaks(x: Any, dim: int, size: int) -> Any:
    """Returns the largest magnitude in each block along `dim`. The last block may be short."""
    x = x.abs().movedim(dim, -1)
    padded = x.new_zeros(*x.shape[:-1], -(-x.shape[-1] // size) * size)
    padded[..., : x.shape[-1]] = x
    return padded.unflatten(-1, (padded.shape[-1] // size, size)).amax(-1).movedim(-1, dim)


def spread(blocks: Any, dim: int, size: int, length: int) -> Any:
    """Repeats each block's value for each of its elements."""
    return blocks.repeat_interleave(size, dim).narrow(dim, 0, length)


def _block_quant(
    x: Any, dst_type: Any = 1, row_block_size: int = 1, col_block_size: int = 128, round_mode: str = "rint", **rest: Any
) -> Any:
    unused(**rest, round_mode=round_mode != "rint")
    dtype, (rows, columns) = quantised_name(dst_type), x.shape[-2:]
    scale = _block_peaks(_block_peaks(x.double(), -1, col_block_size), -2, row_block_size) / _LARGEST[dtype]
    of_elements = spread(spread(scale, -1, col_block_size, columns), -2, row_block_size, rows)
    return Output(x / of_elements, dtype), single(scale, x)


def _mx_quant(
    input: Any,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: Any = FLOAT4,
    block_size: int = 32,
    scale_alg: int = 0,
    **rest: Any,
) -> tuple[Output, Any]:
    """Quantises to the microscaling formats of the Open Compute Project."""
    unused(**rest, scale_alg=scale_alg not in (None, 0, 1))
    dtype, axis = quantised_name(dst_type), axis % input.dim()
    peaks = _block_peaks(input.double(), axis, block_size)
    if scale_alg:
        exponents = (peaks / _LARGEST[dtype]).log2().ceil().clamp(min=-_BIAS)
    else:
        exponents = (peaks.log2().floor() - math.floor(math.log2(_LARGEST[dtype]))).clamp(min=-_BIAS)
    values = input / spread(exponents.exp2(), axis, block_size, input.shape[axis])
    # Neighbouring blocks are stored in pairs, along a new last dimension.
    count = exponents.shape[axis]
    stored = exponents.new_zeros(*input.shape[:axis], count + count % 2, *input.shape[axis + 1 :])
    stored.narrow(axis, 0, count).copy_(exponents + _BIAS)
    ties = {"rint": Ties.EVEN, "round": Ties.AWAY}[round_mode]
    pairs = stored.unflatten(axis, (stored.shape[axis] // 2, 2)).movedim(axis + 1, -1)
    return Output(values, dtype, ties), pairs.byte()


def first_pair(group: int, span: slice) -> int:
    """Tells where a group's pairs of scales start, when groups are quantised along their rows."""
    return int(span.start // 64 + group)


def _grouped_mx_quant(x: Any, group_index: Any, dst_type: Any = 23, blocksize: int = 32, **options: Any) -> Any:
    values, stored = x.double().clone(), x.new_zeros(len(x) // 64 + len(group_index), x.shape[1], 2).byte()
    written = stored.bool()
    for group, span in enumerate(spans(group_index.tolist())):
        output, pairs = _mx_quant(x[span], 0, dst_type=dst_type, block_size=blocksize, **options)
        own = slice(first_pair(group, span), first_pair(group, span) + len(pairs))
        values[span], stored[own], written[own] = output.values, pairs, True
    return Output(values, output.quantised, output.ties), Output(stored, specified=written)


def _quantize(input: Any, scales: Any, zero_points: Any, dtype: Any, axis: int = 1, div_mode: bool = True) -> Output:
    axis = axis if div_mode or axis == -2 else -1

    def along(x: Any) -> Any:
        return x.double().reshape(-1, *[1] * (input.dim() - 1 - axis % input.dim()))

    values = input / along(scales) if div_mode else input * along(scales)
    return Output(values if zero_points is None else values + along(zero_points), quantised_name(dtype))


def _add_norm_quant(
    x1: Any,
    x2: Any,
    gamma: Any,
    scales1: Any,
    zero_points1: Any,
    beta: Any = None,
    *,
    epsilon: float = 1e-6,
    **rest: Any,
) -> Any:
    div_mode, dtype = rest.pop("div_mode", True), rest.pop("dst_type", None)
    unused(**rest | {"axis": None})
    normal = rms_norm(x1.double() + x2, gamma, epsilon) + (0 if beta is None else beta)
    first = _quantize(normal, scales1, zero_points1, dtype, -1, div_mode)
    # Without its scales, the second result has only a shape and a dtype.
    return first, replace(first, specified=normal.new_zeros(()).bool()), x1 + x2


def _add_norm_dynamic_quant(
    x1: Any, x2: Any, gamma: Any, smooth_scale1: Any = None, beta: Any = None, epsilon: float = 1e-6, **rest: Any
) -> Any:
    unused(**rest | {"output_mask": list(rest.get("output_mask", ())) not in ([], [True, False])})
    normal = rms_norm(x1.double() + x2, gamma, epsilon) + (0 if beta is None else beta)
    output, scale = per_row(normal if smooth_scale1 is None else normal * smooth_scale1, x1)
    return output, x1 + x2, scale


def _format_cast(input: Any, acl_format: Any, **rest: Any) -> Any:
    unused(**rest)
    return input.clone()


_INT8, _INT4, _E4M3, _E5M2 = map(Constant, ("qint8", "quint4x2", "float8_e4m3fn", "float8_e5m2"))
_ROWS, _GAMMA, _BLOCKS = t(5, 64), t(64), t(70, 160)
_STEPS, _FACTORS = between(0.01, 0.05), between(20, 80)
_MX_EDGES = ("large", "zeros", "wide", "tiny", "boundaries")

OPERATORS = [
    fused(
        "npu_dynamic_quant",
        [
            call(t("N", 64)),
            call(t(2, 3, 4099), dst_type=Constant("int8")),
            call(_ROWS, dst_type=_INT4),
            call(_ROWS, smooth_scales=t(64, of=POSITIVE)),
            call(_ROWS, smooth_scales=t(2, 64, of=POSITIVE), group_index=literal(2, 5, dtype="int32")),
            *on_950(call(_ROWS, dst_type=_E4M3), call(_ROWS, dst_type=_E5M2, quant_mode="pertensor", dst_type_max=0.0)),
        ],
        _dynamic_quant,
    ),
    fused(
        "npu_dynamic_block_quant",
        [
            call(t(5, 300)),
            call(t(5, 256), dst_type=Constant("int8"), row_block_size=1, col_block_size=128),
            *on_950(*(call(t(130, 256), dst_type=_E4M3, row_block_size=rows, col_block_size=128) for rows in (1, 128))),
        ],
        _block_quant,
    ),
    fused(
        "npu_dynamic_mx_quant",
        on_950(
            call(t(5, 160), dst_type=_E4M3),
            call(t(5, 160), axis=-1, dst_type=_E5M2, block_size=32, scale_alg=1),
            call(t(2, 5, 64), dst_type=_E4M3, scale_alg=1),
            call(_BLOCKS, axis=-2, dst_type=_E4M3),
            call(_BLOCKS, dst_type=FLOAT4, round_mode="rint"),
            call(_BLOCKS, dst_type=FLOAT4, round_mode="round"),
        ),
        _mx_quant,
        edges=_MX_EDGES,
    ),
    fused(
        "npu_dynamic_mx_quant_with_dual_axis",
        on_950(
            call(_BLOCKS, dst_type=_E4M3),
            call(t(2, 64, 96), dst_type=_E5M2),
            call(_BLOCKS, dst_type=FLOAT4),
            call(_BLOCKS, dst_type=FLOAT4, round_mode="round"),
            call(_BLOCKS, dst_type=_E4M3, scale_alg=1),
        ),
        lambda input, **options: [_mx_quant(input, axis, **options) for axis in (-1, -2)],
        edges=_MX_EDGES,
    ),
    fused(
        "npu_grouped_dynamic_mx_quant",
        on_950(
            call(t(200, 32), literal(70, 70, 100, 200, dtype="int32"), round_mode="rint", dst_type=_E4M3, blocksize=32),
            call(t(128, 32), literal(64, 128, dtype="int32"), dst_type=_E5M2),
            call(t(128, 32), literal(64, 128, dtype="int32"), dst_type=_E4M3, scale_alg=1),
        ),
        _grouped_mx_quant,
        edges=_MX_EDGES,
    ),
    fused(
        "npu_quantize",
        [
            call(t("N", 64), t(64, of=_FACTORS), t(64), _INT8, -1, False),
            call(_ROWS, t(1, of=between(3, 5)), None, _INT4, -1, False),
            call(t(2, 5, 64), t(5, of=_FACTORS), None, _INT8, axis=-2, div_mode=False),
            *(
                call(t(2, 5, 64), t(5, of=_STEPS, dtype="float32"), index(5, below=50, dtype="int32"), dtype)
                for dtype in (_INT8, Constant("quint8"))
            ),
            *on_950(call(_ROWS, t(64, of=_FACTORS), None, _E4M3, axis=-1, div_mode=False)),
        ],
        _quantize,
        dtypes=DTYPES,
    ),
    fused(
        "npu_add_rms_norm_quant",
        [
            only(
                call(
                    _ROWS,
                    _ROWS,
                    _GAMMA,
                    t(64, of=_STEPS, dtype="float32"),
                    index(64, below=4, dtype="int32"),
                    epsilon=0.25,
                ),
                HALVES[:1],
            ),
            only(call(_ROWS, _ROWS, _GAMMA, t(64, of=_STEPS), t(64), epsilon=0.25), HALVES[1:]),
            only(call(_ROWS, _ROWS, _GAMMA, t(64, of=_STEPS), None, t(64)), HALVES[1:]),
            only(call(_ROWS, _ROWS, _GAMMA, t(64, of=_FACTORS), t(64), div_mode=False), HALVES[1:]),
        ],
        _add_norm_quant,
    ),
    fused(
        "npu_add_rms_norm_dynamic_quant",
        [
            call(_ROWS, _ROWS, _GAMMA, epsilon=0.25, output_mask=[True, False]),
            call(_ROWS, _ROWS, _GAMMA, smooth_scale1=t(64, of=POSITIVE), output_mask=[True, False]),
            call(_ROWS, _ROWS, _GAMMA, beta=t(64), output_mask=[True, False]),
        ],
        _add_norm_dynamic_quant,
        outputs=(0, 2, 3),
    ),
    fused(
        "npu_convert_weight_to_int4pack",
        [
            call(index(32, 64, low=-8, below=8, dtype="")),
            call(index(17, 8, low=-8, below=8, dtype=""), inner_k_tiles=1),
        ],
        lambda weight, inner_k_tiles=0: Output(weight, "int4", Ties.EVEN),
        dtypes=("int32",),
        edges=(),
        any_layout=False,
    ),
    fused(
        "npu_format_cast",
        [
            call(t("N", "M"), FRACTAL_NZ),
            call(t(3, 40, 70), FRACTAL_NZ),
            call(t(64, 96), acl_format=FRACTAL_NZ),
            call(t(3, 40, 70, npu_format=FRACTAL_NZ), 2),
        ],
        _format_cast,
        dtypes=(*DTYPES, "int8"),
        accuracy=EXACT,
        edges=(),
    ),
]
