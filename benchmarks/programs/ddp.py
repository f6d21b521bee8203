"""Trains a small convolutional network with DistributedDataParallel: `torchrun --standalone --nproc-per-node 2`."""

import os

import torch
from torch import distributed, nn

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("hccl")
layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(72, 5)).npu())
optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(3):
    loss = nn.functional.cross_entropy(model(torch.randn(8, 3, 8, 8).npu()), torch.randint(5, (8,)).npu())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()
distributed.all_reduce(total := loss.detach())
print(total.item())
distributed.destroy_process_group()
