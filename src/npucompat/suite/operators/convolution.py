"""Convolutions, and the operators that gather their windows."""

import itertools
from typing import Any

import numpy as np

from npucompat.suite.declare import BACKWARD, FLOATS, Operator, Sample, call, exact, t

_EDGES = ("tiny", "large", "large-mean", "nan", "inf")


def _convolve(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    rank, window = x.ndim - 2, weight.shape[2:]
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = dilation * (np.array(window) - 1)
    before = reach // 2 if padding == "same" else np.broadcast_to(padding, rank)
    after = reach - before if padding == "same" else before
    x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    sizes = (np.array(x.shape[2:]) - reach - 1) // stride + 1
    x = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    total: Any = 0
    for tap in itertools.product(*map(range, window)):
        slices = (slice(k * d, k * d + n * s, s) for k, d, n, s in zip(tap, dilation, sizes, stride, strict=True))
        patch = x[(..., *slices)]
        total = total + weight[(..., *tap)] @ patch.reshape(*patch.shape[:3], int(sizes.prod()))
    result = total.reshape(len(x), groups * weight.shape[1], *sizes)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _convolve_transposed(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    rank, window, sides = x.ndim - 2, weight.shape[2:], np.array(x.shape[2:])
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    sizes = (sides - 1) * stride + dilation * (np.array(window) - 1) + 1 + output_padding
    total: Any = np.zeros((len(x), groups * weight.shape[1], *sizes))
    x = x.reshape(len(x), groups, x.shape[1] // groups, int(sides.prod()))
    weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    for tap in itertools.product(*map(range, window)):
        slices = (slice(k * d, k * d + n * s, s) for k, d, n, s in zip(tap, dilation, sides, stride, strict=True))
        total[(..., *slices)] += (weight[(..., *tap)] @ x).reshape(*total.shape[:2], *sides)
    result = total[(..., *(slice(padding, size - padding) for size in sizes))]
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _convolution(name: str, samples: list[Sample], formula: Any) -> Operator:
    return Operator(name, samples, formula, variants=BACKWARD, edges=_EDGES, cube="conv")


OPERATORS = [
    _convolution(
        "conv1d",
        [
            call(t("B", 4, "H"), t("M", 4, 3), t("M")),
            call(t(2, 4, 19), t(6, 2, 3), stride=2, padding=2, dilation=2, groups=2),
        ],
        _convolve,
    ),
    _convolution(
        "conv2d",
        [
            call(t("B", 3, "H", "H"), t("M", 3, 3, 3), t("M")),
            call(t(2, 4, 9, 8), t(6, 4, 3, 2), stride=(2, 1), padding=(1, 2)),
            call(t(2, 4, 9, 8), t(6, 2, 3, 3), dilation=2, groups=2),
            call(t(2, 17, 8, 8), t(17, 1, 3, 3), t(17), padding=1, groups=17),
            call(t(1, 67, 5, 5), t(33, 67, 1, 1)),
            call(t(2, 3, 8, 8), t(4, 3, 3, 3), padding="same"),
        ],
        _convolve,
    ),
    _convolution(
        "conv3d",
        [
            call(t("B", 2, "D", "D", "D"), t(3, 2, 2, 2, 2), t(3)),
            call(t(1, 4, 5, 6, 7), t(4, 2, 2, 3, 2), stride=2, padding=1, groups=2),
        ],
        _convolve,
    ),
    _convolution(
        "conv_transpose1d",
        [
            call(t("B", 4, "H"), t(4, "M", 3), t("M")),
            call(t(2, 4, 9), t(4, 3, 3), stride=2, padding=1, output_padding=1),
        ],
        _convolve_transposed,
    ),
    _convolution(
        "conv_transpose2d",
        [
            call(t("B", 3, "H", "H"), t(3, 4, 3, 3), t(4)),
            call(t(2, 4, 5, 6), t(4, 3, 3, 2), stride=2, padding=1, output_padding=1, groups=2, dilation=(1, 2)),
        ],
        _convolve_transposed,
    ),
    _convolution(
        "conv_transpose3d",
        [
            call(t("B", 2, "D", 4, 4), t(2, 3, 2, 2, 2), t(3)),
            call(t(1, 2, 3, 4, 5), t(2, 2, 3, 3, 3), stride=2, padding=1),
        ],
        _convolve_transposed,
    ),
    _convolution(
        "conv_tbc",
        [call(t("H", 2, 4), t(3, 4, "M"), t("M"), 1)],
        lambda x, weight, bias, pad: _convolve(x.transpose(1, 2, 0), weight.T, bias, padding=pad).transpose(2, 0, 1),
    ),
    exact(
        "unfold",
        [
            call(t("B", 3, "H", "H"), kernel_size=3),
            call(t(2, 3, 8, 9), kernel_size=(2, 3), dilation=2, padding=1, stride=2),
        ],
        dtypes=FLOATS,
        module="Unfold",
    ),
    Operator(
        "fold",
        [
            call(t("B", 12, 12), output_size=(4, 5), kernel_size=2),
            call(t(2, 18, 9), output_size=5, kernel_size=3, padding=1, stride=2),
        ],
        variants=BACKWARD,
        module="Fold",
    ),
]
