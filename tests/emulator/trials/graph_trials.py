"""A program for `npucompat exec` on streams and graphs. It writes what each trial gives to the file `outcomes`."""

import importlib.util
import json
import re
import sys
import threading
from pathlib import Path

import torch
import torch_npu

from npucompat.emulator import stream

npu = torch.npu
HEADS, HEAD_SIZE, BATCH, LONGEST, VOCABULARY = 2, 16, 2, 16, 50


def numbers(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape).npu()


def captured(action, **options):
    with npu.graph(graph := npu.NPUGraph(), **options):
        result = action()
    return graph, result


def code_of(action):
    """Returns CANN's error code, or 0."""
    try:
        action()
    except RuntimeError as error:
        return int(re.search(r"error code(?: is |:)(\d+)", str(error))[1])
    return 0


def in_thread(action):
    outcomes = []
    (thread := threading.Thread(target=lambda: outcomes.append(action()))).start()
    thread.join()
    return outcomes[0]


class Decoder(torch.nn.Module):
    """A small LLM that takes one token for each sequence. `attend` is its attention over the KV cache."""

    def __init__(self, layers=2, width=HEADS * HEAD_SIZE):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(VOCABULARY, width), torch.nn.Linear(width, VOCABULARY)
        sizes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (2 * width, width)}
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleDict({name: torch.nn.Linear(*size) for name, size in sizes.items()}) for _ in range(layers)
        )
        self.register_buffer("cache", torch.zeros(layers, 2, BATCH, HEADS, LONGEST, HEAD_SIZE))

    def forward(self, tokens, position, attend):
        x = self.embedding(tokens)
        for layer, (keys, values) in zip(self.layers, self.cache, strict=True):
            normed = x * x.float().pow(2).mean(-1, keepdim=True).rsqrt().to(x.dtype)
            query, key, value = layer["qkv"](normed).view(BATCH, 3, HEADS, 1, HEAD_SIZE).unbind(1)
            keys.index_copy_(2, position, key)
            values.index_copy_(2, position, value)
            x = x + layer["out"](attend(query.contiguous(), keys, values).reshape(BATCH, -1))
            gate, up = layer["up"](x).chunk(2, -1)
            x = x + layer["down"](torch.nn.functional.silu(gate) * up)
        return self.head(x)


class UpdatedAttention:
    """Captures each attention in a task group behind an external event, and updates it after the replay has begun."""

    OPTIONS = {"num_heads": HEADS, "input_layout": "BNSD", "scale": HEAD_SIZE**-0.5}  # noqa: RUF012

    def __init__(self):
        self.groups, self.stream = [], npu.Stream()

    def __call__(self, *tensors):
        options = {**self.OPTIONS, "actual_seq_lengths_kv": [1] * BATCH}
        workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(*tensors, **options)
        out, own = [torch.empty_like(tensors[0]), tensors[0].new_empty(1)], npu.current_stream()
        (event := npu.ExternalEvent()).wait(own)
        event.reset(own)
        npu.graph_task_group_begin(own)
        torch_npu.npu_fused_infer_attention_score.out(*tensors, **options, workspace=workspace, out=out)
        self.groups.append((npu.graph_task_group_end(own), event, tensors, workspace, out))
        return out[0]

    def update(self, length):
        options = {**self.OPTIONS, "actual_seq_lengths_kv": [length] * BATCH}
        with npu.stream(self.stream):
            for group, event, tensors, workspace, out in self.groups:
                npu.graph_task_update_begin(self.stream, group)
                torch_npu.npu_fused_infer_attention_score.out(*tensors, **options, workspace=workspace, out=out)
                npu.graph_task_update_end(self.stream)
                event.record(self.stream)


def attention_on_cpu(length):
    return lambda query, keys, values: torch.nn.functional.scaled_dot_product_attention(
        query, keys[:, :, :length], values[:, :, :length]
    )


def fused_attention(*tensors):
    options = {**UpdatedAttention.OPTIONS, "actual_seq_lengths_kv": [1] * BATCH}
    return torch_npu.npu_fused_infer_attention_score(*tensors, **options)[0]


