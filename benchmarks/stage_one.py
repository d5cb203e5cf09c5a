"""Stage one against a plain DataLoader loop: the same network, optimiser, schedule, rows and threads.

    python benchmarks/stage_one.py MODELS_FILE [KEY=VALUE]...

It trains the file's predictor. Each side has a process of its own, and ours has a Ray worker's settings.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from sweeper.compute.local import ALLOCATOR
from sweeper.config.models import load_models
from sweeper.precompute import jobs
from sweeper.precompute.datasets import assign_rows, load_images
from sweeper.splits import TEST
from trainers.device import claim


class Images(Dataset):
    def __init__(self, rows, indices, model):
        self.rows, self.indices = rows, indices
        self.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(model.mean, model.std)])

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        image = self.rows.pixels[self.indices[index]]
        return self.transform(image.repeat(3 // image.shape[2], 2)), self.rows.labels[self.indices[index]]


def plain(rows, job):
    model = job.model
    torch.manual_seed(model.seed)
    network = job.build()
    loader = DataLoader(Images(rows, rows.trained_on, model), model.batch_size, shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), model.lr, weight_decay=model.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, model.lr, total_steps=model.epochs * len(loader))
    for _ in range(model.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return torch.cat(
            [network.eval()(images) for images, _ in DataLoader(Images(rows, rows.reported, model), 256)]
        ).numpy()


def ours(rows, job):
    *_, (_, finished) = jobs.work(rows, {"": job}, claim(torch.get_num_threads(), gpu=False))
    return finished.outputs["logits"]


def one_side(side, file, *overrides):
    spec = load_models(Path(file), overrides)
    found = load_images(spec, Path(file))
    seen, split = assign_rows(found, spec)
    rows = jobs.Rows(found.pixels, found.labels, np.flatnonzero(seen), np.flatnonzero(split == TEST))
    job = jobs.plan(spec.classifiers()["predictor"], found, Path(file).parent, "predictor", embed=False)
    started = time.perf_counter()
    logits = {"ours": ours, "plain": plain}[side](rows, job)
    print(time.perf_counter() - started, (logits.argmax(1) == found.labels[rows.reported]).mean())


def main():
    taken = {}
    for side, settings in (("ours", ALLOCATOR), ("plain", {})):
        output = subprocess.check_output(
            [sys.executable, __file__, "--side", side, *sys.argv[1:]], env=os.environ | settings
        )
        taken[side], accuracy = map(float, output.split())
        print(f"{side:>5}: {taken[side]:.1f} s, test accuracy {accuracy:.2%}", flush=True)
    print(f"ratio: {taken['plain'] / taken['ours']:.1f}")


if __name__ == "__main__":
    one_side(*sys.argv[2:]) if sys.argv[1] == "--side" else main()
