"""Fills templates/script.py.jinja for one case. The script exits 1 if the fault is there, and 3 if it cannot tell."""

import functools
import inspect
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from msgspec.structs import replace

from npucompat.model.chips import package_family
from npucompat.model.facts import (
    BROKEN,
    DIFFERENTIATING,
    RAISES,
    WORKS,
    Check,
    DeviceName,
    Evidence,
    Route,
    Status,
    Variant,
)
from npucompat.model.job import Tolerance
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, Loaded
from npucompat.model.traits import DTYPE_GAP, Argument
from npucompat.plan.digests import case_digests
from npucompat.plan.traits import arguments_of
from npucompat.report.plain import printable
from npucompat.report.repro.calls import call_source
from npucompat.report.repro.checks import check_for, element_check
from npucompat.report.repro.declared import declared_case
from npucompat.report.repro.definitions import Definitions
from npucompat.report.repro.inputs import script_arguments, values_source
from npucompat.suite import values
from npucompat.suite.cases import Accuracy, Case, Mode
from npucompat.suite.dtypes import FORMATS, OTHER, WIDER
from npucompat.suite.functions import as_called, candidates
from npucompat.suite.layouts import PRIVATE_FORMATS, input_geometries

READ_VALUES = (Check.VALUES, Check.INPUT_CHANGED, Check.WROTE_OUTSIDE)
_LONGEST_SNIPPET, _MOST_ELEMENTS_IN_A_SNIPPET = 4000, 20_000
# An error with such a size comes of memory that nothing had written, so the next run ends otherwise.
_ABSURD_SIZE = re.compile(r"negative dimension -\d{10}|more than 1EB|size calculation overflowed", re.IGNORECASE)


def _unbound(program: Any) -> Any:
    return getattr(program, "func", program)


def _function(case: Case, variant: Variant, known: str = "") -> str:
    if program := case.operator.program:
        bound = "".join(f", {name}={value!r}" for name, value in getattr(program, "keywords", {}).items())
        return f"partial({_unbound(program).__name__}, torch{bound})"
    paths = candidates(case.operator, variant)
    # A name such as `linalg.svd` has only one home.
    if "." in case.operator.name and f"torch.{case.operator.name}" in paths:
        return f"torch.{case.operator.name}"
    if known in paths or len(paths) == 1:
        return known if known in paths else paths[0]
    lookups = ['getattr({0}, "{2}", None)'.format(*path.rpartition(".")) for path in paths]
    return f"({' or '.join(lookups)})"


def _call(case: Case, variant: Variant, known: str, arguments: Sequence[Argument], out: str = "") -> str:
    source = call_source(_function(case, variant, known), arguments, variant, out)
    return f"{source}.{case.operator.then}()" if case.operator.then else source


def _is_on_a_copy(case: Case) -> bool:
    """Autograd lets nothing write to the tensor that it differentiates by."""
    return case.variant is Variant.BACKWARD and (case.operator.inplace_only or case.called_as is Variant.INPLACE)


def _device_call(case: Case, result: CaseResult) -> str:
    arguments = list(script_arguments(case, as_called(case)))
    if _is_on_a_copy(case):
        arguments[0] = Argument("result")
    out = "outs[0] if len(outs) == 1 else tuple(outs)" if case.variant is Variant.OUT else ""
    return _call(case, case.called_as, result.function, arguments, out)


def _cpu_call(case: Case, result: CaseResult) -> str:
    variant = Variant.INPLACE if case.operator.inplace_only else Variant.FUNCTIONAL
    return _call(case, variant, result.function, script_arguments(case, case.sample, "cpu"))


def _results_like(case: Case, result: CaseResult) -> str:
    """Returns a call on the CPU whose results have the shapes and dtypes for `out=`. An invalid call has none."""
    if not (result.invalid and case.origin):
        return _cpu_call(case, result)
    declared = case.origin
    tensors = zip(declared.sample.tensors(), values.inputs(declared), strict=True)
    names = [
        f"torch.tensor({values_source(declared, index, stored, one.dtype or case.dtype)}, "
        f"dtype=torch.{one.dtype or case.dtype}).reshape({one.shape})"
        for index, (one, stored) in enumerate(tensors)
    ]
    arguments = arguments_of(declared.sample, names, '"cpu"')
    typed = [replace(one, source=one.source.replace(DTYPE_GAP, case.dtype)) for one in arguments]
    return _call(case, Variant.FUNCTIONAL, result.function, typed)


def _inputs(case: Case) -> Iterator[dict[str, Any]]:
    tensors = case.sample.tensors()
    described = zip(tensors, values.inputs(case), input_geometries(case, tensors), strict=True)
    for index, (tensor, stored, layout) in enumerate(described):
        dtype = tensor.dtype or case.dtype
        yield {
            "index": index,
            "spec": tensor,
            "dtype": dtype,
            "source": values_source(case, index, stored, dtype),
            "layout": layout,
            "grad": case.variant in DIFFERENTIATING and tensor.grad and dtype in FORMATS,
        }


def has_these_inputs(case: Case, result: CaseResult, tolerances: Sequence[Tolerance] = ()) -> bool:
    """The expected value in a result is of no use if the case has changed since."""
    return result.digest in ("", case_digests([case], tolerances)[case.id])


def _needs_gradients(variant: str, result: CaseResult) -> bool:
    """A backward case may already fail in its forward call."""
    of_form = result.check in (Check.DTYPE, Check.SHAPE, Check.OUTPUTS)
    return variant in DIFFERENTIATING and not (of_form and result.expected and not result.expected.of_gradient)


