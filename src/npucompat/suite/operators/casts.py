"""Conversions between dtypes. The dtype of a case is the one that is converted from."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    NONE,
    REAL,
    Array,
    Constant,
    Domain,
    Dtype,
    Operator,
    between,
    call,
    exact,
    literal,
    only,
    t,
)

_CHANNELS_LAST = only(call(t(2, 3, 4, 5), memory_format=Constant("channels_last")), edge=True)
_TO_FLOAT = ("tiny", "near-underflow", "huge", "near-overflow", "special", "halfway", "extremes")
# A float outside the integer's range has no defined result.
_IN_RANGE = between(0, 30)


def _cast(name: str, of: Domain | None = None, **options: Any) -> Operator:
    samples = [
        call(t(..., of=of)),
        _CHANNELS_LAST if of is None else only(call(t(2, 3, 4, 5, of=of), **_CHANNELS_LAST.kwargs), edge=True),
    ]
    return exact(name, samples, np.asarray, dtypes=REAL, elementwise=True, path=f"torch.Tensor.{name}", **options)


def _quantized(x: Array, scale: Any, zero: Any, low: int, high: int) -> Any:
    return (np.clip(np.rint(x / scale) + zero, low, high) - zero) * scale


def _as_int8(x: Array, scale: Any, zero: Any, *rest: Any) -> Any:
    return np.clip(np.rint(x / scale) + zero, -128, 127)


OPERATORS = [
    *(_cast(name, edges=_TO_FLOAT, signed_zeros=True) for name in ("half", "bfloat16", "float", "double")),
    *(
        _cast(name, between(-30, 30), edges=("boundaries", "extremes"), variants=NONE)
        for name in ("long", "int", "short", "char")
    ),
    _cast("byte", _IN_RANGE, edges=("extremes",), variants=NONE),
    _cast("bool", Domain("whole", -1, 2), edges=_TO_FLOAT, variants=NONE),
    exact(
        "to",
        [
            call(t(...), dtype=Dtype("float32")),
            call(t(4, 5), dtype=Dtype("complex64")),
            only(call(t(4, 5, fixed=True), dtype=Dtype("int32")), variants=NONE),
        ],
        np.asarray,
        dtypes=REAL,
        edges=_TO_FLOAT,
    ),
    exact(
        "type_as", [call(t(...), t(2, dtype="float16", grad=False))], lambda x, like: x, dtypes=REAL, edges=("special",)
    ),
    exact(
        "quantize_per_tensor",
        [
            call(t(...), 0.125, 3, Dtype("qint8")),
            call(t(4, 5), literal(0.125, dtype="float32", shape=()), literal(3, shape=()), Dtype("qint8")),
        ],
        _as_int8,
        dtypes=("float32",),
        variants=NONE,
        edges=("wide", "huge"),
        then="int_repr",
    ),
    exact(
        "quantize_per_channel",
        [
            call(
                t("N", 3),
                literal(0.125, 0.25, 0.5, dtype="float32"),
                literal(0, 3, -1, dtype="int32"),
                1,
                Dtype("qint8"),
            )
        ],
        _as_int8,
        dtypes=("float32",),
        variants=NONE,
        edges=("wide", "huge"),
        then="int_repr",
    ),
    exact(
        "fake_quantize_per_tensor_affine",
        [call(t(...), 0.125, 3, -8, 15)],
        _quantized,
        dtypes=("float32", "float16"),
        edges=("wide", "huge"),
    ),
    exact(
        "fake_quantize_per_channel_affine",
        [
            call(
                t("N", 3),
                literal(0.125, 0.25, 0.5, dtype="float32", grad=False),
                literal(0, 3, -1, dtype="int32"),
                1,
                -8,
                15,
            )
        ],
        lambda x, scale, zero, axis, *limits: _quantized(x, scale, zero, *limits),
        dtypes=("float32",),
        variants=NONE,
        edges=("wide", "huge"),
    ),
]
