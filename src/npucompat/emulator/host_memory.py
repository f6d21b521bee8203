"""Keeps a kernel within the host's memory. A formula works on float64 copies, which take many times its tensors."""

import contextlib
import functools
import itertools
import mmap
import re
import resource
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from npucompat.emulator import formats, narrow
from npucompat.emulator.launches import KernelLaunch
from npucompat.emulator.memory import Tensor

# A launch with fewer elements than the first number needs no care. A piece has up to the second.
SMALL, _PIECE = 2**20, 2**18
# Each element of their output depends only on the inputs' elements at its own position.
POINTWISE = frozenset(
    """
    Add Adds AddV3 Sub Subs Rsub Rsubs Mul Muls Div Divs DivMod DivMods FloorDivide FloorDivides PowTensorTensor
    PowTensorScalar PowScalarTensor Maximum Minimum Clamp ClampTensor ClampMin ClampMax Lerp Lerps Addcmul Addcdiv
    Abs Neg Sign Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Log2 Sin Cos Tanh Erf Erfinv Floor Ceil Round Trunc NanToNum
    EqTensor NeTensor LtTensor LeTensor GtTensor GeTensor EqScalar NeScalar LtScalar LeScalar GtScalar GeScalar
    IsFinite IsInf LogicalNot LogicalAnd LogicalOr BitwiseNot BitwiseAndTensor BitwiseOrTensor SWhere
    Relu LeakyRelu Gelu GeluV2 Silu Sigmoid Hardtanh Threshold
    ThresholdBackward GeluBackward GeluBackwardV2 SiluBackward SigmoidBackward TanhBackward
    Cast Copy Zero One FillScalar MaskedFillScalar
    """.split()  # noqa: SIM905
)
# In each version of control groups, these have the limit, the use, and how much of the use Linux can take back.
_CGROUPS = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)
_OWN_SIZES = Path("/proc/self/statm")
# The host cannot lose this much within a tenth of a second.
_SPARE_BYTES = 2**32
_limit_lock = threading.Lock()


def _number(file: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)( kB)?", file.read_text(), re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else 0


def free_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Returns what the host has left, or the container if that has less."""
    free = _number(Path("/proc/meminfo"), "MemAvailable")
    for limit, used, details, reclaimable in _CGROUPS:
        # The files may be missing, and the limit may be "max".
        with contextlib.suppress(OSError, ValueError):
            left = int((cgroup / limit).read_text()) - int((cgroup / used).read_text())
            free = min(free, left + _number(cgroup / details, reclaimable))
    return free


@functools.lru_cache(maxsize=1)
def _free_in(tenth_of_a_second: int) -> int:
    return free_bytes()


def check_room(needed: int) -> int:
    """Returns the free bytes. Without this check, the host would fill up, and Linux would kill some process."""
    # A reading takes longer than many kernels. A recent one serves while there is far more room than is needed.
    if (free := _free_in(int(10 * time.monotonic()))) > needed + _SPARE_BYTES:
        return free
    if needed > (free := free_bytes()):
        raise MemoryError
    return free


def _data_bytes() -> int:
    """Returns the size of this process's data, which `RLIMIT_DATA` limits."""
    with _OWN_SIZES.open("rb", buffering=0) as file:
        return int(file.read().split()[5]) * mmap.PAGESIZE


@contextlib.contextmanager
def within_free_memory(needed: int) -> Iterator[None]:
    """A formula may need more than was foreseen, as attention does for its scores. Its allocation then fails."""
    with _limit_lock:
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = _data_bytes() + check_room(needed)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _fits_beside(tensor: Tensor, out: Tensor) -> bool:
    """An input must broadcast to the output. If they share memory, a piece must not read what another has written."""
    if tensor.format not in formats.PLAIN or tensor.dtype in narrow.FOUR_BIT or len(tensor.shape) > len(out.shape):
        return False
    if any(own not in (1, size) for own, size in zip(tensor.shape[::-1], out.shape[::-1], strict=False)):
        return False
    is_apart = tensor.span.stop <= out.span.start or out.span.stop <= tensor.span.start
    return is_apart or (tensor.span, tensor.shape, tensor.steps) == (out.span, out.shape, out.steps)


def can_be_split(launch: KernelLaunch) -> bool:
    if launch.is_legacy or launch.plain_name not in POINTWISE or len(launch.outputs) != 1:
        return False
    return all(_fits_beside(one, launch.out) for one in (*launch.inputs, launch.out) if type(one) is Tensor)


def _part(argument: Any, ranges: tuple[range, ...]) -> Any:
    if type(argument) is not Tensor or not argument.shape:
        return argument
    own = [range(1) if size == 1 else part for size, part in zip(argument.shape[::-1], ranges[::-1], strict=False)][
        ::-1
    ]
    offset = argument.offset + sum(part.start * step for part, step in zip(own, argument.steps, strict=True))
    return replace(argument, shape=tuple(map(len, own)), strides=argument.steps, offset=offset)


def pieces_of(launch: KernelLaunch) -> Iterator[KernelLaunch]:
    """Yields launches that together do the work of one that can be split."""
    parts_by_axis, room = [], _PIECE
    for size in reversed(launch.out.shape):
        parts_by_axis.append([range(size)[start : start + room] for start in range(0, size, room)])
        room = max(room // size, 1)
    for ranges in itertools.product(*reversed(parts_by_axis)):
        inputs = tuple(_part(argument, ranges) for argument in launch.inputs)
        yield replace(launch, inputs=inputs, outputs=(_part(launch.out, ranges),))
