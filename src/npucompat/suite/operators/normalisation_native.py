"""The operators under the normalising layers, which also return the statistics that they computed."""

from npucompat.suite.declare import NONE, POSITIVE, call, t
from npucompat.suite.operators.rare import rare

_IMAGES, _CHANNELS = t(2, 4, 3, 5), t(4)
_RUNNING = t(4, grad=False, updated=True, fixed=True), t(4, of=POSITIVE, grad=False, updated=True, fixed=True)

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
    # What these two save for backward is the device's own affair.
    rare(
        "native_batch_norm",
        *(call(_IMAGES, _CHANNELS, _CHANNELS, *_RUNNING, training, 0.25, 1e-5) for training in (True, False)),
        outputs=(0,),
        path="torch.native_batch_norm",
        slack=1.0,
    ),
    rare(
        "_batch_norm_with_update",
        call(_IMAGES, _CHANNELS, _CHANNELS, *_RUNNING, 0.25, 1e-5),
        outputs=(0,),
        path="torch.ops.aten._batch_norm_with_update",
        variants=NONE,
        slack=1.0,
    ),
]
