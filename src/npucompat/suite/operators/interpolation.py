"""Resampling and padding."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    EXACT,
    FLOATS,
    NUMBERS,
    REAL,
    Array,
    Domain,
    Operator,
    Scalar,
    call,
    exact,
    t,
)

# Whether a NaN with the weight 0 reaches the result is not defined.
_EDGES = ("tiny", "large", "large-mean")
_INPUTS = {1: t("B", 3, "H"), 2: t("B", 3, "H", "H"), 3: t("B", 2, "D", 4, 4)}
_UNEVEN = {1: t(2, 3, 8), 2: t(2, 3, 8, 6), 3: t(1, 2, 4, 6, 4)}
_GRID = Domain("uniform", -1.2, 1.2)


def _cubic(distance: Array, a: float = -0.75) -> Any:
    near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)


def _resampled(x: Array, length: int, mode: str, align_corners: bool) -> Any:
    """Resamples the last dimension."""
    indices, old = np.arange(length), x.shape[-1]
    if mode.startswith("nearest"):
        return x[..., (2 * indices + (mode == "nearest-exact")) * old // (2 * length)]
    centres = indices * (old - 1) / (length - 1) if align_corners else (indices + 0.5) * old / length - 0.5
    taps = np.floor(centres).astype(int)[:, None] + ((-1, 0, 1, 2) if mode == "bicubic" else (0, 1))
    distances = np.abs(taps - centres[:, None])
    return (x[..., taps.clip(0, old - 1)] * (_cubic(distances) if mode == "bicubic" else 1 - distances)).sum(-1)


def _interpolate(x: Array, mode: str, size: Any = None, scale_factor: float = 1, align_corners: bool = False) -> Any:
    for length in size or [int(side * scale_factor) for side in x.shape[2:]]:
        x = _resampled(np.moveaxis(x, 2, -1), length, mode, align_corners)
    return x


def _resampling(mode: str, rank: int, **settings: Any) -> Operator:
    """Declares one row for each kernel, since `interpolate` is only a switch between them."""
    nearest = mode.startswith("nearest")
    samples = [
        call(_INPUTS[rank], scale_factor=2.0, mode=mode, **settings),
        # No sample point of these sizes lies within rounding of a border between pixels.
        call(
            _UNEVEN[rank],
            size=(5, 11, 7)[:rank] if mode != "nearest-exact" else (4, 12, 8)[:rank],
            mode=mode,
            **settings,
        ),
    ]
    if not nearest:
        samples.append(call(_UNEVEN[rank], size=(13, 4, 7)[:rank], mode=mode, align_corners=True, **settings))
    name = f"interpolate.{mode}{rank}d" + (".antialias" if settings else "")
    options: dict[str, Any] = {"accuracy": EXACT} if nearest else {"edges": _EDGES}
    formula = None if settings else _interpolate
    return Operator(name, samples, formula, variants=BACKWARD, path="torch.nn.functional.interpolate", **options)


def _pad(x: Array, pad: tuple[int, ...], mode: str = "constant", value: float = 0) -> Any:
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    x = x[tuple(slice(max(-left, 0), right if right < 0 else None) for left, right in widths)]
    widths = [(max(left, 0), max(right, 0)) for left, right in widths]
    if mode == "constant":
        return np.pad(x.astype(np.result_type(x, value)), widths, constant_values=np.array(value))
    numpy_mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    return np.pad(x, widths, numpy_mode)


def _padding(mode: str) -> Operator:
    samples = [
        call(_INPUTS[2], (1, 2, 3, 0), mode),
        call(_UNEVEN[1], (2, 1), mode),
        call(_UNEVEN[3], (1, 2, 0, 1, 2, 1), mode),
    ]
    return exact(
        f"pad.{mode}", samples, _pad, dtypes=(*FLOATS, "int32"), path="torch.nn.functional.pad", signed_zeros=True
    )


def _pixel_shuffle(x: Array, upscale_factor: int) -> Any:
    (batch, channels, height, width), r = x.shape, upscale_factor
    blocks = x.reshape(batch, channels // r**2, r, r, height, width)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(batch, channels // r**2, height * r, width * r)


def _pixel_unshuffle(x: Array, downscale_factor: int) -> Any:
    (batch, channels, height, width), r = x.shape, downscale_factor
    blocks = x.reshape(batch, channels, height // r, r, width // r, r)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(batch, channels * r**2, height // r, width // r)


OPERATORS = [
    *(_resampling(mode, rank) for mode in ("nearest", "nearest-exact") for rank in (1, 2, 3)),
    _resampling("linear", 1),
    _resampling("bilinear", 2),
    _resampling("bicubic", 2),
    _resampling("trilinear", 3),
    _resampling("bilinear", 2, antialias=True),
    _resampling("bicubic", 2, antialias=True),
    Operator(
        "interpolate.area",
        [call(_UNEVEN[rank], size=(5, 11, 3)[:rank], mode="area") for rank in (2, 1, 3)],
        variants=BACKWARD,
        edges=_EDGES,
        path="torch.nn.functional.interpolate",
    ),
    Operator(
        "grid_sample",
        [
            call(t("B", 3, "H", "H"), t("B", 4, 5, 2, of=_GRID), align_corners=False),
            *(
                call(t(2, 3, 8, 6), t(2, 4, 5, 2, of=_GRID), mode=mode, padding_mode=padding, align_corners=True)
                for mode, padding in (("bilinear", "border"), ("bilinear", "reflection"), ("bicubic", "zeros"))
            ),
            call(t(1, 2, 4, 5, 6), t(1, 3, 4, 2, 3, of=_GRID), align_corners=False),
        ],
        variants=BACKWARD,
        edges=_EDGES,
    ),
    Operator(
        "affine_grid",
        [call(t(2, 2, 3), (2, 3, 5, 7), align_corners=False), call(t(2, 3, 4), (2, 1, 3, 4, 5), align_corners=True)],
        variants=BACKWARD,
        edges=_EDGES,
        cube="matmul",
    ),
    exact(
        "pad",
        [call(t("N", "M"), (1, 2), value=Scalar(1.5)), call(t(2, 3, 4, 5), (1, -2, 0, 3, -1, 1))],
        _pad,
        dtypes=REAL,
        batched=True,
    ),
    *map(_padding, ("reflect", "replicate", "circular")),
    exact("pixel_shuffle", [call(t("B", 8, 3, 5), upscale_factor=2)], _pixel_shuffle, module="PixelShuffle"),
    exact("pixel_unshuffle", [call(t("B", 2, 4, 6), downscale_factor=2)], _pixel_unshuffle, module="PixelUnshuffle"),
    exact(
        "channel_shuffle",
        [call(t("B", 6, 3, 5), groups=3)],
        lambda x, groups: x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()],
        dtypes=NUMBERS,
        module="ChannelShuffle",
    ),
]
