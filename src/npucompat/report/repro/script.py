"""Fills script.py.jinja for one case. The script fails if the fault is there."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from msgspec.structs import replace

from npucompat.model.facts import BROKEN, Check, Evidence, Route, Status, Variant
from npucompat.model.privacy import for_publishing
from npucompat.model.records import INFINITE, CaseResult, Loaded
from npucompat.report.repro.calls import Source
from npucompat.report.repro.inputs import values_source
from npucompat.suite import values
from npucompat.suite.cases import Case, Constant, Dtype, Placeholder, Scalar, Tensor
from npucompat.suite.derive import WIDER
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.functions import as_called, candidates
from npucompat.suite.layouts import input_geometries
from npucompat.suite.limits import LIMITS


def _arguments(case: Case, prefix: str, device: str) -> list[str]:
    numbers = iter(range(len(case.sample.tensors())))

    def change(leaf: Any) -> Any:
        kind = type(leaf)
        if kind is Tensor:
            return Source(f"{prefix}{next(numbers)}")
        if kind in (Dtype, Constant):
            return Source(f"torch.{leaf.name or case.dtype}")
        return Source(device) if leaf is Placeholder.DEVICE else leaf.value if kind is Scalar else leaf

    args, kwargs = case.sample.map(change)
    # A workload chooses its own keywords, and they must not become code.
    named = (f"{key}={value!r}" if key.isidentifier() else f"**{ {key: value}!r}" for key, value in kwargs.items())
    return [*map(repr, args), *named]


def _unbound(program: Any) -> Any:
    return getattr(program, "func", program)


def _function(case: Case, variant: Variant, known: str = "") -> str:
    if program := case.operator.program:
        bound = "".join(f", {name}={value!r}" for name, value in getattr(program, "keywords", {}).items())
        return f"partial({_unbound(program).__name__}, torch{bound})"
    paths = candidates(case.operator, variant)
    if known in paths or len(paths) == 1:
        return known if known in paths else paths[0]
    lookups = ['getattr({0}, "{2}", None)'.format(*path.rpartition(".")) for path in paths]
    return f"({' or '.join(lookups)})"


def _call(case: Case, function: str, arguments: list[str]) -> str:
    return f"{function}({', '.join(arguments)})" + (f".{case.operator.then}()" if case.operator.then else "")


def _device_call(case: Case, result: CaseResult) -> str:
    function = _function(case, case.variant, result.function)
    arguments = _arguments(replace(case, sample=as_called(case)), "x", "device")
    if case.variant is Variant.OUT:
        arguments.append("out=outs[0] if len(outs) == 1 else tuple(outs)")
    elif case.variant is Variant.MODULE:
        count = len(case.sample.args)
        function, arguments = f"{function}({', '.join(arguments[count:])})", arguments[:count]
    elif case.variant is Variant.BACKWARD and case.operator.inplace_only:
        arguments[0] += ".clone()"
    return _call(case, function, arguments)


def _cpu_call(case: Case, result: CaseResult) -> str:
    variant = Variant.INPLACE if case.operator.inplace_only else Variant.FUNCTIONAL
    return _call(case, _function(case, variant, result.function), _arguments(case, "cpu", '"cpu"'))


def _inputs(case: Case) -> Iterator[dict[str, Any]]:
    tensors = case.sample.tensors()
    described = zip(tensors, values.inputs(case), input_geometries(case, tensors), strict=True)
    for place, (tensor, stored, layout) in enumerate(described):
        dtype = tensor.dtype or case.dtype
        yield {
            "place": place,
            "spec": tensor,
            "dtype": dtype,
            "source": values_source(case, place, stored, dtype),
            "layout": layout,
            "grad": case.variant is Variant.BACKWARD and tensor.grad and dtype in FORMATS,
        }


def _check(case: Case, result: CaseResult, has_values: bool) -> dict[str, Any]:
    """Which of the template's checks shows this result, and what it needs."""
    operator, worst, backward = case.operator, result.worst, case.variant is Variant.BACKWARD

    def position(number: int, of_gradient: bool) -> int:
        return operator.outputs[number] if operator.outputs and not of_gradient else number

    if result.route is Route.CPU_FALLBACK and result.status not in BROKEN:
        return {"kind": "fallback"}
    if (about := result.expected) and about.dtype:
        dtype, place = re.sub(r"\W", "", about.dtype), position(about.number, about.of_gradient)
        return {"kind": "form", "place": place, "dtype": dtype, "shape": list(about.shape)}
    if about:
        return {"kind": result.check, "number": about.number}
    if result.check is Check.VALUES and worst and worst.expected and (backward or not operator.canonical):
        finite = max(worst.error, worst.share_of_bound) < INFINITE
        # Where the result was not even finite, the bound is not known: any near value will do.
        bound = (
            f"{worst.error / worst.share_of_bound:.3g}"
            if finite
            else "abs(expected) / 64 < inf"
            if worst.error >= INFINITE
            else "0"
        )
        # The file is data: only a number from it may reach the script.
        expected = f"complex({worst.expected!r})" if "j" in worst.expected else re.sub(r"[^\w.+-]", "", worst.expected)
        return {
            "kind": "element",
            "place": position(worst.output, backward),
            "worst": worst,
            "bound": bound,
            "expected": expected,
        }
    if result.check is Check.VALUES or (has_values and result.status not in BROKEN):
        comparable = not (operator.verify or operator.reference or backward)
        # The suite's bound allows for terms that cancel, so the script of a case that works must too.
        floor = "1e-7" if result.status in BROKEN else "expected.abs().nan_to_num(0, 0).mean() + 1e-7"
        limit = LIMITS.get(case.dtype, LIMITS["float32"]).mean
        return {"kind": "like-cpu" if comparable else "show", "limit": limit, "floor": floor}
    return {"kind": result.check or "runs"}


