"""Estimates of how each model will do on a row and of what it will charge, which the simplest learned router uses."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from trainers.arrays import Array
from trainers.data import RouterData
from trainers.dense import forward
from trainers.device import shared
from trainers.estimator import fit_estimator
from trainers.tensors import ROWS_PER_PASS, DeviceData, rows_of


@dataclass(frozen=True)
class Chances:
    """An objective whose scores are the logits of the means of `truth`. Only cells that are `known` count."""

    truth: Tensor  # [rows, outputs]
    known: Tensor | None

    @classmethod
    def of(cls, truth: Array, known: Array | None = None) -> Self:
        return cls(shared(truth.astype(np.float32, copy=False)), None if known is None else shared(known))

    def mean(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def start(self, rows: Tensor) -> Tensor:
        return self.truth[rows].mean(0).logit(1e-3)

    def loss(self, scores: Tensor, rows: Tensor) -> Tensor:
        return self._where_known(self._integral(scores) - scores * rows_of(self.truth, rows).mT[:, None], rows).sum(-2)

    def gradient(self, scores: Tensor, rows: Tensor) -> Tensor:
        return self._where_known(self.mean(scores) - rows_of(self.truth, rows).mT[:, None], rows)

    def _integral(self, scores: Tensor) -> Tensor:
        """That of `mean`."""
        return nn.functional.softplus(scores)

    def _where_known(self, values: Tensor, rows: Tensor) -> Tensor:
        return values if self.known is None else values * rows_of(self.known, rows).mT[:, None]


class Amounts(Chances):
    """The same for means from 0 up, whose logarithms the scores are."""

    def mean(self, scores: Tensor) -> Tensor:
        return scores.clamp(max=8).exp()

    def start(self, rows: Tensor) -> Tensor:
        return self.truth[rows].mean(0).clamp(min=1e-6).log()

    def _integral(self, scores: Tensor) -> Tensor:
        return scores.exp()


def cross_fitted(rows: RouterData, objective: Chances, seed: int) -> Array:
    """[rows, outputs]: each row's estimated means, from networks that did not train on it."""
    data = DeviceData(rows)
    weights, means = fit_estimator(data, objective, seed).weights, torch.empty_like(objective.truth)
    for part in ("validation", "test"):
        for some, scores in data.scored(part, lambda inputs: forward(weights, inputs.numbers)[0], ROWS_PER_PASS):
            means[some] = objective.mean(scores[0, 0].T)
    return means.numpy()
