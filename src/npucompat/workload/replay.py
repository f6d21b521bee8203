"""Turns a workload's calls into cases."""

import functools
import hashlib
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from npucompat.model.facts import Variant
from npucompat.model.notes import PROGRAM
from npucompat.model.records import NotReplayed
from npucompat.suite import catalogue
from npucompat.suite.cases import Accuracy, Case, Constant, Domain, Dtype, Operator, Placeholder, Sample, Tensor, label
from npucompat.suite.dtypes import ALL, FORMATS
from npucompat.suite.layouts import with_strides
from npucompat.suite.minifloats import FLOAT8
from npucompat.workload.allowed import UNKNOWN, name_of, operator_of
from npucompat.workload.definite import MOST_ELEMENTS, RANKING, Unreplayable, made_definite, setting
from npucompat.workload.format import RecordedCall, RecordedTensor
from npucompat.workload.loading import load_workload
from npucompat.workload.randomness import DROPOUTS, JUDGES, judge_gradient, judge_result

# Fused operators take these as the dtype of their result.
_QUANTISED = ("qint8", "quint8", "qint32", "quint4x2", *FLOAT8)
_MOST_ELEMENTS_ON_A_CARD = 2**37
_CONSTANTS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d", "strided")


class Replay(NamedTuple):
    # The cases stand under their operators, and the most called come first.
    cases: dict[str, list[Case]]
    not_replayed: list[NotReplayed]


def _dtype(name: object) -> str:
    if (tidy := str(name).strip().lower().removeprefix("torch.")) not in ALL:
        raise Unreplayable(f"dtype {str(name)[:20]}")
    return tidy


def _tensor(recorded: RecordedTensor) -> Tensor:
    dtype, (low, high) = _dtype(recorded.dtype), recorded.range
    if dtype in FORMATS:
        largest = min(FORMATS[dtype].largest, 1e300)
        domain = Domain("uniform", max(low, -largest), min(high, largest))
    else:
        domain = Domain("whole", low, high + 1)
    return Tensor(recorded.shape, domain, dtype, grad=recorded.grad, host=recorded.host, strides=recorded.strides)


def _elements(tensor: Tensor) -> int:
    span = with_strides(tensor.shape, tensor.strides).buffer_size if tensor.strides else 0
    return max(math.prod(tensor.shape), span)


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


def recorded_operator(name: str, path: str, inplace: bool) -> Operator:
    known = catalogue.operators().get(name) or Operator(name, (), family="other")
    # With a scalar that the dtype cannot hold, even a selection is rounded. EXACT rounds the reference likewise.
    is_exact = known.accuracy is Accuracy.EXACT and name not in ("max", "min", "unfold", "histc", "nextafter")
    return Operator(
        name,
        (),
        path=path,
        inplace_only=inplace,
        accuracy=Accuracy.EXACT if is_exact else Accuracy.CONDITIONED,
        family=known.family,
        cube=known.cube,
        outputs=known.outputs,
        reference=known.reference,
        slack=0.0 if callable(known.slack) else known.slack,
        gradient_slack=known.gradient_slack,
        canonical=known.canonical if name in RANKING or known.family == "linalg" else None,
    )


def _elements_made(name: str, sample: Sample) -> int:
    """Estimates the size of a factory's result. The fill value of `full` and the ends of `randint` are no sizes."""
    sizes: list[Any] = []
    for argument in (*sample.args, sample.kwargs.get("size")):
        if isinstance(argument, (list, tuple)):
            sizes += argument
        elif name not in ("full", "randint"):
            sizes.append(argument)
    sizes = [abs(size) for size in sizes if type(size) is int and size]
    return max(sizes, default=0) if name in ("arange", "range") else math.prod(sizes)


def _sample(name: str, call: RecordedCall, inplace: bool) -> Sample:
    # A kernel may leave anything in its workspace, and makes its own if it is given none.
    left_out = ("pin_memory", "requires_grad", "workspace")
    kwargs = {word: _argument(value) for word, value in call.kwargs.items() if word not in left_out}
    args = list(map(_argument, call.args))
    # torch.nn.init passes even its tensor by keyword.
    if inplace and not args and "tensor" in kwargs:
        args = [kwargs.pop("tensor")]
    # A number stands for a device here.
    if name == "to" and len(args) > 1 and type(args[1]) is int:
        args[1] = Placeholder.DEVICE
    return Sample(tuple(args), kwargs)


