"""Turns a workload's calls into cases."""

import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.records import NotReplayed
from npucompat.suite import catalogue, values
from npucompat.suite.cases import (
    Accuracy,
    Case,
    Constant,
    Domain,
    Dtype,
    Operator,
    Placeholder,
    Sample,
    Tensor,
    label,
    leaves,
)
from npucompat.suite.dtypes import ALL, FORMATS, Array, rounded
from npucompat.suite.layouts import with_strides
from npucompat.suite.minifloats import FLOAT8
from npucompat.workload.allowed import UNKNOWN, name_of, operator_of
from npucompat.workload.definite import MOST_ELEMENTS, RANKING, Unreplayable, made_definite, setting
from npucompat.workload.format import Call, RecordedTensor
from npucompat.workload.hook.npucompat_notes import PROGRAM
from npucompat.workload.loading import load_workload
from npucompat.workload.randomness import DROPOUTS, JUDGES

# Fused operators take these as the dtype of their result.
_QUANTISED = ("qint8", "quint8", "qint32", "quint4x2", *FLOAT8)
_CONSTANTS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d", "strided")


class Replay(NamedTuple):
    # By operator, the most called first.
    cases: dict[str, list[Case]]
    not_replayed: list[NotReplayed]


def _dtype(name: object) -> str:
    if (tidy := str(name).strip().lower().removeprefix("torch.")) not in ALL:
        raise Unreplayable(f"dtype {str(name)[:20]}")
    return tidy


def _tensor(recorded: RecordedTensor) -> Tensor:
    dtype, (low, high) = _dtype(recorded.dtype), recorded.range
    span = with_strides(recorded.shape, recorded.strides).buffer_size if recorded.strides else 0
    if max(math.prod(recorded.shape), span) > MOST_ELEMENTS:
        raise Unreplayable("a tensor of more than 2^28 elements")
    if dtype in FORMATS:
        largest = min(FORMATS[dtype].largest, 1e300)
        domain = Domain("uniform", max(low, -largest), min(high, largest))
    else:
        domain = Domain("whole", low, high + 1)
    return Tensor(recorded.shape, domain, dtype, grad=recorded.grad, host=recorded.host, strides=recorded.strides)


def _argument(value: Any) -> Any:
    match value:
        case None | bool() | int() | float():
            return value
        case str() if re.fullmatch(r"(cpu|cuda|npu)(:\d+)?", value):
            return Placeholder.DEVICE
        case str() if re.fullmatch(r"[\w,.> -]{0,64}", value):
            return value
        case list():
            return tuple(map(_argument, value))
        case {"tensor": dict(described)} if len(value) == 1:
            return _tensor(msgspec.convert(described, RecordedTensor))
        case {"list": list(items)}:
            return list(map(_argument, items))
        case {"slice": [None | int(), None | int(), None | int()] as ends}:
            return slice(*ends)
        case {"dtype": name} if name in _QUANTISED:
            return Constant(name)
        case {"dtype": name}:
            return Dtype(_dtype(name))
        case {"constant": name} if name in _CONSTANTS:
            return Constant(name)
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"device": True}:
            return Placeholder.DEVICE
        case {"ellipsis": True}:
            return ...
    raise Unreplayable("an argument of an unknown kind")


def _operator(name: str, path: str, inplace: bool) -> Operator:
    known = catalogue.operators().get(name) or Operator(name, (), family="other")
    operator = Operator(
        name,
        (),
        path=path,
        inplace_only=inplace,
        family=known.family,
        cube=known.cube,
        outputs=known.outputs,
        reference=known.reference,
        slack=0.0 if callable(known.slack) else known.slack,
        gradient_slack=known.gradient_slack,
        canonical=known.canonical if name in RANKING or name.startswith("linalg.") else None,
    )
    # With a scalar that the dtype cannot hold, even a selection is rounded; EXACT rounds the reference likewise.
    return (
        replace(operator, accuracy=Accuracy.EXACT)
        if known.accuracy is Accuracy.EXACT and name not in ("max", "min", "unfold", "histc")
        else operator
    )


