"""torch_npu's fused operators, with references in plain torch. Outputs saved only for backward are left out."""

import math
from typing import Any

from npucompat.suite.declare import BACKWARD, NONE, Operator, Sample, call, literal, t

_HALVES = ("float16", "bfloat16")
_DTYPES = ("float32", *_HALVES)
_ROWS, _GAMMA = t("B", 3, 64), t(64)
_HEADS = t(2, 4, 16, 64)
_FUTURE = literal(*(column > row for row in range(16) for column in range(16)), dtype="bool", shape=(16, 16))


def _rms_norm(x: Any, gamma: Any, epsilon: float = 1e-6) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gamma


def _layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float = 1e-5) -> Any:
    return _rms_norm(x - x.mean(-1, keepdim=True), gamma, epsilon) + beta


def _rotary_mul(x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    return x * cos + x.roll(half, -1) * x.new_tensor([-1] * half + [1] * half) * sin


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * (2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).sigmoid()
    return x * (-x / math.sqrt(2)).erfc() / 2


def _swiglu(x: Any, dim: int = -1) -> Any:
    gate, value = x.chunk(2, dim)
    return gate * gate.sigmoid() * value


def _geglu(x: Any) -> Any:
    value, gate = x.chunk(2, -1)
    return value * _gelu(gate, "tanh")


def _attention(q: Any, k: Any, v: Any, scale: float, hidden: Any = None) -> Any:
    scores = q @ k.transpose(-1, -2) * scale
    return (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1) @ v


def _fused(name: str, samples: list[Sample], reference: Any, **options: Any) -> Operator:
    usual: dict[str, Any] = {
        "dtypes": _DTYPES,
        "variants": BACKWARD,
        "edges": ("large", "zeros"),
        "outputs": (0,),
        "needs_elements": True,
    }
    return Operator(name, samples, reference=reference, **(usual | options))


_INFERENCE: dict[str, Any] = {"dtypes": _HALVES, "variants": NONE, "cube": "matmul"}
_BNSD: dict[str, Any] = {"num_heads": 4, "input_layout": "BNSD", "scale_value": 0.125}

OPERATORS = [
    _fused("npu_rms_norm", [call(_ROWS, _GAMMA), call(t(3, 4099), t(4099), epsilon=0.25)], _rms_norm),
    _fused("npu_gemma_rms_norm", [call(_ROWS, _GAMMA)], lambda x, gamma: _rms_norm(x, 1 + gamma), variants=NONE),
    _fused(
        "npu_add_rms_norm",
        [call(_ROWS, _ROWS, _GAMMA)],
        lambda x, y, gamma: (_rms_norm(x + y, gamma), x + y),
        outputs=(0, 2),
        variants=NONE,
    ),
    _fused(
        "npu_add_layer_norm",
        [call(_ROWS, _ROWS, _GAMMA, _GAMMA)],
        lambda x, y, gamma, beta: _layer_norm(x + y, gamma, beta),
    ),
    _fused(
        "npu_deep_norm",
        [call(_ROWS, _ROWS, _GAMMA, _GAMMA, alpha=0.25)],
        lambda x, gx, beta, gamma, alpha: _layer_norm(alpha * x + gx, gamma, beta, 1e-6),
        outputs=(2,),
    ),
    _fused("npu_rotary_mul", [call(t("B", 8, 4, 128), t(1, 8, 1, 128), t(1, 8, 1, 128))], _rotary_mul),
    _fused("npu_swiglu", [call(t("N", 64)), call(t(4, 6, 32), dim=1)], _swiglu),
    _fused("npu_geglu", [call(t("N", 64))], _geglu, slack=1.0),
    _fused("npu_gelu", [call(t("N", 64)), call(t(4, 5), approximate="tanh")], _gelu, slack=1.0),
    _fused("npu_fast_gelu", [call(t("N", 64))], lambda x: x * (1.702 * x).sigmoid(), slack=1.0),
    _fused(
        "npu_linear",
        [call(t("N", "J"), t("M", "J"), t("M"))],
        lambda x, weight, bias: x @ weight.t() + bias,
        cube="matmul",
    ),
    _fused(
        "npu_scaled_masked_softmax",
        [call(t(2, 2, 32, 64), literal(0, 0, 1, dtype="bool", shape=(2, 1, 32, 64)), 0.5)],
        lambda x, hidden, scale: (x * scale).masked_fill(hidden, -10000).softmax(-1),
    ),
    _fused(
        "npu_moe_gating_top_k_softmax",
        [call(t("N", 16), None, 2)],
        lambda x, finished, k: x.softmax(-1).topk(k).values,
        variants=NONE,
    ),
    _fused(
        "npu_fusion_attention",
        [
            call(_HEADS, _HEADS, _HEADS, 4, "BNSD", scale=0.125),
            call(_HEADS, _HEADS, _HEADS, 4, "BNSD", atten_mask=_FUTURE, scale=0.125),
        ],
        lambda q, k, v, heads, layout, scale, atten_mask=None: _attention(q, k, v, scale, atten_mask),
        cube="matmul",
    ),
    _fused(
        "npu_prompt_flash_attention",
        [call(_HEADS, _HEADS, _HEADS, next_tokens=65535, **_BNSD)],
        lambda q, k, v, scale_value, **_: _attention(q, k, v, scale_value),
        **_INFERENCE,
    ),
    _fused(
        "npu_incre_flash_attention",
        [call(t(2, 4, 1, 64), _HEADS, _HEADS, **_BNSD)],
        lambda q, k, v, scale_value, **_: _attention(q, k, v, scale_value),
        **_INFERENCE,
    ),
]
