"""Makes one sample's call on the CPU and on the device, and judges the device by the suite's own bounds."""

import functools

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from npucompat.devices.messages import first_lines
from npucompat.judge.bounds import Bound, compare
from npucompat.judge.tensors import dtype_name, outputs_of, readable, to_values
from npucompat.model.facts import Check, Status
from npucompat.suite.limits import LIMITS
from opinfo.trials import Direction

_WIDE = {torch.float32: torch.float64, torch.complex64: torch.complex128}
# torch wants the argument at this position on the CPU, whatever the device.
_ON_THE_HOST = {"tensor_split": 0}
_RANKING = ("sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode")


class Outcome(Exception):
    """Ends a trial. Its arguments are the status, the check and the detail."""


def describe(sample):
    def short(value):
        if not isinstance(value, torch.Tensor):
            return value
        if value.numel() == 1:
            return f"{dtype_name(value.dtype)}{list(value.shape)}={value.item()}"
        return f"{dtype_name(value.dtype)}{list(value.shape)}" + ("" if value.is_contiguous() else " strided")

    # A list of tensors may be long, and its first two stand for it.
    given = [one[:2] if isinstance(one, list) and len(one) > 8 else one for one in (sample.input, *sample.args)]
    args, kwargs = tree_map(short, (given, sample.kwargs))
    return ", ".join([*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]).replace("'", "")[:300]


def _copier(device, with_gradients, widens):
    """Returns a function that copies an argument. Tensors keep their strides, and go on sharing their memory."""
    buffers = {}

    def copy(value):
        if isinstance(value, (str, torch.device)) and str(value) == "cpu":
            return device
        if isinstance(value, torch.dtype) and widens:
            return _WIDE.get(value, value)
        if not isinstance(value, torch.Tensor) or value.is_meta:
            return value
        if value.layout is not torch.strided:
            raise Outcome(Status.ABSENT, Check.NO_REFERENCE, "sparse tensors are left out")
        plain = value.detach().resolve_conj().resolve_neg()
        storage, dtype = plain.untyped_storage(), _WIDE.get(plain.dtype, plain.dtype) if widens else plain.dtype
        key = (storage.data_ptr(), plain.dtype)
        if plain.is_contiguous() and plain.nbytes == storage.nbytes() and (key not in buffers or not plain.numel()):
            moved = buffers[key] = plain.to(dtype).to(device, copy=True)
        else:
            if key not in buffers:
                buffers[key] = plain.new_empty(0).set_(storage).to(dtype).to(device, copy=True)
            moved = buffers[key].as_strided(plain.shape, plain.stride(), plain.storage_offset())
        return moved.detach().requires_grad_(with_gradients and value.requires_grad)

    return copy


def _placed(info, sample, direction, device="cpu", widens=False):
    copy = _copier(device, direction is Direction.BACKWARD, widens)
    first, args, kwargs = tree_map(copy, (sample.input, list(sample.args), dict(sample.kwargs)))
    if info.name in _ON_THE_HOST:
        args[_ON_THE_HOST[info.name]] = sample.args[_ON_THE_HOST[info.name]]
    return (first, *args), kwargs


def _results(info, sample, direction, args, kwargs):
    """Returns the call's outputs, or the gradients of its inputs."""
    result = info(*args, **kwargs)
    if direction is Direction.INVALID:
        return []
    if direction is Direction.FORWARD:
        return _specified(info, sample, outputs_of(result))
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    outputs = [one for one in outputs_of(sample.output_process_fn_grad(result)) if one.requires_grad]
    if not outputs:
        raise RuntimeError("the result does not require grad: autograd does not know this operator")
    random = torch.Generator().manual_seed(0)
    drawn = [torch.rand(one.shape, generator=random).add(0.5).to(one.dtype).to(one.device) for one in outputs]
    return list(torch.autograd.grad(outputs, inputs, drawn, allow_unused=True))


def _on_cpu(info, sample, direction, widens=False):
    return _results(info, sample, direction, *_placed(info, sample, direction, widens=widens))


def _specified(info, sample, results):
    """Leaves out the outputs for which torch promises no values or no shape."""
    if info.name in _RANKING and not sample.kwargs.get("stable") and len(sample.input.unique()) < sample.input.numel():
        # Among equal values, any index is right.
        return results[: int(info.name != "argsort")]
    if "batch_norm" in info.name and any(argument is False for argument in sample.args):
        # Outside training, the CPU returns empty statistics and CUDA does not.
        return results[:1]
    return results


