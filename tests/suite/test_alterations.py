"""The rules for a second card, for fused operators, and for a copy to the host."""

import pytest
from support.commands import cases, npucompat, ops, results

from npucompat.analysis.changes import Kind, changes
from npucompat.devices.plain import Cpu
from npucompat.judge.measure import Measurer
from npucompat.model.facts import BROKEN, RIGHT, Check, DeviceName, Status
from npucompat.model.traits import Alteration
from npucompat.report.repro.calls import call_text
from npucompat.report.repro.script import script
from npucompat.suite import catalogue

ON_THE_CURRENT_CARD = """
from npucompat.suite.declare import Operator, call, t

def astray(torch, x):
    return x.cpu().to(x.device.type, copy=True)

OPERATORS = [Operator("astray", [call(t(2))], lambda x: x, dtypes=("float32",), edges=(), program=astray)]
"""


def altered(name, alteration):
    return [case for case in catalogue.cases_of(catalogue.operators()[name]) if case.alteration is alteration]


@pytest.fixture(scope="module")
def dry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alterations")
    (folder / "own.py").write_text(ON_THE_CURRENT_CARD)
    (folder / "matrix.toml").write_text('[suite]\noperators = ["own.py"]\n[[combination]]\ntorch_npu = "2.13.0"\n')
    chosen = ops("astray", "scalar_tensor", "to", "npu_rotary_mul")
    npucompat("run", "--device", "dry", "--workers", "1", "--dtype", "float32", *chosen, cwd=folder)
    return results(folder)[0]


def test_a_result_must_lie_on_the_second_card(dry):
    found = [case for case in dry.cases if case.traits.alteration is Alteration.SECOND_CARD]
    assert {(case.op, case.check) for case in found if case.status not in RIGHT} == {("astray", Check.DEVICE)}
    assert {case.op for case in found} == {"astray", "scalar_tensor", "to", "npu_rotary_mul"}
    assert all("on npu:1" in call_text(case) for case in found)


def test_a_script_uses_the_second_card(dry):
    [case] = altered("scalar_tensor", Alteration.SECOND_CARD)
    source = script(case, cases(dry)[case.id], dry.loaded, DeviceName.DRY)
    assert 'torch.npu.set_device(0)\ndevice = "npu:1"' in source


def test_without_a_second_card_the_case_is_absent_and_nothing_is_lost_or_fixed(dry):
    [case] = altered("scalar_tensor", Alteration.SECOND_CARD)
    alone, with_two = Measurer(Cpu(), (), lambda: None).measure(case).result, cases(dry)[case.id]
    assert (alone.status, alone.check) == (Status.ABSENT, Check.ONE_CARD)
    assert {change.kind for change in (*changes(with_two, alone), *changes(alone, with_two))} == {Kind.UNJUDGED}


def test_a_gradient_is_judged_at_an_unaligned_size(dry):
    found = [case for case in cases(dry, "npu_rotary_mul/backward/").values() if "x24," in case.id]
    assert {(case.traits.alteration, case.status, case.invalid) for case in found} == {
        (Alteration.UNALIGNED, Status.EMULATED, False)
    }


def test_a_copy_to_the_host_gets_options_and_need_not_be_a_view(dry):
    found = [case for case in cases(dry, "to/functional/").values() if "device=cpu" in case.id]
    assert any("memory_format=contiguous_format" in case.id for case in found)
    assert [case.id for case in found if case.status in BROKEN and "=channels_last" not in case.id] == []


def test_each_declared_call_of_a_fused_operator_loses_each_option():
    found = altered("npu_fused_infer_attention_score_v2", Alteration.LEFT_OUT)
    paged = [case for case in found if "block_table" in case.origin.sample.kwargs]
    dropped = {name for case in paged for name in case.origin.sample.kwargs.keys() - case.sample.kwargs.keys()}
    assert dropped >= {"num_key_value_heads", "block_table", "block_size"}


@pytest.mark.parametrize("op", ["gru", "lstm", "rnn_tanh"])
def test_a_recurrent_layer_gets_the_weights_of_all_its_layers(op):
    """torch would read past the list, and what it finds there has filled a host's memory."""
    plain = [
        case.sample.args for case in catalogue.cases_of(catalogue.operators()[op]) if type(case.sample.args[3]) is bool
    ]
    assert plain and all(len(args[2]) >= (4 if args[3] else 2) * args[4] * (1 + args[7]) for args in plain)
