"""Trains a small model under torchrun, and writes how far each rank ends from the same training in one CPU process."""

import copy
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def trained(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
    for x, y in batches:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimiser.step()
    whole = [one.full_tensor() if isinstance(one, DTensor) else one for one in model.parameters()]
    return torch.cat([one.detach().cpu().flatten() for one in whole])


def sharded(model):
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank, size = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh("npu", (size,))
torch.manual_seed(0)
start = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
data = [(torch.randn(8, 6), torch.randn(8, 3)) for _ in range(3)]
all_rows = [(x.npu(), y.npu()) for x, y in data]
own_rows = [(x.chunk(size)[rank], y.chunk(size)[rank]) for x, y in all_rows]
ways = {
    "alone": (lambda model: model, own_rows),
    "ddp": (torch.nn.parallel.DistributedDataParallel, own_rows),
    "fully_shard": (sharded, own_rows),
    "tensor_parallel": (
        lambda model: parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}),
        all_rows,
    ),
}
expected = trained(copy.deepcopy(start), data)
distances = {
    name: (trained(wrap(copy.deepcopy(start).npu()), rows) - expected).abs().max().item()
    for name, (wrap, rows) in ways.items()
}
Path(f"distances-{rank}").write_text(json.dumps(distances))
dist.destroy_process_group()
