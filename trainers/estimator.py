"""One small network for each fold, at whichever weight decay is best on validation."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trainers.calls import Calls
from trainers.data import CONFIDENCE_RANK, CONSTANT, TOP_SCORE
from trainers.dense import DenseNetwork, Weights, visible_inputs
from trainers.device import one_thread
from trainers.schedule import Schedule, Training, train_epoch
from trainers.tensors import ROWS_PER_PASS, DeviceData

UNITS, LR = 32, 1e-2
# One member each, from nearly linear to free. They are for a table of 1,000 rows, and fall as it grows.
WEIGHT_DECAYS = (10.0, 3.0, 1.0, 0.3, 0.1)
STEPS, MOST_STEPS, BATCH_SIZE = 300, 1_500, 128
ROWS_FOR_ONE_EPOCH = 400_000


class Objective(Protocol):
    """What the network is to estimate. Scores are [folds, members, outputs, rows], and `rows` [folds, rows]."""

    def start(self, rows: Tensor) -> Tensor:
        """[outputs]: the scores to start from, given one fold's training rows."""

    def loss(self, scores: Tensor, rows: Tensor) -> Tensor:
        """[folds, members, rows]."""

    def gradient(self, scores: Tensor, rows: Tensor) -> Tensor:
        """That of `loss`, by the scores."""


class Estimator(NamedTuple):
    weights: Weights
    # Its mean loss on the validation rows.
    loss: float


@one_thread()
def fit_estimator(
    data: DeviceData, objective: Objective, seed: int, weight_decays: Sequence[float] = WEIGHT_DECAYS
) -> Estimator:
    """The network sees the inputs that are known before any call."""
    folds, rows, members = len(data.folds), data.training_rows, len(weight_decays)
    steps = min(MOST_STEPS, max(STEPS, 10 * rows // BATCH_SIZE))
    fewest_epochs = 2 if rows < ROWS_FOR_ONE_EPOCH else 1
    batch_size = max(min(BATCH_SIZE, rows // 2 + 1), fewest_epochs * rows // steps)
    schedule = Schedule(max(fewest_epochs, steps * batch_size // rows), batch_size, seed)
    decays = data.numbers.new_tensor(weight_decays).repeat(folds) * (1_000 / rows) ** 0.5
    visible = visible_inputs(data, Calls(data.experts))
    direct = torch.zeros_like(visible[0, : CONFIDENCE_RANK + 1])
    direct[[CONSTANT, TOP_SCORE]] = True
    start = torch.stack([objective.start(fold.train) for fold in data.folds]).repeat_interleave(members, 0)[:, None]
    every, rates = torch.ones_like(start, dtype=torch.bool), torch.full_like(decays, LR)
    network = DenseNetwork(visible, every, start, direct.expand(len(decays), -1), UNITS, rates, decays, folds, seed)

    def learn(rows: Tensor, pace: Tensor) -> None:
        scores = network.begin_step(data.training_inputs(rows))
        network.end_step(
            objective.gradient(scores.view(folds, members, *scores.shape[2:]), rows).view(scores.shape), pace
        )

    training = Training(schedule, [fold.train for fold in data.folds], learn, data.numbers.dtype)
    for epoch in range(schedule.epochs):
        train_epoch([training], epoch)
    loss = decays.new_zeros(members)
    for held_out, scores in data.scored("validation", network.scores, ROWS_PER_PASS):
        loss += objective.loss(scores.transpose(0, 1), held_out[None])[0].sum(-1)
    best = int(loss.nan_to_num(torch.inf).argmin())
    weights = {name: value[best::members].clone() for name, value in network.weights().items()}
    return Estimator(weights, float(loss[best]) / len(data.rows("validation")))
