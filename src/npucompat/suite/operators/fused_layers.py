"""torch_npu's fused norms, activations and rotary embeddings."""

import math
from typing import Any

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    EXACT,
    NONE,
    POSITIVE,
    Operator,
    Sample,
    call,
    index,
    literal,
    only,
    t,
)
from npucompat.suite.operators.fused_shared import (
    DTYPES,
    HALVES,
    counting,
    deinterleaved,
    fused,
    joined,
    on_950,
    rms_norm,
    rotated,
    single,
    unused,
)
from npucompat.suite.outputs import Output

_ROWS, _GAMMA = t("B", 3, 64), t(64)
_ANGLES, _ALONG = t(1, 8, 1, 128), t(1, 1, 8, 128)
# This matrix turns each pair of neighbours: it has 1 above the diagonal in even rows, and -1 below it in odd ones.
_SWAPS = literal(0, 1, *[0] * 126, -1, *[0] * 129, dtype="", shape=(128, 128), grad=False)


def _layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    return rms_norm(x - x.mean(list(range(-gamma.dim(), 0)), keepdim=True), gamma, epsilon) + beta


def _statistics(x: Any, gamma: Any, epsilon: float, centred: bool = True) -> Any:
    """Returns the mean and the reciprocal deviation. They are float32, and no gradient flows through them."""
    over, wide = list(range(-gamma.dim(), 0)), x.detach().double()
    mean = wide.mean(over, keepdim=True) * centred
    return single(mean, x), single(((wide - mean).square().mean(over, keepdim=True) + epsilon).rsqrt(), x)


def _rms_norm(input: Any, gamma: Any, epsilon: float = 1e-6) -> Any:
    return rms_norm(input, gamma, epsilon), _statistics(input, gamma, epsilon, centred=False)[1]


def _add_layer_norm(
    x1: Any, x2: Any, gamma: Any, beta: Any, epsilon: float = 1e-5, additional_output: bool = False
) -> Any:
    total = x1 + x2
    given = Output(total, specified=total.new_full((), additional_output).bool())
    return _layer_norm(total, gamma, beta, epsilon), *_statistics(total, gamma, epsilon), given


def _deep_norm(x: Any, gx: Any, beta: Any, gamma: Any, alpha: float = 0.3, epsilon: float = 1e-6) -> Any:
    return *_statistics(alpha * x + gx, gamma, epsilon), _layer_norm(alpha * x + gx, gamma, beta, epsilon)


def _rms_norm_backward(dy: Any, input: Any, gamma: Any, rstd: Any) -> Any:
    x, grad_output = input.double().flatten(-gamma.dim()), dy.double().flatten(-gamma.dim())
    weighted, rstd = grad_output * gamma.flatten(), rstd.double().reshape(*x.shape[:-1], 1)
    by_input = weighted * rstd - x * rstd**3 * (weighted * x).mean(-1, keepdim=True)
    by_gamma = (grad_output * x * rstd).reshape(-1, *gamma.shape).sum(0)
    return by_input.reshape(input.shape).type_as(input), single(by_gamma, input)


def _gelu(input: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return input * (2 * math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)).sigmoid()
    return input * (-input / math.sqrt(2)).erfc() / 2


def _swiglu(input: Any, dim: int = -1) -> Any:
    gate, value = input.chunk(2, dim)
    return gate * gate.sigmoid() * value


def _clipped_swiglu(
    x: Any,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7,
    bias: float = 1,
    interleaved: bool = True,
    **rest: Any,
) -> Any:
    # Whether elements or whole slices alternate is documented only for the last dimension.
    unused(**rest, dim=interleaved and dim % x.dim() != x.dim() - 1)
    gate, value = (deinterleaved(x) if interleaved else x).chunk(2, dim)
    gate = gate.clamp(max=limit)
    return gate * (alpha * gate).sigmoid() * (value.clamp(-limit, limit) + bias)


