"""Fit a line with DistributedDataParallel, on CPUs. From this folder, with PyTorch on the hosts:

workbench run --nodes 2 --cpus 2 --collect 'out/*' -- torchrun --nproc-per-node 2 train.py
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--save-when", help="Wait for this file before saving.")
options = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
inputs = torch.randn(256, 1)
targets = 3 * inputs + 1
model = DistributedDataParallel(torch.nn.Linear(1, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

for epoch in range(1, options.epochs + 1):
    for _ in range(20):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimiser.step()
    print(f"rank {rank} of {world}: epoch {epoch}, loss {loss.item():.6f}")

while options.save_when and not os.path.exists(options.save_when):
    time.sleep(0.1)
if rank == 0:
    os.makedirs("out", exist_ok=True)
    torch.save(model.module.state_dict(), "out/model.pt")
dist.barrier()
dist.destroy_process_group()