@torch.no_grad()
def decoding_error(attend, step, **options):
    """Returns the largest difference from the CPU's logits in 6 steps. `step` replays the graph for a length."""
    torch.manual_seed(0)
    reference, model, error = Decoder().half().float(), Decoder(), 0.0
    model.load_state_dict(reference.state_dict())
    model, tokens, position = model.half().npu(), torch.tensor([3, 7]).npu(), torch.tensor([0]).npu()
    graph, logits = captured(lambda: model(tokens, position, attend), **options)
    for index, given in enumerate(torch.randint(VOCABULARY, (6, BATCH))):
        tokens.copy_(given)
        position.fill_(index)
        found = step(graph, index + 1, logits).cpu()
        expected = reference(given, torch.tensor([index]), attention_on_cpu(index + 1))
        error = max(error, (found - expected).abs().max().item())
    return error


def decode_with_updates():
    def step(graph, length, logits):
        graph.replay()
        # This cast waits behind the graph, which waits for the update.
        widened = logits.float()
        attention.update(length)
        return widened

    return decoding_error(attention := UpdatedAttention(), step)


def decode_with_automatic_updates(scale=1):
    def step(graph, length, logits):
        graph.update([{"actual_seq_lengths_kv": [max(1, scale * length)] * BATCH}])
        graph.replay()
        return logits

    return decoding_error(fused_attention, step, auto_dispatch_capture=True)


def decode_with_stale_lengths():
    return decode_with_automatic_updates(scale=0)


def replay_on_new_inputs():
    x, total = numbers(2), numbers(2)
    graph, _ = captured(lambda: total.add_(x * 2))
    outcomes = [total.tolist()]
    for values in ([1.0, 2.0], [10.0, 20.0]):
        x.copy_(torch.tensor(values))
        graph.replay()
        outcomes.append(total.tolist())
    return outcomes


def two_streams():
    def forked():
        doubled = x * 2
        side.wait_stream(npu.current_stream())
        with npu.stream(side):
            squared = doubled.square()
        tripled = x * 3
        npu.current_stream().wait_stream(side)
        return squared + tripled

    x, side = numbers(2), npu.Stream()
    graph, result = captured(forked)
    x.add_(1)
    graph.replay()
    return result.tolist()


def shared_pool():
    x = numbers(2**20)
    first, doubled = captured(lambda: (x + 0) * 2)
    reserved = npu.memory_reserved()
    second, result = captured(lambda: doubled + 1, pool=first.pool())
    x.fill_(4)
    first.replay()
    second.replay()
    return [npu.memory_reserved() - reserved, result.unique().tolist()]


def random_numbers():
    """Replays draw what the same calls draw without a graph."""

    def draw():
        x = torch.ones(64, device="npu")
        drawn = [torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, 9), x.multinomial(64, True).float()]
        return torch.stack([*drawn, torch.native_dropout(x, 0.5, True)[0]])

    graph, result = captured(draw)
    npu.manual_seed(5)
    replayed = [graph.replay() or result.cpu() for _ in range(2)]
    npu.manual_seed(5)
    return [[torch.equal(one, draw().cpu()) for one in replayed], (replayed[0] != replayed[1]).any(1).tolist()]


def pinned_input():
    pinned = torch.zeros(2).pin_memory()
    graph, result = captured(lambda: pinned.to("npu", non_blocking=True) + 1)
    pinned.fill_(5)
    graph.replay()
    return result.tolist()


def training():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(3, 2).npu(), numbers(4, 3)
    expected = torch.autograd.grad(layer(x).square().sum(), layer.weight)[0].tolist()
    graphed = npu.make_graphed_callables(layer, (torch.zeros_like(x),))
    graphed(x).square().sum().backward()
    return layer.weight.grad.tolist() == expected


def counting_executor():
    x, names = numbers(2), []
    graph, _ = captured(lambda: x.sin().cos())
    usual, stream.executor = stream.executor, lambda launch: names.append(launch.name)
    graph.replay()
    stream.executor = usual
    return names


