"""Each rank prints: rank, size, the all-reduced sum and its node."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
words = (dist.get_rank(), dist.get_world_size(), total.item(), os.environ["HPCNODE_NODE"])
os.write(1, f"{' '.join(map(str, words))}\n".encode())
dist.destroy_process_group()
