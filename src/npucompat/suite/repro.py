"""Writes one case as a script that needs only torch, torch_npu and numpy, and that fails if the fault is there."""

import re
from collections.abc import Iterator
from typing import Any

from npucompat.results.privacy import for_publishing
from npucompat.results.records import BROKEN, CaseResult, Evidence, Loaded, Route, Status
from npucompat.suite import values
from npucompat.suite.cases import Case, Constant, Dtype, Placeholder, Scalar, Tensor
from npucompat.suite.derive import WIDER
from npucompat.suite.dtypes import FORMATS
from npucompat.suite.functions import candidates
from npucompat.suite.layouts import input_geometries
from npucompat.suite.repro_inputs import values_source

_HELPERS = {
    "laid_out(": """def laid_out(tensor, strides, offset, size):
    buffer = torch.ones(size, dtype=tensor.dtype)
    unique = tuple(slice(None if stride else 1) for stride in strides)
    buffer.as_strided(tensor.shape, strides, offset)[unique] = tensor[unique]
    return buffer.to(device).as_strided(tensor.shape, strides, offset)
""",
    "listed(": """def listed(result):
    if isinstance(result, (tuple, list)):
        return [part for item in result if item is not None for part in listed(item)]
    return [torch.as_tensor(result)]
""",
}
_OUT_LAYOUTS = {
    "strided": "torch.full((*{0}.shape, 2), 77, dtype={0}.dtype).to(device)[..., 0]",
    "offset": "torch.full(({0}.numel() + 6,), 77, dtype={0}.dtype).to(device)[3:-3].view({0}.shape)",
    "transposed": "torch.full({0}.shape, 77, dtype={0}.dtype).to(device).mT.contiguous().mT if {0}.dim() > 1 else {0}.to(device)",
    "channels_last": "torch.full({0}.movedim(1, -1).shape, 77, dtype={0}.dtype).to(device).movedim(-1, 1)",
    "empty": "torch.empty(0, dtype={0}.dtype, device=device)",
    "reshaped": "torch.full(({0}.numel() + 1, 2), 77, dtype={0}.dtype).to(device)",
    "refused": "torch.full({0}.shape, 77).to(device)",
}


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def _arguments(case: Case, prefix: str, device: str, *more: str) -> list[str]:
    numbers = iter(range(len(case.sample.tensors())))

    def change(leaf: Any) -> Any:
        kind = type(leaf)
        if kind is Tensor:
            return _Source(f"{prefix}{next(numbers)}")
        if kind in (Dtype, Constant):
            return _Source(f"torch.{leaf.name or case.dtype}")
        return _Source(device) if leaf is Placeholder.DEVICE else leaf.value if kind is Scalar else leaf

    args, kwargs = case.sample.map(change)
    return [
        *map(repr, args),
        *(
            f"{name}={value!r}" if name.isidentifier() else f"**{{{name!r}: {value!r}}}"
            for name, value in kwargs.items()
        ),
        *more,
    ]


def _function(case: Case, variant: str, known: str = "") -> str:
    paths = [known] if known else candidates(case.operator, variant)
    lookups = [f'getattr({path.rpartition(".")[0]}, "{path.rpartition(".")[2]}", None)' for path in paths]
    return paths[0] if len(paths) == 1 else f"({' or '.join(lookups)})"


def _inputs(case: Case, on_npu: bool) -> Iterator[str]:
    tensors = case.sample.tensors()
    for place, (tensor, stored, layout) in enumerate(
        zip(tensors, values.inputs(case), input_geometries(case, tensors), strict=True)
    ):
        dtype = tensor.dtype or case.dtype
        source = values_source(case, place, stored, dtype)
        yield f"cpu{place} = torch.tensor(np.array({source})).to(torch.{dtype}).reshape({tensor.shape})"
        placed = (
            f"laid_out(cpu{place}, {layout.strides}, {layout.offset}, {layout.buffer_size})"
            if layout
            else f"cpu{place}.clone().to(device)"
        )
        if tensor.npu_format not in (None, -1) and on_npu:
            placed = f"torch_npu.npu_format_cast({placed}, {tensor.npu_format})"
        wanted = case.variant == "backward" and tensor.grad and dtype in FORMATS
        yield f"x{place} = {f'cpu{place}.clone()' if tensor.host else placed}" + ".requires_grad_()" * wanted


def _on_cpu(case: Case) -> str:
    arguments = ", ".join(_arguments(case, "cpu", '"cpu"'))
    return f"listed({_function(case, 'inplace' if case.operator.inplace_only else 'functional')}({arguments}){f'.{case.operator.then}()' * bool(case.operator.then)})"


