"""The attention kernels for inference.

FusedInferAttentionScore chooses among several tilings. What stands here is refused by each that a call could get.
"""

import itertools
from typing import Any

from npucompat.emulator.constraints.written.declare import (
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

_FUSED, _PROMPT, _INCREMENTAL = (
    rf"{name}(V\d)?" for name in ("FusedInferAttentionScore", "PromptFlashAttention", "IncreFlashAttention")
)
_TILINGS = (
    "ops-transformer: fused_infer_attention_score_tiling.cpp, fused_infer_attention_score_tiling_check_feature.cpp"
)


def _axes(call: Call) -> dict[str, int]:
    """Returns the size of each axis of the query, by its letter in the layout. An unknown layout has none."""
    layout = (call.inputLayout or "").partition("_")[0]
    if layout not in ("BSH", "BSND", "BNSD", "TND", "NTD", "NSD"):
        return {}
    call.needs_rank("query", len(layout))
    return dict(zip(layout, call.shape("query"), strict=True))


@constraint(_FUSED, _TILINGS)
@constraint(_PROMPT, "ops-transformer: prompt_flash_attention_tiling.cpp")
@constraint(_INCREMENTAL, "ops-transformer: incre_flash_attention_tiling.cpp")
def _heads(call: Call) -> None:
    at_least("numHeads", call.numHeads, 1)
    query = _axes(call)
    if call.numKeyValueHeads > 0:
        multiple_of("numHeads", call.numHeads, call.numKeyValueHeads)
    # A query of int4 values comes packed.
    if query and call.query.dtype in ("float16", "bfloat16"):
        at_most("the head size", query["D"] if "D" in query else query["H"] // call.numHeads, 512)


@constraint(_PROMPT, "ops-transformer: prompt_flash_attention_tiling.cpp")
def _prompt_heads(call: Call) -> None:
    query = _axes(call)
    if "N" in query and "T" not in query:
        equal("numHeads", call.numHeads, "the query's number of heads", query["N"])


@constraint(_FUSED, _TILINGS)
def _rope_and_lengths(call: Call) -> None:
    if bool(call.queryRope) != bool(call.keyRope):
        raise Refused("only one of queryRope and keyRope is given; it takes both or neither")
    if call.inputLayout == "TND" and call.actualSeqLengths:
        at_most("the last of actualSeqLengths", call.actualSeqLengths[-1], _axes(call)["T"])


@constraint(_FUSED, _TILINGS, until=(9, 1))
def _every_token_has_a_sequence(call: Call) -> None:
    if call.inputLayout != "TND" or not (call.actualSeqLengths and call.actualSeqLengthsKv):
        return
    equal("the last of actualSeqLengths", call.actualSeqLengths[-1], "the query's number of tokens", _axes(call)["T"])
    if not call.blockTable and len(call.key) == 1 and len(key := call.shape("key")) == 3:
        equal("the last of actualSeqLengthsKv", call.actualSeqLengthsKv[-1], "the key's number of tokens", key[0])


@constraint(_FUSED, f"{_TILINGS}, prompt_flash_attention_tiling.cpp")
@constraint(_PROMPT, "ops-transformer: prompt_flash_attention_tiling.cpp")
def _compressed_mask(call: Call) -> None:
    """A query of a few tokens may get the tiling for decoding, which reads masks in other ways."""
    if call.sparseMode not in (2, 3, 4) or not (call.attenMask and call.attenMask.shape and call.first("key")):
        return
    query = _axes(call)
    is_prompt = query.get("S", 0) > 32 or (call.inputLayout == "TND" and query["D"] != 512)
    is_plain = not call.queryRope and call.query.dtype == call.first("key").dtype
    if is_prompt and is_plain and call.attenMask.shape[-2:] != (2048, 2048):
        given = list(call.attenMask.shape)
        raise Refused(f"attenMask is {given}; with sparseMode {call.sparseMode} it takes [2048, 2048]")


@constraint(_FUSED, f"{_TILINGS}, incre_flash_attention_tiling.cpp")
@constraint(_INCREMENTAL, "ops-transformer: incre_flash_attention_tiling.cpp")
def _pages(call: Call) -> None:
    if call.blockTable:
        multiple_of("blockSize", call.blockSize, 16)


def _is_contiguous(tensor: Any) -> bool:
    dense = itertools.accumulate(reversed(tensor.shape[1:]), lambda stride, size: stride * size, initial=1)
    rows = zip(reversed(tensor.shape), reversed(tensor.strides), dense, strict=False)
    return all(size == 1 or stride == wanted for size, stride, wanted in rows)


@constraint(_FUSED, "ops-transformer: paged_attention_checker.cpp", chips=("950",), since=(9, 1))
def _contiguous_keys(call: Call) -> None:
    """On the other chips, the declaration has CANN make a contiguous copy."""
    for name in ("key", "value", "keyRope"):
        if not call.blockTable and (tensor := call.first(name)) and not _is_contiguous(tensor):
            raise Refused(f"{name} is not contiguous; without a blockTable it takes only a contiguous one")


@constraint("AttentionUpdate", "ops-transformer: attention_update_tiling.cpp", chips=("950",))
def _merging(call: Call) -> None:
    among("updateType", call.updateType, (0, 1))
    between("the number of parts", len(call.lse), 1, 16)
    call.needs_rank("localOut", 2)
    between("the head size", call.shape("localOut")[1], 8, 512)
    multiple_of("the head size", call.shape("localOut")[1], 8)
