"""Backward operators, called by name. Autograd gives them only operands that fit, but a program may give any."""

from typing import Any

from npucompat.suite.declare import NONE, PROBABILITY, Dtype, Operator, Sample, between, call, index, literal, t
from npucompat.suite.operators.rare import rare

_ANY, _ROWS, _CHANCES = t(4, 5), t(4, 19), t(4, 5, of=PROBABILITY)
_IMAGES, _LARGER = t(2, 3, 4, 4), t(2, 3, 6, 7)
# The settings follow grad_output and the input or result of the forward call.
_OF_ACTIVATIONS = {
    "elu": (1.5, 1.0, 1.0, False),
    "gelu": (),
    "hardshrink": (0.5,),
    "hardsigmoid": (),
    "hardswish": (),
    "hardtanh": (-0.5, 1.0),
    "leaky_relu": (0.25, False),
    "mish": (),
    "silu": (),
    "softplus": (2.0, 3.0),
    "softshrink": (0.5,),
    "threshold": (0.5,),
}


def _backward(name: str, *samples: Sample, **options: Any) -> Operator:
    return rare(name, *samples, path=f"torch.ops.aten.{name}", variants=NONE, slack=1.0, **options)


def _of_activation(name: str, saved: Any, *settings: Any) -> Operator:
    """The settings of `elu_backward` come before its second tensor."""
    sample = call(_ANY, *settings, saved) if name == "elu" else call(_ANY, saved, *settings)
    return _backward(f"{name}_backward", sample, elementwise=True)


OPERATORS = [
    *(_of_activation(name, _ANY, *settings) for name, settings in _OF_ACTIVATIONS.items()),
    *(_of_activation(name, _CHANCES) for name in ("sigmoid", "tanh", "logit")),
    _backward("glu_backward", call(t(4, 3), t(4, 6), 1)),
    _backward("_log_softmax_backward_data", call(_ROWS, t(4, 19, of=between(-4, -1)), 1, Dtype())),
    *(
        _backward(f"{name}_loss_backward", call(_ANY, _ANY, _ANY, 0, *settings), call(t(), _ANY, _ANY, 1, *settings))
        for name, settings in (("mse", ()), ("smooth_l1", (0.5,)), ("soft_margin", ()))
    ),
    _backward("binary_cross_entropy_backward", call(t(), _CHANCES, _CHANCES, _ANY, 1)),
    _backward("nll_loss_backward", call(t(), _ANY, index(4, below=5), None, 1, -100, literal(4, dtype="", shape=()))),
    _backward("embedding_dense_backward", call(_ANY, index(4, below=7), 7, 2, False)),
    _backward("_adaptive_avg_pool2d_backward", call(_IMAGES, _LARGER)),
    _backward("avg_pool2d_backward", call(t(2, 3, 2, 2), _IMAGES, (2, 2), (2, 2), (0, 0), False, True, None)),
    *(
        _backward(f"{mode}_pad2d_backward", call(_LARGER, _IMAGES, (1, 2, 1, 1)))
        for mode in ("reflection", "replication")
    ),
    *(
        _backward(f"upsample_{mode}2d_backward", call(_LARGER, (6, 7), (2, 3, 4, 4), *corners))
        for mode, corners in (("nearest", ()), ("bilinear", (False,)))
    ),
    _backward(
        "convolution_backward",
        call(t(2, 5, 2, 2), _IMAGES, t(5, 3, 3, 3), (5,), (1, 1), (0, 0), (1, 1), False, (0, 0), 1, (True,) * 3),
    ),
]
