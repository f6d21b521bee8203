"""torch_npu's fused operators: their verdicts on the emulator, their replay, and what a quantised result may be."""

import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from support.commands import ROOT, npucompat, ops, results, run

from npucompat.analysis.api_changes import api_changes
from npucompat.devices.plain import Cpu
from npucompat.judge.measure import Measurer
from npucompat.model.facts import BROKEN, Evidence, Status
from npucompat.model.records import Api
from npucompat.suite import catalogue
from npucompat.suite.minifloats import FLOAT8
from npucompat.suite.outputs import Output, Ties

PROGRAM = """
import torch, torch_npu

def new(*shape, dtype=torch.float16):
    return (torch.randn(shape) * 3).to(dtype).npu()

def numbers(*items, dtype=torch.int32):
    return torch.tensor(items, dtype=dtype).npu()

q, future = new(2, 16, 4, 64).requires_grad_(), torch.ones(2048, 2048).triu(1).bool().npu()
torch_npu.npu_fusion_attention(q, q, q, head_num=4, input_layout="BSND", pse=None)[0].sum().backward()
torch_npu.npu_fusion_attention(q, q, value=q, head_num=4, input_layout="BSND", atten_mask=future, sparse_mode=3)
torch_npu.npu_rms_norm(input=new(3, 64), gamma=new(64), epsilon=1e-5)
x, scale = torch.ops.npu.npu_dynamic_quant(new(9, 64), dst_type=torch.int8)
torch_npu.npu_quantize(new(9, 64), new(64), None, torch.qint8, -1, False)
torch_npu.npu_grouped_matmul(
    x=[x], weight=[new(3, 64, 32, dtype=torch.int8)], scale=[new(3, 32, dtype=torch.float32) / 99], split_item=2,
    per_token_scale=[scale], group_type=0, group_list=numbers(2, 2, 9).long(), output_dtype=torch.float16,
)
rows, places = torch_npu.npu_moe_token_permute(tokens=new(3, 64), indices=numbers([0, 2], [1, 0], [2, 1]))
torch_npu.npu_moe_token_unpermute(permuted_tokens=rows, sorted_indices=places, probs=new(3, 2))
torch_npu.npu_scatter_nd_update_(new(4, 64), numbers([3], [0], [2]), new(3, 64))
keys, values = new(1, 128, 2, 128), new(1, 128, 2, 128)
torch_npu.npu_scatter_pa_kv_cache(new(3, 2, 128), new(3, 2, 128), keys, values, numbers(0, 1, 2), cache_mode="Norm")
options = dict(
    query=new(1, 4, 128), key=keys.flatten(2), value=values.flatten(2), block_table=numbers([0]), block_size=128,
    input_layout="TND", actual_seq_lengths=[1], actual_seq_lengths_kv=[3], num_heads=4, num_key_value_heads=2,
)
torch_npu.npu_fused_infer_attention_score(**options)
torch_npu.npu_fused_infer_attention_score.out(**options, out=[new(1, 4, 128), new(1)])
"""


@pytest.fixture(scope="module")
def on_a_950(tmp_path_factory):
    folder = tmp_path_factory.mktemp("950")
    npucompat("run", "--device", "dry", "--soc", "Ascend950", "--dtype=bfloat16", *ops("npu_*"), cwd=folder)
    return results(folder)[0]


def test_each_reference_agrees_with_its_emulated_kernel(on_a_950):
    ordinary = [case for case in on_a_950.cases if not case.edge]
    # torch_npu has withdrawn these two from this chip.
    withdrawn = {"npu_prompt_flash_attention", "npu_incre_flash_attention"}
    for_a_910b = [case for case in ordinary if case.status is Status.ABSENT and "only for 910b" in case.detail]
    assert [case.op for case in for_a_910b] == ["npu_rotary_mul"]
    assert {case.op for case in ordinary if case.status is not Status.EMULATED and case not in for_a_910b} == withdrawn
    assert {case.op for case in ordinary} == {
        name for name, one in catalogue.operators().items() if one.family == "vendor" and "bfloat16" in one.dtypes
    }
    assert [case.id for case in on_a_950.cases if case.status is Status.FAIL] == []


def test_atb_operators_are_listed_without_nnal(on_a_950):
    assert "Tensor key_cache" in on_a_950.api.schemas["atb::_npu_paged_attention_quant"]
    assert {"torch_npu._npu_reshape_and_cache", "torch_npu.atb.npu_ring_mla"} <= on_a_950.api.functions.keys()


