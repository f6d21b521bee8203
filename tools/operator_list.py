"""Lists the catalogue: python tools/operator_list.py > docs/operators.md"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from opinfo.rows import LEFT_OUT
from unvaried_reasons import EXCEPTIONS

from npucompat.model.facts import Variant
from npucompat.model.names import DTYPES
from npucompat.suite import catalogue
from npucompat.suite.cases import Accuracy, Operator

_SHORT = dict(zip(DTYPES, ("f32", "f16", "bf16", "f64", "i64", "i32", "i16", "i8", "u8", "bool", "c64"), strict=True))
# torch_npu registers these aten operators, and no case reaches them. registered_operators.py finds them.
UNREACHED = {
    "They take float8": "_scaled_grouped_mm _scaled_grouped_mm_v2 _scaled_mm _scaled_mm_v2",
    "They take or give sparse or nested tensors": "_to_sparse to_padded_tensor",
    "They concern memory and streams, and compute nothing": "_lazy_clone is_set_to record_stream",
    "Steps that torch_npu's own convolution and attention do not take": (
        "_conv_depthwise2d _fused_sdp_choice _nnpack_spatial_convolution "
        "convolution_backward_overrideable convolution_overrideable"
    ),
    "Only old code calls it, by name": "adaptive_avg_pool3d_backward",
    "A step of the CPU fallback, whose calls are not counted": "_copy_from_and_resize",
    "Its forward operator raises, in the cases of `thnn_conv2d`": "_slow_conv2d_backward",
}
# These rows choose among their outputs. Each output that they do not judge is named here.
UNJUDGED_OUTPUTS = {
    "The mask, which the row `native_dropout.mask` judges": "native_dropout native_dropout.rare",
    "The saved statistics, which the row `_native_batch_norm_legit.statistics` judges": "_native_batch_norm_legit",
    "The saved statistics outside training, which are empty on the CPU and not on a GPU": "native_batch_norm.eval",
    "A workspace, which only the device's own backward reads": "_batch_norm_with_update _thnn_fused_lstm_cell",
    "The residuals, the rank and the singular values, which depend on the device's driver": "linalg.lstsq",
    "A reserved output, and the state of dropout's generator": "npu_fusion_attention",
    "The gradients of `pse` and `sink`, which no reference computes": "npu_fusion_attention_grad",
    "The second quantised result and its scale, which no call asks for": "npu_add_rms_norm_dynamic_quant",
    "The last outputs, in a call that does not ask for them": (
        "npu_fused_infer_attention_score npu_fused_infer_attention_score.out npu_fused_infer_attention_score_v2 "
        "npu_fused_infer_attention_score_v2.out npu_kv_rmsnorm_rope_cache npu_moe_init_routing_v2"
    ),
}
NOT_COVERED = {
    "Variants": (
        "`out=` of adaptive_max_pool, fractional_max_pool, max_unpool and the overloads that only `torch.ops.aten` can "
        "call; modules that hold parameters, other than those named `nn.*`"
    ),
    "Fused operators": (
        "those with a collective inside, ATB operators, sparse attention and its indexers, `npu_mla_prolog*` and "
        "the rarer `npu_*` operators; of those listed, dropout in attention, int8 activations with int4 weights, "
        "hifloat8, four-bit weights in FRACTAL_NZ, and a quantised cache in `npu_kv_rmsnorm_rope_cache`. "
        "float8, float4 and microscaling are tried on a 950 alone"
    ),
    "dtypes": (
        "float8 and int4 outside the fused operators, complex32, complex128 as an input, and unsigned types wider "
        "than a byte"
    ),
    "Collectives": "more than two ranks, several hosts, `barrier`, subgroups, and tensors in a private format",
    "Features": "sparse and nested tensors, second derivatives, `torch.compile`, streams, speed",
}


def _reference(operator: Operator) -> str:
    if operator.verify:
        return "shape and dtype" if operator.accuracy is Accuracy.EXACT else "distribution"
    if operator.formula:
        return "numpy"
    return "plain torch" if operator.reference else "float64"


def _row(operator: Operator) -> tuple[str, int]:
    cases = catalogue.cases_of(operator)
    variants = ", ".join(variant for variant in Variant if any(case.variant == variant for case in cases))
    dtypes = " ".join(short for dtype, short in _SHORT.items() if dtype in operator.dtypes)
    return f"| `{operator.name}` | {variants} | {dtypes} | {_reference(operator)} | {len(cases)} |", len(cases)


def _reach() -> Iterator[str]:
    reach = json.loads(Path(__file__).with_name("reach.json").read_text())
    registered, unreached = reach["registered"], set(reach["unreached"])
    explained = {name for names in UNREACHED.values() for name in names.split()}
    if differing := sorted(unreached ^ explained):
        raise SystemExit(f"UNREACHED and reach.json differ in {', '.join(differing)}.")
    reached = registered - len(unreached)
    yield from ("", "## What torch_npu registers", "")
    yield (
        f"torch_npu {reach['torch_npu']} registers {registered} aten operators, and cases reach {reached} of them "
        f"({reached / registered:.1%}) at the dispatcher. Overloads count as one, and `add_` apart from `add`. "
        "`tools/registered_operators.py` measures this on the emulator. These are the rest:"
    )
    yield from ("", "| Operators | Why no case reaches them |", "|---|---|")
    yield from (f"| `{'`, `'.join(names.split())}` | {why} |" for why, names in UNREACHED.items())


def _arguments() -> Iterator[str]:
    yield from ("", "## Arguments", "")
    yield (
        "Each overload that Python can call is reached, and each argument takes a value other than its default. "
        "`tools/unvaried_arguments.py` checks this. These are the exceptions, as `function:argument`:"
    )
    yield from ("", "| Arguments | Why no case varies them |", "|---|---|")
    yield from (f"| `{'`, `'.join(patterns)}` | {why} |" for why, patterns in EXCEPTIONS.items())


def _outputs() -> Iterator[str]:
    choosing = {name for name, operator in catalogue.operators().items() if operator.outputs}
    explained = {name for names in UNJUDGED_OUTPUTS.values() for name in names.split()}
    if differing := sorted(choosing ^ explained):
        raise SystemExit(f"UNJUDGED_OUTPUTS and the catalogue differ in {', '.join(differing)}.")
    yield from ("", "## Outputs", "")
    yield (
        "Each output is judged. Where its content is not specified, its shape and its dtype still are. "
        "These are the exceptions:"
    )
    yield from ("", "| Operators | What is not judged |", "|---|---|")
    yield from (f"| `{'`, `'.join(names.split())}` | {what} |" for what, names in UNJUDGED_OUTPUTS.items())


def _opinfo() -> Iterator[str]:
    yield from ("", "## What PyTorch tests", "")
    yield "Each entry of OpInfo, PyTorch's own table of operators, has a row here. These are the exceptions:"
    yield from ("", "| Entries | Why they have no row |", "|---|---|")
    yield from (f"| `{'`, `'.join(names.split())}` | {why} |" for why, names in LEFT_OUT.items())


def _lines() -> Iterator[str]:
    operators = sorted(catalogue.operators().values(), key=lambda operator: (operator.family, operator.name))
    rows = {operator.name: _row(operator) for operator in operators}
    yield from ("# Operators", "", "<!-- python tools/operator_list.py > docs/operators.md -->", "")
    yield f"The suite has {len(rows)} operators and {sum(count for _, count in rows.values()):,} cases."
    yield (
        "A name with a dot after `interpolate` or `pad` is one mode of that function. `index`, `slice` and "
        "`setitem` are `x[...]`. `nn.*` are modules in `eval()`, `optim.*` two steps of an optimiser, and `autocast.*` "
        "calls under `torch.autocast`, which casts to the case's dtype."
    )
    yield from _reach()
    yield from _opinfo()
    yield from _arguments()
    yield from _outputs()
    yield from ("", "## Not covered", "", *(f"- **{what}:** {which}." for what, which in NOT_COVERED.items()))
    for family, members in itertools.groupby(operators, lambda operator: operator.family):
        yield from (
            "",
            f"## {family.capitalize()}",
            "",
            "| Operator | Variants | dtypes | Reference | Cases |",
            "|---|---|---|---|---|",
        )
        yield from (rows[operator.name][0] for operator in members)


if __name__ == "__main__":
    print(*_lines(), sep="\n")
