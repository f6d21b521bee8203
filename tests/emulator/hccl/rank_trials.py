"""Runs each named trial as a job of its own. The ranks are forks, so that torch is imported once."""

import ctypes
import json
import os
import signal
import sys
import time
import tracemalloc
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from msgspec.structs import replace

from npucompat.emulator import stream
from npucompat.emulator.launches import Collective

TRIALS = {}


def on_ranks(size):
    return lambda trial: TRIALS.setdefault(trial.__name__, (trial, size))


def npu(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).npu()


def error_of(action, *arguments, **keywords):
    try:
        action(*arguments, **keywords)
        torch.npu.synchronize()
    except RuntimeError as error:
        return str(error)
    return ""


@on_ranks(3)
def collectives(rank):
    found = {name: npu(rank + 1, 10) for name in ("sum", "product", "avg", "reduce", "broadcast", "subgroup")}
    for name in ("sum", "product", "avg"):
        dist.all_reduce(found[name], getattr(dist.ReduceOp, name.upper()))
    dist.reduce(found["reduce"], 1, dist.ReduceOp.MAX)
    dist.broadcast(found["broadcast"], 2)
    group = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(found["subgroup"], group=group)
    found |= {name: torch.zeros(3).npu() for name in ("gather", "all_to_all")}
    dist.all_gather_into_tensor(found["gather"], npu(rank))
    dist.all_to_all_single(found["all_to_all"], npu(0, 10, 20) + rank)
    found |= {name: npu(0) for name in ("reduce_scatter", "scatter", "ring")}
    dist.reduce_scatter_tensor(found["reduce_scatter"], npu(1, 2, 3) * rank)
    dist.scatter(found["scatter"], [npu(7), npu(8), npu(9)] if rank == 1 else None, 1)
    ring = [dist.P2POp(dist.irecv, found["ring"], (rank - 1) % 3), dist.P2POp(dist.isend, npu(rank), (rank + 1) % 3)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    uneven = [torch.ones(peer + 1).npu() for peer in range(3)]
    found["reduce_scatter_v"] = torch.zeros(rank + 1).npu()
    dist.reduce_scatter(found["reduce_scatter_v"], uneven)
    dist.all_gather(uneven, found["reduce_scatter_v"] * rank)
    found["all_gather_v"], found["all_to_all_v"] = torch.cat(uneven), torch.zeros(3 * rank).npu()
    dist.all_to_all_single(found["all_to_all_v"], npu(1, 2, 3) * rank, [rank] * 3, [0, 1, 2])
    first, second = npu(1), npu(rank)
    with dist._coalescing_manager():
        dist.all_reduce(first)
        dist.all_reduce(second, dist.ReduceOp.SUM)
    found["coalesced"] = torch.cat([first, second])
    dist.all_gather_object(names := [None] * 3, "abc"[rank])
    return {name: tensor.tolist() for name, tensor in found.items()} | {"objects": names}


@on_ranks(2)
def barrier(rank):
    dist.barrier()
    if rank:
        time.sleep(0.3)
        Path("written").touch()
    dist.barrier()
    return Path("written").exists()


@on_ranks(2)
def out_of_order(rank):
    """Each pair of ranks, and each group, has a stream of its own on a card."""
    groups, x, y, large = [dist.new_group(), dist.new_group()], npu(rank), npu(rank + 1), torch.ones(2**20).npu() * rank
    for group in groups:
        dist.barrier(group)
    calls = list(zip((x, y), groups, strict=True))[:: 1 if rank else -1]
    for work in [dist.all_reduce(tensor, group=group, async_op=True) for tensor, group in calls]:
        work.wait()
    (dist.send if rank else dist.recv)(npu(0), 1 - rank)
    work = None if rank else dist.irecv(large, 1)
    dist.all_reduce(y)
    y.tolist()
    dist.send(large, 0) if rank else work.wait()
    return [x.item(), y.item(), large.min().item()]


@on_ranks(2)
def large_buffer(rank):
    x = (torch.arange(2**23 + 5) % 251).float().add(rank).npu()
    tracemalloc.start()
    dist.all_reduce(x)
    torch.npu.synchronize()
    peak = tracemalloc.get_traced_memory()[1]
    return [x.cpu().equal((torch.arange(2**23 + 5) % 251).float() * 2 + 1), peak < x.nbytes // 2]


@on_ranks(2)
def kept_and_skipped(rank):
    x, kept, compute = npu(1), [], stream.executor
    stream.executor = lambda launch: kept.append(launch) if isinstance(launch, Collective) else compute(launch)
    dist.all_reduce(x)
    stream.executor, found = compute, [x.item()]
    for moves_data in (True, True, bool(rank)):
        stream.submit(replace(kept[0], moves_data=moves_data))
        found.append(x.item())
    return found


@on_ranks(2)
def captured(rank):
    x, graph, found = npu(1), torch.npu.NPUGraph(), []
    with torch.npu.graph(graph):
        dist.all_reduce(doubled := x * 2)
        y = doubled + 1
    for value in (1, 5):
        x.fill_(value + rank)
        graph.replay()
        found.append(y.item())
    return found


@on_ranks(2)
def grouped_sends(rank):
    x, y = npu(rank), npu(-1)
    with dist._coalescing_manager(device=x.device, async_ops=True) as group:
        dist.isend(x, 1 - rank)
        dist.irecv(y, 1 - rank)
    group.wait()
    return y.item()


@on_ranks(2)
def refused(rank):
    x = npu(2, dtype=torch.bfloat16)
    error = error_of(dist.all_reduce, x, dist.ReduceOp.PRODUCT)
    dist.all_reduce(x)
    return [error, x.item()]


@on_ranks(1)
def several_cards(rank):
    x = npu(1, 2).to("npu:5").requires_grad_()
    (x * x).to("npu:1").sum().backward()
    free = [torch.npu.mem_get_info(card)[0] for card in (1, 5)]
    held = torch.empty(2**30, dtype=torch.uint8, device="npu:5")
    used = [
        round((before - torch.npu.mem_get_info(card)[0]) / 2**30) for before, card in zip(free, (1, 5), strict=True)
    ]
    return [torch.npu.device_count(), str(held.device), x.grad.tolist(), used]


@on_ranks(1)
def mixed_cards(rank):
    return error_of(torch.add, npu(1), torch.ones(1, device="npu:1"))


@on_ranks(3)
def other_collective(rank):
    return error_of(dist.broadcast, npu(1), 0) if rank == 2 else error_of(dist.all_reduce, npu(1))


@on_ranks(2)
def other_count(rank):
    return error_of(dist.all_reduce, torch.ones(4 + rank).npu())


@on_ranks(2)
def other_dtype(rank):
    return error_of(dist.recv, npu(1, dtype=torch.int32), 0) if rank else error_of(dist.send, npu(1), 1)


@on_ranks(2)
def same_card(rank):
    torch.npu.set_device(0)
    return error_of(dist.all_reduce, npu(1))


@on_ranks(2)
def killed(rank):
    dist.barrier()
    if rank:
        # A data loader's worker may outlive its rank.
        if not os.fork():
            time.sleep(3)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    began = time.monotonic()
    return [error_of(dist.all_reduce, npu(1)), time.monotonic() - began < 3]


@on_ranks(2)
def both_send(rank):
    return error_of(dist.send, npu(1), 1 - rank)


@on_ranks(2)
def first_rank_ends_early(rank):
    return rank and error_of(dist.all_reduce, npu(1))


def visible_cards(value):
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = value
    library, card, cards = ctypes.CDLL("libascendcl.so"), ctypes.c_int(), []
    while not library.aclrtGetLogicDevIdByUserDevId(len(cards), ctypes.byref(card)):
        cards.append(card.value)
    del os.environ["ASCEND_RT_VISIBLE_DEVICES"]
    return cards


def run_rank(name, rank):
    trial, size = TRIALS[name]
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", store=dist.FileStore(f"{name}.store", size), rank=rank, world_size=size)
    try:
        outcome = trial(rank)
    except Exception as error:
        outcome = repr(error)
    Path(f"{name}-{rank}").write_text(json.dumps(outcome))
    os._exit(0)


Path("visible").write_text(json.dumps({value: visible_cards(value) for value in json.loads(sys.argv[1])}))
for name in sys.argv[2:]:
    for process in [os.fork() or run_rank(name, rank) for rank in range(TRIALS[name][1])]:
        os.waitpid(process, 0)
