"""Keeps the record of what one process has cost, for `exec` and `check`."""

import atexit
import collections
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from msgspec.structs import replace

from npucompat import torch_internals
from npucompat.emulator import SHAPES_ONLY_ABOVE, SOC, planning, stream
from npucompat.emulator.launches import Copy, KernelLaunch, NotComputed, Wait
from npucompat.emulator.memory import Tensor
from npucompat.model.chips import capacity_of
from npucompat.model.costs import CardMemory, Costs, Counts, LineCosts, write_costs
from npucompat.model.notes import Notes
from npucompat.tracer import mode
from npucompat.tracer.calls import TracedCall
from npucompat.tracer.places import Lines, lines_among, places_of, stack_of

_SECONDS_BETWEEN_SAVES = 1.0


def _lines_of_program(frame: FrameType | None) -> Lines | None:
    """A watcher may copy tensors or repeat a call. That is no cost of the program, and has no lines."""
    frames = stack_of(frame)
    for one in frames:
        if one.f_code is mode.WATCHING:
            return None
    return lines_among(frames)


def _launching_lines() -> Lines | None:
    """Returns None for a launch of the tracer's own.

    No variable holds the running frame, since that cycle would keep the program's tensors alive.
    """
    if (lines := _lines_of_program(sys._getframe())) != ():
        return lines
    # The emulator's second thread and torch's backward threads work for the main thread, which waits for them.
    return _lines_of_program(sys._current_frames().get(threading.main_thread().ident or 0))


def _compiled_form(launch: KernelLaunch) -> str:
    tensors = [(one.shape, one.dtype, one.format) for one in (*launch.inputs, *launch.outputs) if type(one) is Tensor]
    return repr((launch.name, tensors, sorted(launch.attributes.items())))


def _number_on_host(card: int) -> int:
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").replace(",", " ").split()
    return int(visible[card]) if card < len(visible) and visible[card].isdecimal() else card


class CostMeter:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._process, self._lock = f"{time.time_ns()}-{os.getpid()}", threading.RLock()
        self._began, self._next_save = time.monotonic(), 0.0
        self._counts: dict[Lines, Counts] = collections.defaultdict(Counts)
        self._compiled: set[str] = set()
        self._kernels: set[str] = set()
        self._narrowings: set[str] = set()
        self._cards: dict[int, CardMemory] = {}

    def count(self, event: object) -> None:
        is_transfer = isinstance(event, Copy) and (event.to_host or event.to_card)
        if (
            not (is_transfer or isinstance(event, (KernelLaunch, NotComputed, Wait)))
            or (lines := _launching_lines()) is None
        ):
            return
        counts = self._counts[lines]
        if isinstance(event, KernelLaunch):
            counts.kernels += 1
            self._kernels.add(event.name)
            for narrowing in event.narrowings:
                self._narrowings.add(narrowing.text)
            if event.is_legacy:
                counts.legacy += 1
                counts.legacy_compiles += (form := _compiled_form(event)) not in self._compiled
                self._compiled.add(form)
        elif isinstance(event, NotComputed):
            counts.not_computed += 1
        elif not isinstance(event, Copy):
            counts.waits += 1
        elif event.to_host:
            counts.copies_to_host += 1
            counts.bytes_to_host += event.size
        else:
            counts.copies_to_card += 1
            counts.bytes_to_card += event.size

    def read_peaks(self) -> None:
        capacity = capacity_of(SOC).memory if SOC else None
        for card, stats in enumerate(torch_internals.npu_memory_stats()):
            if stats["reserved_bytes"]["all"]["peak"] or stats["num_ooms"]:
                before = self._cards.get(card, CardMemory(card=card, allocated=0, reserved=0))
                self._cards[card] = CardMemory(
                    card=_number_on_host(card),
                    allocated=max(before.allocated, stats["allocated_bytes"]["all"]["peak"]),
                    reserved=max(before.reserved, stats["reserved_bytes"]["all"]["peak"]),
                    capacity=capacity,
                    out_of_memory=max(before.out_of_memory, stats["num_ooms"]),
                )

    def save(self, has_ended: bool) -> None:
        with self._lock:
            self.read_peaks()
            if not (self._cards or self._counts):
                return
            self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
            rank = os.environ.get("RANK", "").strip()
            costs = Costs(
                rank=int(rank) if rank.isdecimal() else None,
                has_ended=has_ended,
                shapes_only=SHAPES_ONLY_ABOVE is not None,
                cards=tuple(self._cards[card] for card in sorted(self._cards)),
            )
            if SOC:
                lines = (LineCosts(places_of(lines), counts) for lines, counts in self._counts.copy().items())
                costs = replace(
                    costs,
                    lines=tuple(lines),
                    unconstrained=tuple(name for name in sorted(self._kernels) if not planning.has_constraints(name)),
                    narrowings=tuple(sorted(self._narrowings)),
                )
            else:
                costs = replace(costs, seconds=time.monotonic() - self._began)
            write_costs(self._notes, self._process, costs)

    def save_now_and_then(self, call: TracedCall) -> Iterator[None]:
        """torchrun kills the other ranks when one fails, and nothing can be saved then."""
        yield
        if time.monotonic() > self._next_save and threading.current_thread() is threading.main_thread():
            self.save(has_ended=False)

    def end(self) -> None:
        try:
            self.save(has_ended=True)
        except Exception:
            self._notes.mark_incomplete()


def _call_first(step: Any, owner: Any, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def after_step(*args: Any, **kwargs: Any) -> Any:
        step()
        return original(*args, **kwargs)

    setattr(owner, name, after_step)


def start(notes: Notes) -> None:
    """torch_npu has been imported, so the last record is made before it shuts the cards down."""
    meter = CostMeter(notes)
    atexit.register(meter.end)
    _call_first(meter.end, os, "_exit")
    for owner, name in torch_internals.resets_of_memory_stats():
        _call_first(meter.read_peaks, owner, name)
    mode.add_watcher(meter.save_now_and_then, notes)
    if SOC:
        stream.watchers.append(meter.count)
