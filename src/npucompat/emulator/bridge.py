"""Turns torch_npu's calls into launches. library/bridge.c imports this module when the first call arrives."""

import collections
import ctypes
import functools
import itertools
import struct
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from npucompat.emulator import IS_950, SHAPES_ONLY_ABOVE, descriptions, formats, planning, stream
from npucompat.emulator.failures import (
    BAD_PARAMETER,
    INTERNAL_ERROR,
    INVALID_PARAMETER,
    CannError,
    LaunchFailed,
    incident_of,
)
from npucompat.emulator.graphs import calls as graph_calls
from npucompat.emulator.graphs import streams
from npucompat.emulator.graphs.tasks import block_at
from npucompat.emulator.hccl import calls as hccl_calls
from npucompat.emulator.launches import Copy, KernelLaunch, Launch, Memset, ShapeRead
from npucompat.emulator.library.build import LIBRARY
from npucompat.emulator.library.interface import PLANNER, RUNTIME, code_of, kinds_of
from npucompat.emulator.memory import DTYPES, MEMORY, DtypeName, Tensor, numbers_at, tensors_in
from npucompat.emulator.shapes_only import counting
from npucompat.model.job import IncidentKind

_HOST_TO_DEVICE, _DEVICE_TO_HOST = 1, 2
# library/memory.c passes this function on as `npucompat_copy`.
_SYNCHRONOUS_COPY = "aclrtMemcpy"
_ADVICE = {
    IncidentKind.NOT_EMULATED: " This needs an NPU.",
    IncidentKind.HOST_MEMORY: "" if SHAPES_ONLY_ABOVE else " `exec --shapes-only` runs a program without that memory.",
}
_LIBRARY = ctypes.CDLL(LIBRARY)
_LIBRARY.malloc.restype = ctypes.c_void_p
_used_cards = ctypes.c_int.in_dll(_LIBRARY, "npucompat_used_cards")
_remote_tensors = ctypes.c_int.in_dll(_LIBRARY, "npucompat_remote_tensors")
_put_word = struct.Struct("q").pack_into
# torch_npu holds a handle for each plan, and for the attributes of each legacy operator.
_handles = itertools.count(16, 16)
_plans: dict[int, KernelLaunch] = {}
_attributes: dict[int, dict[str, Any]] = collections.defaultdict(dict)


class Shared(ctypes.Structure):
    """This is `struct shared` of library/emulator.h."""

    _fields_ = (
        ("answer", ctypes.c_void_p),
        ("last_error", ctypes.c_char_p),
        ("stopped", ctypes.c_char_p),
        ("sees_only_kernels", ctypes.c_int),
    )


def _require_peer_access(launch: KernelLaunch) -> None:
    """torch_npu lets some operators take the tensors of two cards, but only its copies give one access to the other."""
    addresses = {tensor.address for tensor in tensors_in((launch.inputs, launch.outputs)) if 0 not in tensor.shape}
    cards = sorted({_LIBRARY.npucompat_card_at(ctypes.c_void_p(address)) for address in addresses} - {-1})
    for first, second in itertools.combinations(cards, 2):
        if not _LIBRARY.npucompat_are_peers(first, second):
            raise NotImplementedError(f"its tensors lie on npu:{first} and npu:{second}")


def _submit(launch: Launch, on_stream: int | None = None) -> None:
    for tensor in stream.submit(launch) if on_stream is None else streams.submit(on_stream, launch):
        descriptions.write_shape(tensor)


def _plan(name: str, *arguments: Any) -> None:
    """A kernel of unknown signature gets no plan, and is launched without arguments."""
    if arguments:
        _plans[handle := next(_handles)] = planning.plan_aclnn(name, arguments[:-2])
        _put_word(MEMORY, arguments[-1], handle)


