"""The kernels that route tokens to a mixture of experts, and the grouped matrix product."""

from npucompat.emulator.constraints.written.declare import (
    FRACTAL_NZ,
    Call,
    among,
    at_least,
    at_most,
    between,
    constraint,
    equal,
    multiple_of,
)


@constraint("MoeGatingTopK", "ops-transformer: moe_gating_top_k_tiling.cpp")
def _gating(call: Call) -> None:
    call.needs_rank("x", 2)
    experts = call.x.shape[1]
    at_most("the number of experts", experts, 2048)
    call.needs_shape("bias", (experts,))
    call.needs_dtype("bias", call.x.dtype)
    at_least("groupCount", call.groupCount, 1)
    between("kGroup", call.kGroup, 1, call.groupCount)
    multiple_of("the number of experts", experts, call.groupCount)
    between("k", call.k, 1, call.kGroup * experts // call.groupCount)
    among("groupSelectMode", call.groupSelectMode, (0, 1))
    if call.groupSelectMode:
        at_least("the number of experts in a group", experts // call.groupCount, 2)


@constraint("MoeGatingTopKSoftmax", "ops-transformer: moe_gating_top_k_softmax_tiling_base.cpp")
def _gating_softmax(call: Call) -> None:
    call.needs_rank("x", 2, 3)
    between("k", call.k, 1, min(call.x.shape[-1], 1024))
    call.needs_shape("finished", call.x.shape[:-1])


@constraint("MoeInitRouting", "ops-transformer: moe_init_routing_tiling.cpp")
def _routing(call: Call) -> None:
    call.needs_rank("x", 2)
    call.needs_rank("rowIdx", 2)
    call.needs_shape("expertIdx", call.rowIdx.shape)
    equal("the number of rows of expertIdx", call.expertIdx.shape[0], "that of x", call.x.shape[0])
    at_least("activeNum", call.activeNum, 0)


@constraint("MoeInitRoutingV3", "ops-transformer: moe_init_routing_v3_tiling.cpp")
def _routing_v3(call: Call) -> None:
    call.needs_rank("x", 2)
    call.needs_rank("expertIdx", 2)
    equal("the number of rows of expertIdx", call.expertIdx.shape[0], "that of x", call.x.shape[0])
    among("rowIdxType", call.rowIdxType, (0, 1))


@constraint("MoeComputeExpertTokens", "ops-transformer: moe_compute_expert_tokens_tiling.cpp")
def _expert_tokens(call: Call) -> None:
    call.needs_rank("sortedExperts", 1)
    at_most("numExperts", call.numExperts, 2048)


@constraint("MoeTokenPermute", "ops-transformer: moe_token_permute_tiling.cpp")
def _permute(call: Call) -> None:
    among("paddedMode", call.paddedMode, (False,))
    call.needs_rank("tokens", *range(2, 9))
    call.needs_rank("indices", 1, 2)
    equal("the number of rows of indices", call.indices.shape[0], "that of tokens", call.tokens.shape[0])
    if len(call.indices.shape) == 2:
        at_most("the number of experts for a token", call.indices.shape[1], 512)


@constraint("MoeTokenUnpermute", "ops-transformer: moe_token_unpermute_tiling.cpp")
def _unpermute(call: Call) -> None:
    call.needs_rank("permutedTokens", 2)
    call.needs_rank("probs", 2)
    if call.probs and call.sortedIndices.shape:
        tokens, choices = call.probs.shape
        equal("the length of sortedIndices", call.sortedIndices.shape[0], "the size of probs", tokens * choices)
        at_most("the number of experts for a token", choices, 512)


@constraint("MoeTokenPermuteGrad", "ops-transformer: moe_token_permute_grad_def.cpp")
def _permute_gradient(call: Call) -> None:
    call.needs_dtype("permutedOutputGrad", "float32", "float16", "bfloat16")
    call.needs_dtype("sortedIndices", "int32")


@constraint("MoeTokenUnpermuteGrad", "ops-transformer: moe_token_unpermute_grad_tiling.cpp")
def _unpermute_gradient(call: Call) -> None:
    if call.probs and len(call.probs.shape) == 2:
        at_most("the number of experts for a token", call.probs.shape[1], 512)


@constraint("MoeFinalizeRoutingV2", "ops-transformer: moe_finalize_routing_v2_tiling_membase.cpp")
def _finalize(call: Call) -> None:
    between("dropPadMode", call.dropPadMode, 0, 3)
    call.needs_rank("expandedRowIdx", 1)
    call.needs_rank("scales", 2)
    call.needs_rank("expandedX", 3 if call.dropPadMode % 2 else 2)
    choices, width = call.scales.shape[1] if call.scales else 1, call.expandedX.shape[-1]
    tokens = call.expandedRowIdx.shape[0] // choices
    call.needs_shape("x1", (tokens, width))
    call.needs_shape("x2", (tokens, width))
    call.needs_rank("bias", 2)
    if call.bias:
        equal("the width of bias", call.bias.shape[1], "that of expandedX", width)


@constraint(r"GroupedMatmul(V[345]|WeightNz)", "ops-transformer: aclnn_grouped_matmul.cpp")
def _grouped_matmul(call: Call) -> None:
    """groupType 0 splits the rows of x, and 2 splits the dimension that is summed over."""
    if call.groupList and call.groupList.shape and call.groupType in (0, 2) and len(call.x) == 1:
        call.needs_dtype("groupList", "int64")
    if call.groupType != 0 or len(call.x) != 1 or len(call.weight) != 1 or len(call.out or call.y) != 1:
        return
    call.needs_rank("x", 2)
    # A weight in FRACTAL_NZ may be described by its stored shape, and one of int4 values comes packed.
    if call.first("weight").format == FRACTAL_NZ or call.first("weight").dtype != call.first("x").dtype:
        return
    call.needs_rank("weight", 3)
    groups, depth, _ = call.shape("weight")
    if call.first("x").dtype in ("float32", "float16", "bfloat16"):
        equal("the number of rows of a weight", depth, "the width of x", call.shape("x")[1])
    if call.groupList and call.groupList.shape and groups > 1 and call.groupListType != 2:
        equal("the length of groupList", call.groupList.shape[0], "the number of weights", groups)
