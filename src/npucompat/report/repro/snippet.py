"""A few lines that show a case's fault. They have random inputs, unless the fault may depend on the values."""

import ast
import functools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator

from npucompat.model.facts import BROKEN, FATAL, Check, Status, Variant
from npucompat.model.formats import is_private
from npucompat.model.records import CaseResult, Expected
from npucompat.model.traits import DTYPE_GAP, tensor_names
from npucompat.plan.traits import traits_of
from npucompat.report.repro.calls import call_source, declared_case, function_of
from npucompat.report.repro.script import READ_VALUES, TO_THE_HOST, has_these_inputs, needs_gradients, script
from npucompat.suite.cases import Case, Tensor
from npucompat.suite.derive import WIDER
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.functions import as_called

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
_REPEATED = "torch.tensor(%s * {size}).roll({index})[:{size}].view({shape})"
_SIGNED = "torch.randn({shape}).sign() * "
_EDGES = {
    "special": _REPEATED % "[0.0, -0.0, inf, -inf, nan, 1.0, -1.0, 0.5, -2.5]",
    "boundaries": _REPEATED % "[step / 4 for step in range(-24, 25)]",
    "extremes": _REPEATED % f"[torch.iinfo(torch.{DTYPE_GAP}).min, torch.iinfo(torch.{DTYPE_GAP}).max, 1, 2]",
    "nan": _REPEATED % "[0.5, 1.5, nan, -1.0, 0.25]",
    "inf": _REPEATED % "[0.5, 1.5, inf, -1.0, -inf]",
    "masked": _REPEATED % "[0.5, 1.5, -inf, -1.0, 0.25]",
    "ties": "torch.randint(3, {shape})",
    "zeros": "torch.zeros({shape})",
    "large": _UNIFORM + " * 200",
    "large-mean": _UNIFORM + " + 1000",
    "wide": _SIGNED + "2 ** torch.empty({shape}).uniform_(1, 7)",
    "tiny": f"torch.randn({{shape}}) * torch.finfo(torch.{DTYPE_GAP}).eps",
    "huge": _SIGNED + f"torch.finfo(torch.{DTYPE_GAP}).max ** torch.rand({{shape}}).double()",
    "near-overflow": _SIGNED + f"torch.empty({{shape}}).uniform_(0.3, 1).double() * torch.finfo(torch.{DTYPE_GAP}).max",
    "sum-overflows": f"torch.empty({{shape}}).uniform_(0.3, 0.5).double() * torch.finfo(torch.{DTYPE_GAP}).max",
    "squares-overflow": _UNIFORM + f".double() * torch.finfo(torch.{DTYPE_GAP}).max ** 0.625",
    "real-axis": _SIGNED + "2 ** torch.empty({shape}).uniform_(1, 10)",
    "near-underflow": f"torch.randn({{shape}}).double() * torch.finfo(torch.{DTYPE_GAP}).tiny * 16",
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
_OUTS = {name: text.format("t") for name, text in _LAYOUTS.items()} | {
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


def _tensors(case: Case) -> dict[str, Tensor]:
    tensors = case.sample.tensors()
    return dict(zip(tensor_names(len(tensors)), tensors, strict=True))


@functools.cache
def _operand(text: str) -> str:
    """Puts brackets around an expression that a method call would tear apart."""
    return text if type(ast.parse(text.replace(DTYPE_GAP, "float"), mode="eval").body) is ast.Call else f"({text})"


def _values(case: Case, tensor: Tensor, index: int) -> str:
    domain, shape = tensor.domain, list(tensor.shape)
    if tensor.dtype == "bool":
        return f"(torch.rand({shape}) < 0.5)"
    if "int" in tensor.dtype and domain.kind == "uniform":
        return f"torch.zeros({shape})"
    has_edges = case.sample.values and tensor.varies and (index == 0 or case.operator.elementwise)
    template = _EDGES[case.sample.values] if has_edges else _ORDINARY.get(domain.kind, _UNIFORM)
    low, high = domain.low, domain.high
    if "int" in case.dtype and not tensor.dtype and domain.kind not in ("whole", "permutation"):
        low, high = max(4 * low, 1) if domain.kind in ("nonzero", "quarters") else 4 * low, 4 * high
    rows, columns = (1, 1, *shape)[-2:]
    sizes = {"shape": shape, "size": math.prod(shape), "batch": shape[:-1], "rows": rows, "columns": columns}
    return _operand(template.format(**sizes, index=index, low=low, high=high, items=list(domain.items)))


def _layouts(case: Case) -> dict[str, str]:
    """Gives the layout of each tensor that has one."""
    layout, tensors = traits_of(case).layout, _tensors(case)
    names = [name for name, tensor in tensors.items() if not tensor.host and math.prod(tensor.shape)]
    if layout == "rest-transposed":
        layout, names = "transposed", [name for name in names[1:] if len(tensors[name].shape) > 1]
    elif layout == "expanded":
        names = [name for name in names if tensors[name].varies and tensors[name].shape[:1] > (1,)][-1:]
    elif layout not in ("strided", "offset"):
        layout, names = layout.replace("overlap", "expanded"), names[:1]
    return dict.fromkeys(names, layout)


def _call(case: Case, result: CaseResult, out: str = "") -> str:
    return call_source(function_of(result), traits_of(case, as_called(case)).arguments, case.variant, out)


def _arguments(case: Case, result: CaseResult) -> Iterator[str]:
    tensors, layouts = _tensors(case), _layouts(case)
    for index, (name, tensor) in enumerate(tensors.items()):
        yield f"{name} = {_values(case, tensor, index)}.to(torch.{tensor.dtype or DTYPE_GAP})"
    if case.variant is Variant.OUT:
        yield f"like = {_call(case, result)}".replace("=device", '="cpu"')
    for name, tensor in tensors.items():
        if not tensor.host:
            yield f"{name} = {_LAYOUTS[layouts.get(name, '')].format(name)}"
        if is_private(tensor.npu_format):
            yield f"{name} = torch_npu.npu_format_cast({name}, {tensor.npu_format})"
    if case.variant is Variant.OUT:
        yield f"out = [{_OUTS[traits_of(case).out]} for t in (like if isinstance(like, tuple) else [like])]"


def _calls(case: Case, result: CaseResult, lists_outputs: bool) -> Iterator[str]:
    is_out, gradients = case.variant is Variant.OUT, needs_gradients(case.variant, result)
    if case.variant is Variant.BACKWARD:
        wanted = [name for name, one in _tensors(case).items() if one.grad and (one.dtype or case.dtype) in FORMATS]
        yield f"inputs = [t.requires_grad_() for t in [{', '.join(wanted)}]]"
    yield f"result = {_call(case, result, 'tuple(out) if out[1:] else out[0]' if is_out else '')}"
    if gradients or lists_outputs:
        yield f"outputs = {_LISTED.format('result')}"
        if case.operator.outputs is not None and not is_out:
            yield f"outputs = [t for index, t in enumerate(outputs) if index in {case.operator.outputs}]"
    if gradients:
        yield "outputs = [t for t in outputs if t.requires_grad]"
        yield 'assert outputs, "the result does not require grad"'
        yield "grad_outputs = [torch.ones(t.shape, dtype=t.dtype).to(device) for t in outputs]"
        yield "result = outputs = torch.autograd.grad(outputs, inputs, grad_outputs, allow_unused=True)"


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _body(case: Case, result: CaseResult, check: Check) -> Iterator[str]:
    yield from _arguments(case, result)
    is_out, about = case.variant is Variant.OUT, result.expected or Expected(0)
    targets = "out" if is_out else f"[{next(iter(_tensors(case)), '')}]"
    assertion = _ASSERTIONS[check].format(
        targets=targets, outputs="out" if is_out else "outputs", number=about.number,
        dtype=re.sub(r"\W", "", about.dtype), shape=list(about.shape),
    )  # fmt: skip
    calls = _calls(case, result, lists_outputs="outputs" in assertion)
    if check is Check.RESTRIDED:
        yield f"before = [(t.stride(), t.data_ptr()) for t in {targets}]"
    if result.status not in BROKEN:
        yield f"try:\n    with torch.autograd.profiler_legacy.profile() as seen:\n{_indented([_indented(calls)])}"
        yield 'finally:\n    events = " ".join(event.name for event in seen.function_events)'
        yield f'    assert not re.search(r"{TO_THE_HOST}", events), "the operator ran on the CPU"'
    elif is_out and about.dtype:
        # The kernel may refuse the tensor that it was given. The fault lies before that.
        yield f"try:\n{_indented(calls)}\nfinally:\n{_indented([assertion])}"
    else:
        yield from (*calls, assertion)


def _can_be_random(case: Case, result: CaseResult, check: Check) -> bool:
    function, values = function_of(result), case.sample.values
    if not function or (values and values not in _EDGES) or any(tensor.strides for tensor in case.sample.tensors()):
        return False
    # Autograd lets nothing write to a leaf.
    if case.variant is Variant.BACKWARD and function.endswith("_"):
        return False
    return check in _ASSERTIONS and (check not in _NEED_THE_EXPECTED or result.expected is not None)


def _with_random_inputs(case: Case, result: CaseResult, check: Check, device: str) -> str:
    body = "\n".join(_body(case, result, check))
    opening = {
        "import re": "re.search" in body,
        "from math import inf, nan": "inf" in body.replace("info", "") or "nan" in body,
        "import torch, torch_npu" if device == "npu" else "import torch": True,
        "import torch.nn.functional as F": "F." in body,
        f'\ndevice = "{device}"\ntorch.manual_seed(0)': True,
        "torch.npu.config.allow_internal_format = True": "npu_format_cast" in body,
    }
    return "\n".join([*(line for line, is_needed in opening.items() if is_needed), body, ""])


def snippet(result: CaseResult, device: str = "npu") -> str:
    """Returns code that fails with a result's fault or CPU fallback, with a gap for the dtype.

    It is empty where only `repro` can show that.
    """
    if not (case := declared_case(result)):
        return ""
    # Other values may not show these.
    if result.check in READ_VALUES or (case.sample.values and result.status in (Status.ERROR, *FATAL)):
        source = script(case, result, None, device) if has_these_inputs(case, result) else ""
        return source if len(source) <= _LONGEST_SCRIPT and "SystemExit(3)" not in source else ""
    check = result.check if result.status in BROKEN else Check.NONE
    return _with_random_inputs(case, result, check, device) if _can_be_random(case, result, check) else ""
