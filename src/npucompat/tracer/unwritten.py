"""Knows which memory the program has not written yet. What lies there has no range, and may be anyone's."""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten

from npucompat.tracer.calls import TracedCall

_ALLOCATE = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
_COPY = frozenset({
    "to", "cpu", "cuda", "npu", "clone", "contiguous", "reshape", "half", "bfloat16", "float", "double", "type",
    "type_as", "pin_memory", "__deepcopy__",
})  # fmt: skip
_OVERWRITE = frozenset({
    "copy_", "fill_", "zero_", "uniform_", "normal_", "random_", "bernoulli_", "exponential_", "cauchy_", "geometric_",
    "log_normal_", "constant_", "kaiming_uniform_", "__setitem__", "_foreach_copy_", "_foreach_zero_",
})  # fmt: skip
# An index that has only these parts gives a view.
_VIEW_INDICES = (int, slice, type(None), type(...))
# Each storage that is not wholly written has an entry, with the size in bytes of each of its views that is.
# Python's own weak references to a storage crash torch 2.1.
_written_views: dict[StorageWeakRef, dict[Any, int]] = {}


def _storage(value: Any) -> Any:
    if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value) and not value.is_nested:
        return StorageWeakRef(value.untyped_storage())  # type: ignore[no-untyped-call]
    return None


def _region(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def is_unwritten(value: Any) -> bool:
    views = _written_views.get(_storage(value)) if _written_views else None
    return views is not None and _region(value) not in views


def unread_arguments(call: TracedCall) -> list[Any]:
    """Returns the arguments whose values a call ignores. No mode sees where some come from, as `torch.Tensor(3)`."""
    unread = [call.kwargs.get("out")]
    if call.name in _OVERWRITE or call.name.startswith("new_") or call.name.endswith("_like"):
        unread.append(call.args[0] if call.args else call.kwargs.get("tensor"))
    return tree_flatten(unread)[0]


def _note_written(view: torch.Tensor) -> None:
    views = _written_views.get(_storage(view), {})
    views[_region(view)] = view.numel() * view.element_size()
    # The sum costs more with each view, and a buffer may be filled row by row.
    if (len(views) < 64 or len(views) % 64 == 0) and sum(views.values()) >= view.untyped_storage().nbytes():
        _written_views.pop(_storage(view), None)


def note_writes(call: TracedCall) -> None:
    """Follows what a call that has returned did to memory."""
    if call.name in _ALLOCATE or (call.name in _COPY and call.args and is_unwritten(call.args[0])):
        if storage := _storage(call.result):
            _written_views.setdefault(storage, {})
        if len(_written_views) % 256 == 255:
            for freed in filter(StorageWeakRef.expired, list(_written_views)):
                _written_views.pop(freed, None)
    elif call.name == "__setitem__":
        target, index, _ = call.args
        parts = index if type(index) is tuple else (index,)
        if is_unwritten(target) and all(type(part) in _VIEW_INDICES for part in parts):
            _note_written(target.detach()[index])
    elif call.name in _OVERWRITE or "out" in call.kwargs:
        for target in filter(is_unwritten, unread_arguments(call)):
            _note_written(target)