def _launch(name: str, workspace: int, size: int, plan: int, on_stream: int) -> None:
    launch = _plans.pop(plan) if plan in _plans else KernelLaunch(name)
    if _remote_tensors.value:
        _require_peer_access(launch)
    _submit(launch, on_stream)


def _legacy_tensors(count: int, handles: int, buffers: int, host_data: list[object]) -> list[Tensor | None]:
    """An absent tensor has no dtype. torch_npu frees a constant on the host after the call, so it is copied."""
    tensors: list[Tensor | None] = []
    for handle, buffer in zip(numbers_at(handles, count), numbers_at(buffers, count), strict=True):
        tensor, (address, size) = descriptions.read(handle), descriptions.read(buffer) or (0, 0)
        if address and size and not block_at(address):
            host_data.append(constant := (ctypes.c_char * size).from_buffer_copy(MEMORY, address))
            address = ctypes.addressof(constant)
        tensors.append(replace(tensor, address=address) if tensor.dtype in DTYPES.values() else None)
    return tensors


def _run_legacy(reads_shapes: bool, name: str, *given: Any) -> None:
    host_data: list[object] = []
    inputs, outputs = (_legacy_tensors(given[at], given[at + 1], given[at + 2], host_data) for at in (0, 3))
    launch = replace(planning.plan_legacy(name, inputs, outputs, given[6]), host_data=tuple(host_data))
    # A legacy operator's descriptions have no addresses, so the library has not seen where its tensors lie.
    if _used_cards.value > 1:
        _require_peer_access(launch)
    _submit(launch, given[-1])
    if reads_shapes:
        _submit(ShapeRead(name))


def _copy(name: str, target: int, room: int, source: int, size: int, kind: int, on_stream: int | None = None) -> None:
    if size > room:
        raise CannError(BAD_PARAMETER)
    streams.submit(on_stream, Copy(name, source, target, size, kind == _DEVICE_TO_HOST, kind == _HOST_TO_DEVICE))


def _memset(name: str, target: int, room: int, value: int, size: int, on_stream: int | None = None) -> None:
    if size > room:
        raise CannError(BAD_PARAMETER)
    streams.submit(on_stream, Memset(name, target, value, size))


def _put_shape(sizes: Sequence[int], shape: int, rank: int) -> None:
    """torch_npu frees the array."""
    struct.pack_into(f"{len(sizes)}q", MEMORY, array := _LIBRARY.malloc(8 * len(sizes) + 8), *sizes)
    _put_word(MEMORY, shape, array)
    _put_word(MEMORY, rank, len(sizes))


def _view_shape(tensor: Tensor, shape: int, rank: int) -> None:
    _put_shape(tensor.shape, shape, rank)
    _submit(ShapeRead("aclGetViewShape"))


def _size_format_cast(tensor: Tensor, wanted: int, dtype: str | None, shape: int, rank: int, chosen: int) -> None:
    stored = formats.shape_after_cast(tensor.shape, tensor.dtype, wanted) if dtype == tensor.dtype else None
    if stored is None and IS_950:
        raise NotImplementedError(f"format {wanted} in {dtype}")
    if stored is None:
        # torch_npu then takes its legacy cast, as for any pair of formats that CANN declines.
        raise CannError(INVALID_PARAMETER)
    struct.pack_into("i", MEMORY, chosen, wanted)
    _put_shape(stored, shape, rank)


def _set_list(code: str, attributes: dict[str, Any], name: str, count: int, values: int) -> None:
    attributes[name] = numbers_at(values, count, code)


def _set_lists(attributes: dict[str, Any], name: str, count: int, lengths: int, lists: int) -> None:
    attributes[name] = tuple(map(numbers_at, numbers_at(lists, count), numbers_at(lengths, count, "i")))


