"""Under --shapes-only, keeps the program's large floats on the CPU from taking memory or time.

A model is often built, initialised, loaded and cast on the CPU before it moves to the card.
"""

import contextlib
import functools
import os
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from npucompat import torch_internals
from npucompat.emulator.shapes_only import LARGE_ABOVE, MOST_FLOATS, MOST_WHOLE_NUMBERS, is_float, pages
from npucompat.model.notes import Notes
from npucompat.tracer.calls import BACKWARD_PASSES, TracedCall
from npucompat.tracer.mode import add_watcher

# torch_npu may cast or reorder a tensor on the CPU inside these calls, and inside these operators.
_MOVING_CALLS = ("to", "copy_", "cpu", "type", "type_as", "_foreach_copy_")
_MOVING_OPERATORS = ("_to_copy", "copy_", "_pin_memory")
# These read and write no element.
_WITHOUT_DATA = frozenset({
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "set_", "resize_",
    "resize_as_", "is_pinned", "is_same_size", "is_set_to", "_unsafe_view", "_has_compatible_shallow_copy_type",
})  # fmt: skip
_ZEROS = ("zeros", "zeros_like", "new_zeros", "zero_")
# Weights are drawn by these. `rand` and `bernoulli` more often make masks.
_INITIALISING = ("normal", "normal_", "uniform_", "randn", "randn_like")
_OVERWRITING = ("copy_", "fill_", "bernoulli_", "ones_like", "full_like", "rand_like", "new_ones", "new_full")


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def _is_plain(tensor: torch.Tensor) -> bool:
    has_own_kernels = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout is torch.strided and not (has_own_kernels or tensor.is_nested or tensor.is_quantized)


def _is_large_float(tensor: torch.Tensor) -> bool:
    return tensor.numel() > LARGE_ABOVE and is_float(str(tensor.dtype).removeprefix("torch."))


