"""Attention, and the modules that fuse it in eval()."""

from typing import Any

import numpy as np

from npucompat.suite import programs
from npucompat.suite.declare import BACKWARD, Array, Operator, Sample, Tensor, between, call, literal, t
from npucompat.suite.operators.formulas import attention_slack, erfc, softmax

_QUERY, _KEY = t(2, 2, 5, 16), t(2, 2, 7, 16)
# Four heads for the key's two, and one step of decoding with them.
_GROUPED, _NEXT = t(2, 4, 5, 16), t(2, 4, 1, 16)
# Batch, heads, queries and keys, of which each but the last may broadcast.
_MASK_SHAPES = ((5, 7), (1, 7), (2, 1, 1, 7), (1, 1, 1, 7), (1, 1, 5, 7), (2, 1, 5, 7), (1, 2, 5, 7), (2, 2, 1, 7))


def _kept(*shape: int) -> Tensor:
    """Describes a mask in which every query keeps some keys, since a fully masked row has no defined result."""
    return literal(1, 0, 1, dtype="bool", shape=shape)


def _hidden(*shape: int) -> Tensor:
    """Describes a module's mask, which is true for the keys that are hidden."""
    return literal(0, 1, 0, dtype="bool", shape=shape)


def _attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Any = None,
    is_causal: bool = False,
    scale: Any = None,
    dropout_p: float = 0,
    enable_gqa: bool = False,
) -> Any:
    if enable_gqa:
        k, v = (np.repeat(one, q.shape[-3] // one.shape[-3], -3) for one in (k, v))
    scores = q @ np.swapaxes(k, -1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    return softmax(scores, -1) @ v / (1 - dropout_p)


def _cancelling(query: Array, key: Array, value: Array, *_: Any, scale: Any = None, **__: Any) -> list[float]:
    return attention_slack(query, key, value, query.shape[-1] ** -0.5 if scale is None else scale, value.shape[-1])


def _self_attention(
    x: Array,
    weights: Any,
    attn_mask: Any = None,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
) -> Any:
    packed, packed_bias, projection, bias = weights
    q, k, v = (x @ packed.T + packed_bias).reshape(*x.shape[:2], 3, 2, x.shape[2] // 2).transpose(2, 0, 3, 1, 4)
    scores = q @ np.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5
    for hidden in (attn_mask, None if key_padding_mask is None else key_padding_mask[:, None, None]):
        scores = scores if hidden is None else np.where(hidden, -np.inf, scores)
    shares = softmax(scores, -1)
    result = np.swapaxes(shares @ v, 1, 2).reshape(x.shape) @ projection.T + bias
    return (result, shares.mean(1) if average_attn_weights else shares) if need_weights else result


def _encoder_layer(
    x: Array, weights: Any, mask: Any = None, padding: Any = None, activation: str = "relu", norm_first: bool = False
) -> Any:
    up, up_bias, down, down_bias = weights[4:8]

    def attend(x: Array) -> Any:
        return _self_attention(x, weights[:4], mask, padding, need_weights=False)

    def feed_forward(x: Array) -> Any:
        wide = x @ up.T + up_bias
        return (np.maximum(wide, 0) if activation == "relu" else wide * erfc(-wide / 2**0.5) / 2) @ down.T + down_bias

    def norm(x: Array, gain: Array, bias: Array) -> Any:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias

    for block, affine in ((attend, weights[8:10]), (feed_forward, weights[10:])):
        x = x + block(norm(x, *affine)) if norm_first else norm(x + block(x), *affine)
    return x


def _weights(*shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(t(*shape, of=between(-0.3, 0.3), fixed=True) for shape in shapes)


def _module(name: str, program: Any, samples: list[Sample], formula: Any) -> Operator:
    # Each of several steps rounds terms of size 1.
    return Operator(name, samples, formula, program=program, edges=("zeros", "nan"), slack=1.0, cube="matmul")


_TOKENS = t(2, 5, 16)
_OF_ATTENTION = _weights((48, 16), (48,), (16, 16), (16,))
_OF_LAYER = _OF_ATTENTION + _weights((32, 16), (32,), (16, 32), (16,)) + (t(16, fixed=True),) * 4
_PADDING = literal(0, 0, 0, 0, 0, 0, 0, 0, 1, 1, dtype="bool", shape=(2, 5))

OPERATORS = [
    Operator(
        "scaled_dot_product_attention",
        [
            call(t("B", 2, "M", 16), t("B", 2, "J", 16), t("B", 2, "J", 16)),
            call(_KEY, _KEY, _KEY, is_causal=True),
            call(_QUERY, _KEY, _KEY, is_causal=True),
            *(call(_QUERY, _KEY, _KEY, attn_mask=_kept(*shape)) for shape in _MASK_SHAPES),
            call(_QUERY, _KEY, _KEY, attn_mask=t(2, 1, 5, 7, grad=False), scale=0.5),
            call(_QUERY, _KEY, _KEY, attn_mask=t(2, 1, 1, 7, grad=False)),
            # Just enough for torch_npu to make a mask, and too little for anything to be dropped.
            call(_QUERY, _KEY, _KEY, dropout_p=2e-9),
            call(t(2, 5, 16), t(2, 7, 16), t(2, 7, 8)),
            *(
                call(query, key, key, **masking, enable_gqa=True)
                for query, key, masking in (
                    (_GROUPED, _KEY, {}),
                    (_GROUPED, t(2, 1, 7, 16), {}),
                    (t(2, 4, 7, 16), _KEY, {"is_causal": True}),
                    (_GROUPED, _KEY, {"attn_mask": _kept(2, 1, 5, 7)}),
                    (_GROUPED, _KEY, {"attn_mask": t(2, 1, 1, 7, grad=False)}),
                    (_NEXT, _KEY, {}),
                    (_NEXT, _KEY, {"attn_mask": _kept(2, 1, 1, 7)}),
                )
            ),
        ],
        _attention,
        variants=BACKWARD,
        gradient_slack=_cancelling,
        # A large mean only makes large scores again, and so large that their gradient is rounding noise alone.
        edges=("tiny", "large", "zeros", "nan"),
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
        # The gradient of the keys' bias is exactly 0, as a sum of terms of this size, whatever the inputs.
        slack=8.0,
        cube="matmul",
        needs_elements=True,
    ),
    _module(
        "nn.multihead_attention",
        programs.self_attention,
        [
            call(t("B", 5, 16), _OF_ATTENTION),
            call(_TOKENS, _OF_ATTENTION, need_weights=False),
            call(_TOKENS, _OF_ATTENTION, attn_mask=_hidden(5, 5), average_attn_weights=False),
            call(_TOKENS, _OF_ATTENTION, key_padding_mask=_PADDING),
            call(_TOKENS, _OF_ATTENTION, attn_mask=_hidden(5, 5), key_padding_mask=_PADDING),
        ],
        _self_attention,
    ),
    _module(
        "nn.transformer_encoder_layer",
        programs.encoder_layer,
        [
            call(t("B", 5, 16), _OF_LAYER),
            call(_TOKENS, _OF_LAYER, activation="gelu", norm_first=True),
            call(_TOKENS, _OF_LAYER, mask=_hidden(5, 5)),
            call(_TOKENS, _OF_LAYER, padding=_PADDING),
        ],
        _encoder_layer,
    ),
]
