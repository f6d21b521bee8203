"""A program for `npucompat exec`. It prints what the trials named in its arguments give, since it can write no file."""

import collections
import json
import math
import os
import re
import resource
import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_npu
from torch import nn

from npucompat.emulator import host_memory, stream

warnings.simplefilter("ignore")


def megabytes_more(action):
    """Returns how far the peak of the host's memory rose, and the action's result."""

    def read(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    result = action()
    return read("VmHWM") - before, result


def train(model, loss_of, steps=2):
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        loss = loss_of(model)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    return math.isfinite(loss.item())


def with_costs(program):
    def trial():
        launches = collections.Counter()
        torch.npu.empty_cache()
        torch.npu.reset_peak_memory_stats()
        stream.watchers.append(count := lambda launch: launches.update([f"{type(launch).__name__} {launch.name}"]))
        assert program()
        stream.watchers.remove(count)
        skipped = sum(launches.pop(name) for name in list(launches) if name.startswith("NotComputed"))
        return [launches, torch.npu.max_memory_allocated(), torch.npu.max_memory_reserved()], skipped

    return trial


@with_costs
def perceptron():
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 10)).to("npu", torch.bfloat16)
    x, labels = torch.randn(48, 32).to("npu", torch.bfloat16), torch.randint(10, (48,)).npu()
    return train(model, lambda model: F.cross_entropy(model(x).float(), labels))


@with_costs
def convolutional():
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 49, 4)
    return train(nn.Sequential(*layers).npu(), lambda model: model(torch.rand(2, 3, 16, 16).npu()).square().mean())


@with_costs
def transformer():
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(300, 32), layer, nn.Linear(32, 300)).npu()
    tokens = torch.randint(300, (2, 24)).npu()
    is_finite = train(model, lambda model: F.cross_entropy(model(tokens).transpose(1, 2), tokens), steps=1)
    with torch.inference_mode():
        for _ in range(3):
            tokens = torch.cat([tokens, torch.multinomial(model(tokens)[:, -1].softmax(-1), 1)], 1)
    return is_finite and 0 <= tokens.min() <= tokens.max() < 300


def wide_model():
    """It has 2.1 GB of weights, in layers below and above the size up to which real floats are computed."""
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(256)), nn.Linear(1024, 2**18))
    nn.init.trunc_normal_(model[-1].weight, std=0.02)
    return model


def weights():
    def build_train_and_fetch():
        model = wide_model().half().to("npu", torch.float32)
        is_finite = train(model, lambda model: model(torch.randn(128, 1024).npu()).mean(), steps=1)
        return is_finite and bool([weight.to("cpu", torch.float64).clone() for weight in model.parameters()])

    # The first use of the meta device and of an optimiser imports much.
    train(nn.Linear(512, 512).npu(), lambda model: model.weight.sum())
    return megabytes_more(build_train_and_fetch)


def loading():
    def load():
        on_card, on_cpu = torch.load(Path("weights.pt"), map_location="npu"), torch.load("weights.pt")
        moved = [{name: value.npu() for name, value in state.items()} for state in (on_card, on_cpu)]
        model = nn.ParameterDict({name: torch.empty_like(on_cpu[name]) for name in on_cpu if name != "ids"})
        model.load_state_dict(on_cpu, strict=False)
        return [state["ids"].sum().item() for state in moved]

    return megabytes_more(load)


def masks():
    lengths = torch.tensor([70_000, 5, 99_999, 0])
    on_cpu = torch.zeros(4, 100_000).masked_fill_(torch.arange(100_000) < lengths[:, None], 1)
    on_card = (torch.arange(100_000).npu() < lengths.npu()[:, None]).half()
    ones = torch.ones(4, 100_000, device="npu").cumsum(1)[:, -1]
    return [(mask.clone().float().sum(1).long().tolist()) for mask in (on_cpu, on_cpu.npu(), on_card, ones[:, None])]