def _outs(case: Case) -> Iterator[str]:
    if case.mode == "aliased":
        yield "outs = [x0]"
        return
    shape = case.out.shape if case.out else "like.shape"
    dtype = (
        f"torch.{WIDER[case.dtype]} if like.dtype == torch.{case.dtype} else like.dtype"
        if case.mode == "wider"
        else "like.dtype"
    )
    made = _OUT_LAYOUTS.get(case.mode, f"torch.full({shape}, 77).to({dtype}).to(device)").format("like")
    yield f"outs = [{made} for like in {_on_cpu(case)}]"


def _call(case: Case, result: CaseResult) -> Iterator[str]:
    function = _function(case, case.variant, result.function)
    arguments = _arguments(
        case, "x", "device", *["out=outs[0] if len(outs) == 1 else tuple(outs)"] * (case.variant == "out")
    )
    if case.variant == "module":
        count = len(case.sample.args)
        function, arguments = f"{function}({', '.join(arguments[count:])})", arguments[:count]
    if case.variant == "backward" and case.operator.inplace_only:
        arguments[0] += ".clone()"
    yield f"result = {function}({', '.join(arguments)})" + f".{case.operator.then}()" * bool(case.operator.then)
    tensors = case.sample.tensors()
    updated = "".join(f" + [x{place}]" for place, tensor in enumerate(tensors) if tensor.updated)
    yield (
        "outputs = "
        + {"out": "outs", "inplace": f"listed({arguments[0] if arguments else ''})"}.get(case.variant, "listed(result)")
        + updated
    )
    if case.variant == "backward" and not result.detail.startswith("output"):
        wanted = [
            f"x{place}"
            for place, tensor in enumerate(tensors)
            if tensor.grad and (tensor.dtype or case.dtype) in FORMATS
        ]
        yield f"random = np.random.Generator(np.random.PCG64({values.seed_number(case.seed + values.COTANGENT)}))"
        yield "draw = lambda y: torch.tensor(-2 + random.random(y.shape) * 4)"
        yield f"outputs = outputs[:{max(case.operator.outputs) + 1}]" if case.operator.outputs else ""
        yield "flows = [(draw(y) + 1j * draw(y) if y.is_complex() else draw(y)).to(y.dtype).to(device) for y in outputs]"
        yield "kept = [place for place, y in enumerate(outputs) if y.requires_grad] or [0]"
        yield f"outputs = torch.autograd.grad([outputs[i] for i in kept], [{', '.join(wanted)}], [flows[i] for i in kept], allow_unused=True)"


def _value_check(case: Case, result: CaseResult) -> Iterator[str]:
    worst = result.worst
    if worst and worst.expected and (case.variant == "backward" or not case.operator.canonical):
        kept = case.operator.outputs if case.variant != "backward" else None
        yield f"actual, expected = outputs[{kept[worst.output] if kept else worst.output}].cpu()[{worst.index}].item(), {worst.expected}"
        if worst.error == 0:
            yield 'assert repr(actual) == repr(expected), f"expected {expected}, got {actual}"'
        else:
            bound = worst.error / worst.share_of_bound if max(worst.error, worst.share_of_bound) < 1e300 else 0
            close = (
                f"abs(actual - expected) <= {bound:.3g}"
                if worst.error < 1e300
                else f"abs(actual - expected) <= abs(expected) / 64 < inf"
            )
            test = "actual != actual" if "nan" in worst.expected else f"actual == expected or {close}"
            yield f'assert {test}, f"expected {{expected}}, got {{actual}}"'
    elif case.operator.verify or case.operator.reference or case.variant == "backward":
        yield "print(outputs)"
    else:
        for place, tensor in enumerate(case.sample.tensors()):
            yield f"cpu{place} = cpu{place}.double()" * (
                (tensor.dtype or case.dtype) in ("float32", "float16", "bfloat16")
            )
        # Of the mean relative error, as CANN's single-benchmark standard bounds it.
        limit = {"float16": 2.0**-10, "bfloat16": 2.0**-7}.get(case.dtype, 2.0**-13)
        yield f"for actual, expected in zip(outputs, {_on_cpu(case)}):"
        yield "    actual, expected = actual.detach().cpu().to(torch.complex128), expected.to(torch.complex128)"
        yield "    error = ((actual - expected).abs() / (expected.abs() + 1e-7)).nan_to_num(0).sum() / max(actual.numel(), 1)"
        yield f'    assert error <= {limit} and actual.isnan().equal(expected.isnan()), f"mean relative error {{error}}"'


