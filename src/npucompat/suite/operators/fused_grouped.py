"""torch_npu's grouped matrix product, which runs every expert of a mixture at once."""

from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import Constant, Sample, Tensor, call, index, literal, only, t
from npucompat.suite.operators.fused_matmul import (
    SAME_DTYPE,
    as_output,
    dequantised,
    exponents,
    float8,
    operand,
    powers,
    scaled,
)
from npucompat.suite.operators.fused_quantisation import first_pair
from npucompat.suite.operators.fused_shared import (
    DTYPES,
    E8M0,
    FRACTAL_NZ,
    counting,
    fused,
    int4,
    int8,
    joined,
    on_950,
    scales,
    spans,
    transposed,
    unused,
)


def _grouped_matmul(
    x: Any,
    weight: Any,
    group_list: Any = None,
    split_item: int = 0,
    group_type: Any = None,
    group_list_type: int = 0,
    **given: Any,
) -> Any:
    bias, scale, row_scale, factor, offset = (
        given.pop(name, None) for name in ("bias", "scale", "per_token_scale", "antiquant_scale", "antiquant_offset")
    )
    dtype, is_mx = given.pop("output_dtype", None) or x[0].dtype, given.pop("scale_dtype", None) == E8M0
    x_dtype, weight_dtype = given.pop("x_dtype", None), given.pop("weight_dtype", None)
    unused(**given | {"per_token_scale_dtype": None, "tuning_config": None}, group_list_type=group_list_type == 2)
    unused(
        **{"int8 with int4": scale is not None and x[0].element_size() == 1 and str(weight[0].dtype) == "torch.int32"}
    )
    stacked, lefts = weight[0].dim() == 3, [operand(one, x_dtype) for one in x]
    if hasattr(group_list, "shape"):
        group_list = (group_list.cumsum(0) if group_list_type else group_list).tolist()
    if group_type == 2:
        unused(bias=bias, scale=scale and not is_mx)
        parts = []
        for group, span in enumerate(spans(group_list)):
            left, right = lefts[0][:, span], weight[0][span].double()
            if is_mx:
                first = first_pair(group, span)
                left, right = (
                    left * powers(row_scale[0][:, first:], 1, len(right)),
                    right * powers(scale[0][first:], 0, len(right)),
                )
            parts.append((left @ right)[None])
        return as_output(joined(parts), dtype)
    rows, groups = len(lefts[0]), spans(group_list) if len(x) == 1 and group_list else []
    parts = []
    for group, left in enumerate([lefts[0][span] for span in groups] or lefts):
        right, own_bias, own_scale, own_factor, own_offset = (
            (one[0] if stacked else one)[group] if one else None for one in (weight, bias, scale, factor, offset)
        )
        own_rows = None if not row_scale else row_scale[0][groups[group]] if groups else row_scale[group]
        right = operand(right, weight_dtype, depth := left.shape[-1])
        if is_mx:
            left, right = left * powers(own_rows, 1, depth), right * powers(own_scale, 0, depth)
            own_scale = own_rows = None
        elif own_factor is not None:
            right = dequantised(right, own_factor, own_offset)
        parts.append(scaled(left @ right, own_bias, None if str(dtype) == "torch.int32" else own_scale, own_rows))
    if split_item < 2:
        return [as_output(part, dtype) for part in parts]
    result = joined(parts)
    if not groups:
        return as_output(result, dtype)
    # Rows that belong to no group are not written.
    whole = joined([result, result.new_zeros(rows - len(result), result.shape[1])])
    return as_output(whole, dtype, counting(whole, rows)[:, None] < len(result))


def _experts(x: Tensor, weight: Tensor, **options: Any) -> Sample:
    """Describes a call for three experts, of which the second has no token."""
    usual = {"group_list": literal(7, 7, 24), "split_item": 2, "group_type": 0}
    listed = {
        name: [option] if type(option) is Tensor and name != "group_list" else option
        for name, option in options.items()
    }
    return call(x=[x], weight=[weight], **(usual | listed))


