"""Further calls of a network's layers and losses."""

from typing import Any

from npucompat.suite.declare import (
    BACKWARD,
    DISTINCT,
    NONE,
    POSITIVE,
    PROBABILITY,
    Sample,
    Tensor,
    between,
    call,
    index,
    literal,
    only,
    t,
    unique_index,
)

_X, _IMAGES = t(4, 5), t(2, 4, 5, 6)
_UNEVEN = {1: (2, 3, 8), 2: (2, 3, 8, 6), 3: (1, 2, 8, 6, 4)}
_SHARES, _WEIGHTS = t(4, 5, of=PROBABILITY), t(5, of=POSITIVE, grad=False)
_KEPT: dict[str, Any] = {"fixed": True, "grad": False}
_RUNNING = t(4, updated=True, **_KEPT), t(4, of=POSITIVE, updated=True, **_KEPT)
_STATISTICS = t(4, **_KEPT), t(4, of=POSITIVE, **_KEPT)
_LOGITS, _CLASSES = t(9, 5), index(9, below=5)
_LOG_SHARES = t(12, 2, 5, of=between(-3, -0.5))


_PACKED = t(24, 8, of=between(-0.5, 0.5))


def _small(*shape: int) -> Tensor:
    return t(*shape, of=between(-0.5, 0.5))


def _resampled(mode: str, rank: int, **settings: Any) -> list[Sample]:
    """Gives each side a factor of its own. No sample point lies within rounding of a border between pixels."""
    x, factors = t(*_UNEVEN[rank]), (1.65, 0.7, 2.3)[:rank]
    calls = [
        call(x, scale_factor=factors, mode=mode, **settings),
        call(x, size=_UNEVEN[rank][2:], mode=mode, **settings),
    ]
    if mode.startswith("nearest"):
        return calls
    return [
        *calls,
        call(x, scale_factor=factors, mode=mode, align_corners=True, **settings),
        call(x, scale_factor=factors, mode=mode, recompute_scale_factor=True, **settings),
        call(x, size=1, mode=mode, align_corners=True, **settings),
    ]


def _recurrent(gates: int, states: int) -> list[Sample]:
    def layers(x: tuple[Tensor, ...], biases: bool, count: int, train: bool, both_ways: bool, *rest: bool) -> Sample:
        ways, rows = 1 + both_ways, gates * 4
        weights = [
            weight
            for width in [5] * ways + [4 * ways] * ways * (count - 1)
            for weight in (_small(rows, width), _small(rows, 4), *[_small(rows)] * 2 * biases)
        ]
        state = t(count * ways, 2, 4)
        # Outside training, the dropout must have no effect.
        sample = call(*x, (state,) * 2 if states == 2 else state, weights, biases, count, 0.0 if train else 0.5, train)
        return only(call(*sample.args, both_ways, *rest), variants=BACKWARD if train else NONE)

    steps, packed = (t(3, 2, 5),), (t(5, 5), literal(2, 2, 1, host=True))
    return [
        layers(steps, False, 1, True, True, False),
        layers((t(2, 3, 5),), True, 2, False, False, True),
        layers((t(2, 3, 5),), True, 2, True, True, True),
        layers(packed, True, 1, True, False),
        layers(packed, False, 2, False, True),
        layers(packed, True, 1, True, True),
    ]


def _multi_head(*, packed: Any = _PACKED, extra: Any = None, zero: bool = False, **options: Any) -> Sample:
    keys = t(7, 2, 8)
    return call(t(7, 2, 8), keys, keys, 8, 2, packed, t(24), extra, extra, zero, 0.0, t(8, 8), t(8), **options)


def _unpooled(rank: int) -> list[Sample]:
    shape = (2, 3, *[1] * (rank - 1), 4)
    x, indices = t(*shape), unique_index(*shape, below=7)
    return [
        call(x, indices, kernel_size=3, stride=2, padding=1),
        call(x, indices, kernel_size=2, output_size=(3, 3, 9)[-rank:]),
    ]


_HIDDEN = literal(0, 1, 0, dtype="bool", shape=(2, 7))
_PROJECTIONS: dict[str, Any] = {f"{name}_proj_weight": _small(8, 8) for name in "qkv"}