def _checked_call(case: Case, result: CaseResult, has_values: bool) -> Iterator[str]:
    call = list(_call(case, result))
    target = "outs[0]" if case.variant == "out" else "x0"
    if result.check == "missing-error":
        yield from (
            "try:",
            f"    {call[0]}",
            "except RuntimeError as error:",
            '    print("refused, as it should be:", error)',
        )
        yield from ("else:", '    raise AssertionError("this call should raise an error")')
    elif result.route is Route.CPU_FALLBACK and result.status not in BROKEN:
        yield from ("with torch.autograd.profiler_legacy.profile() as seen:", *(f"    {line}" for line in call if line))
        yield "names = [event.name for event in seen.function_events]"
        yield 'assert "aten::_to_cpu" not in names and names.count("aten::_to_copy") < 2, "the operator ran on the CPU"'
    elif result.check in ("restrided", "wrote-outside"):
        whole = f"{target}.as_strided((size,), (1,), 0).cpu().clone()"
        yield f"size, layout = {target}.untyped_storage().nbytes() // {target}.element_size(), ({target}.stride(), {target}.data_ptr())"
        yield from [f"before = {whole}"] * (result.check == "wrote-outside") + call
        yield f'assert ({target}.stride(), {target}.data_ptr()) == layout, f"the view now has the strides {{{target}.stride()}}, or other memory"'
        if result.check == "wrote-outside":
            yield f"changed = {whole} != before"
            yield f"changed.as_strided({target}.shape, {target}.stride(), {target}.storage_offset()).fill_(False)"
            yield 'assert not changed.any(), "memory outside the view was written"'
    else:
        yield from call
        if match := re.match(r"(output|gradient) (\d+) should be (\w+) (\[[\d, ]*\])", result.detail):
            kept = case.operator.outputs if match[1] == "output" else None
            place = kept[int(match[2])] if kept else match[2]
            yield f"found = outputs[{place}].dtype, list(outputs[{place}].shape)"
            yield f'assert found == (torch.{match[3]}, {match[4]}), f"expected {match[3]} {match[4]}, got {{found}}"'
        elif match := re.match(r"input (\d+) has", result.detail):
            yield f"torch.testing.assert_close(x{match[1]}.detach().cpu(), cpu{match[1]}, rtol=0, atol=0, equal_nan=True)"
        elif match := re.match(r"expected (\d+) outputs", result.detail):
            yield f'assert len(outputs) == {match[1]}, f"expected {match[1]} outputs, got {{len(outputs)}}"'
        elif result.check == "identity":
            yield 'assert all(one is other for one, other in zip(listed(result), outputs)), "another tensor was returned"'
        elif result.check == "view":
            yield 'assert outputs[0].untyped_storage().data_ptr() == x0.untyped_storage().data_ptr(), "the result is a copy"'
        elif result.check == "values" or (has_values and result.status not in BROKEN):
            yield from _value_check(case, result)
        elif has_values:
            yield "print([output.cpu() for output in outputs if output is not None])"


def _header(case: Case, result: CaseResult, loaded: Loaded | None) -> Iterator[str]:
    told = [case.id]
    if loaded:
        versions = (
            ("torch", loaded.torch),
            ("torch_npu", loaded.torch_npu),
            ("CANN", loaded.cann),
            ("chip", loaded.chip),
            ("CPU", loaded.machine),
        )
        told.append(
            ", ".join(f"{name} {value}" for name, value in versions if value) + f"; evidence: {loaded.evidence}"
        )
        told += ["Seen in a dry run: the real torch_npu on a stand-in for CANN, with no NPU."] * (
            loaded.evidence is Evidence.DRY
        )
        told.append(": ".join(filter(None, (str(result.status), result.check, for_publishing(result.detail)))))
    return ("# " + "".join(letter if letter.isprintable() else " " for letter in line) for line in told)


def script(case: Case, result: CaseResult | None, loaded: Loaded | None, device: str) -> str:
    """Without a result, the script compares the device with the CPU."""
    result = result or CaseResult(case.id, Status.NOT_RUN)
    on_npu = device in ("npu", "dry")
    lines = [
        *_inputs(case, on_npu),
        *(_outs(case) if case.variant == "out" else ()),
        *_checked_call(case, result, device != "dry"),
    ]
    body = "\n".join(filter(None, lines))
    setup = [f'device = "{"npu" if on_npu else device}"', *["torch.set_num_threads(1)"] * (device == "cpu")]
    if on_npu and loaded and "jit_compile" in loaded.settings:
        switch = {name: value == "true" for name, value in loaded.settings.items()}
        setup.append(f"torch.npu.set_compile_mode(jit_compile={switch['jit_compile']})")
        setup.append(f"torch.npu.config.allow_internal_format = {switch['allow_internal_format']}")
        setup += [f"torch.npu.{unit}.allow_hf32 = {switch[f'{unit}_hf32']}" for unit in (case.operator.cube,) if unit]
    imports = [
        *["import base64", "import zlib"] * ("zlib" in body),
        *["from math import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", body)),
    ]
    imports += ["import numpy as np", "import torch", *["import torch_npu"] * on_npu]
    helpers = [source for name, source in _HELPERS.items() if name in body]
    return "\n".join(
        [*_header(case, result, loaded), *imports, "", *setup, "", *helpers, body, 'print("no fault seen")', ""]
    )
