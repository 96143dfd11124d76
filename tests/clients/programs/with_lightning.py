"""Trains for four epochs. The first run stalls in the third, until it is told to requeue."""

import os
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def on_train_start(self):
        self.note(f"starts at step {self.global_step}")

    def training_step(self, batch, _):
        if self.global_step == 4 and "SLURM_RESTART_COUNT" not in os.environ:
            Path(f"stalled-{self.global_rank}").touch()
            time.sleep(1000)
        return (self.layer(batch) - 2 * batch).square().mean()

    def on_train_end(self):
        weights = self.all_gather(self.layer.weight.detach()).flatten().tolist()
        self.note(f"ends at epoch {self.current_epoch} with {len(set(weights))} model")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def note(self, text):
        place = f"{self.global_rank}/{self.trainer.world_size} on {os.environ['SLURMD_NODENAME']}"
        with open(f"rank-{self.global_rank}", "a") as file:
            print(place, text, file=file)


if __name__ == "__main__":
    trainer = pl.Trainer(
        accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, max_epochs=4, logger=False
    )
    trainer.fit(Line(), DataLoader(torch.arange(4.0).reshape(4, 1)))
