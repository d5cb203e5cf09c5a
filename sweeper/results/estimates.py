"""Estimates of how each model will do on each row. They make one family of routers, and guide the choice in others."""

import numpy as np
import torch

from sweeper.results.evaluator import Evaluator
from sweeper.routing.policy import PRICE, CorrectnessEstimate
from trainers.arrays import Array
from trainers.correctness import Amounts, Chances
from trainers.estimator import fit_estimator


def fit_estimates(evaluator: Evaluator, combines: bool, seed: int) -> Array:
    """Fits the networks of `CorrectnessEstimate`.

    Returns the estimated loss on the validation rows of each model, and then of each as the combiner has it.
    """
    data, models, yardstick = evaluator.data, evaluator.models, evaluator.yardstick
    outcomes, training, prices, losses = data.host.outcomes, data.host.splits.train, {}, []
    if np.ptp(outcomes.price[training], axis=0).any():
        relative = Amounts(data.relative_prices(torch.arange(len(outcomes.price))).float(), None)
        prices = {PRICE + name: value for name, value in fit_estimator(data, relative, seed).weights.items()}
    for combined in (False, True) if combines else (False,):
        columns = slice(models * combined, models * (combined + 1))
        loss = data.host.training_loss[:, columns]
        objective = Amounts.of(loss / yardstick.unit) if yardstick.has_error_cost else Chances.of(1 - loss)
        policy = CorrectnessEstimate.of(models, combined, False, yardstick)
        weights = {**fit_estimator(data, objective, seed).weights, **prices}
        evaluator.networks[policy.network] = {key: value.numpy() for key, value in weights.items()}
        losses.append(1 - policy.estimates(evaluator.raw(policy, "validation"))[0][0].T)
    return np.hstack(losses)
