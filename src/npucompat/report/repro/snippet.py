"""A few lines that show a case's fault. They have random inputs, unless the fault may depend on the values."""

import ast
import functools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npucompat.model.facts import BROKEN, FATAL, Check, Route, Status, Variant
from npucompat.model.formats import is_private
from npucompat.model.records import CaseResult, Expected
from npucompat.report.repro.calls import DTYPE, Call
from npucompat.report.repro.script import READ_VALUES, TO_THE_HOST, has_these_inputs, needs_gradients, script
from npucompat.suite import catalogue
from npucompat.suite.cases import Case, Tensor
from npucompat.suite.derive import WIDER
from npucompat.suite.dtypes import FORMATS

_DOMINANT = "(torch.rand({shape}) - 0.5) / {rows} + 3 * torch.eye({rows}, {columns})"
_UNIFORM = "torch.empty({shape}).uniform_({low}, {high})"
_ORDINARY = {
    "whole": "torch.randint({low:.0f}, {high:.0f}, {shape})",
    "sorted": _UNIFORM + ".sort().values",
    "literal": "torch.tensor({items} * {size})[:{size}].view({shape})",
    "permutation": "torch.rand({batch} + [{high:.0f}]).argsort()[..., :{columns}].contiguous()",
    "distinct": "torch.randperm({size}).view({shape}) / 8",
    "dominant": _DOMINANT,
    "positive-definite": _DOMINANT.replace("rand", "ones"),
    "lower": f"({_DOMINANT}).tril()",
}
_REPEATED = "torch.tensor(%s * {size}).roll({place})[:{size}].view({shape})"
_SIGNED = "torch.randn({shape}).sign() * "
_EDGES = {
    "special": _REPEATED % "[0.0, -0.0, inf, -inf, nan, 1.0, -1.0, 0.5, -2.5]",
    "boundaries": _REPEATED % "[step / 4 for step in range(-24, 25)]",
    "extremes": _REPEATED % f"[torch.iinfo(torch.{DTYPE}).min, torch.iinfo(torch.{DTYPE}).max, 1, 2]",
    "nan": _REPEATED % "[0.5, 1.5, nan, -1.0, 0.25]",
    "inf": _REPEATED % "[0.5, 1.5, inf, -1.0, -inf]",
    "masked": _REPEATED % "[0.5, 1.5, -inf, -1.0, 0.25]",
    "ties": "torch.randint(3, {shape})",
    "zeros": "torch.zeros({shape})",
    "large": _UNIFORM + " * 200",
    "large-mean": _UNIFORM + " + 1000",
    "wide": _SIGNED + "2 ** torch.empty({shape}).uniform_(1, 7)",
    "tiny": f"torch.randn({{shape}}) * torch.finfo(torch.{DTYPE}).eps",
    "huge": _SIGNED + f"torch.finfo(torch.{DTYPE}).max ** torch.rand({{shape}}).double()",
    "near-overflow": _SIGNED + f"torch.empty({{shape}}).uniform_(0.3, 1).double() * torch.finfo(torch.{DTYPE}).max",
    "sum-overflows": f"torch.empty({{shape}}).uniform_(0.3, 0.5).double() * torch.finfo(torch.{DTYPE}).max",
    "squares-overflow": _UNIFORM + f".double() * torch.finfo(torch.{DTYPE}).max ** 0.625",
    "real-axis": _SIGNED + "2 ** torch.empty({shape}).uniform_(1, 10)",
    "near-underflow": f"torch.randn({{shape}}).double() * torch.finfo(torch.{DTYPE}).tiny * 16",
}
# As in the suite, a flat buffer goes to the device, and the view is made there. So no other kernel can fail first.
_MOVED = "{0}.contiguous().flatten().to(device).view({0}.shape)"
_LAYOUTS = {
    "": "{0}.to(device)",
    "strided": "torch.stack([{0}, {0}], -1).flatten().to(device)[::2].view({0}.shape)",
    "offset": "torch.cat([{0}.new_ones(3), {0}.flatten()]).to(device)[3:].view({0}.shape)",
    "transposed": _MOVED.format("{0}.mT") + ".mT",
    "channels_last": _MOVED.format("{0}.movedim(1, -1)") + ".movedim(-1, 1)",
    "permuted": _MOVED.format("{0}.permute(*range({0}.dim())[::-1])") + ".permute(*range({0}.dim())[::-1])",
    "expanded": _MOVED.format("{0}[:1]") + ".expand({0}.shape)",
}
_WIDER = "{" + ", ".join(f"torch.{narrow}: torch.{wide}" for narrow, wide in WIDER.items()) + "}"
_TARGETS = {name: text.format("t") for name, text in _LAYOUTS.items()} | {
    "transposed": _LAYOUTS["transposed"].format("t") + " if t.dim() > 1 else t.to(device)",
    "channels_last": _LAYOUTS["channels_last"].format("t") + " if t.dim() > 3 else t.to(device)",
    "prefilled": "t.new_ones(t.shape).to(device)",
    "empty": "t.new_empty(0).to(device)",
    "reshaped": "t.new_empty(t.numel() + 1, 2).to(device)",
    "wider": f"t.new_ones(t.shape, dtype={_WIDER}.get(t.dtype, t.dtype)).to(device)",
    "refused": "t.new_ones(t.shape, dtype=torch.int64).to(device)",
    "aliased": "x",
}
_LISTED = "[t for t in ({0} if isinstance({0}, (tuple, list)) else [{0}]) if t is not None]"
# What is left to do once the call has returned.
_ASSERTIONS = {
    Check.NONE: "print(result)",
    Check.MISSING_ERROR: 'raise AssertionError("this call should have raised an error")',
    Check.IDENTITY: 'assert all(t is given for t, given in zip(outputs, {targets})), "another tensor was returned"',
    Check.RESTRIDED: 'assert [(t.stride(), t.data_ptr()) for t in {targets}] == before, "the view has changed"',
    Check.VIEW: "assert outputs[0].untyped_storage().data_ptr() == x.untyped_storage().data_ptr()",
    Check.OUTPUTS: 'assert len(outputs) == {number}, f"expected {number} outputs, got {{len(outputs)}}"',
    Check.MISSING_GRADIENT: 'assert outputs[{number}] is not None, "the gradient is None"',
    **dict.fromkeys(
        (Check.DTYPE, Check.SHAPE, Check.OUT_RESIZE),
        "found = {outputs}[{number}].dtype, list({outputs}[{number}].shape)\n"
        'assert found == (torch.{dtype}, {shape}), f"expected {dtype} {shape}, got {{found}}"',
    ),
}
_NEED_THE_EXPECTED = (Check.OUTPUTS, Check.MISSING_GRADIENT, Check.DTYPE, Check.SHAPE, Check.OUT_RESIZE)
# A longer script is left to `repro`.
_LONGEST_SCRIPT = 6000


