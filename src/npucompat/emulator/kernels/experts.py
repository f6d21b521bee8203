"""The kernels that route tokens to a mixture of experts, and back."""

import math
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel
from npucompat.emulator.kernels.gradients import gradient
from npucompat.emulator.kernels.quantisation import by_peak, cast, only_without
from npucompat.emulator.kernels.validation import in_range
from npucompat.emulator.launches import KernelLaunch


def _inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).index_put_((order,), torch.arange(len(order), dtype=order.dtype))


def _ranked(x: Tensor, count: int) -> Tensor:
    return (-x).sort(dim=-1, stable=True).indices[..., :count]


def _gating(
    x: Tensor, bias: Any, k: int, kept: int, groups: int, by_two: int, renorm: int, sigmoid: int, *rest: Any
) -> Any:
    with_shares, factor, eps = rest
    only_without(renorm=renorm, normType=sigmoid > 1)
    shares = x.sigmoid() if sigmoid else x.softmax(1)
    scores = shares + (0 if bias is None else bias)
    merits = scores.reshape(len(x), groups, -1).sort(descending=True).values[..., : 1 + by_two].sum(-1)
    allowed = torch.full_like(merits, -math.inf).scatter(1, _ranked(merits, kept), 0)
    experts = _ranked(scores + allowed.repeat_interleave(x.shape[1] // groups, 1), k)
    y = shares.take_along_dim(experts, 1)
    return y / (y.sum(1, keepdim=True) + eps if sigmoid else 1) * factor, experts, shares if with_shares else None


def _permute(tokens: Tensor, experts: Tensor, count: int, padded: bool) -> Any:
    only_without(paddedMode=padded)
    order = experts.flatten().sort(stable=True).indices
    copies = tokens.repeat_interleave(experts.shape[1] if experts.dim() > 1 else 1, 0)
    return copies[order][: count or None], _inverse(order)


def _unpermute(rows: Tensor, indices: Tensor, shares: Any, padded: bool = False, *_: Any) -> Tensor:
    only_without(paddedMode=padded)
    # A row that was dropped counts as zeros.
    padded_rows = torch.nn.functional.pad(rows, (0, 0, 0, max(len(indices) - len(rows), 0)))
    chosen = padded_rows[in_range(indices, len(padded_rows), "row")]
    return chosen if shares is None else torch.einsum("tk,tkh->th", shares, chosen.reshape(*shares.shape, -1))


def _permute_backward(grad_output: Tensor, indices: Tensor, choices: int, padded: bool) -> Tensor:
    return _unpermute(grad_output, indices, grad_output.new_ones(len(indices) // choices, choices), padded)


def _unpermute_backward(rows: Tensor, grad_output: Tensor, indices: Tensor, shares: Any, padded: bool, _: Any) -> Any:
    rows = grad_output.new_zeros(len(indices), grad_output.shape[1]) if rows is None else rows
    return gradient(lambda own, weights: _unpermute(own, indices, weights, padded), grad_output, rows, shares)


def _routing(x: Tensor, rows: Tensor, experts: Tensor, active: int) -> Any:
    ranked, order = experts.flatten().sort(stable=True)
    sources = in_range(rows.flatten(), rows.numel(), "row")[order]
    return x[sources % len(x)][: min(active, len(x)) * experts.shape[1]], _inverse(sources), ranked


def _into(out: Any, first: Tensor) -> Tensor:
    """The rest of the output keeps what it had."""
    whole: Tensor = out.read().to(first.dtype)
    whole[: len(first)] = first[: len(whole)]
    return whole


def _routing_v3(
    x: Tensor,
    experts: Tensor,
    scale: Any,
    offset: Any,
    _: int,
    capacity: int,
    count: int,
    *rest: Any,
    launch: KernelLaunch,
) -> Any:
    drops, tally, with_tally, quantises, active, scatters = rest
    only_without(dropPadMode=drops, quantMode=quantises > 1)
    first, end = active or (0, count)
    ranked, everyone = experts.flatten().masked_fill(experts.flatten() < first, 2**31 - 1).sort(stable=True)
    ranked, order = ranked[ranked < end].long() - first, everyone[ranked < end]
    rows, steps = (
        x[order // experts.shape[1]],
        None if scale is None or quantises >= 0 else scale[order // experts.shape[1]],
    )
    if quantises == 0:
        rows = cast(rows * scale + offset, launch.out)
    elif quantises == 1:
        smooth = 1 if scale is None else scale if len(scale) == 1 else scale[ranked]
        rows, steps = by_peak(rows * smooth, launch.out)
    indices = torch.full((experts.numel(),), -1, dtype=torch.int64)
    indices[order] = torch.arange(len(order), dtype=torch.int64)
    counts = torch.zeros(end - first, dtype=torch.int64).index_add(0, ranked, torch.ones_like(ranked))
    if tally == 2:
        # The output has pairs of an expert and its count, and then zeros.
        used = counts.nonzero()
        counts = torch.nn.functional.pad(torch.cat((used + first, counts[used]), 1), (0, 0, 0, count - len(used)))
    return (
        _into(launch.out, rows),
        everyone if scatters else indices,
        (counts if tally else counts.cumsum(0)) if with_tally else None,
        None if steps is None else _into(launch.outputs[3], steps.flatten()),
    )


def _finalize(
    rows: Tensor, indices: Tensor, skip1: Any, skip2: Any, bias: Any, shares: Any, experts: Any, mode: int = 0
) -> Tensor:
    shares = rows.new_ones(len(indices), 1) if shares is None else shares
    # Modes 0 and 1 list the indices choice by choice, and modes 2 and 3 token by token.
    indices = indices.reshape(shares.shape) if mode > 1 else indices.reshape(shares.T.shape).T
    rows = rows.flatten(0, -2)
    # In modes 1 and 3, the index -1 stands for a token that was dropped.
    indices = in_range(indices, len(rows), "row", low=-1 if mode in (1, 3) else 0)
    only_without(dropped=bool((indices < 0).any()))
    chosen = rows[indices] + (0 if bias is None else bias[in_range(experts, len(bias), "expert")])
    return torch.einsum("tk,tkh->th", shares, chosen) + sum(one for one in (skip1, skip2) if one is not None)


def _finalize_v4(
    rows: Tensor, indices: Tensor, skip1: Any, skip2: Any, bias: Any, shares: Any, experts: Any, *rest: Any
) -> Tensor:
    *special, mode, zero, copy, constant, k = rest
    only_without(experts=any(one is not None for one in (*special, zero, copy, constant)), k=k > 1 and shares is None)
    return _finalize(rows, indices, skip1, skip2, bias, shares, experts, mode)


KERNELS = [
    Kernel("MoeGatingTopK", _gating, outs=3),
    Kernel("MoeTokenPermute", _permute, outs=2, exact=True),
    Kernel("MoeTokenPermuteGrad", _permute_backward),
    Kernel("MoeTokenUnpermute", _unpermute),
    Kernel("MoeTokenUnpermuteGrad", _unpermute_backward, outs=2),
    Kernel("MoeInitRouting", _routing, outs=3, exact=True),
    Kernel("MoeInitRoutingV3", _routing_v3, outs=4),
    Kernel(
        "MoeComputeExpertTokens",
        lambda experts, count: torch.searchsorted(experts, torch.arange(count, dtype=experts.dtype), right=True),
    ),
    Kernel("MoeFinalizeRoutingV2", _finalize),
    Kernel("MoeFinalizeRoutingV4", _finalize_v4),
]
