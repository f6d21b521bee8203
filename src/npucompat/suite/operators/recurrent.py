"""Recurrent layers and their cells."""

from npucompat.suite.declare import BACKWARD, Operator, Tensor, between, call, t

_INPUTS, _HIDDEN = 5, 4
_STATE, _LAYER_STATE = t("B", _HIDDEN), t(1, "B", _HIDDEN)
# has_biases, num_layers, dropout, train, bidirectional, batch_first
_ONE_LAYER = (True, 1, 0.0, True, False, False)


def _weights(gates: int) -> tuple[Tensor, ...]:
    rows, small = gates * _HIDDEN, between(-0.5, 0.5)
    return t(rows, _INPUTS, of=small), t(rows, _HIDDEN, of=small), t(rows, of=small), t(rows, of=small)


OPERATORS = [
    Operator(name, [sample], variants=BACKWARD, edges=("zeros",), slack=1.0, cube="matmul", needs_elements=True)
    for name, sample in (
        ("lstm_cell", call(t("B", _INPUTS), (_STATE, _STATE), *_weights(4))),
        ("gru_cell", call(t("B", _INPUTS), _STATE, *_weights(3))),
        ("lstm", call(t(3, "B", _INPUTS), (_LAYER_STATE, _LAYER_STATE), _weights(4), *_ONE_LAYER)),
        ("gru", call(t(3, "B", _INPUTS), _LAYER_STATE, _weights(3), *_ONE_LAYER)),
    )
]
