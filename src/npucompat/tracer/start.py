"""Starts the tracer when the program has imported torch. A program that never does pays nothing."""

import os
import sys

from npucompat.emulator import SOC
from npucompat.model.notes import (
    CALLS_VARIABLE,
    HIDDEN_VARIABLE,
    INCIDENTS_VARIABLE,
    SHAPES_ONLY_VARIABLE,
    SWITCHES_VARIABLE,
    VERDICTS_VARIABLE,
    Notes,
)
from npucompat.tracer.imports import after_import


def _start_watchers() -> None:
    # The observer comes last, so that its profiler does not see the others' own calls.
    for variable in (CALLS_VARIABLE, VERDICTS_VARIABLE, INCIDENTS_VARIABLE):
        if not (notes := Notes.named_by(variable)):
            continue
        try:
            if variable == CALLS_VARIABLE:
                from npucompat.tracer.recorder import start
            elif variable == VERDICTS_VARIABLE:
                from npucompat.tracer.checking.watcher import start
            else:
                from npucompat.tracer.observer import start
            start(notes)
        except Exception:
            notes.mark_incomplete()
    # Its dispatch mode must see only the program's call, so it is the innermost watcher.
    if SHAPES_ONLY_VARIABLE in os.environ and (notes := Notes.named_by(INCIDENTS_VARIABLE)):
        from npucompat.tracer import shapes_only

        shapes_only.start(notes)


def _start_with_torch_npu() -> None:
    if SHAPES_ONLY_VARIABLE in os.environ:
        from npucompat.tracer.shapes_only import leave_weights_on_disk

        leave_weights_on_disk()
    if SWITCHES_VARIABLE in os.environ:
        from npucompat.devices.switches import apply_to_program

        apply_to_program()
    if notes := Notes.named_by(INCIDENTS_VARIABLE):
        try:
            from npucompat.tracer import captures, costs

            captures.start()
            costs.start(notes)
        except Exception:
            notes.mark_incomplete()


def _stop_inductor() -> None:
    from npucompat.emulator.graphs.inductor import stop_on_the_card

    stop_on_the_card()


def install() -> None:
    if hidden := os.environ.get(HIDDEN_VARIABLE):
        sys.modules[hidden] = None  # type: ignore[assignment]
    if notes := Notes.named_by(VERDICTS_VARIABLE):
        from npucompat.tracer.checking import endings

        endings.install(notes)
    after_import("torch", _start_watchers)
    if SOC:
        after_import("torch._dynamo.output_graph", _stop_inductor)
    after_import("torch_npu", _start_with_torch_npu)
