"""torch_npu's operators that route tokens to a mixture of experts, and back."""

import math
from typing import Any

from msgspec.structs import replace

from npucompat.suite.declare import BACKWARD, DISTINCT, EXACT, POSITIVE, PROBABILITY, call, index, literal, only, t
from npucompat.suite.operators.fused_quantisation import per_row
from npucompat.suite.operators.fused_shared import DTYPES, HALVES, counting, fused, single, slots, unused
from npucompat.suite.outputs import Output


def _by_expert(experts: Any) -> Any:
    """Returns each routed row's index among the tokens' choices."""
    return experts.flatten().argsort(stable=True)


def _gating(
    x: Any,
    k: int,
    bias: Any = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    norm_type: int = 0,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
    **rest: Any,
) -> Any:
    unused(**rest | {"out_flag": None})
    shares = x.double().sigmoid() if norm_type else x.double().softmax(-1)
    groups = (shares if bias is None else shares + bias).unflatten(1, (group_count, -1))
    merits = groups.topk(2 if group_select_mode else 1).values.sum(-1)
    beaten = merits < merits.topk(k_group).values[:, -1:]
    chosen = (
        groups.masked_fill(beaten[..., None], -math.inf).flatten(1).argsort(dim=1, descending=True, stable=True)[:, :k]
    )
    weights = shares.gather(1, chosen)
    weights = weights / (weights.sum(1, keepdim=True) + eps) if norm_type else weights
    all_shares = Output(single(shares, x), specified=(shares >= 0) & bool(rest.get("out_flag")))
    return (weights * routed_scaling_factor).type_as(x), chosen.int(), all_shares