_COUNTS: dict[str, Any] = {"group_list": literal(7, 0, 17), "group_list_type": 1}
_MX_DTYPES: dict[str, Any] = {"scale_dtype": E8M0, "per_token_scale_dtype": E8M0, **SAME_DTYPE}
_X, _WEIGHTS, _BIAS = t(24, 64), t(3, 64, 32), index(3, 32, low=-5000, below=5000, dtype="int32")
_GROUPED = [
    _experts(_X, _WEIGHTS, group_list_type=0),
    _experts(_X, transposed(_WEIGHTS), split_item=3, bias=None, **_COUNTS),
    _experts(_X, _WEIGHTS, group_list=literal(7, 7, 20)),
    _experts(transposed(t(64, 24)), t(24, 32), split_item=3, group_type=2, **_COUNTS),
    only(_experts(_X, _WEIGHTS, bias=t(3, 32)), ("float32", "float16")),
    only(_experts(_X, _WEIGHTS, bias=t(3, 32, dtype="float32")), ("bfloat16",)),
    *(
        only(sample, (dtype,))
        # With a float16 result, the scale is a float32.
        for dtype, scale in (("float16", scales(3, 32)), ("bfloat16", scales(3, 32, dtype="")))
        for sample in (
            call([t(5, 64), t(9, 32)], [t(64, 32), t(32, 16)], bias=None, group_list=None, split_item=0, group_type=-1),
            call([_X], [t(64, 32)] * 3, group_list=literal(7, 8, 24), split_item=2, group_type=0),
            _experts(_X, replace(_WEIGHTS, npu_format=FRACTAL_NZ), **_COUNTS),
            _experts(int8(24, 64), int8(3, 64, 32), scale=scale, bias=_BIAS, **SAME_DTYPE),
            _experts(int8(24, 64), int8(3, 64, 32), scale=scale, per_token_scale=scales(24), **SAME_DTYPE),
            _experts(int8(24, 64), int8(3, 64, 32), scale=scale, tuning_config=[8], **SAME_DTYPE),
            _experts(
                int8(24, 64),
                int8(3, 64, 32, npu_format=FRACTAL_NZ),
                scale=scale,
                per_token_scale=scales(24),
                **_COUNTS,
                **SAME_DTYPE,
            ),
            _experts(
                _X, int8(3, 64, 32), antiquant_scale=scales(3, 32, dtype=""), antiquant_offset=t(3, 32), **SAME_DTYPE
            ),
            _experts(_X, int4(3, 64, 4), antiquant_scale=t(3, 2, 32), antiquant_offset=t(3, 2, 32), **SAME_DTYPE),
            *on_950(
                _experts(
                    float8(24, 128), float8(3, 128, 32), scale=scales(3, 32), per_token_scale=scales(24), **SAME_DTYPE
                ),
                _experts(
                    float8(24, 128),
                    float8(3, 128, 32),
                    scale=exponents(3, 2, 32),
                    per_token_scale=exponents(24, 2),
                    **_MX_DTYPES,
                ),
                _experts(
                    transposed(float8(32, 160)),
                    float8(160, 32),
                    scale=exponents(5, 32),
                    per_token_scale=transposed(exponents(32, 5), 0),
                    group_list=literal(70, 96, 160),
                    split_item=3,
                    group_type=2,
                    **_MX_DTYPES,
                ),
            ),
        )
    ),
    only(_experts(int8(24, 64), int8(3, 64, 32), output_dtype=Constant("int32"), split_item=3), ("int8",)),
]


OPERATORS = [
    fused(
        "npu_grouped_matmul",
        [replace(sample, dtypes=sample.dtypes or DTYPES) for sample in _GROUPED],
        _grouped_matmul,
        dtypes=(*DTYPES, "int8"),
        cube="matmul",
        any_layout=False,
    ),
]
