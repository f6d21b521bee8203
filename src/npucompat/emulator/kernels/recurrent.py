"""Recurrent layers. For the legacy operators, time is the first axis, and every result has all the steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from npucompat.emulator.declare import Kernel, Legacy
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels.gradients import gradient

# A cell gets both projections and the state. It returns the new state, and what it saves.
Cell = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor, order: str = "ifjo") -> Any:
    gates = dict(zip(order, (from_input + from_hidden).chunk(4, -1), strict=True))
    i, f, g, o = gates["i"].sigmoid(), gates["f"].sigmoid(), gates["j"].tanh(), gates["o"].sigmoid()
    c = f * c + i * g
    h = o * (squashed := c.tanh())
    return (h, c), (i, g, f, o, h, c, squashed)


def _gru_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, order: str = "rzh") -> Any:
    of_x, of_h = (dict(zip(order, own.chunk(3, -1), strict=True)) for own in (from_input, from_hidden))
    r, z = (of_x["r"] + of_h["r"]).sigmoid(), (of_x["z"] + of_h["z"]).sigmoid()
    n = (of_x["h"] + r * of_h["h"]).tanh()
    h = (1 - z) * n + z * h
    return (h,), (r, z, n, of_h["h"], h)


def _one_direction(cell: Cell, x: Tensor, state: Sequence[Tensor], weights: list[Tensor], backwards: bool) -> Any:
    """Returns the last state. It also returns h and what the cell saves, for every step."""
    steps = []
    for from_input in linear(x.flip(0) if backwards else x, *weights[::2]):
        state, saved = cell(from_input, linear(state[0], *weights[1::2]), *state)
        steps.append((state[0], *saved))
    return state, [torch.stack(own) for own in zip(*steps[:: -1 if backwards else 1], strict=True)]


def _layers(cell: Cell, x: Tensor, weights: list[Tensor], state: Any, *settings: Any) -> list[Any]:
    """Returns the output, each part of the last state, and a list for each saved value."""
    batch_sizes, has_bias, layers, dropout, training, both_ways, batch_first = settings
    # aclnn_lstm.cpp (ops-nn 9.0.0 to 9.2.0) takes a dropout, and never uses it.
    if batch_sizes is not None or (dropout and training and layers > 1 and cell is not _lstm_cell):
        raise NotImplementedError("packed sequences, or dropout")
    x = x.transpose(0, 1) if batch_first else x
    count, directions = 4 if has_bias else 2, 2 if both_ways else 1
    zeros = x.new_zeros(layers * directions, x.shape[1], weights[1].shape[1])
    state = [state] if isinstance(state, Tensor) else state or [zeros] * (2 if cell is _lstm_cell else 1)
    runs = []
    for index in range(layers * directions):
        own = weights[index * count : (index + 1) * count]
        runs.append(_one_direction(cell, x, [part[index] for part in state], own, bool(index % directions)))
        if len(runs) % directions == 0:
            x = torch.cat([steps[0] for _, steps in runs[-directions:]], -1)
    last = map(torch.stack, zip(*(end for end, _ in runs), strict=True))
    saved = map(list, zip(*(steps[1:] for _, steps in runs), strict=True))
    return [x.transpose(0, 1) if batch_first else x, *last, *saved]


def _forward(cell: Cell, *arguments: Any) -> Any:
    # Outside training, the kernel saves nothing for the gradient.
    is_training = arguments[7]
    results = _layers(cell, *arguments)
    return [None if isinstance(result, list) and not is_training else result for result in results]


def _lstm_backward(x: Tensor, state: list[Tensor], weights: list[Tensor], *rest: Any) -> Any:
    # The seven saved lists between these are computed again.
    grad_output, settings = rest[:3], rest[10:-1]
    found = gradient(
        lambda own, h, c, *w: _layers(_lstm_cell, own, list(w), [h, c], *settings)[:3], grad_output, x, *state, *weights
    )
    return *found[:3], found[3:]


def _gru_backward(x: Tensor, weights: list[Tensor], state: Tensor, *rest: Any) -> Any:
    grad_output, settings = rest[:2], (*rest[7:10], 0.0, True, *rest[10:])
    found = gradient(
        lambda own, h, *w: _layers(_gru_cell, own, list(w), h, *settings)[:2], grad_output, x, state, *weights
    )
    return *found[:2], found[2:]


def _require_plain(direction: str, lengths: Tensor | None) -> None:
    """torch_npu passes a single zero for an absent tensor to the gradients."""
    if direction != "UNIDIRECTIONAL" or (lengths is not None and lengths.dim() and lengths.numel()):
        raise NotImplementedError("a reversed or packed sequence")


def _lstm(x: Tensor, w_x: Tensor, w_h: Tensor, bias: Tensor | None, h: Tensor, c: Tensor, order: str) -> list[Tensor]:
    """Returns y, h, c, the gates i, j, f and o, and tanh(c)."""
    if h.numel() != c.numel():
        raise WrongArguments(f"the states have the shapes {list(h.shape)} and {list(c.shape)}")
    h, c = h.reshape(h.shape[-2:]), c.reshape(c.shape[-2:])
    if w_h.shape[1] != 4 * h.shape[1]:
        raise WrongArguments(f"the weights have {w_h.shape[1]} gates for a state of {h.shape[1]}")
    steps = []
    for given in x @ w_x + (0 if bias is None else bias):
        (h, c), saved = _lstm_cell(given, h @ w_h, h, c, order.replace("c", "j"))
        steps.append((h, h, c, *saved[:4], saved[-1]))
    return [torch.stack(own) for own in zip(*steps, strict=True)]


def _joined_lstm(x: Tensor, w: Tensor, bias: Tensor, h: Tensor, c: Tensor, order: str) -> list[Tensor]:
    return _lstm(x, w[: x.shape[-1]], w[x.shape[-1] :], bias, h, c, order)


def _gru(x: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor, b_h: Tensor, h: Tensor, order: str) -> list[Tensor]:
    """Returns y, h, the gates update, reset and new, and the hidden state's share in new."""
    h = h.reshape(h.shape[-2:])
    steps = []
    for given in x @ w_x + b_x:
        _, (reset, update, new, hidden_new, h) = _gru_cell(given, h @ w_h + b_h, h, order)
        steps.append((h, h, update, reset, new, hidden_new))
    return [torch.stack(own) for own in zip(*steps, strict=True)]


