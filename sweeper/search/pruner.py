"""Pruning poor cost settings while they train.

A trial cannot be judged by the loss at its own beta, since beta = 0 would always win. It is judged at the
step of the ladder where it does best: by its place among the others there, and then by its regret, which is
how far it is behind the best. By regret alone, the many trials that hardly defer would crowd out the rest.
"""

import math
from collections.abc import Sequence

import numpy as np
import optuna

from sweeper.search.ladder import PRICES_PER_STEP, best_places, ladder_losses
from sweeper.search.quiet import new_study
from sweeper.search.trial import RUNG_SHARES, Trial
from trainers.arrays import Array
from trainers.measure import Measure

KEPT_SHARE = 1 / 3
RIVALS = 96


def rivals(history: Sequence[Trial], error_prices: Sequence[float]) -> list[Array]:
    """For each rung before the last, the ladder losses there of the latest earlier trials and of each step's best."""
    found = []
    for rung in range(len(RUNG_SHARES) - 1):
        reached = [list(trial.rungs.values())[rung] for trial in history if len(trial.rungs) > rung]
        losses = ladder_losses(reached, error_prices)
        kept = np.arange(len(losses)) >= len(losses) - RIVALS
        kept[losses.argmin(0) if reached else []] = True
        found.append(losses[kept])
    return found


class LadderPruner(optuna.pruners.BasePruner):
    """Keeps those among the best third, but no more than a third of a wave, and always each step's best.

    A whole wave reports before any trial is judged, so the verdicts do not depend on who asks first.
    """

    def __init__(self, error_prices: Sequence[float], rivals: Sequence[Array]) -> None:
        self._error_prices, self._rivals = error_prices, rivals
        self._kept: dict[int, set[int]] = {}

    def report(self, rung: int, trials: Sequence[optuna.Trial], measures: Sequence[Measure]) -> None:
        losses = np.concatenate([ladder_losses(measures, self._error_prices), self._rivals[rung]])
        regrets = (losses - losses.min(0)).min(1)
        places = best_places(losses)
        ranking = np.lexsort((regrets, places))
        leading = ranking[: math.ceil(KEPT_SHARE * len(losses))]
        kept = {
            *leading[leading < len(trials)][: math.ceil(KEPT_SHARE * len(trials))],
            *losses.argmin(0)[::PRICES_PER_STEP],
        }
        self._kept[rung] = {trial.number for position, trial in enumerate(trials) if position in kept}
        for trial, regret in zip(trials, regrets, strict=False):
            trial.report(regret, rung)

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        return trial.last_step is not None and trial.number not in self._kept[trial.last_step]


class WavePruning:
    """Puts one wave's trials to a `LadderPruner`, rung by rung."""

    def __init__(self, error_prices: Sequence[float], rivals: Sequence[Array]) -> None:
        self._pruner = LadderPruner(error_prices, rivals)
        self._study = new_study(self._pruner)

    def losers(self, rung: int, trials: Sequence[Trial]) -> list[Trial]:
        """Those of `trials` that stop at this rung, where they have just been measured."""
        asked = [self._study.ask() for _ in trials]
        self._pruner.report(rung, asked, [trial.validation for trial in trials])
        return [trial for trial, own in zip(trials, asked, strict=True) if own.should_prune()]
