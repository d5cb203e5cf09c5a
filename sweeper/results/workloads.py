"""Holding candidates to each expert's `max_share`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np

from sweeper.config.space import SpaceFile
from sweeper.dataset.units import effective_count
from sweeper.results.evaluator import Evaluator, Played
from sweeper.routing import workloads
from sweeper.routing.policy import ConfidenceThreshold, Policy, SingleModel, Spread
from sweeper.routing.scoring import compute_final_scores

ERROR_PRICES = 12


class Workloads:
    """Without any `max_share`, it leaves every policy as it is.

    `shares` are the most of the validation rows that each model may get. They leave a margin for new rows
    below `stated_shares`, which the space file gives.
    """

    def __init__(self, spec: SpaceFile, evaluator: Evaluator) -> None:
        self._spec, self._evaluator = spec, evaluator
        self._hold = cache(self._find_hold)
        stated = np.array([1.0 if model.max_share is None else model.max_share for model in spec.models])
        error = np.sqrt(stated * (1 - stated) / effective_count(evaluator.units("shipped")))
        self.shares = (stated - NormalDist().inv_cdf(spec.goal.confidence) * error).clip(0)
        self.stated_shares = stated
        self.limited = bool((stated < 1).any())

    def allows(self, played: Played) -> bool:
        return bool((played.endings.paid.mean(0) <= self.shares + 1e-9)[1:].all())

    def held(self, policies: Iterable[Policy]) -> list[Policy]:
        """`policies` with the surcharges that keep them within the shares, less those that cannot be kept."""
        if not self.limited:
            return list(policies)
        return [held for policy in policies if (held := self._hold(policy))]

    def spreads(self, ladder: Sequence[float], combines: bool) -> list[Policy]:
        """Routers that fill the best models for their price at random, without looking at the row."""
        if not self.limited:
            return []
        outcomes, models = self._evaluator.outcomes("validation"), self._evaluator.models
        columns = slice(models, 2 * models) if combines else slice(models)
        loss, price = outcomes.loss[:, columns].mean(0, dtype=np.float64), outcomes.price.mean(0)
        if reads := combines or not self._spec.data.features:  # Every row then pays for the predictor anyway.
            price[0] = 0
        return self.held(
            Spread(usable=(True,) * models, reads_predictor=reads, combines=combines, merits=tuple(merits.tolist()))
            for merits in -loss - price / np.geomspace(ladder[0], 4 * ladder[-1], ERROR_PRICES)[:, None]
        )

    def _find_hold(self, policy: Policy) -> Policy | None:
        evaluator = self._evaluator
        if not isinstance(policy, SingleModel | ConfidenceThreshold):  # Their variations reach every share anyway.
            policy = replace(policy, jitter=workloads.JITTER * evaluator.yardstick.unit)
            keys = evaluator.keys("shipped")[int(policy.reads_predictor)]
            scores = compute_final_scores(policy, evaluator.raw(policy, "shipped"), keys)[0].T
            scores = np.where(policy.usable, scores + policy.offset * (np.arange(evaluator.models) > 0), -np.inf)
            charges = workloads.surcharges(scores, np.floor(self.shares * len(scores)), policy.jitter)
            policy = replace(policy, surcharges=tuple(evaluator.match_previous_values(charges).tolist()))
        return policy if self.allows(evaluator.play(policy, "shipped")) else None
