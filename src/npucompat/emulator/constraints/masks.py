"""Checks a mask's shape as the tiling of FlashAttentionScore does. That broadcasts neither queries nor keys."""

from collections.abc import Sequence
from typing import Any

from npucompat.emulator.library.interface import kernel_signatures

# This source has no branch for each release. torch_npu for CANN 9.1.0 still expands masks to get past it.
SOURCE = "CANN ops-transformer of November 2025"
_KERNELS = ("aclnnFlashAttentionScore", "aclnnFlashAttentionScoreV2")
# The other sparse modes take a compressed mask.
_WHOLE_MASKS = (0, 1)


def mask_refusal(kernel: str, arguments: Sequence[Any]) -> str:
    if kernel not in _KERNELS:
        return ""
    given = dict(zip((one.name for one in kernel_signatures()[kernel]), arguments, strict=True))
    mask, layout = given["attenMaskOptional"], given["inputLayout"]
    if mask is None or not mask.shape or given["sparseMode"] not in _WHOLE_MASKS or "S" not in layout:
        return ""
    query, key = (dict(zip(layout, given[name].shape, strict=False)) for name in ("query", "key"))
    batch, heads, scores = query.get("B"), given["headNum"], (query.get("S"), key.get("S"))
    taken = [(batch, heads, *scores), (batch, 1, *scores), (1, 1, *scores), scores]
    if tuple(mask.shape) in taken or 0 in (*query.values(), *key.values()):
        return ""
    return f"the mask is {list(mask.shape)}; it takes {', '.join(str(list(one)) for one in dict.fromkeys(taken))}"
