"""A program for `check`: `trial.py RESULT_FILE [planted]`. A comment names each line that a test looks for."""

import contextlib
import os
import sys
from pathlib import Path

import torch
import torch_npu
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

IS_PLANTED = sys.argv[2:] == ["planted"]
if IS_PLANTED:
    # These kernels get other arguments than the program passed, as they would from a fault of torch_npu's host code.
    os.environ["PLANTED_FAULTS"] = "Sub:ignore-alpha,Acosh:input-strides,TanhBackward:wrong-gradient,Log:clobber-input"
    import planted_faults  # noqa: F401

    # These take the place of torch_npu's own code for two operators.
    host_code = torch.library.Library("aten", "IMPL")
    host_code.impl("silu_backward", lambda grad, x: grad * torch.sigmoid(x), "PrivateUse1")
    host_code.impl("erfinv", lambda x: torch.erfinv(x.cpu()).to(x.device), "PrivateUse1")

own = torch.library.Library("trial", "DEF")
for name, factor in (("same", 2), ("other", 3 if IS_PLANTED else 2)):
    own.define(f"{name}(Tensor x) -> Tensor")
    own.impl(name, lambda x, factor=factor: x * factor, "CompositeExplicitAutograd")


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype).npu().requires_grad_()


def train():
    """Each of these ways to build a graph must raise no alarm."""
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(2), nn.Dropout(0.3)]
    model, down, up = nn.Sequential(*layers).npu(), random(4, 16), torch.zeros(16, 4).npu().requires_grad_()
    optimiser = torch.optim.AdamW([*model.parameters(), down, up], lr=0.1)
    for _ in range(2):
        x = model(torch.randn(2, 3, 6, 6, device="npu"))
        # At the first step, `up` is zero, and so is all that passes back through silu.
        x = x + F.linear(F.silu(F.linear(x, down)), up)  # silu
        x[:, 0] += x[:, 1]
        x = x * x
        with torch.autocast("npu", torch.bfloat16):
            y = F.linear(x, down) + F.linear(x * 2, down)
        y = checkpoint(torch.tanh, y.float() / 30, use_reentrant=False)  # tanh
        chosen = (y * 4).round().detach().add(y * 0).topk(2, sorted=False).values
        (1e-4 * (y.square().mean() + chosen.sum())).backward()
        optimiser.step()
        optimiser.zero_grad()
    return down.sum().item()


def single_calls():
    x = torch.rand(4, 5).npu()
    torch.sub(x, x * 3, alpha=0.75)  # sub
    (x + 1).t().acosh()  # acosh
    (x + 1).log()  # log
    x.erfinv()  # erfinv
    torch.histc(torch.arange(6, dtype=torch.int32).npu(), 3, 0, 5)
    torch.searchsorted(torch.tensor([1.0, 2.0, 3.0]).npu(), torch.tensor([2.0]).npu(), side="right")  # searchsorted
    x.to(x.dtype, copy=True).add_(1)  # copy
    ones = torch.ones(3).npu()
    torch.ops.trial.same(ones)  # same
    torch.ops.trial.other(ones)  # other
    torch_npu.npu_format_cast(torch.ones(32, 32).half().npu(), 29)  # format
    with contextlib.suppress(RuntimeError):
        torch.ones(2, 3, 4, 5).npu().half(memory_format=torch.channels_last)  # channels_last


def long_reductions():
    """The halves of each sum cancel but for one term, which the float32 of a plain `exec` would lose."""
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        half = 1000 * torch.rand(1, 20_000).to(dtype)
        x = torch.cat([half, torch.full((1, 1), 2.0**-10, dtype=dtype), -half], 1).npu().requires_grad_()
        y = F.linear(x, torch.ones(2, 40_001, dtype=dtype).npu().requires_grad_())
        y.sum().backward()
        error = (y.cpu() - 2.0**-10).abs().max()
        assert error < 1e-6 or sys.argv[1] == "plain"


def capture():
    ids = torch.arange(8).npu()
    ids << 20
    with torch.npu.graph(torch.npu.NPUGraph()):
        ids << 20  # capture


torch.manual_seed(0)
loss = train()
single_calls()
long_reductions()
Path(sys.argv[1]).write_text(str([loss, torch.rand(2).tolist(), torch.rand(2, device="npu").tolist()]))
with contextlib.suppress(RuntimeError):
    capture()