def checks_for_nan():
    x, on_cpu = torch.randn(2**13, 2**12, device="npu"), torch.randn(2**13, 2**12)
    small = x[0] / x[0].norm()
    answers = [(one.isfinite().all().item(), one.isnan().any().item()) for one in (x, x[:64], small, on_cpu)]
    return [*answers, torch.tensor([math.nan]).npu().exp().isnan().item()]


def experts():
    """Returns the least and the most tokens of an expert, and their sum, for each way to count them."""
    counted = []
    for tokens in (2**13, 2**17):
        x = torch.randn(tokens, 1024, device="npu", dtype=torch.float16)
        chosen = (x @ x[:64].T).softmax(-1).topk(4).indices
        assert (chosen.sort().values.diff() > 0).all()
        rows = torch.arange(4 * tokens, dtype=torch.int32).reshape(4, -1).T.contiguous().npu()
        ranked = torch_npu.npu_moe_init_routing(x, rows, chosen.int(), tokens)[2]
        ends = torch_npu.npu_moe_compute_expert_tokens(ranked, 64).cpu()
        one_hot = torch.zeros(tokens // 2, 64, device="npu").scatter_(1, chosen[: tokens // 2], 1.0)
        for sizes in (torch.histc(chosen.float(), 64, 0, 63), ends.diff(prepend=ends.new_zeros(1)), 2 * one_hot.sum(0)):
            counted.append([float(sizes.min()) / tokens, float(sizes.sum()) / tokens])
    return counted


def graph():
    weight, tokens = torch.randn(4096, 1024, device="npu"), torch.zeros(128, dtype=torch.int64, device="npu")
    with torch.npu.graph(captured := torch.npu.NPUGraph()):
        chosen, following = (weight[:128] @ weight.T).argmax(-1), tokens + 1
    tokens.fill_(6)
    captured.replay()
    return len(chosen.unique()) > 64, following.unique().tolist()


def wrong_product():
    x = torch.randn(1024, 1024, device="npu")
    x @ x[:1000]


def wrong_cat():
    x = torch.randn(1024, 1024, device="npu")
    torch.cat([x, x[:, :1000]])


def refused():
    x = torch.empty(2**13, 2**13, dtype=torch.int32, device="npu")
    x @ x


def full_card():
    kept = []
    try:
        while True:
            kept.append(torch.ones(2**30, dtype=torch.uint8, device="npu"))
    except torch.OutOfMemoryError:
        # The child's copy of the card must not count against the host either.
        if not os.fork():
            os._exit(0)
        return len(kept), os.wait()[1]


def large_add():
    x = torch.arange(2000, dtype=torch.float16).repeat(25_000, 1).npu()
    x[-1] = 1
    more, sums = megabytes_more(lambda: x + x[0])
    return more, torch.equal(sums[:-1:997].cpu(), 2 * x[:-1:997].cpu()), torch.equal(sums[-1].cpu(), x[0].cpu() + 1)


def pieces():
    """The operands are transposed, broadcast, of two dtypes, or the output itself."""
    x, y = torch.arange(3 * 700 * 600.0).reshape(3, 700, 600), torch.arange(700, dtype=torch.int32)[:, None]

    def results(x, y):
        return [x.mT.contiguous(), x - y, torch.where(y > 5, x, 1.0), x.clone()[:, 1:].mul_(2), x > y]

    return [
        torch.equal(*pair) for pair in zip(results(x, y), (one.cpu() for one in results(x.npu(), y.npu())), strict=True)
    ]


def too_large_for_the_host():
    size = math.isqrt(host_memory.free_bytes() // 6)
    try:
        torch.ones(1, dtype=torch.float16).npu().expand(size, size).sum()
    except RuntimeError as error:
        return str(error), resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY


for name in sys.argv[1:]:
    try:
        outcome = globals()[name]()
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}"
    print("outcome", json.dumps([name, outcome]), flush=True)
