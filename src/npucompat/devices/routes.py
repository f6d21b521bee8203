"""Tells a call's route from the events that torch's profiler saw.

torch_npu warns of a CPU fallback once per process, if at all, and the user's environment can silence that. The
profiler sees every call, and sees it the same way on hardware and on the emulator.
"""

import functools
import re

from npucompat.model.facts import Route

# Legacy kernels have bare CamelCase names, and so have autograd's nodes.
_KERNEL = re.compile(
    r"acl(?:nn)?[A-Z]\w+|(?!LazyInit|Enqueue|Dequeue|\w*Backward\d+$|CopySlices|CopyBackwards)[A-Z][A-Za-z0-9]*"
)
# Kernels that torch_npu adds around an operator to move or convert its tensors.
_MOVERS = frozenset({
    "aclnnInplaceCopy", "aclnnCast", "aclnnContiguous", "Cast", "Identity", "TransData", "TensorMove", "ViewCopy",
    "AsStrided", "Transpose", "Slice", "StridedSlice", "BroadcastTo", "aclnnNpuFormatCast",
})  # fmt: skip
_DEVICE_ALLOCATION = "empty_tensor"


def _computes_on_host(events: tuple[str, ...]) -> bool:
    """Tells whether an operator copied tensors to the host, called itself there, and launched nothing after that."""
    if "aten::_to_copy" not in events:
        return False
    start = events.index("aten::_to_copy")
    copy = events.index("aten::copy_", start) if "aten::copy_" in events[start:] else len(events)
    later = events[copy:]
    computing = [name for name in later if _KERNEL.fullmatch(name) and name not in _MOVERS]
    return _DEVICE_ALLOCATION not in events[start:copy] and "aten::copy_" in later[1:] and not computing


@functools.lru_cache(maxsize=4096)
def route_of(events: tuple[str, ...]) -> tuple[Route, tuple[str, ...]]:
    kernels = tuple(dict.fromkeys(filter(_KERNEL.fullmatch, events)))
    if "aten::_to_cpu" in events or _computes_on_host(events):
        return Route.CPU_FALLBACK, kernels
    deciding = [name for name in kernels if name not in _MOVERS] or kernels
    if not deciding:
        return Route.HOST, ()
    return Route.ACLNN if all(name.startswith("acl") for name in deciding) else Route.ACLOP, kernels
