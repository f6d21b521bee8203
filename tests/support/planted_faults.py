"""Listed under [suite] operators, it plants the faults of PLANTED_FAULTS="Sin:tail,Log1p:naive" in emulated kernels."""

import ctypes
import importlib
import math
import os
import signal
import sys
import time
from pathlib import Path

from msgspec.structs import replace

OPERATORS = []
UNLUCKY_SIZE, VECTOR_CORE_FAULT = 17, 507035
SLOW_START = 4
ERRORS = {
    "no-package": (561112, "The kernel package was not found."),
    "no-memory": (207001, "The device has no memory left."),
    "no-dtype": (561002, "Invalid_Argument_Tensor_Dtype(EZ0019): Parameter x of Op has incorrect dtype half."),
    "bad-argument": (161002, "AclNN_Parameter_Error(EZ1001): dim is out of range."),
    "internal": (561000, "EZ9999: Inner Error!"),
}


def flat(tensor):
    return replace(tensor, strides=None)


def where(condition, wrong, right):
    return right.where(~condition, wrong)


def spoiled(y, place, change):
    if y.numel() > 10_000:
        y.view(-1)[place] = change(y.view(-1)[place])
    return y


def summed_in_half(x, y):
    """Over the first dimension, one element after the other."""
    return y.new_tensor(x.half().numpy().cumsum(0)[-1]) if x.numel() and x.shape[1:] == y.shape and x.dim() else y


def truncated(x):
    mantissa, exponent = x.frexp()
    return (mantissa * 2**11).trunc().ldexp(exponent - 11)