def _check_metadata(expected, actual):
    if len(expected) != len(actual):
        raise Outcome(Status.FAIL, Check.OUTPUTS, f"expected {len(expected)} outputs, got {len(actual)}")
    for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if want is not None and got is None and want.any():
            raise Outcome(Status.FAIL, Check.MISSING_GRADIENT, f"gradient {index} is None")
        if want is not None and got is not None and (want.shape, want.dtype) != (got.shape, got.dtype):
            should_be, found = (f"{dtype_name(one.dtype)} {list(one.shape)}" for one in (want, got))
            check = Check.DTYPE if want.shape == got.shape else Check.SHAPE
            raise Outcome(Status.FAIL, check, f"output {index} should be {should_be}, is {found}")


def _wrong_values(expected, actual, dtype, device):
    """Terms as large as the largest result may cancel in any element, since OpInfo does not say where they do."""
    for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if want is None or got is None or not readable(got.dtype):
            continue
        right, own = to_values(want), dtype_name(got.dtype)
        peak = np.abs(right[np.isfinite(right)]).max(initial=1)
        limits = max((LIMITS[one] for one in (own, dtype) if one in LIMITS), default=None)
        bound = Bound(own, limits, scales=[peak])
        if problem := compare(index, right, to_values(got, device.is_blocked(got)), bound).problem:
            return problem
    return ""


def _reference(info, sample, direction):
    """Returns the CPU's results, whether it drew random numbers for them, and why it refuses an invalid call."""
    state = torch.get_rng_state()
    try:
        expected = _on_cpu(info, sample, direction)
    except Outcome:
        raise
    except Exception as error:
        if direction is Direction.INVALID:
            return [], False, first_lines(error, named=False)
        raise Outcome(Status.ABSENT, Check.NO_REFERENCE, first_lines(error)) from None
    if direction is Direction.INVALID:
        raise Outcome(Status.ABSENT, Check.NOW_ACCEPTED, "torch accepts this call on the CPU")
    return expected, not torch.equal(state, torch.get_rng_state()), ""


def _judge_values(info, sample, direction, dtype, device, expected, actual):
    """Values are wrong only if they differ from the CPU's both in the sample's own dtype and in float64."""
    if not (problem := _wrong_values(expected, actual, dtype, device)):
        return
    try:
        wide = _on_cpu(info, sample, direction, widens=True)
    except Exception:
        wide = expected
    if not _wrong_values(wide, actual, dtype, device) or device.why_no_values():
        return
    if _wrong_values(wide, expected, dtype, device):
        raise Outcome(Status.ABSENT, Check.NO_REFERENCE, "the CPU's own result differs from its result in float64")
    raise Outcome(Status.FAIL, Check.VALUES, problem)


def judge(info, sample, direction, dtype, device, reach_device, kernels):
    """Raises the Outcome, and adds the kernels that the call launched to `kernels`."""
    expected, is_random, why_invalid = _reference(info, sample, direction)
    reach_device()
    device.begin_case()
    actual = []

    def call(placed):
        actual.extend(_results(info, sample, direction, *placed))

    try:
        placed = _placed(info, sample, direction, device.torch_device)
    except RuntimeError as error:
        raise Outcome(Status.ABSENT, Check.NO_REFERENCE, f"while placing the inputs: {first_lines(error)}") from None
    raised, _, launched = device.observe(functools.partial(call, placed))
    kernels.extend(launched)
    if device.needs_values():
        raise Outcome(Status.NEEDS_DEVICE, Check.NONE, device.why_no_values())
    if direction is Direction.INVALID and raised is None:
        # The suite judges in the same way: a kernel of the real CANN may refuse what the emulated one took.
        status = Status.FAIL if device.best_status() is Status.PASS else Status.NEEDS_DEVICE
        raise Outcome(status, Check.MISSING_ERROR, f"no error for an invalid call: {why_invalid}")
    if raised is not None and direction is not Direction.INVALID:
        if refusal := device.documented_refusal(raised):
            raise Outcome(Status.UNSUPPORTED, Check.NONE, refusal)
        raise Outcome(device.classify(raised), Check.NONE, first_lines(raised))
    _check_metadata(expected, actual)
    if not (is_random or "empty" in info.name or device.why_no_values()):
        _judge_values(info, sample, direction, dtype, device, expected, actual)
    raise Outcome(device.best_status(), Check.NONE, device.why_no_values())
