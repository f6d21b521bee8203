"""Attention."""

from typing import Any

import numpy as np

from npucompat.suite.declare import BACKWARD, Array, Operator, between, call, literal, t
from npucompat.suite.operators.formulas import softmax

_QUERY, _KEY = t(2, 2, 5, 16), t(2, 2, 7, 16)
# Every query keeps at least one key, since a fully masked row has no defined result.
_KEPT = literal(1, 0, 1, dtype="bool", shape=(5, 7))


def _attention(q: Array, k: Array, v: Array, attn_mask: Any = None, is_causal: bool = False, scale: Any = None) -> Any:
    scores = q @ np.swapaxes(k, -1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    return softmax(scores, -1) @ v


OPERATORS = [
    Operator(
        "scaled_dot_product_attention",
        [
            call(t("B", 2, "M", 16), t("B", 2, "J", 16), t("B", 2, "J", 16)),
            call(_KEY, _KEY, _KEY, is_causal=True),
            call(_QUERY, _KEY, _KEY, attn_mask=_KEPT),
            call(_QUERY, _KEY, _KEY, attn_mask=t(2, 1, 5, 7, grad=False), scale=0.5),
            call(t(2, 5, 16), t(2, 7, 16), t(2, 7, 8)),
        ],
        _attention,
        variants=BACKWARD,
        edges=("tiny", "large", "zeros"),
        cube="matmul",
    ),
    Operator(
        "multi_head_attention_forward",
        [
            call(
                t(5, "B", 8),
                t(7, "B", 8),
                t(7, "B", 8),
                8,
                2,
                t(24, 8, of=between(-0.5, 0.5)),
                t(24),
                None,
                None,
                False,
                0.0,
                t(8, 8),
                t(8),
            )
        ],
        variants=BACKWARD,
        edges=(),
        # The gradient of the keys' bias is exactly 0, as a sum of terms of this size, whatever the inputs.
        slack=8.0,
        cube="matmul",
        needs_elements=True,
    ),
]
