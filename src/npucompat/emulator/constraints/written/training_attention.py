"""FlashAttentionScore and its gradient, which serve npu_fusion_attention and scaled_dot_product_attention."""

from npucompat.emulator.constraints.written.declare import (
    EVERY_CHIP,
    Call,
    Refused,
    among,
    at_least,
    at_most,
    constraint,
    equal,
    multiple_of,
)

_FORWARD, _BACKWARD = r"FlashAttention(VarLen)?Score(V\d)?", r"FlashAttention(Unpadding)?ScoreGrad(V\d)?"
_LAYOUTS = ("BSH", "SBH", "BSND", "BNSD", "TND")
# These sparse modes take one mask, whatever the lengths.
_COMPRESSED = {**dict.fromkeys((2, 3, 4, 7, 8), (2048, 2048)), 6: (3072, 2048)}


def _axes(call: Call, name: str) -> dict[str, int]:
    """Returns the size of each axis, by its letter in the layout."""
    # CANN 9.1 takes a layout in small letters too.
    layout = (call.inputLayout or "").upper()
    among("inputLayout", layout, _LAYOUTS)
    call.needs_rank(name, len(layout))
    return dict(zip(layout, call.shape(name), strict=True))


def _head_size(call: Call) -> int:
    at_least("the number of heads", call.numHeads, 1)
    query = _axes(call, "query")
    return query["D"] if "D" in query else query["H"] // call.numHeads


@constraint(_FORWARD, "ops-transformer: aclnn_flash_attention_score.cpp", EVERY_CHIP)
def _head_sizes(call: Call) -> None:
    at_most("the head size", _head_size(call), 768)
    query, key, value = (_axes(call, name) for name in ("query", "key", "value"))
    if "D" in query:
        equal("the key's head size", key["D"], "the query's", query["D"])
        at_most("the value's head size", value["D"], query["D"])


@constraint(_FORWARD, "ops-transformer: flash_attention_score_tiling_general.cpp")
@constraint(_BACKWARD, "ops-transformer: flash_attention_score_grad_tiling.cpp")
def _batch_and_heads(call: Call) -> None:
    at_least("the head size", _head_size(call), 1)
    query, key = _axes(call, "query"), _axes(call, "key")
    if "B" in query:
        equal("the key's batch size", key["B"], "the query's", query["B"])
    if "N" in query:
        equal("the number of heads", call.numHeads, "that of the query", query["N"])


@constraint(_FORWARD, "ops-transformer: flash_attention_score_tiling_general.cpp")
def _options(call: Call) -> None:
    query, key = _axes(call, "query"), _axes(call, "key")
    if "N" in query:
        multiple_of("the query's number of heads", query["N"], key["N"])
    if not 0 < call.keepProb <= 1:
        raise Refused(f"keepProb is {call.keepProb}; it takes more than 0, and at most 1")
    if "T" in query and call.actualSeqQLen and call.actualSeqKvLen:
        at_most("the last end in actualSeqQLen", call.actualSeqQLen[-1], query["T"])


@constraint(_FORWARD, "ops-transformer: flash_attention_score_tiling_general.cpp")
def _shift(call: Call) -> None:
    """With a pseType above 1, the tensor has slopes."""
    query, key = _axes(call, "query"), _axes(call, "key")
    if call.pseShift and call.pseShift.shape and (call.pseType or 0) < 2 and "S" in query:
        heights = (query["S"], 1, 1024)
        call.needs_shape("pseShift", *((b, call.numHeads, rows, key["S"]) for b in (query["B"], 1) for rows in heights))


@constraint(_FORWARD, "ops-transformer: flash_attention_score_tiling_general.cpp")
def _mask(call: Call) -> None:
    """The kernel broadcasts a mask over neither queries nor keys."""
    if not call.attenMask or not call.attenMask.shape:
        return
    query, key = _axes(call, "query"), _axes(call, "key")
    call.needs_dtype("attenMask", "bool", "uint8")
    call.needs_rank("attenMask", 2, 4)
    if call.sparseMode in _COMPRESSED:
        if call.attenMask.shape[-2:] != (wanted := _COMPRESSED[call.sparseMode]):
            given = list(call.attenMask.shape)
            raise Refused(f"attenMask is {given}; with sparseMode {call.sparseMode} it takes {list(wanted)}")
    elif "S" in query:
        at_most("sparseMode", call.sparseMode, 6)
        batch, scores = query["B"], (query["S"], key["S"])
        call.needs_shape("attenMask", (batch, call.numHeads, *scores), (batch, 1, *scores), (1, 1, *scores), scores)
