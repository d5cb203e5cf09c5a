"""A quick estimate, on validation rows, of what combining and a second call would each add to the best accuracy."""

from functools import cache

import numpy as np

from sweeper.combining import bayes
from sweeper.combining.combiner import in_hand
from sweeper.combining.panel import Panel
from sweeper.config.space import SpaceFile
from sweeper.results.evaluator import Played
from sweeper.results.findings import LEAST_GAIN, Prospect
from sweeper.results.margins import estimate
from trainers.arrays import Array

# Only so many experts are tried, and only sets of answers that at least this share of the rows has.
EXPERTS_TRIED, LEAST_SHARE = 3, 0.05
# The best of several tries must pass its margin by this factor.
CAUTION = 1.25


def prospects(spec: SpaceFile, panel: Panel, best: Played, units: Array) -> list[Prospect]:
    """`best` is the most accurate router on the panel's rows. Only gains beyond noise are returned."""
    confusions, combines = bayes.Confusions.of(panel), spec.space.combines
    experts = (1 + panel.outcomes.loss[:, 1:].mean(0).argsort(kind="stable"))[:EXPERTS_TRIED].tolist()
    sets, of_row = np.unique(best.endings.paid[:, 1:], axis=0, return_inverse=True)
    asked = [frozenset((1 + np.flatnonzero(own)).tolist()) for own in sets]

    @cache
    def losses(own: frozenset[int], combined: bool) -> Array:
        """Each row's loss with the combiner's label, or else with the best answer in hand."""
        evidence, logits = weighed(own)
        chosen = bayes.best_candidates(logits, panel.costs, None if combined else evidence.votes.max(2))
        return panel.result_of(chosen, in_hand(own))[0]

    @cache
    def weighed(own: frozenset[int]) -> tuple[bayes.Evidence, Array]:
        """So few weights need no folds."""
        models = in_hand(own)
        evidence = confusions.evidence(models, [panel.opinions[model] for model in models], panel.labels)
        return evidence, evidence.logits(bayes.fit_weights(evidence, bayes.truth_shares(panel, models, evidence)))

    def filled_up(calls: int, first: int, combined: bool) -> Array:
        """Each row's loss if it also asked `first`, and then the best other experts, until it had `calls` answers."""
        loss = best.loss.copy()
        for number, own in enumerate(asked):
            if (rows := of_row == number).mean() >= LEAST_SHARE:
                more = [expert for expert in dict.fromkeys([first, *experts]) if expert not in own]
                loss[rows] = losses(own | set(more[: max(0, calls - len(own))]), combined)[rows]
        return loss

    tries, unit = {}, panel.yardstick.unit
    if any(expert.max_share is not None for expert in spec.experts):  # It would ask one expert on every row.
        return []
    if not combines:
        tries["answer", "combined"] = [filled_up(1, expert, combined=True) for expert in experts]
    if not spec.space.chains and not spec.space.reads_images and len(experts) > 1:
        tries["max_calls", "2"] = [filled_up(2, expert, combines) for expert in experts]
    gains = {line: estimate(best.loss - min(tried, key=np.mean), units, unit) for line, tried in tries.items()}
    return [
        Prospect(*line, gain)
        for line, gain in gains.items()
        if gain.value > max(LEAST_GAIN * panel.yardstick.allowed_gap, CAUTION * gain.margin)
    ]
