"""What a replay makes of random calls, modules and fused operators, and what the recorder leaves unread."""

import sys

import numpy as np
import pytest
from support.commands import npucompat, results

from npucompat.model.facts import Route, Status
from npucompat.suite import values
from npucompat.suite.dtypes import rounded
from npucompat.workload.loading import load_workload
from npucompat.workload.randomness import JUDGES
from npucompat.workload.replay import replay_of

PROGRAM = """
import torch
from torch import nn
from torch.nn import functional as F, init
x = torch.empty(30, 70, dtype=torch.bfloat16)
init.uniform_(x, 0.99, 1.01), init.normal_(x, std=0.02), init.trunc_normal_(x), init.constant_(x, 3)
init.kaiming_uniform_(x, mode="fan_out", nonlinearity="relu"), x.exponential_(2), x.random_(7), x.bernoulli_(0.1)
p = torch.rand(30, 70, generator=torch.Generator())
torch.bernoulli(p), torch.normal(p, p), torch.multinomial(p, 1), torch.multinomial(p, 5), torch.randperm(500)
torch.randint(2**40, (300,)), torch.empty((), dtype=torch.int64).random_()
y = torch.randn(20, 30, 2, 2, requires_grad=True)
attended = F.scaled_dot_product_attention(y, y, y, torch.ones(2, 2).bool().tril(), 0.5)
(F.dropout(y, 0.1) + F.dropout2d(y, 0.3) + attended).sum().backward()
layer, tokens = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 5, 16)
layer(tokens).sum().backward()
with torch.no_grad():
    layer.eval()(tokens, src_key_padding_mask=torch.arange(5) > torch.tensor([[2], [9]]))
    layer.self_attn(tokens, tokens, tokens)
    row = layer.linear1.weight[0]
layer.linear1.weight.data.zero_(), layer.linear1.weight.detach().zero_(), row.detach()
with torch.no_grad():
    layer.linear1.weight[1].zero_()

# numpy writes where the recorder does not see it, as an earlier owner of the memory has.
def dirty(tensor):
    tensor.numpy()[...] = 77000
    return tensor
dirty(torch.empty(3)).double().sin(), nn.Parameter(dirty(torch.empty(4))).cos()
torch.zeros_like(dirty(torch.Tensor(5)))
dirty(torch.Tensor(6)).copy_(torch.ones(6)), torch.neg(torch.ones(7), out=dirty(torch.Tensor(7)))
cache = dirty(torch.empty(2, 8))
cache[0] = 300
cache.tan(), cache[0].atan()
cache[1].fill_(500)
cache.tanh()
"""


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    npucompat("record", "--", sys.executable, "-c", PROGRAM, cwd=folder)
    return folder / "workload.json"


def test_every_call_replays_and_passes_on_the_cpu(workload):
    npucompat("run", "--device", "cpu", "--workers", "1", "--workload", workload, cwd=workload.parent)
    (run,) = results(workload.parent)
    assert {(case.id, case.detail) for case in run.cases if case.status is not Status.PASS} == set()
    assert run.not_replayed == {}
    assert {("uniform", "inplace"), ("dropout", "backward"), ("scaled_dot_product_attention", "backward")} <= {
        case.cell[:2] for case in run.cases
    }


def test_a_modules_fast_path_takes_the_same_route_in_a_replay(workload, tmp_path):
    npucompat("run", "--device", "dry", "--workers", "1", "--workload", workload, "--op", "nn.*", cwd=tmp_path)
    assert {
        (case.op, case.status in (Status.PASS, Status.EMULATED), case.route) for case in results(tmp_path)[0].cases
    } == {
        ("nn.transformer_encoder_layer", True, Route.CPU_FALLBACK),
        ("nn.multihead_attention", True, Route.ACLNN),
    }


def test_only_memory_that_was_written_gives_a_range(workload):
    ranges = {
        call.op.rpartition(".")[2]: call.args[0]["tensor"]["range"]
        for call in load_workload(workload).content.calls
        if call.op.endswith(("tan", "tanh"))
    }
    assert "77000" not in workload.read_text()
    assert ranges == {"tan": [0, 1], "atan": [300, 300], "tanh": [300, 500]}


def test_a_replayed_mask_leaves_every_query_a_key(workload):
    case = replay_of(workload).cases["scaled_dot_product_attention"][0]
    mask = values.inputs(case)[3]
    assert mask.any(-1).all() and not mask.all()


RANDOM = np.random.default_rng(0)
UNIFORM, NORMAL = RANDOM.random((50, 80)), RANDOM.normal(size=(50, 80))
ONES, WEIGHTS = np.ones((50, 80)), np.array([[1.0, 0, 3]])
DRAWN = RANDOM.choice(3, (1, 4000), p=WEIGHTS[0] / 4)


@pytest.mark.parametrize(
    ("function", "arguments", "right", "wrong"),
    [
        ("rand", [(50, 80)], UNIFORM, UNIFORM**1.5),
        ("uniform_", [ONES, -1e-6, 1e-6], (UNIFORM - 0.5) * 2e-6, (UNIFORM - 0.49) * 2e-6),
        ("kaiming_uniform_", [ONES], (UNIFORM - 0.5) * 2 * (6 / 80) ** 0.5, (UNIFORM - 0.5) * 2 * (6 / 50) ** 0.5),
        ("normal_", [ONES, 0, 0.02], NORMAL * 0.02, NORMAL * 0.03),
        ("normal", [UNIFORM * 9, 1], NORMAL + UNIFORM * 9, NORMAL + 4.5),
        ("randn", [(50, 80)], NORMAL, np.where(UNIFORM < 0.001, np.nan, NORMAL)),
        ("exponential_", [ONES, 2], -np.log(UNIFORM) / 2, -np.log(UNIFORM) * 2),
        ("randint", [2, 99, (50, 80)], np.floor(2 + UNIFORM * 97), np.floor(2 + UNIFORM * 98)),
        ("bernoulli_", [ONES, 0.25], UNIFORM < 0.25, UNIFORM < 0.75),
        ("randperm", [4000], RANDOM.permutation(4000), np.arange(4000)),
        ("multinomial", [WEIGHTS, 4000, True], DRAWN, 2 - DRAWN),
        ("multinomial", [WEIGHTS, 1], np.array([[2]]), np.array([[1]])),
        ("dropout", [ONES, 0.25], (UNIFORM > 0.25) / 0.75, (UNIFORM > 0.25) * 1.0),
        ("dropout", [ONES, 0.25], (UNIFORM > 0.25) / 0.75, (UNIFORM > 0.5) / 0.75),
        ("dropout1d", [ONES, 0.25], ONES * (UNIFORM[:, :1] > 0.25) / 0.75, (UNIFORM > 0.25) / 0.75),
    ],
)
def test_a_wrong_distribution_is_told_from_the_right_one(function, arguments, right, wrong):
    stored = (rounded(draws, "bfloat16") if draws.dtype.kind == "f" else draws for draws in (right, wrong))
    assert [bool(JUDGES[function](draws, "bfloat16", *arguments)) for draws in stored] == [False, True]
