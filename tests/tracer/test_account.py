"""Whatever a program did is either replayed, or counted under a name that a user can accept."""

import sys

import pytest
from support.commands import npucompat

from npucompat.workload.replay import replay_of

UNUSUAL = """
import os, signal, torch, torch.distributed as dist
x = torch.ones(4, requires_grad=True)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(2)), dist.all_reduce(torch.ones(3)), dist.barrier()
dist.all_gather([torch.ones(2)], torch.ones(2))
torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))(x).sum().backward()
dist.destroy_process_group()

torch.jit.CompilationUnit("def scripted(x): return x.tan()\\n").scripted(x)
torch.compile(lambda x: x.asin(), backend="eager")(x)
torch.compile(lambda x: print("never called"))

@torch.library.custom_op("own::touch", mutates_args=("x",))
def touch(x: torch.Tensor) -> None: pass
touch(torch.ones(2))
torch.equal(x, x), torch.ones(2).to_sparse().neg()
try:
    torch.linalg.cholesky(torch.zeros(2, 2))
except RuntimeError:
    pass

class Own(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient.erfc())
Own.apply(x).sum().backward()
torch.autograd.grad(x.exp().sum(), x, create_graph=True)

for end in (lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: os._exit(1)):
    if not os.fork():
        x.cos(), end()
    os.wait()
"""
ORDINARY = """
import copy, io, multiprocessing, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
model = copy.deepcopy(nn.Sequential(nn.Embedding(9, 4), *[nn.Linear(4, 4) for _ in range(40)], nn.LayerNorm(4))).float()
optimiser = torch.optim.AdamW(model.parameters(), foreach=True)
for ids in torch.utils.data.DataLoader(torch.arange(8), batch_size=4, shuffle=True, num_workers=1):
    loss = checkpoint(model, ids, use_reentrant=False).square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step(), optimiser.zero_grad()
    print(f"{loss:.2f}", loss, loss.type(), loss.item(), ids.tolist())
torch.save(model.state_dict(), saved := io.BytesIO())
model.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
def work(size): return torch.ones(size).sum().item()
with multiprocessing.Pool(1) as pool:
    pool.map(work, [3])
"""
SINE = "import torch; torch.ones(3).sin(); "
IN_A_THREAD = f"from threading import Thread; (t := Thread(target=exec, args=[{SINE!r}])).start(); t.join()"


def recorded(folder, *program, expect=0):
    npucompat("record", "--", *program, cwd=folder, expect=expect)
    return replay_of(folder / "workload.json")


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("unusual"), sys.executable, "-c", UNUSUAL)


@pytest.mark.parametrize(
    ("op", "reason", "calls"),
    [
        ("distributed.all_reduce", "collective", 3),
        ("distributed.all_gather", "collective", 1),
        ("distributed.barrier", "collective", 1),
        ("torch.jit", "TorchScript", 1),
        ("torch.compile", "compiled", 1),
        ("own.touch", "not a tensor operator", 1),
        ("neg", "sparse", 1),
        ("linalg.cholesky", "raised", 1),
        ("double_backward", "gradient of a gradient", 1),
        ("program", "was killed", 1),
        ("program", "processes failed", 1),
    ],
)
def test_what_is_not_replayed_is_counted(unusual, op, reason, calls):
    assert [one.calls for one in unusual.not_replayed if one.op == op and reason in one.reason] == [calls]


def test_a_call_without_a_tensor_result_and_a_custom_backward_are_replayed(unusual):
    assert {"equal", "erfc"} <= unusual.cases.keys()


def test_an_ordinary_program_leaves_nothing_open(tmp_path):
    assert recorded(tmp_path, sys.executable, "-c", ORDINARY).not_replayed == []


@pytest.mark.parametrize(
    ("shell", "program", "code", "reason"),
    [
        ('"$@"', SINE + "1 / 0", 1, "it failed with exit code 1"),
        ('"$@" | cat', SINE + "1 / 0", 0, "one of its processes failed"),
        ('"$@"', IN_A_THREAD, 0, "thread"),
    ],
)
def test_a_program_that_was_not_seen_to_its_end_is_open(tmp_path, shell, program, code, reason):
    replay = recorded(
        tmp_path, "sh", "-c", f"exec 2>/dev/null; {shell}", "sh", sys.executable, "-c", program, expect=code
    )
    assert [(one.op, reason in one.reason) for one in replay.not_replayed] == [("program", True)]