def _permute(tokens: Any, indices: Any, num_out_tokens: int | None = None, padded_mode: bool = False) -> Any:
    unused(padded_mode=padded_mode)
    order = _by_expert(indices)
    return tokens[order[: num_out_tokens or None] // (indices.numel() // len(indices))], order.argsort().int()


def _unpermute(
    permuted_tokens: Any, sorted_indices: Any, probs: Any = None, padded_mode: bool = False, restore_shape: Any = None
) -> Any:
    unused(padded_mode=padded_mode)
    rows = permuted_tokens[sorted_indices.long()]
    return rows if probs is None else (rows.unflatten(0, probs.shape) * probs[..., None]).sum(1).type_as(rows)


def _routing(x: Any, row_idx: Any, expert_idx: Any, active_num: int) -> Any:
    order = _by_expert(expert_idx)
    sources = row_idx.flatten()[order].long()
    return x[sources[: active_num * row_idx.shape[1]] % len(x)], sources.argsort().int(), expert_idx.flatten()[order]


def _routing_v2(
    x: Any,
    expert_idx: Any,
    scale: Any = None,
    active_num: int = -1,
    expert_num: int = -1,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Any = (),
    row_idx_type: int = 0,
    **rest: Any,
) -> Any:
    unused(
        **rest | {"expert_capacity": None},
        quant_mode=quant_mode not in (-1, 1),
        active_num=0 < active_num < expert_idx.numel(),
    )
    unused(expert_tokens_num_type=expert_tokens_num_type == 2)
    first, end = active_expert_range or (0, expert_num)
    experts = expert_idx.flatten().long() - first
    active = (experts >= 0) & (experts < end - first)
    order = _by_expert(experts.masked_fill(~active, end))
    # The rows of other devices' experts come last, and are not written.
    written, tokens = active[order], order // expert_idx.shape[1]
    indices = Output(order.int(), specified=written) if row_idx_type else order.argsort().masked_fill(~active, -1).int()
    counts = experts[active].bincount(minlength=end - first)
    counts = Output(
        counts if expert_tokens_num_type else counts.cumsum(0), specified=(counts >= 0) & expert_tokens_num_flag
    )
    if quant_mode == -1:
        moved = None if scale is None else Output(scale[tokens], specified=written)
        return Output(x[tokens], specified=written[:, None]), indices, counts, moved
    smooth = 1 if scale is None else scale[experts[order] % len(scale)]
    rows, steps = per_row(x[tokens].double() * smooth, x)
    return replace(rows, specified=written[:, None]), indices, counts, Output(steps, specified=written)


def _finalize(
    expanded_permuted_rows: Any,
    skip1: Any,
    skip2: Any,
    bias: Any,
    scales: Any,
    expanded_src_to_dst_row: Any,
    export_for_source_row: Any,
    drop_pad_mode: int = 0,
) -> Any:
    unused(drop_pad_mode=drop_pad_mode % 2)
    indices, choices = expanded_src_to_dst_row.long(), 1 if scales is None else scales.shape[1]
    rows = expanded_permuted_rows[indices.reshape(-1, choices) if drop_pad_mode else indices.reshape(choices, -1).t()]
    weighted = rows if bias is None else rows + bias[export_for_source_row.long()]
    weighted = weighted if scales is None else weighted * scales[..., None]
    return (weighted.sum(1) + sum(skip for skip in (skip1, skip2) if skip is not None)).type_as(rows)


def _gating_softmax(x: Any, finished: Any = None, k: int = 1) -> Any:
    """Experts whose shares are equal after rounding may come in any order, and a finished row has none."""
    shares = x.double().softmax(-1)
    top, experts = shares.topk(k)
    is_clear = ((shares[..., None, :] - top[..., None]).abs() <= top[..., None] / 64 + 1e-7).sum(-1) == 1
    is_clear = is_clear if finished is None else is_clear & ~finished[..., None]
    rows = counting(x, experts.numel()).reshape(k, -1).t().reshape(experts.shape)
    return top.type_as(x), Output(experts.int(), specified=is_clear), rows.int()


_TOKENS, _CHOICES, _ROUTED = t(6, 64), slots(6, 2, below=8), t(12, 64)
_INDICES, _WEIGHTS = slots(12, below=12), t(6, 2, of=PROBABILITY)
# The default quant_mode has changed between releases.
_EXPERTS: dict[str, Any] = {"active_num": 12, "quant_mode": -1, "expert_num": 8, "expert_tokens_num_flag": True}
_ALL: dict[str, Any] = {**_EXPERTS, "active_expert_range": [0, 8], "expert_tokens_num_type": 1}
_LOCAL: dict[str, Any] = _ALL | {"active_expert_range": [2, 6]}
_QUANTISED = {"quant_mode": 1}
_GROUPS: dict[str, Any] = {"k_group": 4, "group_count": 8, "group_select_mode": 1, "renorm": 0, "norm_type": 1}

OPERATORS = [
    fused(
        "npu_moe_gating_top_k_softmax",
        [call(t("N", 16), None, 2), call(t(3, 16), literal(0, 1, 0, dtype="bool"), 2)],
        _gating_softmax,
        dtypes=DTYPES,
    ),
    fused(
        "npu_moe_gating_top_k",
        [
            call(t(5, 256, of=DISTINCT), k=8, bias=t(256), **_GROUPS, routed_scaling_factor=2.5, eps=1e-20),
            call(t(5, 64, of=DISTINCT), 4, norm_type=0),
            call(t(5, 64, of=DISTINCT), 4, norm_type=1, out_flag=True, eps=0.25),
        ],
        _gating,
        dtypes=DTYPES,
        edges=(),
    ),
    fused(
        "npu_moe_token_permute",
        [
            call(t("N", 64), slots("N", 2, below=8)),
            call(t(12, 64), index(12, below=4)),
            call(tokens=_TOKENS, indices=replace(_CHOICES, dtype="int64"), num_out_tokens=12),
        ],
        _permute,
        variants=BACKWARD,
        accuracy=EXACT,
        edges=("special",),
    ),
    fused(
        "npu_moe_token_unpermute",
        [
            call(_ROUTED, _INDICES, probs=_WEIGHTS),
            call(_ROUTED, _INDICES),
            call(permuted_tokens=_ROUTED, sorted_indices=_INDICES, probs=replace(_WEIGHTS, dtype="float32")),
        ],
        _unpermute,
        variants=BACKWARD,
    ),
    fused(
        "npu_moe_init_routing",
        [
            call(
                _TOKENS,
                row_idx=literal(
                    *(row + 6 * choice for row in range(6) for choice in (0, 1)), dtype="int32", shape=(6, 2)
                ),
                expert_idx=_CHOICES,
                active_num=6,
            )
        ],
        _routing,
        accuracy=EXACT,
        edges=(),
    ),
    fused(
        "npu_moe_init_routing_v2",
        [
            call(_TOKENS, _CHOICES, **_ALL),
            call(_TOKENS, _CHOICES, **(_ALL | {"expert_tokens_num_type": 0}), row_idx_type=1),
            call(_TOKENS, _CHOICES, **_EXPERTS, expert_tokens_num_type=1),
            call(_TOKENS, _CHOICES, **_LOCAL, scale=t(6, of=POSITIVE, dtype="float32")),
            call(_TOKENS, _CHOICES, **(_ALL | _QUANTISED)),
            call(_TOKENS, _CHOICES, **(_LOCAL | _QUANTISED), scale=t(4, 64, of=POSITIVE, dtype="float32")),
        ],
        _routing_v2,
        outputs=(0, 1, 2, 3),
        any_layout=False,
    ),
    fused(
        "npu_moe_compute_expert_tokens",
        [call(literal(0, 0, 1, 3, 3, 3, 4, 6, dtype="int32"), 8)],
        lambda sorted_expert_for_source_row, num_expert: (
            (sorted_expert_for_source_row <= counting(sorted_expert_for_source_row, num_expert)[:, None]).sum(1).int()
        ),
        dtypes=("int32",),
    ),
    fused(
        "npu_moe_finalize_routing",
        [
            call(_ROUTED, _TOKENS, _TOKENS, t(8, 64), _WEIGHTS, _INDICES, _CHOICES),
            only(call(_ROUTED, None, None, None, _WEIGHTS, _INDICES, _CHOICES), HALVES),
            only(call(_ROUTED, None, None, None, _WEIGHTS, _INDICES, _CHOICES, drop_pad_mode=2), HALVES),
            only(call(_TOKENS, None, None, None, None, slots(6, below=6), None, drop_pad_mode=2), HALVES),
        ],
        _finalize,
        dtypes=DTYPES,
    ),
]
