"""Recurrent layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from npucompat.emulator.declare import Call, Kernel, gradient

# From the projected input, the projected hidden state and the state, to the new state and what is saved for backward.
Cell = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> Any:
    i, f, g, o = (from_input + from_hidden).chunk(4, -1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * c + i * g
    h = o * (squashed := c.tanh())
    return (h, c), (i, g, f, o, h, c, squashed)


def _gru_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> Any:
    (ir, iz, new), (hr, hz, hn) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    r, z = (ir + hr).sigmoid(), (iz + hz).sigmoid()
    n = (new + r * hn).tanh()
    h = (1 - z) * n + z * h
    return (h,), (r, z, n, hn, h)


def _one_direction(cell: Cell, x: Tensor, state: Sequence[Tensor], weights: list[Tensor], backwards: bool) -> Any:
    """The last state; and for every step h, then what the cell saves."""
    steps = []
    for from_input in linear(x.flip(0) if backwards else x, *weights[::2]):
        state, saved = cell(from_input, linear(state[0], *weights[1::2]), *state)
        steps.append((state[0], *saved))
    return state, [torch.stack(own) for own in zip(*steps[:: -1 if backwards else 1], strict=True)]


def _layers(cell: Cell, x: Tensor, weights: list[Tensor], state: Any, *settings: Any) -> list[Any]:
    """The output, each part of the last state, and a list for each saved value."""
    batch_sizes, has_bias, layers, dropout, training, both_ways, batch_first = settings
    if batch_sizes is not None or (dropout and training and layers > 1):
        raise NotImplementedError("packed sequences, or dropout")
    x = x.transpose(0, 1) if batch_first else x
    count, directions = 4 if has_bias else 2, 2 if both_ways else 1
    zeros = x.new_zeros(layers * directions, x.shape[1], weights[1].shape[1])
    state = [state] if isinstance(state, Tensor) else state or [zeros] * (2 if cell is _lstm_cell else 1)
    runs = []
    for place in range(layers * directions):
        own = weights[place * count : (place + 1) * count]
        runs.append(_one_direction(cell, x, [part[place] for part in state], own, bool(place % directions)))
        if len(runs) % directions == 0:
            x = torch.cat([steps[0] for _, steps in runs[-directions:]], -1)
    last = map(torch.stack, zip(*(end for end, _ in runs), strict=True))
    saved = map(list, zip(*(steps[1:] for _, steps in runs), strict=True))
    return [x.transpose(0, 1) if batch_first else x, *last, *saved]


def _forward(cell: Cell, *arguments: Any, call: Call) -> Any:
    # Outside training, the lists for the gates are empty.
    return [result if target else None for result, target in zip(_layers(cell, *arguments), call.outputs, strict=True)]


def _lstm_backward(x: Tensor, state: list[Tensor], weights: list[Tensor], *rest: Any) -> Any:
    # The seven saved lists between these are computed again.
    flowing, settings = rest[:3], rest[10:-1]
    found = gradient(
        lambda own, h, c, *w: _layers(_lstm_cell, own, list(w), [h, c], *settings)[:3], flowing, x, *state, *weights
    )
    return *found[:3], found[3:]


def _gru_backward(x: Tensor, weights: list[Tensor], state: Tensor, *rest: Any) -> Any:
    flowing, settings = rest[:2], (*rest[7:10], 0.0, True, *rest[10:])
    found = gradient(lambda own, h, *w: _layers(_gru_cell, own, list(w), h, *settings)[:2], flowing, x, state, *weights)
    return *found[:2], found[2:]


KERNELS = [
    Kernel("LSTM", partial(_forward, _lstm_cell), outs=10),
    Kernel("LstmBackward", _lstm_backward, outs=4),
    Kernel("GRU", partial(_forward, _gru_cell), outs=7),
    Kernel("GRUBackward", _gru_backward, outs=3),
]
