"""torch_npu's quantised and other matrix products."""

from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import BACKWARD, Constant, Dtype, Tensor, between, call, index, only, t
from npucompat.suite.operators.fused_quantisation import spread
from npucompat.suite.operators.fused_shared import (
    DTYPES,
    E8M0,
    FLOAT4,
    FRACTAL_NZ,
    PACKED_SCALES,
    four_bit_values,
    fused,
    int4,
    int8,
    on_950,
    scales,
    transposed,
    unused,
)
from npucompat.suite.outputs import Output


def operand(x: Any, dtype: Any = None, depth: int = -1) -> Any:
    """Returns a matrix's values. Four-bit ones are packed along the columns, unless the rows are short of `depth`."""
    unused(**{f"dtype {dtype}": dtype not in (None, FLOAT4)})
    kind = "float4_e2m1" if dtype else "int4" if str(x.dtype) == "torch.int32" else ""
    return four_bit_values(x, kind, -2 if x.shape[-2] < depth else -1) if kind else x.double()


def powers(pairs: Any, dim: int, length: int) -> Any:
    """Returns microscaling's scale for each element along `dim` of a matrix."""
    return spread((pairs.double() - 127).exp2().movedim(-1, dim + 1).flatten(dim, dim + 1), dim, 32, length)


def dequantised(weight: Any, scale: Any, offset: Any, group: int = 0) -> Any:
    if scale.dim() == 2 and len(scale) > 1:
        size = group or len(weight) // len(scale)
        scale, offset = (one if one is None else spread(one, 0, size, len(weight)) for one in (scale, offset))
    return (weight if offset is None else weight + offset) * scale


def scaled(product: Any, bias: Any, scale: Any, row_scale: Any) -> Any:
    """Applies the scales and the bias. An integer bias is added before the scales, and any other after them."""
    if scale is not None and not scale.is_floating_point():
        unused(**{"an offset that is packed with its scale": bool((scale >> 32 & 0x3FFF).any())})
        scale = product.new_tensor(scale.int().numpy().view("float32"))
    if bias is not None and not bias.is_floating_point():
        product, bias = product + bias, None
    for factor in (scale, None if row_scale is None else row_scale[:, None]):
        product = product if factor is None else product * factor
    return product if bias is None else product + bias


def as_output(values: Any, dtype: Any, specified: Any = None) -> Output:
    if str(dtype) in ("None", "torch.int8"):
        return Output(values, "int8", specified=specified)
    return Output(values.to(dtype), specified=specified)


def _quant_matmul(
    x1: Any,
    x2: Any,
    scale: Any,
    offset: Any = None,
    pertoken_scale: Any = None,
    bias: Any = None,
    output_dtype: Any = None,
    x1_dtype: Any = None,
    x2_dtype: Any = None,
    scale_dtype: Any = None,
    pertoken_scale_dtype: Any = None,
    group_sizes: Any = None,
    y_scale: Any = None,
) -> Output:
    unused(y_scale=y_scale, offset=offset is not None and scale.dim() > 1)
    left = operand(x1, x1_dtype)
    right = operand(x2, x2_dtype, depth := left.shape[-1])
    if scale_dtype == E8M0:
        left, right = left * powers(pertoken_scale, 1, depth), right * powers(scale, 0, depth)
        scale = pertoken_scale = None
    elif scale.dim() > 1:
        rows, columns, deep = group_sizes
        left = left * spread(spread(pertoken_scale, -1, deep, depth), -2, rows, left.shape[-2])
        right = right * spread(spread(scale, -2, deep, depth), -1, columns, right.shape[-1])
        scale = pertoken_scale = None
    result = scaled(left @ right, bias, None if str(output_dtype) == "torch.int32" else scale, pertoken_scale)
    return as_output(result if offset is None else result + offset, output_dtype)


def _weight_quant_matmul(
    x: Any,
    weight: Any,
    antiquant_scale: Any,
    antiquant_offset: Any = None,
    quant_scale: Any = None,
    quant_offset: Any = None,
    bias: Any = None,
    antiquant_group_size: int = 0,
    **rest: Any,
) -> Any:
    unused(**rest, quant_scale=quant_scale, quant_offset=quant_offset)
    right = dequantised(operand(weight, None, x.shape[-1]), antiquant_scale, antiquant_offset, antiquant_group_size)
    return scaled(x.double() @ right, bias, None, None).type_as(x)


def _transpose_matmul(
    input: Any,
    weight: Any,
    perm_x1: Any = None,
    perm_x2: Any = None,
    perm_y: Any = None,
    batch_split_factor: int = 1,
    **rest: Any,
) -> Any:
    unused(**rest)
    result = (input.permute(perm_x1 or (0, 1, 2)) @ weight.permute(perm_x2 or (0, 1, 2))).permute(perm_y or (1, 0, 2))
    return result if batch_split_factor == 1 else result.reshape(len(result), batch_split_factor, -1).transpose(0, 1)


