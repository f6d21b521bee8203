"""The kernels that quantise."""

from npucompat.emulator.constraints.written.declare import (
    FRACTAL_NZ,
    Call,
    Refused,
    among,
    at_least,
    at_most,
    between,
    constraint,
    equal,
    multiple_of,
)

_OLD_CHIPS = ("310p", "910", "310b")


@constraint(r"DynamicQuant(V\d)?", "ops-nn: dynamic_quant_tiling.cpp")
def _dynamic_quant(call: Call) -> None:
    at_least("the number of dimensions of x", len(call.x.shape), 2)
    if call.smoothScales and call.groupIndex and call.groupIndex.shape:
        at_most("the number of groups", call.groupIndex.shape[-1], 1024)
        call.needs_shape("smoothScales", (call.groupIndex.shape[-1], call.x.shape[-1]))
    elif not call.groupIndex:
        call.needs_shape("smoothScales", call.x.shape[-1:])


@constraint("DynamicBlockQuant(V2)?", "ops-nn: dynamic_block_quant_i8_tiling.cpp")
def _block_quant(call: Call) -> None:
    call.needs_rank("x", 2, 3)
    at_least("minScale", call.minScale, 0)
    among("rowBlockSize", call.rowBlockSize, (1,))
    among("colBlockSize", call.colBlockSize, (128,))


@constraint(r"DynamicMxQuant(V\d)?", "ops-nn: dynamic_mx_quant_tiling_arch35.cpp", chips=("950",))
def _mx_quant(call: Call) -> None:
    call.needs_axis("axis", "x")
    between("blocksize", call.blocksize, 32, 1024)
    multiple_of("blocksize", call.blocksize, 32)


@constraint("GroupedDynamicMxQuant(V2)?", "ops-nn: grouped_dynamic_mx_quant_tiling_arch35.cpp", chips=("950",))
def _grouped_mx_quant(call: Call) -> None:
    call.needs_rank("x", 2)
    call.needs_rank("groupIndex", 1)


# The build generates these kernels in several versions, so the derived table lacks them.
@constraint(r"DynamicMxQuant(WithDualAxis)?(V\d)?", "ops-nn: dynamic_mx_quant_def.cpp", ("910b", "A3", *_OLD_CHIPS))
@constraint("DynamicBlockQuant(V2)?", "ops-nn: dynamic_block_quant_def.cpp", _OLD_CHIPS)
@constraint("KvRmsNormRopeCache(V2)?", "ops-transformer: kv_rms_norm_rope_cache_def.cpp", _OLD_CHIPS)
def _not_on_this_chip(call: Call) -> None:
    raise Refused("this chip does not have this kernel")


@constraint("WeightQuantBatchMatmulV[23]", "ops-nn: aclnn_weight_quant_batch_matmul_v2.cpp")
def _weight_quant_matmul(call: Call) -> None:
    at_least("antiquantGroupSize", call.antiquantGroupSize, 0)
    multiple_of("antiquantGroupSize", call.antiquantGroupSize, 32)
    # A weight of int4 values comes packed, and one in FRACTAL_NZ may be described by its stored shape.
    is_plain = call.weight.dtype == "int8" and call.weight.format != FRACTAL_NZ
    if is_plain and len(call.weight.shape) == len(call.x.shape) == 2:
        equal("the number of rows of weight", call.weight.shape[0], "the width of x", call.x.shape[1])