def _case_dtype(name: str, sample: Sample) -> str:
    """Returns the first floating dtype of the call, or else its first dtype."""
    dtypes = [tensor.dtype for tensor in sample.tensors()]
    dtypes = dtypes or [value.name for value in sample.kwargs.values() if type(value) is Dtype]
    default = "int64" if name in ("randint", "randperm") else "float32"
    return [*(dtype for dtype in dtypes if dtype in FORMATS), *dtypes, default][0]


def _cases(call: RecordedCall, skipped: Counter[tuple[str, str]]) -> list[Case]:
    if not (found := operator_of(call.op.strip())):
        raise Unreplayable(UNKNOWN)
    name, inplace = found
    sample = _sample(name, call, inplace)
    out = sample.kwargs.pop("out", None)
    if type(out) in (list, tuple) and f"{name}.out" in catalogue.operators():
        name, sample.kwargs["out"], out = f"{name}.out", out, None
    if name == "histc" and _case_dtype(name, sample) not in FORMATS:
        name = "histc.integer"
    sizes = [_elements(tensor) for tensor in (*sample.tensors(), out) if type(tensor) is Tensor]
    if not sample.tensors() or "device" in sample.kwargs:
        sizes.append(_elements_made(name, sample))
        sample.kwargs["device"] = Placeholder.DEVICE
    inplace = inplace or sample.kwargs.get("inplace") is True
    if max(sizes) > _MOST_ELEMENTS_ON_A_CARD:
        raise Unreplayable("a tensor that fits on no card")
    sample = made_definite(name, sample)
    forward = Variant.FUNCTIONAL if out is None else Variant.OUT
    counts = {Variant.INPLACE if inplace else forward: call.count}
    if call.backward and any(tensor.grad and tensor.dtype in FORMATS for tensor in sample.tensors()):
        counts[Variant.BACKWARD] = call.backward
    elif call.backward:
        skipped[name, "its backward ran, but no real input has a gradient"] += call.backward
    digest = hashlib.sha256(msgspec.json.encode((call.op, call.args, call.kwargs), order="sorted")).hexdigest()[:6]
    dtype, text = _case_dtype(name, sample), f"{label(sample)[:80]}+{digest}"
    operator = recorded_operator(name, call.op.strip(), inplace)
    seed, given = f"{name}/{dtype}/{text}", out if type(out) is Tensor else None
    cases = [
        Case(f"{name}/{variant}/{dtype}/{text}", operator, variant, dtype, sample, seed, calls=max(count, 1), out=given)
        for variant, count in counts.items()
    ]
    if max(sizes) > MOST_ELEMENTS:
        return [replace(case, too_large=True) for case in cases]
    return _judged_by_distribution(cases, skipped)


def _judged_by_distribution(cases: list[Case], skipped: Counter[tuple[str, str]]) -> list[Case]:
    """Gives the cases of a random call their judge. Other cases are returned as they are."""
    first, sample = cases[0], cases[0].sample
    function = first.operator.path.rpartition(".")[2]
    if function in DROPOUTS:
        training = setting(sample, "training", 2, sample.kwargs.get("train", True))
        if not (training and setting(sample, "p", 1, 0.5)):
            return cases
    elif function not in JUDGES:
        if first.operator.family == "random":
            raise Unreplayable("its result is random")
        return cases
    elif cases[-1].variant is Variant.BACKWARD:
        skipped[first.operator.name, "its gradient is random"] += cases.pop().calls
    dtype = named.name if type(named := sample.kwargs.get("dtype")) is Dtype else first.dtype
    if dtype.startswith("complex"):
        raise Unreplayable("its result is random and complex")
    forward = functools.partial(judge_result, JUDGES[function], dtype)
    backward = functools.partial(judge_gradient, JUDGES[function], dtype, first.seed)
    return [
        replace(case, operator=replace(case.operator, verify=backward if case.variant is Variant.BACKWARD else forward))
        for case in cases
    ]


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
                earlier = by_id[case.id].calls if case.id in by_id else 0
                by_id[case.id] = replace(case, calls=case.calls + earlier)
        except Unreplayable as reason:
            skipped[name_of(call.op.strip()), str(reason)] += call.count + call.backward
    cases: dict[str, list[Case]] = {}
    for case in sorted(by_id.values(), key=lambda case: -case.calls):
        if not dtypes or case.dtype in dtypes:
            cases.setdefault(case.operator.name, []).append(case)
    return Replay(cases, [NotReplayed(*key, count) for key, count in skipped.items()])
