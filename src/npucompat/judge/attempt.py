"""Makes one case's call on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.devices.base import Device
from npucompat.judge.reference import Reference, differentiated, gradients
from npucompat.judge.tensors import Placed, arguments, dtype_name, outputs_of
from npucompat.model.facts import Check, Status, Variant
from npucompat.model.formats import why_format_lost
from npucompat.model.records import Expected
from npucompat.suite.cases import Case, Mode, leaves
from npucompat.suite.derive import WIDER
from npucompat.suite.dtypes import FORMATS, Array, encode
from npucompat.suite.functions import as_called
from npucompat.suite.layouts import Geometry, geometry, input_geometries


class Verdict(Exception):
    """Ends a case with a status other than `pass`."""

    def __init__(
        self, status: Status, detail: str, check: Check = Check.NONE, expected: Expected | None = None
    ) -> None:
        self.status, self.detail, self.check, self.expected = status, detail, check, expected


def failure(check: Check, detail: str, expected: Expected | None = None) -> Verdict:
    return Verdict(Status.FAIL, detail, check, expected)


def out_description(case: Case, expected: Array, dtype: str) -> tuple[tuple[int, ...], str]:
    """The shape and dtype that an `out=` tensor has before the call."""
    if case.out:
        return case.out.shape, dtype
    shape = (
        (0,) if case.mode is Mode.EMPTY else (expected.size + 1, 2) if case.mode is Mode.RESHAPED else expected.shape
    )
    if case.mode is Mode.REFUSED and dtype in FORMATS:
        return shape, "int64"
    return shape, WIDER.get(dtype, dtype) if case.mode is Mode.WIDER else dtype


class Attempt:
    def __init__(self, case: Case, reference: Reference, device: Device) -> None:
        self.case, self.reference, self.device = case, reference, device
        self.formats: list[int] = []
        # Cases that differ only in their formats may share one reference.
        specs = case.sample.tensors()
        geometries = input_geometries(case, specs)
        self.inputs = [
            self._place(stored, dtype, layout, spec.npu_format, spec.host)
            for stored, dtype, layout, spec in zip(
                reference.stored, reference.input_dtypes, geometries, specs, strict=True
            )
        ]
        tensors = [placed.tensor for placed in self.inputs]
        self.args, self.kwargs = arguments(as_called(case), tensors, case.dtype, device.torch_device)
        self.updated = [placed for placed, spec in zip(self.inputs, specs, strict=True) if spec.updated]
        # The tensors that the call must write its results to.
        self.targets: list[Placed] = []
        if case.variant is Variant.INPLACE:
            self.targets = self.inputs[: len(leaves(self.args[0]))]
        elif case.variant is Variant.OUT:
            count = len(reference.dtypes) - len(self.updated)
            self.targets = (
                self.inputs[:1] if case.mode is Mode.ALIASED else [self._out(place) for place in range(count)]
            )
            outs = tuple(placed.tensor for placed in self.targets)
            self.kwargs["out"] = outs[0] if len(outs) == 1 else outs
        elif case.variant is Variant.BACKWARD:
            self.wanted = [tensors[place].requires_grad_() for place in differentiated(case)]
            self.flowing = [
                self._place(stored, dtype, None).tensor if dtype in FORMATS else None
                for stored, dtype in zip(reference.cotangents, reference.dtypes, strict=True)
            ]
        self.before = {placed: metadata(placed.tensor) for placed in (*self.inputs, *self.targets)}
        self.outputs: list[Any] = []

    def _place(
        self, stored: Array, dtype: str, layout: Geometry | None, npu_format: int | None = None, host: bool = False
    ) -> Placed:
        placed = Placed(stored, dtype, layout, None if host else self.device.torch_device)
        if dtype_name(placed.tensor.dtype) != dtype:
            raise Verdict(Status.UNSUPPORTED, f"the device stores {dtype} as {dtype_name(placed.tensor.dtype)}")
        if npu_format is not None and self.device.has_formats:
            placed.tensor = placed.buffer = self.device.to_format(placed.tensor, npu_format)
            placed.blocked = self.device.is_blocked(placed.tensor)
            self.note_format(placed.tensor, npu_format)
        return placed

    def note_format(self, tensor: torch.Tensor, wanted: int) -> None:
        self.formats.append(self.device.format_of(tensor))
        if lost := why_format_lost(wanted, self.formats[-1]):
            raise Verdict(Status.ABSENT, lost, Check.NO_REFERENCE)

    def _out(self, place: int) -> Placed:
        expected = self.reference.outputs[place]
        shape, dtype = out_description(self.case, expected, self.reference.dtypes[place])
        # NaN also shows a kernel that multiplies the old content by zero.
        old = np.full(shape, np.nan if dtype in FORMATS and self.case.mode is Mode.PREFILLED else 77)
        if dtype == "bool" and shape == expected.shape:
            old = np.asarray(expected == 0)
        npu_format = self.case.out.npu_format if self.case.out else None
        return self._place(encode(old, dtype), dtype, geometry(shape, self.case.mode), npu_format)

    def call(self, function: Callable[..., Any]) -> None:
        self.result = function(*self.args, **self.kwargs)
        operator = self.case.operator
        if self.device.has_formats and (wanted := self.case.cast_format) is not None:
            self.note_format(self.result, wanted)
        if self.targets:
            self.outputs = [placed.tensor for placed in self.targets]
        else:
            self.outputs = outputs_of(self.result, operator.outputs)
            if operator.reference and operator.outputs:
                # It leaves out the last outputs where this call does not ask for them.
                del self.outputs[len(self.reference.dtypes) - len(self.updated) :]
        self.outputs += [placed.tensor for placed in self.updated]
        if self.case.variant is Variant.BACKWARD:
            check_forms(self, self.reference.outputs, self.reference.dtypes)
            self.outputs = gradients(self.outputs, self.wanted, self.flowing)


def check_forms(attempt: Attempt, expected: list[Array], dtypes: list[str], of_gradients: bool = False) -> None:
    if len(attempt.outputs) != len(expected):
        detail = f"expected {len(expected)} outputs, got {len(attempt.outputs)}"
        raise failure(Check.OUTPUTS, detail, Expected(len(expected), of_gradients))
    for place, (output, want, dtype) in enumerate(zip(attempt.outputs, expected, dtypes, strict=True)):
        if attempt.case.operator.autocast and not of_gradients and output.is_floating_point():
            dtype = dtype_name(output.dtype)
        if output is not None and (output.shape != want.shape or dtype_name(output.dtype) != dtype):
            of_shape = Check.OUT_RESIZE if attempt.case.variant is Variant.OUT else Check.SHAPE
            raise failure(
                Check.DTYPE if output.shape == want.shape else of_shape,
                f"{'gradient' if of_gradients else 'output'} {place} should be {dtype} {list(want.shape)}, "
                f"is {dtype_name(output.dtype)} {list(output.shape)}",
                Expected(place, of_gradients, dtype, want.shape),
            )


def _strides(tensor: torch.Tensor) -> tuple[int, ...]:
    # A dimension of size 1 may have any stride.
    strides, shape = tensor.stride(), tensor.shape
    if 1 not in shape and 0 not in shape:
        return strides
    return tuple(stride for size, stride in zip(shape, strides, strict=True) if size > 1)


def result_strides(attempt: Attempt) -> tuple[tuple[int, ...], ...]:
    """Those that the operator chose: a view that it was given to write to must keep its own."""
    if not attempt.case.operator.view and any(placed.geometry for placed in attempt.targets):
        return ()
    found = tuple(() if output is None or output.is_contiguous() else _strides(output) for output in attempt.outputs)
    return found if any(found) else ()


def metadata(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (
        dtype_name(tensor.dtype),
        tensor.shape,
        _strides(tensor),
        tensor.storage_offset(),
        torch_internals.storage_identity(tensor),
    )
