"""Answers torch_npu's calls. bridge.c imports this module when the first one arrives."""

import ctypes
import functools
import itertools
import os
import struct
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npucompat import torch_internals
from npucompat.emulator import failures, formats
from npucompat.emulator.build import LIBRARY
from npucompat.emulator.computing import DtypeName, compute, declared, output_places
from npucompat.emulator.interface import PLANNER, RUNTIME, kernel_signatures
from npucompat.emulator.memory import DTYPES, MEMORY, Scalar, Tensor, numbers_at
from npucompat.emulator.rules import masks, nearest_rules, rules_of
from npucompat.model.chips import package_family
from npucompat.model.job import Incident, IncidentKind

_INVALID_PARAMETER, _INTERNAL_ERROR = 161002, 561000
_LIBRARY = ctypes.CDLL(LIBRARY)
_LIBRARY.malloc.restype = ctypes.c_void_p


class Trace(ctypes.Structure):
    """`npucompat_emulator` in emulator.h, and what Python notes beside it."""

    _fields_ = (
        ("answer", ctypes.c_void_p),
        ("last_error", ctypes.c_char_p),
        ("stopped", ctypes.c_char_p),
        *((name, ctypes.c_int32) for name in ("has_garbage", "guarded", "output_wanted")),
    )
    # A kernel that cannot be computed leaves garbage, in place of raising an error. Only the suite asks for that.
    lenient = False
    computed = 0
    # Why the first such kernel was not computed, and why CANN's rules refused the last one.
    not_emulated = refusal = ""
    # Why the nearest release would have refused a kernel, where this one has no rules.
    doubt = ""
    # The last call that was given up with an error.
    given_up: Incident | None = None

    def clear(self) -> None:
        self.has_garbage = self.output_wanted = self.computed = 0
        self.not_emulated = self.refusal = self.doubt = ""
        self.stopped = self.given_up = None


trace = Trace.in_dll(_LIBRARY, "npucompat_emulator")
_SOC = os.environ.get("NPUCOMPAT_EMULATOR_SOC", "")
_LIMITS_MASKS = package_family(_SOC) != "950"
rules = rules_of(os.environ.get("NPUCOMPAT_EMULATOR_CANN", ""), _SOC)
nearest = None if rules else nearest_rules(os.environ.get("NPUCOMPAT_EMULATOR_CANN", ""), _SOC)
_objects: dict[int, Any] = {}
_handles = itertools.count(16, 16)


def _keep(described: object) -> int:
    _objects[handle := next(_handles)] = described
    return handle


def _fail(code: int, text: str) -> int:
    trace.last_error = text.encode(errors="replace")
    return code


def _refuse() -> int:
    failures.latest = Incident(IncidentKind.REFUSED, "", trace.refusal, ())
    return _fail(_INVALID_PARAMETER, trace.refusal)


def _give_up(reason: str, kind: IncidentKind = IncidentKind.NOT_EMULATED) -> int:
    trace.not_emulated = trace.not_emulated or reason
    if trace.lenient:
        trace.has_garbage = 1
        return 0
    # The program may swallow the error, so `exec` is told first.
    trace.given_up = failures.latest = Incident(kind, "", reason, ())
    trace.given_up.note()
    advice = " This needs an NPU." if kind is IncidentKind.NOT_EMULATED else ""
    return _fail(_INTERNAL_ERROR, f"npucompat: {reason}.{advice}")


def run_kernel(name: str, inputs: Sequence[Any], outputs: Sequence[Any], attributes: Mapping[str, Any]) -> int:
    if trace.has_garbage:
        return 0
    if name not in declared():
        return _give_up(f"{name} is not emulated")
    try:
        with np.errstate(all="ignore"):
            torch_internals.outside_any_operator(compute, declared()[name], inputs, outputs, attributes)
    except Exception as error:
        return _give_up(*failures.explained(name, error))
    trace.computed += 1
    return 0


