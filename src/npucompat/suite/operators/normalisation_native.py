"""The operators under the normalising layers, which also return the statistics that they computed."""

from collections.abc import Sequence
from typing import Any

from npucompat.suite.declare import BACKWARD, NONE, OUT, POSITIVE, Array, call, t
from npucompat.suite.operators.rare import rare

_IMAGES, _CHANNELS = t(2, 4, 3, 5), t(4)
_RUNNING = t(4, grad=False, updated=True, fixed=True), t(4, of=POSITIVE, grad=False, updated=True, fixed=True)
_TRAINING = (
    call(_IMAGES, _CHANNELS, _CHANNELS, *_RUNNING, True, 0.25, 1e-5),
    call(_IMAGES, *[None] * 4, True, 0.25, 1e-5),
)


def _without_saved_deviation(outputs: Sequence[Array], *_: Any, **__: Any) -> list[Array]:
    """Only the shape and dtype of the third output are judged here, so that its known fault hides no other.

    The rows `native_batch_norm` and `_native_batch_norm_legit.statistics` judge its values.
    """
    return [*outputs[:2], *outputs[3:]]


OPERATORS = [
    rare(
        "native_layer_norm",
        call(t(2, "N", 3), (3,), t(3), t(3), 1e-5),
        call(_IMAGES, (3, 5), None, None, 0.125),
        slack=1.0,
    ),
    rare(
        "native_group_norm",
        call(t(2, 4, 15, strides=(60, 15, 1)), _CHANNELS, _CHANNELS, 2, 4, 15, 2, 1e-5),
        call(t(2, 4, 15, strides=(60, 15, 1)), None, None, 2, 4, 15, 4, 0.125),
        slack=1.0,
    ),
    rare("native_batch_norm", *_TRAINING, variants=OUT | BACKWARD, slack=1.0),
    rare(
        "_native_batch_norm_legit.statistics",
        _TRAINING[0],
        call(_IMAGES, _CHANNELS, _CHANNELS, True, 0.25, 1e-5),
        path="torch._native_batch_norm_legit",
        slack=1.0,
    ),
    # Outside training, torch's own devices differ in the statistics that they return.
    rare(
        "native_batch_norm.eval",
        call(_IMAGES, _CHANNELS, _CHANNELS, *_RUNNING, False, 0.25, 1e-5),
        outputs=(0,),
        path="torch.native_batch_norm",
        slack=1.0,
    ),
    rare(
        "_batch_norm_with_update",
        call(_IMAGES, _CHANNELS, _CHANNELS, *_RUNNING, 0.25, 1e-5),
        outputs=(0, 1, 2),
        canonical=_without_saved_deviation,
        path="torch.ops.aten._batch_norm_with_update",
        variants=NONE,
        slack=1.0,
    ),
]