class _Fault(NamedTuple):
    check: Check
    expected: Expected | None
    gradients: bool
    falls_back: bool


def _values(call: Call, tensor: Tensor, place: int, is_whole: bool) -> str:
    domain, shape = tensor.domain, list(tensor.shape)
    edge = tensor.varies and (not place or bool(call.operator and call.operator.elementwise)) and call.label.values
    scale = 4 if is_whole and not tensor.dtype and domain.kind not in ("whole", "permutation") else 1
    if tensor.dtype == "bool":
        return f"(torch.rand({shape}) < 0.5)"
    if tensor.dtype.startswith(("int", "uint")) and domain.kind == "uniform":
        # The range of a recorded index is not in the id, and 0 is in every range.
        return f"torch.zeros({shape})"
    low = max(domain.low * scale, 1) if scale > 1 and domain.kind in ("nonzero", "quarters") else domain.low * scale
    rows, columns = (1, 1, *shape)[-2:]
    text = (_EDGES.get(edge or "") or _ORDINARY.get(domain.kind, _UNIFORM)).format(
        shape=shape, size=math.prod(shape), batch=shape[:-1], rows=rows, columns=columns, place=place,
        low=low, high=domain.high * scale, items=list(domain.items),
    )  # fmt: skip
    return text if type(ast.parse(text.replace(DTYPE, "float"), mode="eval").body) is ast.Call else f"({text})"


def _layouts(call: Call) -> dict[str, str]:
    """Gives the layout of each tensor that has one."""
    layout, tensors = call.label.layout, call.tensors
    names = [name for name, tensor in tensors.items() if not tensor.host and math.prod(tensor.shape)]
    if layout == "rest-transposed":
        layout, names = "transposed", [name for name in names[1:] if len(tensors[name].shape) > 1]
    elif layout == "expanded":
        names = [name for name in names if tensors[name].varies and tensors[name].shape[:1] > (1,)][-1:]
    elif layout not in ("strided", "offset"):
        layout, names = layout.replace("overlap", "expanded"), names[:1]
    return dict.fromkeys(names, layout)


def _arguments(call: Call, is_whole: bool) -> Iterator[str]:
    for place, (name, tensor) in enumerate(call.tensors.items()):
        yield f"{name} = {_values(call, tensor, place, is_whole)}.to(torch.{tensor.dtype or DTYPE})"
    if call.variant == Variant.OUT:
        yield f"like = {call.source()}".replace("=device", '="cpu"')
    layouts = _layouts(call)
    for name, tensor in call.tensors.items():
        if not tensor.host:
            yield f"{name} = {_LAYOUTS[layouts.get(name, '')].format(name)}"
        if is_private(tensor.npu_format):
            yield f"{name} = torch_npu.npu_format_cast({name}, {tensor.npu_format})"
    if call.variant == Variant.OUT:
        yield f"out = [{_TARGETS[call.label.target]} for t in (like if isinstance(like, tuple) else [like])]"


