"""Reads the gradients that enter and leave one call's part of the autograd graph, as the program's backward runs.

A call may have made many nodes. What leaves them towards an input's own node is that input's gradient.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.judge.observed.call import NotJudged
from npucompat.judge.observed.snapshots import Snapshot, snapshot
from npucompat.judge.observed.verdicts import Gradients
from npucompat.model.program import Gap
from npucompat.suite.layouts import Geometry, with_strides

# A gradient goes to a node, as the one of its outputs that has this number. A leaf stands here by its `id`.
Edge = tuple[Any, int]
# Autocast shares a weight's cast among calls, so a gradient is read before it reaches such a node.
_CASTS = ("ToCopyBackward", "NpuDtypeCastBackward")
# This runs a hook as the tracer's own work.
Shield = Callable[..., None]


class _Window(NamedTuple):
    """Tells where a view lies in its base. Autograd passes the base's gradient once either is written to."""

    base: Geometry
    view: Geometry

    def of(self, gradient: Snapshot) -> Snapshot:
        buffer = np.zeros(self.base.buffer_size, gradient.stored.dtype)
        self.base.view(buffer)[...] = gradient.stored
        return gradient._replace(stored=np.array(self.view.view(buffer), order="C"))


def _window(view: torch.Tensor, base: torch.Tensor) -> _Window:
    whole = with_strides(tuple(base.shape), base.stride())
    offset = int(view.storage_offset() - base.storage_offset())
    return _Window(whole, Geometry(tuple(view.shape), view.stride(), offset, whole.buffer_size))


def _edge_of(tensor: torch.Tensor) -> Edge:
    return (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else (id(tensor), 0)


def _normal(edge: Edge) -> Edge:
    return (id(edge[0].variable), 0) if type(edge[0]).__name__ == "AccumulateGrad" else edge


def _base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    base = torch_internals.base_of(tensor)
    return base if base is not None and base.requires_grad and base.dtype is tensor.dtype and tensor.numel() else None


class Inputs:
    """Knows where each input's gradient goes. It is made before the call, which may give an input another node."""

    def __init__(self, tensors: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
        self.first_node = torch_internals.next_node_number()
        self.edges: dict[Edge, int] = {}
        self.identities: dict[int, int] = {}
        self.windows: dict[int, _Window] = {}
        for index, tensor in enumerate(tensors):
            if not tensor.requires_grad:
                continue
            if any(tensor is target for target in targets) and (base := _base_of(tensor)) is not None:
                self.windows[index], tensor = _window(tensor, base), base
            self.identities[index] = self.edges.setdefault(_edge_of(tensor), index)

    def index_of(self, edge: Edge, is_autocast: bool) -> int | None:
        node = edge[0]
        if is_autocast and edge not in self.edges and node.name().startswith(_CASTS):
            edge = node.next_functions[0]
        return self.edges.get(_normal(edge))


class Tap:
    """Collects the gradients of one call, and hands them over when the backward pass has ended."""

    def __init__(self, inputs: Inputs, shield: Shield, deliver: Callable[[Gradients], None]) -> None:
        self._shield, self._deliver = shield, deliver
        # Only the graph refers to this object, and this object keeps no node, so both go when the program drops them.
        self._identities, self._windows = inputs.identities, inputs.windows
        self._of_outputs: list[Snapshot | None] = []
        self._of_inputs: dict[int, list[Snapshot]] = {}
        self._has_begun = self._has_ended = False

    def attach(self, inputs: Inputs, results: list[torch.Tensor], is_in_place: bool, is_autocast: bool) -> bool:
        """Returns whether the call has added to the graph."""
        self._of_outputs = [None] * len(results)
        roots: list[tuple[int, Edge, _Window | None]] = []
        for number, result in enumerate(results):
            window = None
            if (base := _base_of(result)) is not None and _is_made_by_call(base, result, inputs, is_in_place):
                window, result = _window(result, base), base
            if result.grad_fn and _edge_of(result) not in inputs.edges:
                roots.append((number, _edge_of(result), window))
        if not roots:
            return False
        exits = _exits({edge for _, edge, _ in roots}, inputs, is_autocast)
        for number, (node, slot), window in roots:
            node.register_prehook(functools.partial(self._shield, self._enter, number, slot, window))
        for node, slots in exits.items():
            node.register_hook(functools.partial(self._shield, self._leave, slots))
        # An input that no node leads to gets no gradient, whether the program asks for one or not.
        reached = {index for slots in exits.values() for index in slots.values()}
        self._of_inputs = {index: [] for index in self._identities.values() if index not in reached}
        return True

    def _enter(self, number: int, slot: int, window: _Window | None, gradients: Any) -> None:
        if self._has_ended or gradients[slot] is None:
            return
        if not self._has_begun:
            self._has_begun = True
            torch_internals.after_backward(functools.partial(self._shield, self._end))
        taken = snapshot(gradients[slot])
        self._of_outputs[number] = window.of(taken) if window else taken

    def _leave(self, slots: dict[int, int], gradients: Any, _: Any) -> None:
        if self._has_ended or not self._has_begun:
            return
        for slot, index in slots.items():
            if gradients[slot] is not None:
                taken = snapshot(gradients[slot])
                window = self._windows.get(index)
                self._of_inputs.setdefault(index, []).append(window.of(taken) if window else taken)
            elif torch_internals.wants_every_gradient():
                self._of_inputs.setdefault(index, [])

    def _end(self) -> None:
        self._has_ended = True
        of_inputs = {index: self._of_inputs[one] for index, one in self._identities.items() if one in self._of_inputs}
        flow = Gradients(self._of_outputs, of_inputs, self._identities)
        deliver, self._deliver, self._of_outputs, self._of_inputs = self._deliver, lambda _: None, [], {}
        deliver(flow)


def _is_made_by_call(base: torch.Tensor, result: torch.Tensor, inputs: Inputs, is_in_place: bool) -> bool:
    if is_in_place:
        return True
    is_new = base.grad_fn is not None and torch_internals.node_number(base.grad_fn) >= inputs.first_node
    return is_new and base.numel() == result.numel() and _edge_of(base) not in inputs.edges


def _exits(roots: set[Edge], inputs: Inputs, is_autocast: bool) -> dict[Any, dict[int, int]]:
    """Returns the call's nodes that lead to inputs, each with the index of the input for those of its slots."""
    exits: dict[Any, dict[int, int]] = {}
    seen = {node for node, _ in roots}
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        for slot, edge in enumerate(node.next_functions):
            if edge[0] is None:
                continue
            if (index := inputs.index_of(edge, is_autocast)) is not None:
                exits.setdefault(node, {})[slot] = index
            elif edge in roots or not inputs.first_node <= torch_internals.node_number(edge[0]) < 2**63:
                # One result feeds another, or the call has used a tensor that is no argument.
                raise NotJudged(Gap.GRADIENT)
            elif edge[0] not in seen:
                seen.add(edge[0])
                waiting.append(edge[0])
    return exits
