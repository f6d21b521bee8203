"""Makes one case's call on a device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.devices import messages
from npucompat.devices.base import Device
from npucompat.judge.cpu.expectation import Expectation, Shape
from npucompat.judge.derivatives import differentiated, gradients, tangents
from npucompat.judge.tensors import SentTensor, arguments, dtype_name, outputs_of, to_stored, without_flags
from npucompat.model.facts import DIFFERENTIATING, Check, Status, Variant
from npucompat.model.formats import why_format_lost
from npucompat.model.records import Expected
from npucompat.model.traits import Alteration
from npucompat.suite.cases import Case, Layout, Mode, leaves
from npucompat.suite.dtypes import FORMATS, OTHER, WIDER, Array, encode
from npucompat.suite.functions import as_called
from npucompat.suite.layouts import PRIVATE_FORMATS, Geometry, geometry, input_geometries

# The other checks look at shapes, dtypes and refusals, which the host decides.
_OF_DEVICE_MEMORY = (Check.VALUES, Check.WROTE_OUTSIDE, Check.INPUT_CHANGED)


@dataclass
class Verdict(Exception):
    """How a case ends. A step that learns this early raises it."""

    status: Status
    detail: str
    check: Check = Check.NONE
    expected: Expected | None = None
    # The error of torch, torch_npu or CANN from which the status was read.
    error: BaseException | None = None

    def may_be_flaky(self) -> bool:
        if self.status is Status.ERROR:
            return messages.may_be_transient(self.error)
        return self.check in _OF_DEVICE_MEMORY

    @property
    def is_decided_by_the_host(self) -> bool:
        """Tells whether the call is wrong whatever its kernels compute."""
        return self.status is Status.ERROR or (self.status is Status.FAIL and self.check not in _OF_DEVICE_MEMORY)


def failure(check: Check, detail: str, expected: Expected | None = None) -> Verdict:
    return Verdict(Status.FAIL, detail, check, expected)


def absent(detail: str, check: Check = Check.NO_REFERENCE) -> Verdict:
    return Verdict(Status.ABSENT, detail, check)


class Attempt:
    """The tensors of one call on a device, before and after it is made."""

    def __init__(self, case: Case, expectation: Expectation, device: Device) -> None:
        self.case, self.expectation, self.device = case, expectation, device
        self.card = device.second_card if case.alteration is Alteration.SECOND_CARD else device.torch_device
        self.formats: list[int] = []
        # Cases that differ only in their formats may share one reference.
        specs = case.sample.tensors()
        geometries = input_geometries(case, specs)
        self.inputs: list[SentTensor] = []
        for stored, layout, spec in zip(expectation.inputs, geometries, specs, strict=True):
            if spec.alias_of is None:
                dtype = spec.dtype or case.dtype
                self.inputs.append(self._send(stored, dtype, layout, spec.npu_format, spec.host, spec.layout))
            else:
                self.inputs.append(self.inputs[spec.alias_of].part(spec.shape))
        tensors = [sent.tensor for sent in self.inputs]
        self.args, self.kwargs = arguments(as_called(case), tensors, case.dtype, self.card)
        self.updated = [sent for sent, spec in zip(self.inputs, specs, strict=True) if spec.updated]
        # The tensors that the call must write its results to.
        self.targets: list[SentTensor] = []
        if case.variant is Variant.INPLACE:
            self.targets = self.inputs[: len(leaves(self.args[0]))]
        elif case.variant is Variant.OUT:
            if case.mode in (Mode.ALIASED, Mode.LAST_ALIASED):
                self.targets = [self.inputs[0 if case.mode is Mode.ALIASED else -1]]
            else:
                self.targets = [self._out(index) for index in range(expectation.results)]
            outs = tuple(sent.tensor for sent in self.targets)
            self.kwargs["out"] = outs[0] if len(outs) == 1 else outs
        elif case.variant in DIFFERENTIATING:
            if case.variant is Variant.BACKWARD:
                self.wanted = [tensors[index].requires_grad_() for index in differentiated(case)]
            own = Layout.TRANSPOSED if case.alteration is Alteration.GRAD_OUTPUT else Layout.CONTIGUOUS
            self.grad_outputs: list[Any] = [
                self._send(stored, dtype, geometry(shape, own)).tensor if dtype in FORMATS else None
                for stored, (shape, dtype) in zip(expectation.grad_outputs, expectation.grad_output_forms, strict=True)
            ]
        self.before = {sent: metadata(sent.tensor) for sent in (*self.inputs, *self.targets)}
        self.outputs: list[Any] = []

    def _send(
        self,
        stored: Array,
        dtype: str,
        layout: Geometry | None,
        npu_format: int | None = None,
        host: bool = False,
        view: str = "",
    ) -> SentTensor:
        sent = SentTensor(stored, dtype, layout, None if host else self.card, view)
        if dtype_name(sent.tensor.dtype) != dtype:
            raise Verdict(Status.UNSUPPORTED, f"the device stores {dtype} as {dtype_name(sent.tensor.dtype)}")
        if npu_format is not None and self.device.has_formats:
            sent.tensor = sent.buffer = self.device.to_format(sent.tensor, npu_format)
            sent.blocked = self.device.is_blocked(sent.tensor)
            self._note_format(sent.tensor, npu_format)
            sent.npu_format = self.formats[-1] if sent.blocked else None
        return sent

    def _note_format(self, tensor: torch.Tensor, wanted: int) -> None:
        self.formats.append(self.device.format_of(tensor))
        if lost := why_format_lost(wanted, self.formats[-1]):
            raise absent(lost)

    def _out(self, index: int) -> SentTensor:
        """Makes an `out=` tensor, with old content that the call must overwrite."""
        case, right_shape, dtype = self.case, self.expectation.shapes[index], self.expectation.dtypes[index]
        shape, size = right_shape, math.prod(right_shape)
        if case.out:
            shape = case.out.shape
        elif case.mode is Mode.EMPTY:
            shape = (0,)
        elif case.mode is Mode.RESHAPED:
            shape = (size + 1, 2)
        elif case.mode is Mode.FLAT:
            shape = (1, size) if len(shape) < 2 else (size,)
        elif case.mode is Mode.REFUSED and dtype in FORMATS:
            dtype = "int64"
        elif case.mode is Mode.WIDER:
            dtype = WIDER.get(dtype, dtype)
        elif case.mode is Mode.OTHER_DTYPE:
            dtype = OTHER.get(dtype, dtype)
        # NaN also shows a kernel that multiplies the old content by zero.
        old = np.full(shape, np.nan if dtype in FORMATS and case.mode is Mode.PREFILLED else 77)
        if dtype == "bool" and shape == right_shape:
            old = self.expectation.zeros[index]
        npu_format = case.out.npu_format if case.out else None
        if case.mode is Mode.PRIVATE_FORMAT and dtype == case.dtype:
            npu_format = PRIVATE_FORMATS.get(len(shape))
        return self._send(encode(old, dtype), dtype, geometry(shape, case.mode), npu_format, view=case.mode)

    def invoke(self, function: Callable[..., Any]) -> None:
        """Makes the call, and leaves its result unread."""
        self.result = function(*self.args, **self.kwargs)

    def call(self, function: Callable[..., Any]) -> None:
        if self.case.variant is not Variant.JVP:
            self._forward(function)
            if self.case.variant is Variant.BACKWARD:
                is_forgotten = self.case.alteration is Alteration.ONE_GRADIENT and not any(
                    output.requires_grad for output in self.outputs
                )
                self.outputs = (
                    [None] if is_forgotten else gradients(self.case, self.outputs, self.wanted, self.grad_outputs)
                )
            return

        def with_duals(duals: list[torch.Tensor]) -> list[Any]:
            self.args, self.kwargs = arguments(self.case.sample, duals, self.case.dtype, self.device.torch_device)
            self._forward(function)
            return self.outputs

        given = dict(zip(differentiated(self.case), self.grad_outputs, strict=True))
        self.outputs = tangents(with_duals, [sent.tensor for sent in self.inputs], given)

    def _forward(self, function: Callable[..., Any]) -> None:
        self.invoke(function)
        operator = self.case.operator
        if self.device.has_formats and (wanted := self.case.cast_format) is not None:
            self._note_format(self.result, wanted)
        if self.targets:
            self.outputs = [sent.tensor for sent in self.targets]
        else:
            self.outputs = outputs_of(self.result, operator.outputs)
            if operator.reference and operator.outputs:
                # The reference leaves out the last outputs where this call does not ask for them.
                del self.outputs[self.expectation.results :]
        self.outputs += [sent.tensor for sent in self.updated]
        if self.case.variant in DIFFERENTIATING:
            self.check_shapes_and_dtypes(self.expectation.shapes, self.expectation.dtypes)

    def check_shapes_and_dtypes(
        self, shapes: Sequence[Shape], dtypes: Sequence[str], of_gradients: bool = False
    ) -> None:
        if len(self.outputs) != len(shapes):
            detail = f"expected {len(shapes)} outputs, got {len(self.outputs)}"
            raise failure(Check.OUTPUTS, detail, Expected(len(shapes), of_gradients))
        for index, (output, shape, dtype) in enumerate(zip(self.outputs, shapes, dtypes, strict=True)):
            if self.case.operator.autocast and not of_gradients and output.is_floating_point():
                dtype = dtype_name(output.dtype)
            if output is not None and (output.shape != shape or dtype_name(output.dtype) != dtype):
                of_shape = Check.OUT_RESIZE if self.case.variant is Variant.OUT else Check.SHAPE
                raise failure(
                    Check.DTYPE if output.shape == shape else of_shape,
                    f"{'gradient' if of_gradients else 'output'} {index} should be {dtype} {list(shape)}, "
                    f"is {dtype_name(output.dtype)} {list(output.shape)}",
                    Expected(index, of_gradients, dtype, shape),
                )

    def read_outputs(self) -> list[tuple[Array, str] | None]:
        """Returns each output's stored form and its dtype. A gradient may be None."""
        outputs = self.outputs
        if self.case.alteration is Alteration.LAYOUT:
            outputs = [
                one if one is None or not (one.is_neg() or one.is_conj()) else without_flags(one) for one in outputs
            ]
        return [
            None if output is None else (to_stored(output, self.device.is_blocked(output)), dtype_name(output.dtype))
            for output in outputs
        ]

    def chosen_strides(self) -> tuple[tuple[int, ...], ...]:
        """Returns the outputs' strides if the operator chose them. A view that it writes to must keep its own."""
        if not self.case.operator.view and any(sent.geometry for sent in self.targets):
            return ()
        found = tuple(() if output is None or output.is_contiguous() else _strides(output) for output in self.outputs)
        return found if any(found) else ()


def _strides(tensor: torch.Tensor) -> tuple[int, ...]:
    # A dimension of size 1 may have any stride.
    strides, shape = tensor.stride(), tensor.shape
    if 1 not in shape and 0 not in shape:
        return strides
    return tuple(stride for size, stride in zip(shape, strides, strict=True) if size > 1)


def metadata(tensor: torch.Tensor) -> tuple[Any, ...]:
    storage = torch_internals.storage_identity(tensor)
    return dtype_name(tensor.dtype), tensor.shape, _strides(tensor), tensor.storage_offset(), storage
