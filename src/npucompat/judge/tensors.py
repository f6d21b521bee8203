"""Moves arrays to a device and back by whole buffers, so that no operator under test takes part."""

import copy
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.emulator.formats import ND
from npucompat.model.chips import package_family
from npucompat.suite.cases import Constant, Dtype, Layout, Placeholder, Sample, Scalar, Tensor, leaves
from npucompat.suite.dtypes import FORMATS, Array, decode, encode
from npucompat.suite.layouts import Geometry
from npucompat.suite.minifloats import FLOAT8

# This byte fills the gaps of a buffer. It makes an ordinary, unlikely number in every dtype but bool.
_GAP_BYTE = 0x55


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype)[len("torch.") :]


def from_stored(stored: Array, dtype: str, device: torch.device | None = None) -> torch.Tensor:
    """Returns a tensor with memory of its own, which `out=` can resize."""
    if not stored.size:
        tensor = torch.empty(stored.shape, dtype=getattr(torch, dtype))
    else:
        tensor = torch.from_numpy(stored)
        tensor = tensor.view(getattr(torch, dtype)) if dtype in _AS_BITS else tensor
    return tensor.clone() if device is None else tensor.to(device, copy=True)


_NAMES = "float16 float32 float64 int8 int16 int32 int64 uint8 bool complex64 complex128"
# numpy lacks these.
_AS_BITS = {"bfloat16": torch.int16} | dict.fromkeys(FLOAT8, torch.uint8)
_NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()} | {
    getattr(torch, name): np.dtype(dtype_name(bits)) for name, bits in _AS_BITS.items()
}


def readable(dtype: torch.dtype) -> bool:
    return dtype in _NUMPY_TYPES


def to_stored(tensor: torch.Tensor, blocked: bool = False) -> Array:
    """Reads a tensor's bits, sharing a CPU tensor's memory. A `blocked` NPU format is undone on the device."""
    if torch_internals.has_no_memory(tensor):
        return np.zeros(tuple(tensor.shape), _NUMPY_TYPES[tensor.dtype])
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not tensor.is_cpu:
        if blocked and package_family(vars(torch)["npu"].get_device_name()) == "950":
            # This chip's copies refuse blocked formats.
            tensor = torch.ops.npu.npu_format_cast(tensor, ND)
        if blocked or tensor.is_contiguous():
            tensor = tensor.cpu()
        else:
            span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
            tensor = tensor.as_strided((span,), (1,)).cpu().as_strided(tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    bits = _AS_BITS.get(dtype_name(tensor.dtype))
    return (tensor.view(bits) if bits else tensor).numpy()


def decoded_copy(stored: Array, dtype: str) -> Array:
    values = decode(stored, dtype)
    return values.copy() if values is stored else values


def to_values(tensor: torch.Tensor, blocked: bool = False) -> Array:
    return decoded_copy(to_stored(tensor, blocked), dtype_name(tensor.dtype))


def without_flags(tensor: torch.Tensor) -> torch.Tensor:
    """Brings a negative or conjugate view to the host as it lies in memory, so that no device resolves the flag."""
    if tensor.is_neg():
        return -without_flags(torch_internals.negative_view(tensor))
    if tensor.is_conj():
        return without_flags(tensor.conj()).conj()
    return from_stored(to_stored(tensor), dtype_name(tensor.dtype))


class SentTensor:
    """A tensor on a device, with the buffer under it and the bytes that were sent."""

    def __init__(
        self, stored: Array, dtype: str, geometry: Geometry | None, device: torch.device | None, view: str = ""
    ) -> None:
        self.geometry = geometry
        is_negative = view is Layout.NEGATIVE and dtype in FORMATS
        if is_negative or view is Layout.CONJUGATE:
            stored = encode(-decode(stored, dtype), dtype) if is_negative else np.asarray(stored.conj())
        self.sent = stored
        if geometry:
            gaps = np.full(geometry.buffer_size * stored.itemsize, dtype == "bool" or _GAP_BYTE, np.uint8)
            self.sent = gaps.view(stored.dtype)
            geometry.view(self.sent)[...] = stored
        self.buffer = from_stored(self.sent, dtype, device)
        self.tensor = self.buffer.as_strided(*geometry[:3]) if geometry else self.buffer
        if is_negative or view is Layout.CONJUGATE:
            self.tensor = torch_internals.negative_view(self.tensor) if is_negative else self.tensor.conj()
        self.blocked = False
        # The call must leave this NPU format as it is.
        self.npu_format: int | None = None

    def part(self, shape: tuple[int, ...]) -> "SentTensor":
        """Returns the start of this tensor's memory in a shape. In its own shape, that is the tensor itself."""
        if shape == self.tensor.shape:
            return self
        part = copy.copy(self)
        part.tensor = self.tensor.view(-1)[: math.prod(shape)].view(shape)
        return part

    def unchanged(self) -> bool:
        return to_stored(self.buffer, self.blocked).tobytes() == self.sent.tobytes()

    def gaps_unchanged(self) -> bool:
        if self.geometry is None:
            return True
        now = to_stored(self.buffer).copy()
        self.geometry.view(now)[...] = self.geometry.view(self.sent)
        return now.tobytes() == self.sent.tobytes()


def arguments(
    sample: Sample, tensors: Iterable[Any], dtype: str, device: Any = "cpu", widen: bool = False
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the sample's arguments as torch's objects. `widen` turns floating dtypes into the reference's."""
    supply = iter(tensors)

    def change(leaf: Any) -> Any:
        kind = type(leaf)
        if kind is Tensor:
            return next(supply)
        if kind is Scalar:
            return leaf.value
        if kind is Dtype:
            named = getattr(torch, leaf.name or dtype)
            if widen and (named.is_floating_point or named.is_complex):
                return torch.complex128 if named.is_complex else torch.float64
            return named
        if kind is Constant:
            return getattr(torch, leaf.name)
        return device if leaf is Placeholder.DEVICE else leaf

    return sample.map(change)


def shared_inputs(outputs: Iterable[torch.Tensor], inputs: Iterable[torch.Tensor]) -> list[int | None]:
    """Returns for each output the first input in whose memory it lies. An empty output lies nowhere."""
    storages = [torch_internals.storage_identity(tensor) for tensor in inputs]
    own = (output.numel() and torch_internals.storage_identity(output) for output in outputs)
    return [storages.index(storage) if storage in storages else None for storage in own]


def outputs_of(result: Any, kept: tuple[int, ...] | None = None) -> list[torch.Tensor]:
    """Returns a result as a flat list. Python numbers become CPU tensors."""
    if isinstance(result, torch.Tensor):
        return [result]
    found = [leaf for leaf in leaves(result) if leaf is not None]
    chosen = found if kept is None else [found[index] for index in kept if index < len(found)]
    return [leaf if isinstance(leaf, torch.Tensor) else torch.from_numpy(np.array(leaf)) for leaf in chosen]
