"""Sums a number over the ranks of a gang. The hosts need PyTorch, but no GPU."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {os.environ['WORKBENCH_HOST']}: sum {total.item():g}")
dist.destroy_process_group()