def stalled_legacy_operator():
    """The offsets of each slice are constants on the host, which torch_npu frees before the slices run."""
    x, gate, side = numbers(8), npu.ExternalEvent(), npu.Stream()
    gate.wait(npu.current_stream())
    slices = [torch_npu.npu_slice(x, [start], [2]) for start in range(3)]
    (done := npu.Event()).record()
    before = [done.query(), npu.current_stream().query()]
    gate.record(side)
    return [before, done.query(), [one.tolist() for one in slices]]


def refusals():
    """CANN refuses each of these calls, and the capture goes on."""
    early, late, own = npu.Event(), npu.Event(), npu.Stream()
    early.record()
    calls = {
        "stream": own.synchronize,
        "query": own.query,
        "event": lambda: (late.record(), late.synchronize()),
        "outside": lambda: own.wait_event(early),
        "group": lambda: npu.graph_task_group_end(own),
    }
    graph, codes = captured(lambda: {name: code_of(call) for name, call in calls.items()}, stream=own)
    graph.replay()
    return codes | {"not captured": code_of(lambda: npu.graph_task_group_begin(own))}


def capture_modes():
    """Returns the codes of a synchronous copy on another stream: in the capturing thread, and in another."""
    x, side = numbers(2), npu.Stream()

    def copy():
        with npu.stream(side):
            return code_of(x.cpu)

    modes = ("global", "thread_local", "relaxed")
    return {mode: captured(lambda: [copy(), in_thread(copy)], capture_error_mode=mode)[1] for mode in modes}


def wrong_updates():
    def group_of_one():
        npu.graph_task_group_begin(npu.current_stream())
        x.add_(1)
        return npu.graph_task_group_end(npu.current_stream())

    x, own = numbers(2), npu.current_stream()
    _graph, group = captured(group_of_one)
    npu.graph_task_update_begin(own, group)
    return [code_of(lambda: npu.graph_task_update_begin(own, group)), code_of(lambda: npu.graph_task_update_end(own))]


def item():
    x = numbers(2)
    captured(lambda: x.sum().item())


def nonzero():
    captured(numbers(2).nonzero)


def legacy_operator():
    x = numbers(4)
    captured(lambda: torch_npu.npu_slice(x, [0], [2]))


def synchronize():
    def wait():
        npu.synchronize()

    captured(wait)


def never_recorded():
    npu.ExternalEvent().wait(npu.current_stream())
    npu.synchronize()


def freed_input():
    held = [numbers(2**23)]
    graph, _ = captured(lambda: held[0].sum())
    held.clear()
    npu.empty_cache()
    graph.replay()


def unjoined():
    """torch_npu is unusable after this, so it comes last."""

    def forked():
        side.wait_stream(npu.current_stream())
        with npu.stream(side):
            x.sin()

    x, side = numbers(2), npu.Stream()
    captured(forked)


def triton():
    return importlib.util.find_spec("triton") is not None


def compiled(backend):
    def layer(x):
        return (x @ weight).sin() + x

    weight, launched = numbers(3, 3) - 4, []
    torch._dynamo.reset()
    function = torch.compile(layer, backend=backend)
    with torch.no_grad():
        is_right = all(function(x).tolist() == layer(x).tolist() for x in (numbers(2, 3) - step for step in range(5)))
        # A replay launches each kernel again, as the very same value.
        stream.watchers.append(launched.append)
        for _ in range(2):
            function(numbers(2, 3))
        stream.watchers.pop()
    first, second = (launch for launch in launched if launch.name.endswith("Sin"))
    return {"is right": is_right, "is replayed": first is second}


with Path("outcomes").open("w") as outcomes:
    for name in sys.argv[1:]:
        try:
            outcome = compiled(name.removeprefix("compiled:")) if name.startswith("compiled:") else globals()[name]()
        except Exception as error:
            outcome = str(error)
        print(json.dumps([name, outcome]), file=outcomes, flush=True)
