"""Calls under torch.autocast. A case's dtype is the one that it casts to, and that of the activations.

Each device has its own lists of what runs in half precision, in float32 or in the widest dtype given.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from npucompat.suite import programs
from npucompat.suite.declare import (
    BACKWARD,
    DEVICE,
    NONE,
    POSITIVE,
    Dtype,
    Operator,
    Sample,
    Tensor,
    between,
    call,
    index,
    t,
)
from npucompat.suite.samples import rewritten

_X, _POSITIVE, _IMAGES, _HEADS = t(4, 16), t(4, 16, of=POSITIVE), t(2, 4, 6, 6), t(2, 2, 5, 16)
_BATCH, _OTHER_BATCH = t(2, 4, 16), t(2, 16, 5)


def _single(*shape: int, **options: Any) -> Tensor:
    """Describes a parameter, which stays in float32."""
    return t(*shape, dtype="float32", **options)


def _autocast(name: str, sample: Sample, variants: Any = NONE, slack: float = 0.0) -> Operator:
    mixed = replace(sample, kwargs={**sample.kwargs, "to": Dtype(), "device": DEVICE})
    wide = rewritten(mixed, lambda x: replace(x, dtype="float32") if type(x) is Tensor and not x.dtype else x)
    return Operator(
        f"autocast.{name}",
        [wide, mixed],
        dtypes=("float16", "bfloat16"),
        variants=variants,
        program=partial(programs.under_autocast, function=name),
        autocast=True,
        edges=(),
        slack=slack,
    )


_RUNNING = _single(4, grad=False), _single(4, of=POSITIVE, grad=False)

OPERATORS = [
    _autocast("linear", call(_X, _single(5, 16), _single(5)), BACKWARD),
    _autocast("matmul", call(_BATCH, _single(16, 5)), BACKWARD),
    _autocast("mm", call(_X, _single(16, 5))),
    _autocast("addmm", call(_single(5), _X, _single(16, 5))),
    _autocast("bmm", call(_BATCH, _OTHER_BATCH)),
    _autocast("baddbmm", call(_single(2, 4, 5), _BATCH, _OTHER_BATCH)),
    _autocast("einsum", call("bij,bjk->bik", _BATCH, _OTHER_BATCH)),
    _autocast("conv1d", call(_BATCH, _single(3, 4, 3), _single(3))),
    _autocast("conv2d", call(_IMAGES, _single(3, 4, 3, 3), _single(3)), BACKWARD),
    _autocast("conv3d", call(t(1, 2, 4, 4, 4), _single(3, 2, 2, 2, 2))),
    _autocast("conv_transpose2d", call(_IMAGES, _single(4, 3, 2, 2))),
    # The cast moves every score, and the gradients are differences of terms of size 1.
    _autocast("scaled_dot_product_attention", call(_HEADS, _HEADS, _HEADS, is_causal=True), BACKWARD, slack=1.0),
    _autocast("prelu", call(_IMAGES, _single(4))),
    _autocast("layer_norm", call(_X, (16,), _single(16), _single(16)), BACKWARD),
    _autocast("group_norm", call(_IMAGES, 2, _single(4), _single(4))),
    _autocast("batch_norm", call(_IMAGES, *_RUNNING, _single(4), _single(4))),
    _autocast("rms_norm", call(_X, (16,))),
    _autocast("cross_entropy", call(_X, index(4, below=16)), BACKWARD),
    _autocast("nll_loss", call(_X, index(4, below=16))),
    *(_autocast(name, call(_X, _single(4, 16))) for name in ("mse_loss", "l1_loss", "cosine_similarity")),
    _autocast("binary_cross_entropy_with_logits", call(_X, _single(4, 16, of=between(0, 1)))),
    *(_autocast(name, call(_X, dim=-1)) for name in ("softmax", "log_softmax", "sum", "mean", "cumsum", "norm")),
    *(_autocast(name, call(_X)) for name in ("exp", "softplus", "silu")),
    *(_autocast(name, call(_POSITIVE)) for name in ("log", "rsqrt", "reciprocal")),
    _autocast("pow", call(_X, 2)),
    _autocast("interpolate", call(_IMAGES, scale_factor=2.0, mode="bilinear")),
    _autocast("cat", call((_X, _single(4, 16)))),
    _autocast("addcmul", call(_X, _X, _single(4, 16))),
]