def _header(case: Case, result: CaseResult, loaded: Loaded | None) -> list[str]:
    told = [case.id]
    if loaded:
        named = {"torch": loaded.torch, "torch_npu": loaded.torch_npu, "CANN": loaded.cann, "chip": loaded.chip}
        versions = ", ".join(f"{name} {value}" for name, value in named.items() if value)
        told.append(f"{versions}, on {loaded.machine}; evidence: {loaded.evidence}")
        if loaded.evidence is Evidence.DRY:
            told.append("Seen in a dry run: the real torch_npu on an emulator of CANN, with no NPU.")
        told.append(": ".join(filter(None, (str(result.status), result.check, for_publishing(result.detail)))))
    return list(map(printable, told))


@functools.cache
def _template(name: str = "script.py.jinja") -> jinja2.Template:
    # Python's own braces stay as they are.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.tests["mentions"] = lambda code, pattern: bool(re.search(rf"\b(?:{pattern})\b", code))
    return templates.get_template(name)


def _script_of_two_ranks(case: Case, result: CaseResult, loaded: Loaded | None, device: DeviceName) -> str:
    """Each rank compares its own result with the formula's."""
    definitions, arrays, program = (
        Definitions(),
        script_arguments(case, case.sample, "array"),
        _unbound(case.operator.program),
    )
    formula = call_source(definitions.expression(case.operator.formula), arrays)
    is_exact, worst = case.operator.accuracy is Accuracy.EXACT, result.worst
    return _template("ranks.py.jinja").render(
        header=_header(case, result, loaded),
        device=device.in_torch,
        inputs=list(_inputs(case)),
        program=inspect.getsource(program).strip(),
        call=call_source(program.__name__, [Argument("torch"), Argument("x"), *arrays[2:]]),
        definitions=definitions.statements,
        formula=formula,
        is_exact=is_exact,
        element=not is_exact and result.check is Check.VALUES and worst and worst.expected and element_check(worst),
    )


def script(case: Case, result: CaseResult | None, loaded: Loaded | None, device: DeviceName) -> str:
    """Without a result, the script compares the device with the CPU."""
    result = result or CaseResult(case.id, Status.NOT_RUN)
    if case.operator.needs_two_ranks:
        return _script_of_two_ranks(case, result, loaded, device)
    # Only an accelerator has graphs.
    in_graph, case = case.variant is Variant.GRAPH and device is not DeviceName.CPU, case.outside_graph
    switches = {name: value == "true" for name, value in loaded.settings.items()} if loaded else {}
    if case.has_private_format:
        switches["allow_internal_format"] = True
    return _template().render(
        case=case,
        in_graph=in_graph,
        on_a_copy=_is_on_a_copy(case),
        header=_header(case, result, loaded),
        device=device.in_torch,
        switches=switches,
        inputs=list(_inputs(case)),
        program=case.operator.program and inspect.getsource(_unbound(case.operator.program)).strip(),
        device_call=_device_call(case, result),
        cpu_call=_cpu_call(case, result),
        target=next((argument.source for argument in script_arguments(case, case.sample)), ""),
        results_like=_results_like(case, result) if case.variant is Variant.OUT else "",
        private_formats=PRIVATE_FORMATS,
        other_dtypes=OTHER if case.mode is Mode.OTHER_DTYPE else WIDER,
        gradients=_needs_gradients(case.variant, result),
        seed=values.seed_number(case.seed),
        grad_output_seed=values.seed_number(case.seed + values.GRAD_OUTPUT_SEED),
        # A 950 cannot copy a private format to the host.
        casts_back=case.has_private_format and bool(loaded and package_family(loaded.chip) == "950"),
        check=check_for(case, result),
    )


def _may_stop_the_emulator(case: Case, result: CaseResult) -> bool:
    """Tells whether a kernel may have got an output that does not fit. Only the suite and `repro --run` then go on."""
    if result.check is Check.SHAPE:
        return result.route is Route.ACLOP or case.operator.elementwise
    return result.status in RAISES and bool(result.kernels) and case.mode in (Mode.EMPTY, Mode.RESHAPED, Mode.FLAT)


def _can_be_shown(case: Case, result: CaseResult, device: DeviceName) -> bool:
    # Where torch_npu checks too little, it reads what lies past a list's end. It may then raise, or crash.
    if result.status in RAISES and (result.invalid or _ABSURD_SIZE.search(result.detail)):
        return False
    # The handling of an error copies tensors to the host too, which looks like a fallback.
    if result.status not in BROKEN and (result.invalid or result.status not in WORKS):
        return False
    return not (device is DeviceName.DRY and _may_stop_the_emulator(case, result))


def snippet(result: CaseResult, device: DeviceName = DeviceName.NPU) -> str:
    """Returns the script that the page shows. It is empty if it would be long, or could not show the fault."""
    case = declared_case(result)
    if not case or not _can_be_shown(case, result, device):
        return ""
    if result.check in READ_VALUES and not has_these_inputs(case, result):
        return ""
    if sum(math.prod(tensor.shape) for tensor in case.sample.tensors()) > _MOST_ELEMENTS_IN_A_SNIPPET:
        return ""
    source = script(case, result, None, device)
    return source if len(source) <= _LONGEST_SNIPPET and "SystemExit(3)" not in source else ""