CALLS: dict[str, list[Sample]] = {
    # With equal bounds, the slope in training is not random.
    "rrelu": [call(_X, lower=0.25, upper=0.25, training=True)],
    "prelu": [call(_X, t()), call(t(5), t(1))],
    # The second call of each cuts its input into patches, which a wrapper may compute as a matrix product.
    "conv1d": [call(t(2, 4, 9), t(6, 2, 4), padding="same", groups=2), call(t(2, 1, 320), t(3, 1, 80), stride=80)],
    "conv2d": [
        call(_IMAGES, t(8, 1, 2, 4), t(8), padding="same", groups=4),
        call(t(2, 3, 28, 28), t(4, 3, 14, 14), stride=14),
    ],
    "conv3d": [
        call(t(1, 4, 5, 6, 7), t(4, 2, 2, 3, 2), padding="same", groups=2),
        call(t(2, 3, 2, 14, 14), t(4, 3, 2, 14, 14), stride=(2, 14, 14)),
    ],
    "conv_transpose1d": [call(t(2, 4, 9), t(4, 3, 3), t(6), groups=2, dilation=2, output_padding=(1,))],
    "conv_transpose2d": [call(_IMAGES, t(4, 1, 3, 2), t(4), stride=(3, 2), output_padding=(2, 0), groups=4)],
    "conv_transpose3d": [call(t(1, 4, 3, 4, 5), t(4, 3, 2, 3, 2), stride=2, output_padding=(1, 0, 1), groups=2)],
    "conv_tbc": [call(t(8, 2, 4), t(3, 4, 5), t(5))],
    "fold": [call(t(2, 12, 6), output_size=(4, 7), kernel_size=(2, 3), dilation=(1, 2), stride=(1, 2))],
    **{
        f"adaptive_{kind}_pool{rank}d": [
            call(t(*_UNEVEN[rank], of=DISTINCT), output_size=size) for size in (2, (None, 4, 1)[:rank])[:rank]
        ]
        for kind in ("avg", "max")
        for rank in (1, 2, 3)
    },
    **{f"max_unpool{rank}d": _unpooled(rank) for rank in (1, 2, 3)},
    # The last window is cut short.
    **{f"avg_pool{rank}d": [call(t(2, 3, *(9, 7, 5)[:rank]), kernel_size=2, ceil_mode=True)] for rank in (1, 2, 3)},
    "lp_pool2d": [call(t(2, 3, 9, 7, of=POSITIVE), norm_type=2, kernel_size=2, ceil_mode=True)],
    **{
        f"interpolate.{mode}{rank}d": _resampled(mode, rank)
        for modes, ranks in (
            (("nearest", "nearest-exact"), (1, 2, 3)),
            (("linear",), (1,)),
            (("bilinear", "bicubic"), (2,)),
            (("trilinear",), (3,)),
        )
        for mode in modes
        for rank in ranks
    },
    **{f"interpolate.{mode}2d.antialias": _resampled(mode, 2, antialias=True) for mode in ("bilinear", "bicubic")},
    "pad": [call(_X, (0, 0)), call(_X, (-1, -2), value=3), call(_X, (2, -5))],
    **{f"pad.{mode}": [call(_IMAGES, (2, -1, -1, 0), mode)] for mode in ("reflect", "replicate", "circular")},
    "batch_norm": [call(_IMAGES, *_STATISTICS, t(4), None, eps=0.25)],
    "instance_norm": [
        only(call(_IMAGES, *_RUNNING, momentum=0.25), variants=NONE),
        call(_IMAGES, *_STATISTICS, t(4), use_input_stats=False),
    ],
    "_native_batch_norm_legit": [
        call(_IMAGES, t(4), t(4), True, 0.25, 1e-5),
        call(_IMAGES, t(4), t(4), *_STATISTICS, False, 0.25, 1e-5),
    ],
    "_weight_norm": [call(_X, t(1, 5), 1), call(t(3, 4, 5), t(1, 1, 5), 2)],
    "scaled_dot_product_attention": [
        call(t(2, 2, 7, 16), t(2, 2, 5, 16), t(2, 2, 5, 16), is_causal=True),
        call(t(2, 2, 5, 16), t(2, 2, 7, 16), t(2, 2, 7, 32)),
        call(t(2, 2, 5, 16), t(1, 1, 7, 16), t(1, 1, 7, 16)),
    ],
    "multi_head_attention_forward": [
        _multi_head(extra=t(1, 1, 8), zero=True, training=False, key_padding_mask=_HIDDEN),
        _multi_head(packed=None, use_separate_proj_weight=True, **_PROJECTIONS),
        _multi_head(static_k=t(4, 7, 4), static_v=t(4, 7, 4)),
        _multi_head(attn_mask=t(7, 7, grad=False), is_causal=True, need_weights=False),
    ],
    "lstm": _recurrent(4, 2),
    "gru": _recurrent(3, 1),
    **{name: _recurrent(1, 1)[-2:] for name in ("rnn_tanh", "rnn_relu")},
    **{name: [only(call(_X, _X, weight=_SHARES), edge=True)] for name in ("mse_loss", "l1_loss", "huber_loss")},
    "binary_cross_entropy": [only(call(_SHARES, t(4, 5, of=PROBABILITY, **_KEPT), weight=_WEIGHTS), variants=BACKWARD)],
    "binary_cross_entropy_with_logits": [
        call(_X, t(4, 5, of=PROBABILITY, **_KEPT), weight=t(4, 1, of=POSITIVE, grad=False), pos_weight=_WEIGHTS)
    ],
    "poisson_nll_loss": [call(_SHARES, t(4, 5, of=POSITIVE, **_KEPT), log_input=False, eps=0.25)],
    "nll_loss": [
        only(call(t(2, 5, 3), index(2, 3, below=5), weight=_WEIGHTS, ignore_index=1), variants=BACKWARD),
        call(_LOGITS, literal(-100, 1, 4, shape=(9,))),
    ],
    "cross_entropy": [
        call(_LOGITS, _CLASSES, weight=_WEIGHTS, ignore_index=2, label_smoothing=0.125),
        call(_X, _SHARES, weight=_WEIGHTS, label_smoothing=0.125, reduction="none"),
        call(_LOGITS, literal(-100, 1, 4, shape=(9,))),
    ],
    "linear_cross_entropy": [only(call(t(9, 7), t(5, 7), _CLASSES, linear_bias=t(5), weight=_WEIGHTS), edge=True)],
    "gaussian_nll_loss": [call(_X, _X, t(4, 1, of=POSITIVE), eps=1.5)],
    "multi_margin_loss": [call(_LOGITS, _CLASSES, weight=_WEIGHTS)],
    "ctc_loss": [
        call(_LOG_SHARES, index(7, below=4), literal(12, 10), literal(4, 3), blank=4),
        # The second input is too short for its target, so that its loss is infinite.
        call(_LOG_SHARES, index(2, 4, low=1, below=5, dtype="int32"), (12, 2), (4, 3), zero_infinity=True),
    ],
}