def _geglu(input: Any, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> Any:
    left, right = input.chunk(2, dim)
    gate, value = (left, right) if activate_left else (right, left)
    opened = _gelu(gate, "tanh" if approximate else "none")
    return value * opened, opened.detach()


def _rotary_mul(input: Any, r1: Any, r2: Any, rotary_mode: str = "half", rotate: Any = None) -> Any:
    return rotated(input, r1, r2, rotary_mode) if rotate is None else input * r1 + input @ rotate * r2


def _rotary_pair(query: Any, key: Any, cos: Any, sin: Any, layout: str = "BSND", rotary_mode: str = "half") -> Any:
    return [x.copy_(rotated(x, cos, sin, rotary_mode)) for x in (query, key)]


def _mrope(
    positions: Any,
    query: Any,
    key: Any,
    cos_sin_cache: Any,
    head_size: int,
    mrope_section: Any = None,
    rotary_mode: str = "half",
    cache_mode: str = "default",
) -> Any:
    angles = cos_sin_cache[positions].unflatten(-1, (2, -1))
    if positions.dim() == 2:
        # The row of `positions` that each frequency follows.
        rows = [row for row, count in enumerate(mrope_section) for _ in range(count)]
        if cache_mode == "interleave":
            rows = [column % 3 if column < 3 * mrope_section[1] else 0 for column in range(len(rows))]
        angles = joined([angles[row, ..., column, None] for column, row in enumerate(rows)], -1)
    angles = angles.repeat(1, 1, 2) if rotary_mode == "half" else angles.repeat_interleave(2, -1)
    cos, sin, size = angles[:, :1], angles[:, 1:], angles.shape[-1]
    heads = (x.unflatten(-1, (-1, head_size)) for x in (query, key))
    return [joined([rotated(x[..., :size], cos, sin, rotary_mode), x[..., size:]], -1).flatten(1) for x in heads]


def _masked_softmax(x: Any, mask: Any, scale: float = 1, fixed_triu_mask: bool = False) -> Any:
    unused(fixed_triu_mask=fixed_triu_mask)
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def _top_k_top_p(logits: Any, p: Any = None, k: Any = None) -> Any:
    ranked, indices = logits.double().sort(dim=-1, stable=True)
    if k is not None:
        ranked = ranked.masked_fill(ranked < ranked.gather(1, logits.shape[1] - k.long()[:, None]), -math.inf)
    if p is not None:
        rare = ranked.softmax(-1).cumsum(-1) <= 1 - p.double()[:, None]
        ranked = ranked.masked_fill(rare & (counting(p, logits.shape[1]) < logits.shape[1] - 1), -math.inf)
    return ranked.gather(1, indices.argsort(-1)).type_as(logits)


def _layer_norm_eval(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    sizes = {tuple(normalized_shape), *(tuple(one.shape) for one in (weight, bias) if one is not None)}
    unused(sizes_that_differ=not normalized_shape or sizes != {tuple(input.shape[-len(normalized_shape) :])})
    weight = input.new_ones(normalized_shape) if weight is None else weight
    return _layer_norm(input, weight, 0 if bias is None else bias, eps)


def _trained(name: str, samples: list[Sample], reference: Any, **options: Any) -> Operator:
    usual: dict[str, Any] = {"dtypes": DTYPES, "variants": BACKWARD}
    return fused(name, samples, reference, **(usual | options))


_QUERY, _KEY = t(2, 8, 4, 128, updated=True), t(2, 8, 2, 128, updated=True)
_TOKENS = (t(5, 256), t(5, 128), t(32, 128), 128)
_LOGITS = t(4, 300, of=DISTINCT)
_TOP_P, _TOP_K = literal(0.5, 0.875, 0.125, 0.75, dtype=""), literal(1, 20, 300, 7, dtype="int32")

OPERATORS = [
    _trained("npu_rms_norm", [call(_ROWS, _GAMMA), call(t(3, 4099), t(4099), epsilon=0.25)], _rms_norm),
    fused(
        "npu_rms_norm_backward",
        [call(t(2, 3, 64), t(2, 3, 64), _GAMMA, t(2, 3, 1, of=POSITIVE, dtype="float32"))],
        _rms_norm_backward,
        dtypes=DTYPES,
    ),
    fused(
        "npu_gemma_rms_norm",
        [call(_ROWS, _GAMMA), call(t(3, 64), _GAMMA, 0.25)],
        lambda input, gamma, epsilon=1e-6: _rms_norm(input, 1 + gamma, epsilon),
        dtypes=DTYPES,
    ),
    fused(
        "npu_add_rms_norm",
        [call(_ROWS, _ROWS, _GAMMA), call(t(3, 64), t(3, 64), _GAMMA, 0.25)],
        lambda x1, x2, gamma, epsilon=1e-6: (*_rms_norm(x1 + x2, gamma, epsilon), x1 + x2),
        dtypes=DTYPES,
    ),
    _trained(
        "npu_add_layer_norm",
        [
            call(_ROWS, _ROWS, _GAMMA, _GAMMA),
            call(t(3, 64), t(3, 64), _GAMMA, _GAMMA, 0.25, additional_output=True),
            # The kernel's manual lets either addend be a half.
            *(
                only(call(*addends, _GAMMA, _GAMMA), ("float32",), NONE, edge=True, chips="910b")
                for addends in ((t(3, 64, dtype="float16"), t(3, 64)), (t(3, 64), t(3, 64, dtype="float16")))
            ),
        ],
        _add_layer_norm,
    ),
    _trained(
        "npu_deep_norm",
        [call(_ROWS, _ROWS, _GAMMA, _GAMMA, alpha=0.25), call(t(3, 64), t(3, 64), _GAMMA, _GAMMA, epsilon=0.25)],
        _deep_norm,
    ),
    _trained(
        "npu_rotary_mul",
        [
            call(t("B", 8, 4, 128), _ANGLES, _ANGLES),
            call(t(2, 4, 8, 64), t(2, 1, 8, 64), t(2, 1, 8, 64), "half"),
            call(t(8, 2, 4, 64), t(8, 1, 1, 64), t(8, 1, 1, 64), rotary_mode="interleave"),
            # The vendor documents the matrix only for inference, and a 950 refuses it.
            only(call(t(1, 2, 8, 128), _ALONG, _ALONG, "interleave", _SWAPS), ("bfloat16",), NONE, chips="910b"),
        ],
        _rotary_mul,
    ),
    fused(
        "npu_interleave_rope",
        [
            call(t(2, 4, 8, 64), t(2, 1, 8, 64), t(2, 1, 8, 64)),
            call(t(5, 4, 1, 64), t(5, 1, 1, 64), t(5, 1, 1, 64)),
        ],
        lambda x, cos, sin: rotated(deinterleaved(x), cos, sin),
        any_layout=False,
    ),
    fused(
        "npu_apply_rotary_pos_emb",
        [
            call(_QUERY, _KEY, t(2, 8, 1, 128), t(2, 8, 1, 128)),
            call(t(5, 4, 128, updated=True), t(5, 1, 128, updated=True), t(5, 1, 128), t(5, 1, 128), layout="TND"),
            *on_950(call(_QUERY, _KEY, t(2, 8, 1, 128), t(2, 8, 1, 128), rotary_mode="interleave")),
        ],
        _rotary_pair,
        any_layout=False,
    ),
    fused(
        "npu_mrope",
        [
            call(index(3, 5, below=32), *_TOKENS, mrope_section=[16, 24, 24], rotary_mode="half"),
            call(index(3, 5, below=32), *_TOKENS, mrope_section=[24, 20, 20], cache_mode="interleave"),
            call(index(5, below=32), *_TOKENS, mrope_section=[0, 0, 0], rotary_mode="interleave"),
            call(index(5, below=32), t(5, 256), t(5, 128), t(32, 64), 128),
        ],
        _mrope,
        any_layout=False,
    ),
    fused(
        "npu_layer_norm_eval",
        [call(t("N", 64), [64], t(64), t(64)), call(t(2, 4, 16), [4, 16], eps=0.25)],
        _layer_norm_eval,
        dtypes=("float32", "float16"),
    ),
    _trained(
        "npu_gather_sparse_index",
        [call(t(7, 32), index(5, below=7)), only(call(t(7, 32), index(2, 3, below=7, dtype="int32")), variants=NONE)],
        lambda input, index: input[index.long()],
        edges=(),
    ),
    _trained("npu_swiglu", [call(t("N", 64)), call(t(4, 6, 32), dim=1)], _swiglu),
    fused(
        "npu_clipped_swiglu",
        [
            call(t(3, 64), limit=1.5),
            call(t(3, 64), alpha=1, limit=1.0, bias=0, interleaved=False),
            call(t(4, 6, 32), dim=1, alpha=0.5, interleaved=False),
        ],
        _clipped_swiglu,
        dtypes=DTYPES,
        any_layout=False,
    ),
    _trained(
        "npu_geglu",
        [call(t("N", 64)), call(t(3, 64), dim=-1, approximate=1, activate_left=True), call(t(4, 6, 32), 1, 0)],
        _geglu,
        slack=1.0,
    ),
    _trained("npu_gelu", [call(t("N", 64)), call(t(4, 5), approximate="tanh")], _gelu, slack=1.0),
    _trained("npu_fast_gelu", [call(t("N", 64))], lambda input: input * (1.702 * input).sigmoid(), slack=1.0),
    _trained(
        "npu_scaled_masked_softmax",
        [call(t(2, 2, 32, 64), literal(0, 0, 1, dtype="bool", shape=(2, 1, 32, 64)), 0.5)],
        _masked_softmax,
    ),
    fused(
        "npu_top_k_top_p",
        [
            call(_LOGITS, _TOP_P, _TOP_K),
            only(call(_LOGITS, k=_TOP_K, p=None), HALVES),
            only(call(_LOGITS, p=_TOP_P, k=None), HALVES),
        ],
        _top_k_top_p,
        dtypes=DTYPES,
        accuracy=EXACT,
        edges=(),
    ),
]