def _span(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _lacks_values(tensor: torch.Tensor) -> bool:
    """A huge mask without a true element is taken for the result of a comparison that was skipped."""
    if _is_large_float(tensor):
        return tensor.numel() > MOST_FLOATS or not pages.has_values(_storage(tensor), _span(tensor))
    is_huge_mask = tensor.dtype is torch.bool and tensor.numel() > MOST_WHOLE_NUMBERS
    return is_huge_mask and not pages.has_values(_storage(tensor), _span(tensor))


def _updated(function: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    parameters = function._schema.arguments
    given = dict(zip((one.name for one in parameters), args, strict=False)) | kwargs
    return _tensors([given.get(one.name) for one in parameters if one.alias_info and one.alias_info.is_write])


def _makes_weights(name: str, outputs: list[torch.Tensor]) -> bool:
    """Zeros cost nothing even where they are real, unless other elements lie between them."""
    has_no_gaps = all(one.is_meta or len(_span(one)) == one.numel() * one.element_size() for one in outputs)
    most = LARGE_ABOVE if name in _INITIALISING or (name in _ZEROS and has_no_gaps) else MOST_FLOATS
    return any(_is_large_float(one) and one.numel() > most for one in outputs)


def _may_steer(read: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    """Whole numbers are computed even from zeros, since that makes them valid."""
    has_whole_numbers = any(not (_is_large_float(one) or one.is_floating_point()) for one in outputs)
    return has_whole_numbers and all(one.numel() <= MOST_WHOLE_NUMBERS for one in (*read, *outputs))


class _SkippingMode(torch_internals.DispatchMode):
    """It is on for one call at a time, and never around the card's kernels, since any mode changes which are run."""

    def __init__(self) -> None:
        super().__init__()
        self.not_to_copy: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        tensors = _tensors((args, kwargs))
        if types or function.namespace != "aten" or name in _WITHOUT_DATA or not all(map(_is_plain, tensors)):
            return function(*args, **kwargs)
        if torch_internals.is_composite(function):
            with self:
                return function.decompose(*args, **kwargs)
        devices = {tensor.device.type for tensor in tensors} | {torch.device(kwargs.get("device") or "cpu").type}
        is_pinning = name == "_pin_memory" or kwargs.get("pin_memory")
        if name in _MOVING_OPERATORS and ("npu" in devices or is_pinning):
            source = args[name == "copy_"]
            if isinstance(source, torch.Tensor) and source.is_cpu and _lacks_values(source):
                self._spare_copy(source)
            with self:
                return torch_internals.below_dispatch_modes(function, tensors, args, kwargs)
        if devices != {"cpu"} or function.is_view or is_pinning:
            return function(*args, **kwargs)
        return self._on_cpu(function, name, args, kwargs)

    def _spare_copy(self, tensor: torch.Tensor) -> None:
        self.not_to_copy.add(tensor.data_ptr())
        pages.not_to_copy.add(tensor.data_ptr())

    def _on_cpu(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        updated = _updated(function, args, kwargs)
        read = _tensors(args[1:] if name in (*_ZEROS, *_OVERWRITING) else args)
        lacks_values = any(map(_lacks_values, read))
        may_skip = lacks_values or not read or name in _INITIALISING
        if may_skip and (foreseen := self._on_meta(function, args, kwargs)) is not NotImplemented:
            outputs = updated or _tensors(foreseen)
            if outputs and (lacks_values or _makes_weights(name, outputs)) and not _may_steer(read, outputs):
                return self._skip(name, foreseen, updated)
        result = function(*args, **kwargs)
        if not lacks_values:
            pages.computed.update(_storage(one) for one in updated or _tensors(result) if _is_large_float(one))
        return result

    def _on_meta(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Returns NotImplemented if the call is wrong, or needs values. It is then run, and gives its own answer."""

        def twin(tensor: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

        args, kwargs = tree_map_only(torch.Tensor, twin, (args, kwargs))
        if any(one.name == "device" and one.kwarg_only for one in function._schema.arguments):
            kwargs["device"] = torch.device("meta")
        try:
            return function(*args, **{name: value for name, value in kwargs.items() if name != "generator"})
        except Exception:
            return NotImplemented

    def _skip(self, name: str, foreseen: Any, updated: list[torch.Tensor]) -> Any:
        def clear(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.numel() > LARGE_ABOVE:
                pages.clear(_span(tensor), only_if_free=True)
                (pages.computed.add if name in _ZEROS else pages.computed.discard)(_storage(tensor))
                self._spare_copy(tensor)
            return tensor

        def make(like: torch.Tensor) -> torch.Tensor:
            tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
            if tensor.numel() > LARGE_ABOVE:
                return clear(tensor)
            return tensor.fill_(0.5 if tensor.is_floating_point() else name == "all")

        if not updated:
            return tree_map_only(torch.Tensor, make, foreseen)
        for tensor, like in zip(updated, _tensors(foreseen) or updated, strict=False):
            # An `out=` tensor may need another size.
            clear(tensor if tensor.shape == like.shape else tensor.resize_(like.shape))
        return None if foreseen is None else updated[0] if isinstance(foreseen, torch.Tensor) else tuple(updated)


def _may_spare_work(call: TracedCall) -> bool:
    tensors = call.tensors or _tensors((call.args, call.kwargs))
    if call.name in BACKWARD_PASSES or not all(map(_is_plain, tensors)):
        return False
    if call.name not in _MOVING_CALLS and not all(tensor.is_cpu for tensor in tensors):
        return False
    return not tensors or call.name.startswith("new_") or any(tensor.numel() > LARGE_ABOVE for tensor in tensors)


def _watch(call: TracedCall) -> Iterator[None]:
    if not _may_spare_work(call):
        yield
        return
    with (mode := _SkippingMode()):
        yield
    pages.not_to_copy -= mode.not_to_copy


def start(notes: Notes) -> None:
    add_watcher(_watch, notes)


@contextlib.contextmanager
def _sparing_copy(storage: Any, dtype: torch.dtype | None) -> Iterator[None]:
    is_large = dtype and is_float(str(dtype).removeprefix("torch.")) and storage.nbytes() > LARGE_ABOVE * dtype.itemsize
    spared = {storage.data_ptr()} if is_large else set()
    pages.not_to_copy |= spared
    try:
        yield
    finally:
        pages.not_to_copy -= spared


def leave_weights_on_disk() -> None:
    """Makes `torch.load` map its file, as safetensors does. torch_npu replaces that function, and must come first."""
    load = torch.load

    @functools.wraps(load)
    def load_mapped(f: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(f, (str, os.PathLike)) and zipfile.is_zipfile(f):
            f, kwargs["mmap"] = os.fspath(f), True
        return load(f, *args, **kwargs)

    torch.load = load_mapped
    torch_internals.around_restoring_storages(_sparing_copy)