def _aclnn(name: str, outputs: list[int], *arguments: Any) -> int:
    if rules and arguments and (refusal := rules.refusal(name, arguments)):
        trace.refusal = f"{name}: {refusal} (documented in CANN {rules.source} for {_SOC}, not measured)"
        return _refuse()
    if rules and arguments and _LIMITS_MASKS and (refusal := masks.mask_refusal(name, arguments)):
        trace.refusal = f"{name}: {refusal} (documented in {masks.SOURCE}, not measured)"
        return _refuse()
    if nearest and arguments and (refusal := nearest.refusal(name, arguments)):
        trace.doubt = f"this CANN has no rules, and CANN {nearest.source} refuses the call ({name}: {refusal})"
    inputs = [argument for place, argument in enumerate(arguments) if place not in outputs]
    return run_kernel(name, inputs, [arguments[place] for place in outputs], {})


def _legacy_tensors(count: int, descriptions: int, buffers: int) -> list[Tensor | None]:
    tensors: list[Tensor] = [_objects[handle] for handle in numbers_at(descriptions, count)]
    for tensor, handle in zip(tensors, numbers_at(buffers, count), strict=True):
        tensor.address = _objects.get(handle, 0)
    return [tensor if tensor.dtype else None for tensor in tensors]


def _aclop(name: str, n: int, inputs: int, data: int, m: int, outputs: int, to: int, attributes: Any) -> int:
    return run_kernel(name, _legacy_tensors(n, inputs, data), _legacy_tensors(m, outputs, to), attributes or {})


def _shape_wanted() -> int:
    """torch_npu is about to read a shape that only the kernel knew."""
    trace.output_wanted |= trace.has_garbage
    return _INTERNAL_ERROR * trace.has_garbage


def _put(address: int, *numbers: int) -> int:
    struct.pack_into(f"{len(numbers)}q", MEMORY, address, *numbers)
    return 0


def _put_shape(sizes: Sequence[int], shape: int, rank: int) -> int:
    # torch_npu frees it.
    _put(address := _LIBRARY.malloc(8 * len(sizes) + 8), *sizes)
    return _put(shape, address) + _put(rank, len(sizes))


def _plan_format_cast(tensor: Tensor, wanted: int, dtype: str | None, shape: int, rank: int, chosen: int) -> int:
    stored = formats.shape_after_cast(tensor.shape, tensor.dtype, wanted) if dtype == tensor.dtype else None
    if stored is None and package_family(_SOC) != "950":
        # torch_npu then takes its legacy cast, as for any pair of formats that CANN declines.
        return _INVALID_PARAMETER
    if stored is None:
        return _give_up(f"aclnnNpuFormatCast is not emulated for format {wanted} in {dtype}") or _shape_wanted()
    struct.pack_into("i", MEMORY, chosen, wanted)
    return _put_shape(stored, shape, rank)


def _new_tensor(
    shape: int, rank: int, dtype: int, strides: int, offset: int, form: int, stored: int, n: int, data: int
) -> int:
    steps = numbers_at(strides, rank) if strides else None
    return _keep(
        Tensor(numbers_at(shape, rank), DTYPES.get(dtype, str(dtype)), form, numbers_at(stored, n), data, steps, offset)
    )


def _new_description(dtype: int, rank: int, shape: int, form: int) -> int:
    return _keep(Tensor(numbers_at(shape, rank), DTYPES.get(dtype, ""), form, numbers_at(shape, rank)))


def _new_array(code: str, values: int, count: int) -> int:
    return _keep(list(numbers_at(values, count, code)))


def _new_list(handles: int, count: int) -> int:
    """It owns its items."""
    return _keep([_objects.pop(handle, None) for handle in numbers_at(handles, count)])


def _set_list(code: str, attributes: dict[str, Any], name: str, count: int, values: int) -> None:
    attributes[name] = list(numbers_at(values, count, code))


def _set_lists(attributes: dict[str, Any], name: str, count: int, lengths: int, lists: int) -> None:
    attributes[name] = list(map(list, map(numbers_at, numbers_at(lists, count), numbers_at(lengths, count, "i"))))