_ANSWERS: dict[str, Callable[..., int | None]] = {
    **graph_calls.ANSWERS,
    "npucompat_copy": functools.partial(_copy, _SYNCHRONOUS_COPY),
    **{name: functools.partial(_copy, name) for name in RUNTIME if name.startswith("aclrtMemcpy")},
    **{name: functools.partial(_memset, name) for name in RUNTIME if name.startswith("aclrtMemset")},
    **{name: dict.__setitem__ for name in RUNTIME if name.startswith("aclopSetAttr")},
    "aclopSetAttrListBool": functools.partial(_set_list, "?"),
    "aclopSetAttrListInt": functools.partial(_set_list, "q"),
    "aclopSetAttrListFloat": functools.partial(_set_list, "f"),
    "aclopSetAttrListListInt": _set_lists,
    "aclopCreateAttr": lambda: next(_handles),
    "aclopDestroyAttr": lambda handle: _attributes.pop(handle, {}).clear(),
    "aclopCompileAndExecute": functools.partial(_run_legacy, False),
    "aclopCompileAndExecuteV2": functools.partial(_run_legacy, True),
    "aclGetViewShape": _view_shape,
    "aclnnNpuFormatCastCalculateSizeAndFormat": _size_format_cast,
    **hccl_calls.ANSWERS,
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("tensor", "tensors", "scalar", "scalars", "ints", "floats", "bools"), descriptions.read),
    "attributes": _attributes.__getitem__,
    "text": lambda address: ctypes.string_at(address).decode() if address else None,
    "dtype": lambda number: DtypeName(DTYPES[number]) if number in DTYPES else None,
    "bool": bool,
}


@functools.cache
def _handler(function: bytes) -> Callable[[int], int | None]:
    """Returns a function that takes the address of the arguments, as library/build.py lays them out."""
    name = function.decode()
    kinds, is_planner = kinds_of(name), name.endswith(PLANNER)
    answer = _ANSWERS.get(name) or functools.partial(_plan if is_planner else _launch, name.removesuffix(PLANNER))
    unpack = struct.Struct("".join(map(code_of, kinds))).unpack_from
    readers = [(index, _READERS[kind]) for index, kind in enumerate(kinds) if kind in _READERS]

    def handle(address: int) -> int | None:
        arguments = list(unpack(MEMORY, address))
        # A planner ends with the addresses of two variables of its caller, which lie close together.
        if is_planner and arguments and not 0 < abs(arguments[-1] - arguments[-2]) < 2**14:
            raise NotImplementedError("this torch_npu passes other parameters")
        for index, read in readers:
            arguments[index] = read(arguments[index])
        return answer(*arguments)

    return handle


def _error_code(name: str, error: Exception) -> int:
    if isinstance(error, LaunchFailed):
        name, error = error.kernel, error.error
    incident = incident_of(name, error)
    if incident.detail:
        stream.announce(incident)
    if isinstance(error, CannError):
        shared.last_error = error.text.encode(errors="replace")
        return error.code
    advice = _ADVICE.get(incident.kind, "")
    shared.last_error = f"npucompat: {incident.detail}.{advice}".encode(errors="replace")
    return INTERNAL_ERROR


def _answer(function: bytes, arguments: int, result: int) -> None:
    """Where this writes no result, library/bridge.c stops the caller."""
    try:
        _put_word(MEMORY, result, _handler(function)(arguments) or 0)
    except KeyboardInterrupt:
        # ctypes would swallow it. It is delivered again, once Python has returned.
        ctypes.pythonapi.PyErr_SetInterrupt()
    except Exception as error:
        name = function.decode().removesuffix(PLANNER)
        _put_word(MEMORY, result, _error_code(_SYNCHRONOUS_COPY if name == "npucompat_copy" else name, error))


if SHAPES_ONLY_ABOVE:
    stream.executor = counting.count
warnings.filterwarnings("ignore", module=r"npucompat\.emulator")
_callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)(_answer)
shared = Shared.in_dll(_LIBRARY, "npucompat_emulator")
shared.answer = ctypes.cast(_callback, ctypes.c_void_p).value
