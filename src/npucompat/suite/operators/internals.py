"""Operators that torch_npu registers, and that only torch's own modules or few programs call."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    BOOL,
    EXACT,
    INPLACE,
    INTEGERS,
    NONE,
    OUT,
    POSITIVE,
    RELATIVE,
    Array,
    Domain,
    Operator,
    Sample,
    call,
    exact,
    index,
    literal,
    t,
)
from npucompat.suite.operators.formulas import softmax

_DTYPES = ("float32", "float16", "bfloat16")
_IMAGES, _CHANNELS, _SCALES = t(2, 3, 6, 6), t(3, dtype="float32"), t(3, of=POSITIVE, dtype="float32")
_RUNNING: dict[str, Any] = {"grad": False, "updated": True, "fixed": True}
_PER_CHANNEL = (slice(None), None, None)
_HIDDEN = literal(0, 1, 0, dtype="bool", shape=(2, 2, 5, 32))


def _internal(name: str, samples: list[Sample], formula: Any = None, **options: Any) -> Operator:
    usual: dict[str, Any] = {"dtypes": _DTYPES, "edges": ("nan",)}
    return Operator(name, samples, formula, **(usual | options))


def _assignment(name: str, other: Any, formula: Any, dtypes: tuple[str, ...]) -> Operator:
    """Declares `x |= y` or the like, which is an operator of its own at the dispatcher."""
    samples = [call(t(4, 5, of=Domain("whole", 0, 16)), other)]
    return exact(
        name, samples, formula, dtypes=dtypes, variants=INPLACE, path=f"torch.Tensor.__{name}__", inplace_only=True,
        edges=(),
    )  # fmt: skip


def _convolution(name: str, *args: Any, **options: Any) -> Operator:
    usual: dict[str, Any] = {"path": f"torch._C._nn.{name}", "variants": BACKWARD, "cube": "conv", "edges": ()}
    return _internal(name, [call(*args)], **(usual | options))


def _windows(x: Array, dim: int, size: int, step: int) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return windows.take(range(0, windows.shape[dim], step), dim)


def _chunk_cat(tensors: Any, dim: int, chunks: int) -> Any:
    padded = (np.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1)) for x in tensors)
    return np.concatenate([x.reshape(chunks, -1) for x in padded], 1)


def _sums_of_gradient(grad_output: Any, x: Any, mean: Any, inverse: Any, weight: Any, *wanted: bool) -> Any:
    total, weighted = (one.sum((0, 2, 3)) for one in (grad_output, grad_output * (x - mean[_PER_CHANNEL])))
    groups = ((total, weighted), (weighted * inverse,), (total,))
    return [group for group, is_wanted in zip(groups, wanted, strict=True) if is_wanted]


def _gradient_from_sums(grad_output: Any, x: Any, *statistics: Any) -> Any:
    mean, inverse, weight, total, weighted = (1 if one is None else one[_PER_CHANNEL] for one in statistics[:-1])
    count = statistics[-1].sum()
    return ((grad_output - (total + (x - mean) * inverse**2 * weighted) / count) * inverse * weight).to(x.dtype)


def _lstm_gates(from_input: Any, from_state: Any, cell: Any, bias: Any, other_bias: Any) -> Any:
    keep_new, keep_old, new, show = (from_input + from_state + bias + other_bias).chunk(4, -1)
    cell = keep_old.sigmoid() * cell.view_as(keep_old) + keep_new.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


_SHIFTS = t(4, 5, of=Domain("whole", 0, 4))

OPERATORS = [
    _assignment("ilshift", _SHIFTS, np.left_shift, INTEGERS),
    _assignment("irshift", _SHIFTS, np.right_shift, INTEGERS),
    _assignment("ior", t(4, 5), np.bitwise_or, INTEGERS + BOOL),
    exact(
        "tensor.unfold",
        [call(t(4, 9), 1, 3, 2), call(t(5, 3), 0, 2, 1)],
        _windows,
        path="torch.Tensor.unfold",
        view=True,
    ),
    _internal(
        "_add_relu",
        [call(t(4, 5), t(4, 5)), call(t(4, 5), t(5), alpha=2)],
        lambda x, y, alpha=1: np.maximum(x + alpha * y, 0),
        dtypes=("float32",),
        variants=OUT | INPLACE,
        edges=(),
    ),
    # With use_gelu, torch itself gives the exact GELU on the CPU and the approximate one on a GPU.
    _internal(
        "_addmm_activation",
        [call(t(5), t(4, 19), t(19, 5)), call(t(4, 5), t(4, 19), t(19, 5), beta=0.5, alpha=2)],
        variants=OUT,
        cube="matmul",
        slack=1.0,
    ),
    _internal(
        "_masked_softmax",
        [call(t(2, 2, 5, 32), _HIDDEN, 3, 2), call(t(2, 2, 5, 5), literal(0, 1, 0, dtype="bool", shape=(2, 5)), 3, 1)],
        lambda x, hidden, dim, kind: softmax(np.where(hidden if kind == 2 else hidden[:, None, None], -np.inf, x), dim),
        edges=("large",),
    ),
    _internal(
        "_native_batch_norm_legit",
        [
            call(
                _IMAGES,
                t(3),
                t(3),
                t(3, **_RUNNING),
                t(3, of=POSITIVE, **_RUNNING),
                True,
                0.25,
                1e-5,
            )
        ],
        dtypes=("float32",),
        # The row `.statistics` has the other outputs and `out=`, and makes no call outside training.
        outputs=(0,),
        path="torch._native_batch_norm_legit",
    ),
    # With a probability so small, nothing is dropped and the gradient is known.
    _internal(
        "native_dropout.rare",
        [call(t(4, 5), 2.0**-50, True)],
        lambda x, p, train: x,
        path="torch.native_dropout",
        outputs=(0,),
        variants=BACKWARD,
        accuracy=RELATIVE,
        edges=(),
    ),
    # torch specifies a bool for each element. This row has the mask, so that its form hides no fault of the rows above.
    _internal(
        "native_dropout.mask",
        [call(t(4, 5), 2.0**-50, True)],
        lambda x, p, train: (x, np.ones(x.shape, bool)),
        path="torch.native_dropout",
        dtypes=("float32",),
        accuracy=RELATIVE,
        edges=(),
    ),
    _internal(
        "embedding_bag.weighted",
        [call(index(3, 4, below=7), t(7, 5), mode="sum", per_sample_weights=t(3, 4))],
        lambda rows, table, mode, per_sample_weights: (table[rows] * per_sample_weights[..., None]).sum(1),
        path="torch.nn.functional.embedding_bag",
        variants=BACKWARD,
    ),
    # Sequences of unequal lengths, for recurrent layers.
    _internal(
        "_pack_padded_sequence",
        [call(t(4, 3, 5), literal(4, 2, 1, host=True), False), call(t(3, 4, 5), literal(3, 3, 2, host=True), True)],
        accuracy=EXACT,
        variants=BACKWARD,
    ),
    _internal(
        "_pad_packed_sequence",
        [
            call(t(7, 5), literal(3, 2, 1, 1, host=True), first, padding, 4)
            for first, padding in ((False, 0.0), (True, 1.5))
        ],
        accuracy=EXACT,
        variants=BACKWARD,
    ),
    _internal(
        "_thnn_fused_lstm_cell",
        [call(t(3, 16), t(3, 16), t(3, 4), t(16), t(16))],
        path="torch.ops.aten._thnn_fused_lstm_cell",
        reference=_lstm_gates,
        outputs=(0, 1),
        variants=BACKWARD,
        slack=1.0,
    ),
    # Steps of FSDP, DistributedDataParallel and SyncBatchNorm.
    _internal("_chunk_cat", [call((t(4, 5), t(7), t(3, 2)), 0, 2)], _chunk_cat, accuracy=EXACT, variants=OUT),
    _internal(
        "flatten_dense_tensors",
        [call((t(4, 5), t(7), t()))],
        lambda tensors: np.concatenate([x.reshape(-1) for x in tensors]),
        path="torch._C._nn.flatten_dense_tensors",
        accuracy=EXACT,
    ),
    _internal(
        "batch_norm_backward_reduce",
        [
            call(_IMAGES, _IMAGES, _CHANNELS, _SCALES, _CHANNELS, True, True, True),
            call(_IMAGES, _IMAGES, _CHANNELS, _SCALES, _CHANNELS, False, True, True),
            call(_IMAGES, _IMAGES, _CHANNELS, _SCALES, None, True, False, False),
        ],
        reference=_sums_of_gradient,
        dtypes=("float32",),
    ),
    _internal(
        "batch_norm_backward_elemt",
        [
            call(_IMAGES, _IMAGES, _CHANNELS, _SCALES, weight, _CHANNELS, _CHANNELS, literal(72, 36, dtype="int32"))
            for weight in (_CHANNELS, None)
        ],
        reference=_gradient_from_sums,
    ),
    # The back ends among which torch's own convolution chooses. The weight is followed by its size.
    _convolution("thnn_conv2d", _IMAGES, t(4, 3, 3, 3), (3, 3), t(4), (2, 2), (1, 1)),
    _convolution("slow_conv_dilated2d", _IMAGES, t(4, 3, 2, 2), (2, 2), t(4), (1, 1), (1, 1), (2, 2)),
    _convolution("slow_conv_transpose2d", _IMAGES, t(3, 4, 2, 2), (2, 2), t(4), (2, 2), (1, 1), (1, 1)),
    _convolution(
        "slow_conv3d", t(1, 2, 4, 4, 4), t(3, 2, 2, 2, 2), (2, 2, 2), t(3), (1, 1, 1), (0, 0, 0), variants=NONE
    ),
]