def _calls(call: Call, gradients: bool, lists_outputs: bool) -> Iterator[str]:
    if call.variant == Variant.BACKWARD:
        wanted = [name for name, one in call.tensors.items() if one.grad and (one.dtype or "float32") in FORMATS]
        yield f"inputs = [t.requires_grad_() for t in [{', '.join(wanted)}]]"
    yield f"result = {call.source(*['out=tuple(out) if out[1:] else out[0]'] * (call.variant == Variant.OUT))}"
    if gradients or lists_outputs:
        yield f"outputs = {_LISTED.format('result')}"
        if call.operator and call.operator.outputs is not None and call.variant != Variant.OUT:
            yield f"outputs = [t for place, t in enumerate(outputs) if place in {call.operator.outputs}]"
    if gradients:
        yield "outputs = [t for t in outputs if t.requires_grad]"
        yield 'assert outputs, "the result does not require grad"'
        yield "grad_outputs = [torch.ones(t.shape, dtype=t.dtype).to(device) for t in outputs]"
        yield "result = outputs = torch.autograd.grad(outputs, inputs, grad_outputs, allow_unused=True)"


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _body(call: Call, fault: _Fault, is_whole: bool) -> Iterator[str]:
    yield from _arguments(call, is_whole)
    is_out, about = call.variant == Variant.OUT, fault.expected or Expected(0)
    targets = "out" if is_out else f"[{next(iter(call.tensors), '')}]"
    assertion = _ASSERTIONS[fault.check].format(
        targets=targets, outputs="out" if is_out else "outputs", number=about.number,
        dtype=re.sub(r"\W", "", about.dtype), shape=list(about.shape),
    )  # fmt: skip
    calls = _calls(call, fault.gradients, lists_outputs="outputs" in assertion)
    if fault.check is Check.RESTRIDED:
        yield f"before = [(t.stride(), t.data_ptr()) for t in {targets}]"
    if fault.falls_back:
        yield f"try:\n    with torch.autograd.profiler_legacy.profile() as seen:\n{_indented([_indented(calls)])}"
        yield 'finally:\n    events = " ".join(event.name for event in seen.function_events)'
        yield f'    assert not re.search(r"{TO_THE_HOST}", events), "the operator ran on the CPU"'
    elif is_out and about.dtype:
        # The kernel may refuse the tensor that it was given. The fault lies before that.
        yield f"try:\n{_indented(calls)}\nfinally:\n{_indented([assertion])}"
    else:
        yield from (*calls, assertion)


@functools.cache
def _with_random_inputs(call: Call, fault: _Fault, is_whole: bool, device: str) -> str:
    named, layouts = call.label, ("rest-transposed", "overlap", *_LAYOUTS)
    if not call.is_whole or named.layout not in layouts or named.target not in _TARGETS:
        return ""
    if any(tensor.strides for tensor in call.tensors.values()) or (named.values and named.values not in _EDGES):
        return ""
    if fault.check not in _ASSERTIONS or (fault.check in _NEED_THE_EXPECTED and not fault.expected):
        return ""
    # Autograd lets nothing write to a leaf.
    if call.variant == Variant.BACKWARD and call.function.endswith("_"):
        return ""
    body = "\n".join(_body(call, fault, is_whole))
    lines = ["import re"] * fault.falls_back
    lines += ["from math import inf, nan"] * ("inf" in body.replace("info", "") or "nan" in body)
    lines += ["import torch, torch_npu" if device == "npu" else "import torch"]
    lines += ["import torch.nn.functional as F"] * ("F." in body)
    lines += ["", f'device = "{device}"', "torch.manual_seed(0)"]
    lines += ["torch.npu.config.allow_internal_format = True"] * ("npu_format_cast" in body)
    return "\n".join([*lines, body, ""])


@functools.cache
def _cases(op: str, dtype: str) -> dict[str, Case]:
    operator = catalogue.operators().get(op)
    return {case.id: case for case in catalogue.cases_of(operator, [dtype])} if operator else {}


def _with_the_very_inputs(result: CaseResult, device: str) -> str:
    op, _, dtype = result.cell
    case = _cases(op, dtype).get(result.id)
    if not (case and has_these_inputs(case, result)):
        return ""
    source = script(case, result, None, device)
    return source if len(source) <= _LONGEST_SCRIPT and "SystemExit(3)" not in source else ""


def snippet(call: Call, result: CaseResult, device: str = "npu") -> str:
    """The code fails with the result's fault, and has DTYPE in it. It is empty where only `repro` can show that."""
    # Other values may not show these.
    if result.check in READ_VALUES or (call.label.values and result.status in (Status.ERROR, *FATAL)):
        return _with_the_very_inputs(result, device)
    falls_back = result.route is Route.CPU_FALLBACK and result.status not in BROKEN
    check = Check.NONE if falls_back else result.check
    fault = _Fault(check, result.expected, needs_gradients(call.variant, result), falls_back)
    return _with_random_inputs(call, fault, "int" in result.cell[2], device)
