"""The kernels that write and read the cache of keys and values."""

import math
from typing import Any

import torch
from torch import Tensor

from npucompat.emulator.declare import Kernel
from npucompat.emulator.kernels.fused import INTERLEAVE_HALF, rms_norm, rotary
from npucompat.emulator.kernels.quantisation import only_without
from npucompat.emulator.kernels.validation import check_length, in_range


def _stored(cache: Tensor, slots: Tensor, tokens: Tensor, page: int, column: int) -> Tensor:
    """Each page has `page` tokens, in columns of this width. The slot -1 stands for padding, and is skipped."""
    tokens = tokens.reshape(slots.numel(), -1)
    slots = in_range(slots.flatten(), cache.numel() // tokens.shape[1], "slot", low=-1)
    slots, tokens, width = slots[slots >= 0, None], tokens[slots >= 0], tokens.shape[1]
    across, column = torch.arange(width, dtype=torch.int64), column or width
    indices = slots // page * page * width + across // column * page * column + slots % page * column + across % column
    return cache.flatten().index_put((indices,), tokens)


def _scatter(key: Tensor, keys: Tensor, slots: Tensor, value: Tensor, values: Tensor, *rest: Any) -> Any:
    compressed, offsets, lengths, layout, mode, _, _ = rest
    only_without(
        compressLens=compressed, compressSeqOffset=offsets, seqLens=lengths, scatterMode=mode not in (None, "None")
    )
    return [
        _stored(cache, slots, tokens, *(cache.shape[2:] if layout == "PA_NZ" else (1, 0)))
        for cache, tokens in ((keys, key), (values, value))
    ]


def _gather(
    keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor, key: Tensor, value: Tensor, *rest: Any
) -> Any:
    offsets, layout, cumulative = rest
    only_without(cacheMode=layout != "Norm")
    lengths = lengths.diff() if cumulative else lengths
    size = keys.shape[1]
    firsts = [0] * len(lengths) if offsets is None else (offsets // size).tolist()
    start = 0
    for row, first, length in zip(table, firsts, lengths.tolist(), strict=True):
        check_length(first, len(row), "the first block")
        check_length(length, min((len(row) - first) * size, len(key) - start), "the sequence's length")
        blocks = in_range(row[first : first + math.ceil(length / size)], len(keys), "block id")
        for cache, target in ((keys, key), (values, value)):
            target[start : start + length] = cache[blocks].flatten(0, 1)[:length]
        start += length
    return key, value


def _norm_rope_cache(
    kv: Tensor, gamma: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, keys: Tensor, latents: Tensor, *rest: Any
) -> Any:
    key_scale, latent_scale, *others, eps, layout, with_outputs = rest
    only_without(offsets=any(one is not None for one in others), cacheMode="BLK" in layout)
    latent, key = kv[..., : len(gamma)], kv[..., len(gamma) :]
    key, latent = rotary(key, cos, sin, INTERLEAVE_HALF), rms_norm(latent, gamma, eps)[0]
    if layout == "Norm":
        slots = in_range(slots, keys.shape[2], "slot", low=-1)
        slots = torch.where(slots < 0, slots, slots + keys.shape[2] * torch.arange(len(kv), dtype=torch.int64)[:, None])
    results: list[Any] = [key, latent] if with_outputs and layout != "Norm" else [None, None]
    for cache, tokens, scale in ((keys, key, key_scale), (latents, latent, latent_scale)):
        if scale is not None:
            only_without(float8=cache.is_floating_point())
            tokens = (tokens * scale).round().clamp(-128, 127).to(torch.int8)
        pages = (cache.shape[1], 16 if scale is None else 32) if layout == "PA_NZ" else (1, 0)
        results.append(_stored(cache, slots, tokens, *pages))
    return results


KERNELS = [
    Kernel("ScatterPaKvCache", _scatter, outs=0, updates=(1, 4), exact=True),
    Kernel("GatherPaKvCache", _gather, outs=0, updates=(4, 5), exact=True),
    *(Kernel(f"KvRmsNormRopeCache{version}", _norm_rope_cache, outs=2, updates=(5, 6)) for version in ("", "V2")),
]
