"""Plants the faults of PLANTED_FAULTS="Sin:tail,Log1p:naive" in emulated kernels. List it under [suite] operators."""

import ctypes
import functools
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
    return replace(tensor, strides=())


def where(condition, wrong, right):
    return right.where(~condition, wrong)


def spoiled(y, index, change):
    if y.numel() > 10_000:
        y.view(-1)[index] = change(y.view(-1)[index])
    return y


def summed_in_half(x, y):
    """Adds one element after the other, along the first dimension."""
    return y.new_tensor(x.half().numpy().cumsum(0)[-1]) if x.numel() and x.shape[1:] == y.shape and x.dim() else y


def truncated(x):
    mantissa, exponent = x.frexp()
    return (mantissa * 2**11).trunc().ldexp(exponent - 11)


# Each gets the first input, the right result and the result's dtype, and returns a wrong result.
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
# Each gets the descriptions of the inputs, and returns those that the kernel acts on.
OF_ARGUMENTS = {
    "ignore-dim": lambda x, dim: [x, 0],
    "ignore-lambd": lambda x, lambd: [x, replace(lambd, value=0.5)],
    "boundary": lambda grad_output, x, lambd: [grad_output, x, replace(lambd, value=lambd.value * (1 - 2**-23))],
    "ignore-alpha": lambda x, y, alpha: [x, y, replace(alpha, value=1)],
    "ignore-threshold": lambda x, beta, threshold: [x, beta, replace(threshold, value=20)],
    "input-strides": lambda x: [flat(x) if x.strides and x.strides[0] else x],
    "input-offset": lambda x: [replace(x, offset=0)],
    "no-broadcast": lambda x, y: [x, y if y.shape == x.shape else replace(y, strides=(0,) * len(y.shape))],
    "wrong-gradient": lambda grad_output, y: [grad_output, grad_output],
}


FAULTS = dict(entry.split(":") for entry in os.environ.get("PLANTED_FAULTS", "").split(",") if entry)


def fault_of(launch):
    return FAULTS.get(launch.name.removeprefix("aclnn").removeprefix("Inplace"), "")


def is_inplace(launch):
    return any(launch.out is one for one in launch.inputs)


def refuse(text):
    raise CannError(INVALID_PARAMETER, f"AclNN_Parameter_Error(EZ1001): {text}")


@functools.cache
def start_compiler():
    if FAULTS.get("Compiler") == "slow":
        time.sleep(SLOW_START)


def with_refusals(plan):
    def faulty_plan(*arguments):
        launch = plan(*arguments)
        if not (launch.outputs and hasattr(launch.out, "shape")):
            return launch
        fault, x, out, size = fault_of(launch), launch.inputs[0], launch.out, math.prod(launch.out.shape)
        if calls := os.environ.get("PLANTED_CALLS"):
            with Path(calls).open("a") as file:
                file.write(f"{os.getpid()} {launch.name} {size}\n")
            # After "Everything:aclnnCos", no kernel is found from that call on.
            if FAULTS.get("Everything") and FAULTS["Everything"] in Path(calls).read_text():
                fault = "no-package"
        if not launch.name.startswith("acl"):
            start_compiler()
        if fault in ERRORS and (size == UNLUCKY_SIZE or fault in ("no-package", "no-memory")):
            raise CannError(*ERRORS[fault])
        # CANN's kernels differ in whether they look for this. These do, so that the suite is seen to ask.
        overlaps = size and any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=False))
        if overlaps and fault != "accept-overlap":
            refuse("out overlaps itself.")
        if fault and not is_inplace(launch) and "float" in x.dtype and out.dtype == "int64":
            refuse("Result type DT_FLOAT can't be cast to the desired output type DT_INT64.")
        if fault == "refuse-float16" and x.dtype == "float16":
            refuse("Tensor self not implemented for DT_FLOAT16, should be in dtype support list [DT_FLOAT].")
        return launch

    return faulty_plan


def spoil(launch, before, old):
    """`before` and `old` are what the first input and the output held before the launch."""
    fault, out = fault_of(launch), launch.out
    if fault in OF_VALUES:
        out.write(OF_VALUES[fault](before, out.read(), out.dtype))
    elif fault == "truncate" and out.dtype == "float16":
        out.write(truncated(launch.inputs[1 if "Copy" in launch.name else 0].read().double()).expand(out.shape))
    elif fault == "accumulate" and not is_inplace(launch):
        out.write(out.read() + 0 * old)
    elif fault == "skip-remainder":
        done = old.numel() // 16 * 16
        old.view(-1)[:done] = out.read().view(-1)[:done]
        out.write(old)
    elif fault == "clobber-input" and not is_inplace(launch):
        launch.inputs[0].write(before.new_tensor(5))
    elif fault == "write-outside" and out.offset:
        replace(out, shape=(), strides=(), offset=out.offset - 1).write(old.new_tensor(5))


def faulty_executor(launch):
    if not (fault := fault_of(launch)) or 0 in launch.out.shape:
        return compute(launch)
    is_unlucky = math.prod(launch.out.shape) == UNLUCKY_SIZE
    if is_unlucky and fault == "segfault":
        signal.raise_signal(signal.SIGSEGV)
    while is_unlucky and fault == "hang":
        signal.pause()
    if is_unlucky and fault == "device-error":
        ctypes.c_int.in_dll(ctypes.CDLL(LIBRARY), "device_error").value = VECTOR_CORE_FAULT
    if (fault == "skip-0d" and not launch.out.shape) or (fault == "idle-inplace" and is_inplace(launch)):
        return None
    before, old = outside_any_operator(lambda: (launch.inputs[0].read(), launch.out.read()))
    inputs = OF_ARGUMENTS[fault](*launch.inputs) if fault in OF_ARGUMENTS else launch.inputs
    outputs = [flat(launch.out)] if fault == "output-strides" and not is_inplace(launch) else launch.outputs
    compute(replace(launch, inputs=inputs, outputs=outputs))
    return outside_any_operator(spoil, launch, before, old)


# The host side reads this file too, and may not load torch.
if "npucompat.runner.plugin" in sys.modules or "npucompat.tracer.start" in sys.modules:
    from npucompat.emulator import planning, stream
    from npucompat.emulator.computing import compute
    from npucompat.emulator.failures import INVALID_PARAMETER, CannError
    from npucompat.emulator.library.build import LIBRARY
    from npucompat.torch_internals import outside_any_operator

    planning.plan_aclnn, planning.plan_legacy = with_refusals(planning.plan_aclnn), with_refusals(planning.plan_legacy)
    stream.executor = faulty_executor
