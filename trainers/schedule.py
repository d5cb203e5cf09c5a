"""The order of rows and the pace of learning, kept on the device so that a step needs nothing from the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from trainers.dense import Weights
from trainers.replay import Replayed
from trainers.tensors import Inputs

# Long batches are cut to a multiple of this, the numbers that a CPU works on at once.
VECTOR = 16


class Network(Protocol):
    """Some routers in training. They are the members of each fold in turn.

    Scores are [routers, states, actions, rows].
    """

    def weights(self) -> Weights:
        """Each has the routers along its first axis."""

    def state(self) -> Weights:
        """All that training has changed so far, laid out like `weights`."""

    def load(self, state: Weights) -> None:
        """Carries on from what `state` gave."""

    def scores(self, inputs: Inputs) -> Tensor:
        """Scores to measure by."""

    def begin_step(self, inputs: Inputs) -> Tensor:
        """Scores to learn from."""

    def end_step(self, gradient: Tensor, pace: Tensor) -> None:
        """`gradient` is the loss's, by the scores of `begin_step`. `pace` scales every learning rate."""


def falling(progress: Tensor) -> Tensor:
    return 1 - progress


@dataclass(frozen=True)
class Schedule:
    """`pace` turns the share of all steps that is done into what scales the learning rate."""

    epochs: int
    batch_size: int
    seed: int
    pace: Callable[[Tensor], Tensor] = falling


class Training:
    """Calls `learn(rows, pace)` for each batch. `rows` is [folds, rows], from each of `folds`, which are row indices.

    All batches have the same size, as a CUDA graph needs. So an epoch leaves a few rows out, other ones each time.
    """

    def __init__(
        self, schedule: Schedule, folds: Sequence[Tensor], learn: Callable[[Tensor, Tensor], None], dtype: torch.dtype
    ) -> None:
        self._schedule, self._folds, self.device = schedule, folds, folds[0].device
        rows = min(map(len, folds))
        # Batch normalisation cannot train on a batch of one row.
        self.steps = max(1, min(-(-rows // schedule.batch_size), rows // 2))
        size = rows // self.steps
        size -= size % VECTOR if size > 16 * VECTOR else 0
        batches = self._batches = folds[0].new_empty(self.steps, len(folds), size)
        paces = self._paces = torch.empty(self.steps, dtype=dtype, device=self.device)
        count = self._count = folds[0].new_zeros(1)

        def step() -> None:
            learn(batches.index_select(0, count)[0], paces.index_select(0, count)[0])
            count.add_(1)

        self.step = Replayed(step, self.device)

    def begin(self, epoch: int) -> None:
        schedule, (steps, _, size) = self._schedule, self._batches.shape
        shuffle = torch.Generator().manual_seed(schedule.seed * 1_000_003 + epoch + 1)
        for number, fold in enumerate(self._folds):
            order = torch.randperm(len(fold), generator=shuffle)[: steps * size]
            self._batches[:, number] = fold[order.to(self.device)].view(steps, size)
        done = torch.arange(epoch * steps, (epoch + 1) * steps, dtype=torch.float64) / (schedule.epochs * steps)
        self._paces.copy_(schedule.pace(done))
        self._count.zero_()


def train_epoch(trainings: Sequence[Training], epoch: int) -> None:
    """Takes a step of each in turn, so that on a GPU their streams overlap."""
    for training in trainings:
        training.begin(epoch)
    _wait(trainings[0].device)
    for step in range(max(training.steps for training in trainings)):
        for training in trainings:
            if step < training.steps:
                training.step()
    _wait(trainings[0].device)


def _wait(device: torch.device) -> None:
    """The trainings' streams do not wait for the default stream, nor it for them."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