def test_an_atb_operator_that_goes_is_reported_but_not_a_schema_that_cannot_be_read(on_a_950):
    def changes(*lost):
        functions = {name: text for name, text in on_a_950.api.functions.items() if not name.startswith(lost)}
        schemas = {name: text for name, text in on_a_950.api.schemas.items() if not name.startswith(lost)}
        return [change.name for change in api_changes(on_a_950, replace(on_a_950, api=Api(functions, schemas)))]

    assert changes("torch_npu._npu_group_topk", "atb::") == ["torch_npu._npu_group_topk"]
    assert changes("torch_npu._npu_", "torch_npu.atb.", "atb::") == []


def test_a_function_that_is_still_there_is_not_removed(on_a_950):
    lazy, moved, gone = "torch_npu.erase_stream", "torch_npu.npu.torch", "torch_npu.gone"
    assert lazy in on_a_950.api.functions
    old = replace(on_a_950, api=Api(dict.fromkeys((lazy, moved, gone), "(...)")))
    assert [change.name for change in api_changes(old, on_a_950)] == [gone]
    # An earlier npucompat did not see the names that are loaded on first use.
    assert [change.name for change in api_changes(old, replace(old, api=Api({moved: "(...)"})))] == [gone]


def test_a_call_for_another_chip_is_absent():
    device = Cpu()
    device.evidence, device.chip = Evidence.DRY, "Ascend910B3"
    operator = replace(catalogue.operators()["npu_dynamic_mx_quant"], path="torch.abs")
    found = Measurer(device, (), lambda: None).measure(catalogue.cases_of(operator)[0]).result
    assert found.status is Status.ABSENT and "only for 950" in found.detail


def test_recorded_calls_are_judged_in_their_keywords(tmp_path):
    (tmp_path / "serve.py").write_text(PROGRAM)
    record = ("npucompat", "record", "--", "python", "serve.py")
    npucompat("exec", "current", "--", *record, cwd=tmp_path, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"})
    npucompat("run", "--device", "dry", "--workload", "workload.json", cwd=tmp_path)
    found = results(tmp_path)[0].cases
    fused = [case for case in found if case.id.startswith("npu_")]
    assert [(case.id, case.detail) for case in fused if case.status is not Status.EMULATED] == []
    # One of the twelve calls also has its gradient.
    assert len(fused) == 13 and not any(case.status in BROKEN for case in found)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_is_read_and_rounded_as_torch_does(dtype):
    kind, bits = FLOAT8[dtype], torch.arange(256, dtype=torch.uint8)
    values = bits.view(getattr(torch, dtype)).double()
    np.testing.assert_array_equal(kind.decode(bits.numpy()), values.nan_to_num(np.nan, np.nan, np.nan))
    steps = values[values.isfinite()].unique()
    between = torch.cat([steps[1:] * share + steps[:-1] * (1 - share) for share in (0.25, 0.5, 0.75)])
    np.testing.assert_array_equal(kind.encode(between.numpy()), between.to(getattr(torch, dtype)).view(torch.uint8))


@pytest.mark.parametrize(
    ("value", "ties", "right"),
    [
        (2.499, Ties.EITHER, [2, 3]),
        (2.4, Ties.EITHER, [2]),
        (2.7, Ties.EITHER, [3]),
        (100.0, Ties.EITHER, [99, 100, 101]),
        (300.0, Ties.EITHER, [127]),
        (2.5, Ties.EVEN, [2]),
    ],
)
def test_a_quantised_value_may_be_one_step_off_only_near_a_tie(value, ties, right):
    steps = np.arange(-128, 128)
    output = Output(torch.full((256,), value), "int8", ties)
    assert steps[output.also_right(steps.astype(np.int8), 2.0**-6)].tolist() == right


def test_each_packed_value_is_judged_alone():
    output = Output(torch.tensor([[0.5, 1.5, -8, 7, 0, 0, 0, -1]] * 3), "int4")
    found = np.array([[0xF0007820], [0xF0007811], [0xF0017820]], np.uint32).view(np.int32)
    assert output.stored()[0] == found[0]
    assert output.also_right(found, 2.0**-9).tolist() == [[True], [True], [False]]


def test_call_sites_are_counted_in_code_alone(tmp_path):
    (tmp_path / "model.py").write_text(
        "from torch_npu import npu_swiglu as gate\n"
        "gate(x), torch.ops.npu.npu_swiglu.default(x), torch_npu.npu_scatter_nd_update_(x), torch_npu.npu_new(x)\n"
        "patch('torch_npu.npu_swiglu(x)')  # torch_npu.npu_swiglu(x)\n"
    )
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m first"):
        run(["git", *words.split()], tmp_path)
    assert run([sys.executable, ROOT / "tools/count_call_sites.py", ".git"], tmp_path).stdout.splitlines() == [
        "    2 npu_swiglu",
        "    1 npu_scatter_nd_update_",
        "    1 npu_new  (not covered)",
        "The catalogue has 2 of 3 operators, with 3 of 4 call sites (75.0%).",
    ]
