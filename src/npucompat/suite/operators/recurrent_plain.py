"""Recurrent layers without gates, and their cells."""

from typing import Any

from npucompat.suite.declare import Operator, Tensor, between, call, literal, t
from npucompat.suite.operators.rare import rare

_SMALL = between(-0.5, 0.5)
_INPUTS, _HIDDEN = 5, 4


def _weights(inputs: int, with_biases: bool = True) -> tuple[Tensor, ...]:
    biases = (t(_HIDDEN, of=_SMALL),) * 2 if with_biases else ()
    return t(_HIDDEN, inputs, of=_SMALL), t(_HIDDEN, _HIDDEN, of=_SMALL), *biases


def _recurrent(name: str, *calls: Any) -> Operator:
    return rare(name, *calls, slack=1.0, cube="matmul", needs_elements=True)


# The last arguments are has_biases, num_layers, dropout, train, bidirectional and batch_first.
_BOTH_WAYS_TWICE = _weights(_INPUTS, False) * 2 + _weights(2 * _HIDDEN, False) * 2
_LAYERS = (
    call(t(3, 2, _INPUTS), t(1, 2, _HIDDEN), _weights(_INPUTS), True, 1, 0.0, True, False, False),
    call(t(2, 3, _INPUTS), t(4, 2, _HIDDEN), _BOTH_WAYS_TWICE, False, 2, 0.5, False, True, True),
    call(t(5, _INPUTS), literal(2, 2, 1, host=True), t(1, 2, _HIDDEN), _weights(_INPUTS), True, 1, 0.0, True, False),
)
_CELLS = [call(t(2, _INPUTS), t(2, _HIDDEN), *_weights(_INPUTS, with_biases)) for with_biases in (True, False)]

OPERATORS = [
    *(_recurrent(f"rnn_{activation}", *_LAYERS) for activation in ("tanh", "relu")),
    *(_recurrent(f"rnn_{activation}_cell", *_CELLS) for activation in ("tanh", "relu")),
]