def _rnn(
    x: Tensor, w: Tensor, bias: Tensor, lengths: Tensor | None, h: Tensor, c: Tensor, *, direction: str, gate_order: str
) -> Any:
    _require_plain(direction, lengths)
    return _joined_lstm(x, w, bias, h, c, gate_order)


def _before(first: Tensor, steps: Tensor) -> Tensor:
    """Returns the state that each step began with."""
    steps = steps.reshape(steps.shape[:-2].numel(), *steps.shape[-2:])
    return torch.cat([first.reshape(steps[:1].shape), steps[:-1]])


def _by_weights(inputs: Tensor, grad_output: Tensor) -> Tensor:
    return inputs.flatten(0, -2).T @ grad_output.flatten(0, -2)


def _lstm_gradients(x: Tensor, w_x: Tensor, w_h: Tensor, y: Tensor, *saved: Tensor, gate_order: str) -> list[Tensor]:
    """Returns the gradients by w_x, w_h, the bias, x and the first h and c."""
    first_h, first_c, h, c, dy, dh, dc, *gates = saved[:12]
    steps = []
    for grad_output, c_before, i, j, f, o, tanh_c in reversed(list(zip(dy, _before(first_c, c), *gates, strict=True))):
        dh = dh.reshape(grad_output.shape) + grad_output
        dc = dc.reshape(grad_output.shape) + dh * o * (1 - tanh_c**2)
        by_gate = {
            "i": dc * j * i * (1 - i),
            "j": dc * i * (1 - j * j),
            "f": dc * c_before * f * (1 - f),
            "o": dh * tanh_c * o * (1 - o),
        }
        steps.append(torch.cat([by_gate[gate] for gate in gate_order], -1))
        dh, dc = steps[-1] @ w_h.T, dc * f
    by_gates = torch.stack(steps[::-1])
    by_h = _by_weights(_before(first_h, h), by_gates)
    return [_by_weights(x, by_gates), by_h, by_gates.sum((0, 1)), by_gates @ w_x.T, dh, dc]


def _rnn_gradients(x: Tensor, w: Tensor, bias: Tensor, *saved: Tensor, direction: str, gate_order: str) -> list[Tensor]:
    _require_plain(direction, saved[13])
    by_w_x, by_w_h, *others = _lstm_gradients(x, w[: x.shape[-1]], w[x.shape[-1] :], *saved, gate_order=gate_order)
    return [torch.cat([by_w_x, by_w_h]), *others]


def _gru_gradients(x: Tensor, w_x: Tensor, w_h: Tensor, y: Tensor, *saved: Tensor, gate_order: str) -> list[Tensor]:
    first_h, h, dy, dh, *gates = saved[:8]
    before, steps = _before(first_h, h), []
    for grad_output, h_before, update, reset, new, hidden_new in reversed(list(zip(dy, before, *gates, strict=True))):
        dh = dh.reshape(grad_output.shape) + grad_output
        by_new = dh * (1 - update) * (1 - new * new)
        shared = {"z": dh * (h_before - new) * update * (1 - update), "r": by_new * hidden_new * reset * (1 - reset)}
        steps.append(
            [torch.cat([shared.get(gate, own) for gate in gate_order], -1) for own in (by_new, by_new * reset)]
        )
        dh = dh * update + steps[-1][1] @ w_h.T
    of_x, of_h = (torch.stack(own) for own in zip(*steps[::-1], strict=True))
    return [_by_weights(x, of_x), _by_weights(before, of_h), of_x.sum((0, 1)), of_h.sum((0, 1)), of_x @ w_x.T, dh]


KERNELS = [
    Kernel("LSTM", partial(_forward, _lstm_cell), outs=10),
    Kernel("LstmBackward", _lstm_backward, outs=4),
    Kernel("GRU", partial(_forward, _gru_cell), outs=7),
    Kernel("GRUBackward", _gru_backward, outs=3),
    Legacy("DynamicRNNGrad", _rnn_gradients),
    Legacy("DynamicRNNV2Grad", _lstm_gradients),
    Legacy("DynamicGRUV2Grad", _gru_gradients),
    Legacy("DynamicRNN", _rnn),
    Legacy(
        "DynamicRNNV2",
        lambda x, w_x, w_h, bias, lengths, h, c, *, gate_order: _lstm(x, w_x, w_h, bias, h, c, gate_order),
    ),
    Legacy(
        "DynamicGRUV2",
        lambda x, w_x, w_h, b_x, b_h, lengths, h, *, gate_order: _gru(x, w_x, w_h, b_x, b_h, h, gate_order),
    ),
]