def _header(case: Case, result: CaseResult, loaded: Loaded | None) -> list[str]:
    told = [case.id]
    if loaded:
        named = {"torch": loaded.torch, "torch_npu": loaded.torch_npu, "CANN": loaded.cann, "chip": loaded.chip}
        versions = ", ".join(f"{name} {value}" for name, value in named.items() if value)
        told.append(f"{versions}, on {loaded.machine}; evidence: {loaded.evidence}")
        if loaded.evidence is Evidence.DRY:
            told.append("Seen in a dry run: the real torch_npu on an emulator of CANN, with no NPU.")
        told.append(": ".join(filter(None, (str(result.status), result.check, for_publishing(result.detail)))))
    return ["".join(letter if letter.isprintable() else " " for letter in line) for line in told]


def script(case: Case, result: CaseResult | None, loaded: Loaded | None, device: str) -> str:
    """Without a result, the script compares the device with the CPU."""
    result = result or CaseResult(case.id, Status.NOT_RUN)
    has_values = result.status not in (Status.DISPATCHED, Status.NEEDS_DEVICE)
    # Python's own braces stay as they are.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("script.py.jinja").render(
        case=case,
        header=_header(case, result, loaded),
        device="npu" if device == "dry" else device,
        has_values=has_values,
        switches={name: value == "true" for name, value in loaded.settings.items()} if loaded else {},
        inputs=list(_inputs(case)),
        program=case.operator.program and inspect.getsource(_unbound(case.operator.program)).strip(),
        device_call=_device_call(case, result),
        cpu_call=_cpu_call(case, result),
        target=next(iter(_arguments(case, "x", "device")), ""),
        wider=WIDER.get(case.dtype),
        gradients=case.variant is Variant.BACKWARD
        and not (result.expected and result.expected.dtype and not result.expected.of_gradient),
        cotangent_seed=values.seed_number(case.seed + values.COTANGENT),
        check=_check(case, result, has_values),
    )
