"""Knows which memory the program has not written yet. What lies there has no range, and may be anyone's."""

from __future__ import annotations

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

_MAKE = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
_COPY = frozenset(
    "to cpu cuda npu clone contiguous reshape half bfloat16 float double type type_as pin_memory __deepcopy__".split()  # noqa: SIM905
)
_OVERWRITE = frozenset(
    "copy_ fill_ zero_ uniform_ normal_ random_ bernoulli_ exponential_ cauchy_ geometric_ log_normal_ constant_ "  # noqa: SIM905
    "kaiming_uniform_ __setitem__ _foreach_copy_ _foreach_zero_".split()
)
_MAKE_VIEWS = (int, slice, type(None), type(...))
_NOTED = _MAKE | _COPY | _OVERWRITE
# For each storage that is not wholly written: the bytes of each view that is.
# Python's own weak references to a storage crash torch 2.1.
_blanks: dict[StorageWeakRef, dict[Any, int]] = {}


def _storage(tensor: Any) -> Any:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
    return StorageWeakRef(tensor.untyped_storage()) if plain and not tensor.is_nested else None  # type: ignore[no-untyped-call]


def _place(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def is_blank(tensor: Any) -> bool:
    storage = _storage(tensor) if _blanks else None
    return storage is not None and storage in _blanks and _place(tensor) not in _blanks[storage]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


def unread(name: str, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments whose values a call ignores. They may come from where no mode sees, as `torch.Tensor(3)` does."""
    first = name in _OVERWRITE or name.startswith("new_") or name.endswith("_like")
    return _listed(kwargs.get("out")) + (_listed(args[0] if args else kwargs.get("tensor")) if first else [])


def note(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """After each call."""
    if name not in _NOTED and "out" not in kwargs:
        return
    if name in _MAKE or (name in _COPY and args and is_blank(args[0])):
        if (storage := _storage(result)) is not None:
            _blanks.setdefault(storage, {})
        if len(_blanks) % 256 == 255:
            for freed in [storage for storage in list(_blanks) if storage.expired()]:  # type: ignore[no-untyped-call]
                _blanks.pop(freed, None)
    elif name not in _COPY:
        for target in filter(is_blank, unread(name, args, kwargs) if name in _OVERWRITE else _listed(kwargs["out"])):
            if name != "__setitem__":
                _written(target)
            elif all(type(part) in _MAKE_VIEWS for part in (args[1] if type(args[1]) is tuple else args[1:2])):
                _written(target.detach()[args[1]])


def _written(view: torch.Tensor) -> None:
    storage = _storage(view)
    views = _blanks.get(storage, {})
    views[_place(view)] = view.numel() * view.element_size()
    # The sum costs more with each view, and a buffer may be filled row by row.
    count = len(views)
    if (count < 64 or not count % 64) and sum(views.values()) >= view.untyped_storage().nbytes():
        _blanks.pop(storage, None)
