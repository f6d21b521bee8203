"""Copies the program's tensors to the host, without a kernel wherever their format allows it."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from npucompat import torch_internals
from npucompat.judge.tensors import dtype_name, to_stored
from npucompat.model.formats import is_private
from npucompat.suite.dtypes import FORMATS, Array, decode, encode


class Snapshot(NamedTuple):
    stored: Array
    dtype: str

    def values(self) -> Array:
        return decode(self.stored, self.dtype)

    def is_floating(self) -> bool:
        return self.dtype in FORMATS

    def cast(self, dtype: str) -> "Snapshot":
        return self if dtype == self.dtype else Snapshot(encode(self.values(), dtype), dtype)

    def has_bits_of(self, other: "Snapshot") -> bool:
        return self.stored.shape == other.stored.shape and np.array_equal(_bytes(self), _bytes(other))


def _bytes(taken: Snapshot) -> Array:
    return taken.stored.reshape(-1).view(np.uint8)


def npu_format_of(tensor: torch.Tensor) -> int | None:
    if tensor.device.type != "npu" or torch_internals.has_no_memory(tensor):
        return None
    return int(torch.ops.npu.get_npu_format(tensor))


def _read(tensor: torch.Tensor) -> Snapshot:
    tensor = tensor.detach()
    # A negative or conjugate view is resolved on the host, since the device's way to do so is under test.
    if tensor.is_neg() or tensor.is_conj():
        plain = _read(torch_internals.negative_view(tensor) if tensor.is_neg() else tensor.conj())
        return Snapshot(encode(-plain.values() if tensor.is_neg() else plain.values().conj(), plain.dtype), plain.dtype)
    stored = to_stored(tensor, is_private(npu_format_of(tensor)))
    is_own = not tensor.is_cpu and stored.flags.c_contiguous
    return Snapshot(stored if is_own else np.array(stored, order="C"), dtype_name(tensor.dtype))


def snapshot(tensor: torch.Tensor) -> Snapshot:
    """The program's profiler, modes and autocast see nothing of the copy."""
    return torch_internals.outside_any_operator(_read, tensor)


def digest(snapshots: Iterable[Snapshot]) -> str:
    hashed = hashlib.sha256()
    for taken in snapshots:
        hashed.update(_bytes(taken).data)
    return hashed.hexdigest()[:16]