def _cases(call: Call, skipped: Counter[tuple[str, str]]) -> list[Case]:
    if not (found := operator_of(call.op.strip())):
        raise Unreplayable(UNKNOWN)
    name, inplace = found
    kwargs = {
        word: _argument(value) for word, value in call.kwargs.items() if word not in ("pin_memory", "requires_grad")
    }
    out = kwargs.pop("out", None)
    # A kernel may leave anything in its workspace, and makes its own if it is given none.
    kwargs.pop("workspace", None)
    if type(out) in (list, tuple) and f"{name}.out" in catalogue.operators():
        name, kwargs["out"], out = f"{name}.out", out, None
    # torch.nn.init passes even its tensor by keyword.
    target = (kwargs.pop("tensor"),) if inplace and not call.args and "tensor" in kwargs else ()
    sample = Sample((*target, *map(_argument, call.args)), kwargs)
    if not sample.tensors() or "device" in kwargs:
        # The other numbers of these are values.
        shape = sample.args[:1] if name == "full" else sample.args
        if name == "randint":
            shape = tuple(one for one in sample.args if type(one) is not int)
        sizes = [abs(leaf) for leaf in leaves((shape, kwargs.get("size"))) if type(leaf) is int and leaf]
        if sizes and (max(sizes) if name in ("arange", "range") else math.prod(sizes)) > MOST_ELEMENTS:
            raise Unreplayable("a tensor of more than 2^28 elements")
        kwargs["device"] = Placeholder.DEVICE
    if name == "to" and type(setting(sample, "dtype", 1)) is int:
        sample = replace(sample, args=(sample.args[0], Placeholder.DEVICE, *sample.args[2:]))
    inplace = inplace or kwargs.get("inplace") is True
    sample = made_definite(name, sample)
    dtypes = [tensor.dtype for tensor in sample.tensors()] or [
        leaf.name for leaf in kwargs.values() if type(leaf) is Dtype
    ]
    dtype = next(
        (one for one in dtypes if one in FORMATS),
        dtypes[0] if dtypes else "int64" if name in ("randint", "randperm") else "float32",
    )
    digest = hashlib.sha256(msgspec.json.encode((call.op, call.args, call.kwargs), order="sorted")).hexdigest()[:6]
    text = f"{label(sample)[:80]}+{digest}"
    counts = {Variant.INPLACE if inplace else Variant.OUT if out is not None else Variant.FUNCTIONAL: call.count}
    if call.backward and any(tensor.grad and tensor.dtype in FORMATS for tensor in sample.tensors()):
        counts[Variant.BACKWARD] = call.backward
    elif call.backward:
        skipped[name, "its backward ran, but no real input has a gradient"] += call.backward
    operator = _operator(name, call.op.strip(), inplace)
    seed, given = f"{name}/{dtype}/{text}", out if type(out) is Tensor else None
    cases = [
        Case(f"{name}/{variant}/{dtype}/{text}", operator, variant, dtype, sample, seed, calls=max(count, 1), out=given)
        for variant, count in counts.items()
    ]
    return _by_distribution(cases, skipped)


def _by_distribution(cases: list[Case], skipped: Counter[tuple[str, str]]) -> list[Case]:
    """Gives the cases of a random call their judge."""
    first, sample = cases[0], cases[0].sample
    name, function = first.operator.name, first.operator.path.rpartition(".")[2]
    if function in DROPOUTS:
        training = setting(sample, "training", 2, sample.kwargs.get("train", True))
        if not (training and setting(sample, "p", 1, 0.5)):
            return cases
    elif function not in JUDGES:
        if name in catalogue.operators() and catalogue.operators()[name].family == "random":
            raise Unreplayable("its result is random")
        return cases
    elif first.variant is not cases[-1].variant:
        skipped[name, "its gradient is random"] += cases.pop().calls
    dtype = named.name if type(named := sample.kwargs.get("dtype")) is Dtype else first.dtype
    if dtype.startswith("complex"):
        raise Unreplayable("its result is random and complex")
    judges = {Variant.BACKWARD: functools.partial(_judge_gradient, JUDGES[function], dtype, first.seed)}
    forward = functools.partial(_judge, JUDGES[function], dtype)
    return [replace(case, operator=replace(case.operator, verify=judges.get(case.variant, forward))) for case in cases]


def _judge(judge: Callable[..., str], dtype: str, outputs: list[Array], *args: Any, **kwargs: Any) -> str:
    return judge(outputs[0], dtype, *args, **kwargs)


def _judge_gradient(
    judge: Callable[..., str], dtype: str, seed: str, gradients: list[Array], input: Array, *args: Any, **kwargs: Any
) -> str:
    """Dropout does to the gradient that flows in what it does to its input."""
    flowing = values.ordinary(values.generator(seed + values.COTANGENT), Tensor(input.shape), dtype)
    return judge(gradients[0], dtype, rounded(flowing, dtype), *args, **kwargs)


@functools.cache
def replay_of(path: Path, dtypes: tuple[str, ...] = ()) -> Replay:
    content = load_workload(path).content
    skipped: Counter[tuple[str, str]] = Counter()
    for key, count in content.not_recorded.items():
        name, why = key.split(": ", 1) if ": " in key else (PROGRAM, key)
        known = operator_of(f"torch.{name}")
        skipped[known[0] if known else name, why] += count
    by_id: dict[str, Case] = {}
    for call in content.calls:
        try:
            for case in _cases(call, skipped):
                by_id[case.id] = replace(case, calls=case.calls + by_id[case.id].calls) if case.id in by_id else case
        except Unreplayable as reason:
            skipped[name_of(call.op.strip()), str(reason)] += call.count + call.backward
    cases: dict[str, list[Case]] = {}
    for case in sorted(by_id.values(), key=lambda case: -case.calls):
        if not dtypes or case.dtype in dtypes:
            cases.setdefault(case.operator.name, []).append(case)
    return Replay(cases, [NotReplayed(*key, count) for key, count in skipped.items()])
