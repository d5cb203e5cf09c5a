"""The rows that a stored router keeps, to find its way round an unavailable model."""

from collections.abc import Sequence

import numpy as np

from sweeper.families.family import SweepContext
from sweeper.results.evaluator import Evaluator
from sweeper.results.margins import standard_error
from sweeper.routing.policy import CorrectnessEstimate, Policy
from sweeper.routing.scoring import Scorer
from sweeper.routing.stored import Rehearsal
from trainers.arrays import Array

MOST_ROWS = 2_000


def rehearsal_for(context: SweepContext, policies: Sequence[Policy]) -> Rehearsal:
    """With no estimate for each row, each model's mean stands in for it."""
    evaluator = context.evaluator.on_rows(MOST_ROWS)
    price = evaluator.outcomes("shipped").price
    means = np.tile([1 - single.expected.loss for single in context.singles], (len(price), 1))

    def estimates(combines: bool, blind: bool) -> Array:
        policy = CorrectnessEstimate.of(evaluator.models, combines, False, evaluator.yardstick)
        inputs = evaluator.inputs("shipped")
        if policy.network not in evaluator.networks:
            return np.array([means, np.ones_like(price)], np.float32)
        if blind:
            blank = context.dataset.without_predictor
            inputs.numbers[..., : len(blank)] = blank
        raw_scores = Scorer(evaluator.networks).shipped(policy, inputs)
        return np.array(policy.estimates(raw_scores[0]), np.float32).mT

    merit, relative_price = estimates(combines=False, blind=False)
    chains = any(policy.max_calls > 1 for policy in policies)
    return Rehearsal(
        merit=merit,
        relative_price=relative_price,
        combined_merit=estimates(combines=True, blind=False)[0] if any(context.combining) else merit,
        blind=estimates(combines=False, blind=True),
        price=price,
        keys=evaluator.keys("shipped"),
        routes={
            policy: evaluator.play(policy, "shipped").endings.answering for policy in policies if policy.max_calls == 1
        },
        without=_without_each(evaluator, policies) if chains else {},
    )


def _without_each(evaluator: Evaluator, policies: Sequence[Policy]) -> dict[Policy, Array]:
    changes = {policy: np.zeros((evaluator.models, 3)) for policy in policies}
    for policy in sorted(policies, key=lambda policy: policy.network or ""):
        before = evaluator.play(policy, "validation")
        for expert in (expert for expert in policy.calls.askable if policy.usable[expert]):
            changes[policy][expert] = np.nan
            if any((left := policy.without([expert])).usable):
                after = evaluator.play(left, "validation")
                added = after.cost - before.cost
                error = standard_error(added, evaluator.units("validation"), step=0)
                changes[policy][expert] = added.mean(), error, (after.loss - before.loss).mean()
    return changes