def _forget(handles: int, count: int) -> None:
    for handle in numbers_at(handles, count):
        _objects.pop(handle, None)


_DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
_CODES = {"Int": "q", "Float": "f", "Bool": "?"}
_RUNTIME: dict[str, Callable[..., int | None]] = {
    "npucompat_forget": _forget,
    **{name: dict.__setitem__ for name in RUNTIME if name.startswith("aclopSetAttr")},
    **{f"aclCreate{kind}Array": functools.partial(_new_array, code) for kind, code in _CODES.items()},
    **{f"aclopSetAttrList{kind}": functools.partial(_set_list, code) for kind, code in _CODES.items()},
    "aclopSetAttrListListInt": _set_lists,
    "aclCreateTensor": _new_tensor,
    "aclCreateScalar": lambda value, dtype: _keep(Scalar.at(value, DTYPES.get(dtype, ""))),
    "aclCreateTensorList": _new_list,
    "aclCreateScalarList": _new_list,
    "aclGetViewShape": lambda tensor, shape, rank: _put_shape(tensor.shape, shape, rank) + _shape_wanted(),
    "aclnnNpuFormatCastCalculateSizeAndFormat": _plan_format_cast,
    "aclCreateTensorDesc": _new_description,
    "aclSetTensorFormat": lambda tensor, form: setattr(tensor, "format", form),
    "aclSetTensorShape": lambda tensor, rank, shape: setattr(tensor, "stored_shape", numbers_at(shape, rank)),
    "aclGetTensorDescNumDims": lambda tensor: len(tensor.shape),
    "aclGetTensorDescType": lambda tensor: _DTYPE_NUMBERS.get(tensor.dtype, -1),
    "aclGetTensorDescFormat": lambda tensor: tensor.format,
    "aclGetTensorDescDimV2": lambda tensor, dim, size: _put(size, tensor.shape[dim]),
    "aclCreateDataBuffer": lambda data, _: _keep(data),
    "aclopCreateAttr": lambda: _keep({}),
    "aclopCompileAndExecute": _aclop,
    "aclopCompileAndExecuteV2": lambda *arguments: _aclop(*arguments) or _shape_wanted(),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("tensor", "tensors", "scalar", "scalars", "ints", "floats", "bools", "attributes"), _objects.get),
    "text": lambda address: ctypes.string_at(address).decode() if address else None,
    "dtype": lambda number: DtypeName(DTYPES[number]) if number in DTYPES else None,
    "bool": bool,
}


@functools.cache
def _handler(function: bytes) -> Callable[[int], int | None]:
    """From the address of the function's arguments, as build.py lays them out, to its result."""
    name = function.decode().removesuffix(PLANNER)
    parameters = RUNTIME.get(name) or kernel_signatures().get(name, ())
    known = name in declared() and bool(parameters)
    answer = _RUNTIME.get(name) or functools.partial(
        _aclnn, name, output_places(name, declared()[name]) if known else []
    )
    unpack = struct.Struct("".join("d" if one.kind in ("float", "double") else "q" for one in parameters)).unpack_from
    readers = [_READERS.get(one.kind) for one in parameters]
    if not any(readers):
        return lambda words: answer(*unpack(MEMORY, words))
    return lambda words: answer(
        *[read(word) if read else word for read, word in zip(readers, unpack(MEMORY, words), strict=True)]
    )


def _answer(function: bytes, words: int, result: int) -> None:
    """Where this writes no result, bridge.c stops the caller: it might take an error code for a handle."""
    try:
        _put(result, _handler(function)(words) or 0)
    except KeyboardInterrupt:
        # ctypes would swallow it. It is delivered again, once Python has returned.
        ctypes.pythonapi.PyErr_SetInterrupt()
    except Exception as error:
        if not _give_up(*failures.explained(function.decode(), error)):
            _put(result, 0)


warnings.filterwarnings("ignore", module=r"npucompat\.emulator")
_callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)(_answer)
trace.answer = ctypes.cast(_callback, ctypes.c_void_p).value