# From the values of the first input and of the right result, and the result's dtype, to a wrong result.
OF_VALUES = {
    "tail": lambda x, y, dtype: spoiled(y, slice(-8, None), lambda part: 1000),
    "one-element": lambda x, y, dtype: spoiled(y, y.numel() // 2, lambda one: one * 1.01),
    "naive": lambda x, y, dtype: (1 + x.float()).log(),
    "half-precision": lambda x, y, dtype: y.half(),
    "doubled": lambda x, y, dtype: y * 2,
    "bias": lambda x, y, dtype: y * 1.0003,
    "nan-to-zero": lambda x, y, dtype: where(y.isnan(), 0, y),
    "saturate": lambda x, y, dtype: y.clamp(max=65504) if dtype == "float16" else y,
    "early-overflow": lambda x, y, dtype: where(x.float().square().isinf(), math.inf, y) if dtype == "float32" else y,
    "flush-tiny": lambda x, y, dtype: where(x.abs() < 1e-7, 0, y),
    "drop-zero-sign": lambda x, y, dtype: where(x == 0, math.inf, y),
    "bfloat16-only": lambda x, y, dtype: y * 1.05 if dtype == "bfloat16" else y,
    "ties-away": lambda x, y, dtype: where(x.abs() % 1 == 0.5, x + x.sign() / 2, y),
    "integers-as-floats": lambda x, y, dtype: y.double().to(y.dtype),
    "no-shift": lambda x, y, dtype: where((x.exp().isinf()), math.nan, y),
    "narrow-accumulator": lambda x, y, dtype: summed_in_half(x, y) if dtype == "float16" else y,
}
# From the descriptions of the inputs to those that the kernel acts on.
OF_ARGUMENTS = {
    "ignore-dim": lambda x, dim: [x, 0],
    "ignore-lambd": lambda x, lambd: [x, lambd._replace(value=0.5)],
    "boundary": lambda flowing, x, lambd: [flowing, x, lambd._replace(value=lambd.value * (1 - 2**-23))],
    "ignore-alpha": lambda x, y, alpha: [x, y, alpha._replace(value=1)],
    "ignore-threshold": lambda x, beta, threshold: [x, beta, threshold._replace(value=20)],
    "input-strides": lambda x: [flat(x) if x.strides and x.strides[0] else x],
    "input-offset": lambda x: [replace(x, offset=0)],
    "no-broadcast": lambda x, y: [x, y if y.shape == x.shape else replace(y, strides=(0,) * len(y.shape))],
    "wrong-gradient": lambda flowing, y: [flowing, flowing],
}


def plant(machine, faults):
    sound = machine.run_kernel

    compiler = {"started": False}

    def refuse(text):
        machine.trace.last_error = f"AclNN_Parameter_Error(EZ1001): {text}".encode()
        return 161002

    def run_kernel(name, inputs, outputs, attributes):
        fault = faults.get(name.removeprefix("aclnn").removeprefix("Inplace"), "")
        x, out = inputs[0], (outputs or inputs)[0]
        size = math.prod(out.shape)
        if calls := os.environ.get("PLANTED_CALLS"):
            with Path(calls).open("a") as file:
                file.write(f"{os.getpid()} {name} {size}\n")
            # "Everything:aclnnCos": from that call on, no kernel is found.
            if faults.get("Everything") and faults["Everything"] in Path(calls).read_text():
                fault = "no-package"
        if not name.startswith("acl") and not compiler["started"]:
            compiler["started"] = True
            time.sleep(SLOW_START * (faults.get("Compiler") == "slow"))
        if fault in ERRORS and (size == UNLUCKY_SIZE or fault in ("no-package", "no-memory")):
            code, machine.trace.last_error = ERRORS[fault][0], ERRORS[fault][1].encode()
            return code
        # CANN's kernels differ in whether they look for this. These do, so that the suite is seen to ask.
        overlaps = size and any(n > 1 and not step for n, step in zip(out.shape, out.strides or (), strict=False))
        if overlaps and fault != "accept-overlap":
            return refuse("out overlaps itself.")
        if fault and outputs and "float" in x.dtype and out.dtype == "int64":
            return refuse("Result type DT_FLOAT can't be cast to the desired output type DT_INT64.")
        if fault == "refuse-float16" and x.dtype == "float16":
            return refuse("Tensor self not implemented for DT_FLOAT16, should be in dtype support list [DT_FLOAT].")
        if size == UNLUCKY_SIZE and fault == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        while size == UNLUCKY_SIZE and fault == "hang":
            signal.pause()
        if size == UNLUCKY_SIZE and fault == "device-error":
            ctypes.c_int.in_dll(ctypes.CDLL(machine.LIBRARY), "device_error").value = VECTOR_CORE_FAULT
        if (fault == "skip-0d" and not out.shape) or (fault == "idle-inplace" and not outputs):
            return 0
        if not fault or not size:
            return sound(name, inputs, outputs, attributes)
        before, old = machine.torch_internals.outside_any_operator(lambda: (x.read(), out.read()))
        given = OF_ARGUMENTS[fault](*inputs) if fault in OF_ARGUMENTS else inputs
        code = sound(name, given, [flat(out)] if fault == "output-strides" and outputs else outputs, attributes)

        def spoil():
            if fault in OF_VALUES:
                out.write(OF_VALUES[fault](before, out.read(), out.dtype))
            elif fault == "truncate" and out.dtype == "float16":
                out.write(truncated(inputs[1 if "Copy" in name else 0].read().double()).expand(out.shape))
            elif fault == "accumulate" and outputs:
                out.write(out.read() + 0 * old)
            elif fault == "skip-remainder":
                old.view(-1)[: size // 16 * 16] = out.read().view(-1)[: size // 16 * 16]
                out.write(old)
            elif fault == "clobber-input" and outputs:
                x.write(before.new_tensor(5))
            elif fault == "write-outside" and out.offset:
                replace(out, shape=(), strides=None, offset=out.offset - 1).write(old.new_tensor(5))

        machine.torch_internals.outside_any_operator(spoil)
        return code

    machine.run_kernel = run_kernel


def await_format_casts(torch_npu):
    """The emulator computes when a kernel is planned, which would overtake a legacy cast in the task queue."""
    queued = torch_npu.npu_format_cast

    def cast(*arguments):
        result = queued(*arguments)
        torch_npu.npu.synchronize()
        return result

    torch_npu.npu_format_cast = cast


# The host side reads this file too.
if "npucompat.runner.plugin" in sys.modules:
    from npucompat.emulator import machine

    plant(machine, dict(entry.split(":") for entry in os.environ.get("PLANTED_FAULTS", "").split(",") if entry))
    if os.environ["TASK_QUEUE_ENABLE"] == "1":
        await_format_casts(importlib.import_module("torch_npu"))