def float8(*shape: int) -> Tensor:
    return t(*shape, of=between(-4, 4), dtype="float8_e4m3fn")


def exponents(*shape: int) -> Tensor:
    return index(*shape, 2, low=121, below=126, dtype="uint8")


SAME_DTYPE: dict[str, Any] = {"output_dtype": Dtype()}
_LEFT, _RIGHT = int8(5, 64), int8(64, 32)
_MX: dict[str, Any] = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "group_sizes": [1, 1, 32], **SAME_DTYPE}
_BYTES = index(5, 64, below=256, dtype="uint8"), transposed(index(64, 32, below=256, dtype="uint8"))
_QUANTISED = [
    *(
        only(sample, (dtype,))
        for dtype, scale in (("float16", scales(32)), ("bfloat16", scales(32, dtype="")))
        for sample in (
            call(_LEFT, _RIGHT, scale, pertoken_scale=scales(5), bias=None, **SAME_DTYPE),
            call(_LEFT, transposed(_RIGHT), scale, pertoken_scale=scales(5), bias=t(32), **SAME_DTYPE),
            call(_LEFT, replace(_RIGHT, npu_format=FRACTAL_NZ), scale, pertoken_scale=scales(5), **SAME_DTYPE),
            call(_LEFT, _RIGHT, scales(32), bias=index(32, low=-5000, below=5000, dtype="int32"), **SAME_DTYPE),
            call(int8(2, 17, 64), replace(_RIGHT, npu_format=FRACTAL_NZ), scales(1), **SAME_DTYPE),
            call(int4(5, 8), transposed(int4(8, 32)), scales(32), pertoken_scale=scales(5), **SAME_DTYPE),
            *on_950(
                call(float8(5, 64), float8(64, 32), scales(32), pertoken_scale=scales(5), **SAME_DTYPE),
                call(
                    float8(5, 256),
                    float8(256, 256),
                    scales(2, 2),
                    pertoken_scale=scales(5, 2),
                    group_sizes=[1, 128, 128],
                    **SAME_DTYPE,
                ),
                call(float8(5, 128), float8(128, 32), exponents(2, 32), pertoken_scale=exponents(5, 2), **_MX),
                call(
                    *_BYTES,
                    transposed(exponents(2, 32), 0),
                    pertoken_scale=exponents(5, 2),
                    bias=t(32, dtype="float32"),
                    x1_dtype=FLOAT4,
                    x2_dtype=FLOAT4,
                    **_MX,
                ),
            ),
        )
    ),
    only(
        call(
            _LEFT,
            _RIGHT,
            t(32, of=between(0.0005, 0.002), dtype="float32"),
            offset=index(32, below=9, dtype="float32"),
        ),
        ("int8",),
    ),
    only(call(_LEFT, _RIGHT, t(32, of=PACKED_SCALES, dtype="int64"), **SAME_DTYPE), ("float16",)),
    only(call(_LEFT, _RIGHT, scales(32), pertoken_scale=None, bias=None, output_dtype=Constant("int32")), ("int8",)),
]


OPERATORS = [
    fused(
        "npu_quant_matmul",
        _QUANTISED,
        _quant_matmul,
        dtypes=("float16", "bfloat16", "int8"),
        edges=(),
        any_layout=False,
    ),
    fused(
        "npu_weight_quant_batchmatmul",
        [
            call(t(5, 64), _RIGHT, scales(32, dtype=""), t(32)),
            call(x=t(5, 64), weight=transposed(_RIGHT), antiquant_scale=scales(32, dtype=""), bias=None),
            call(t(5, 64), replace(_RIGHT, npu_format=FRACTAL_NZ), scales(32, dtype=""), t(32)),
            call(t(5, 64), int4(64, 4), t(2, 32), t(2, 32), antiquant_group_size=32),
            only(call(t(5, 64), _RIGHT, scales(32, dtype=""), bias=t(32)), ("float16",)),
            only(call(t(5, 64), _RIGHT, scales(32, dtype=""), bias=t(1, 32, dtype="float32")), ("bfloat16",)),
        ],
        _weight_quant_matmul,
        any_layout=False,
    ),
    fused(
        "npu_transpose_batchmatmul",
        [
            call(t(4, 5, 128), t(4, 128, 128), perm_y=(1, 0, 2)),
            call(
                t(5, 4, 128),
                t(4, 128, 128),
                bias=None,
                scale=None,
                perm_x1=(1, 0, 2),
                perm_x2=(0, 1, 2),
                perm_y=(1, 0, 2),
            ),
            call(t(4, 5, 128), t(4, 128, 128), batch_split_factor=2),
        ],
        _transpose_matmul,
        cube="matmul",
    ),
    fused(
        "npu_linear",
        [call(t("N", "J"), t("M", "J"), t("M")), call(t(3, 19), t(5, 19))],
        lambda input, weight, bias=None: input @ weight.t() + (0 if bias is None else bias),
        dtypes=DTYPES,
        variants=BACKWARD,
        cube="matmul",
    ),
]
