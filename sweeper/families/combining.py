"""Keep combined answers from displacing plain ones by sampling error alone."""

from collections.abc import Sequence

import numpy as np

from sweeper.families.family import SweepContext
from sweeper.results import curves
from sweeper.results.margins import standard_error
from sweeper.routing.policy import Policy

# A combining policy must lead the plain policies of its cost by this many standard errors.
MIN_LEAD_Z_SCORE = 2.0


def drop_insignificant_combiners(context: SweepContext, candidates: Sequence[Policy]) -> list[Policy]:
    """Return `candidates` without the combining policies that are not significantly better than the plain ones.

    A combiner that gains nothing still leads by a few validation rows on half of all splits, and then does so at every
    cost. It would take the whole frontier, with its extra variance and its need for the experts' answers. Nothing is
    dropped unless `space.answer` lists both `expert` and `combined`.
    """
    if not context.compares_answers:
        return list(candidates)
    evaluator = context.evaluator
    plain_policies = [policy for policy in candidates if not policy.combines]
    outcomes = (evaluator.play(policy, "validation") for policy in plain_policies)
    costs, losses = np.array([(outcome.cost.mean(), outcome.loss.mean()) for outcome in outcomes]).T
    vertices = curves.hull(costs, -losses)
    vertex_losses = [evaluator.play(plain_policies[index], "validation").loss for index in vertices]

    def is_significant(policy: Policy) -> bool:
        outcome = evaluator.play(policy, "validation")
        position = float(np.interp(outcome.cost.mean(), costs[vertices], np.arange(len(vertices))))
        weight = position % 1
        baseline = (1 - weight) * vertex_losses[int(position)] + weight * vertex_losses[int(np.ceil(position))]
        gains = baseline - outcome.loss
        error = standard_error(gains, evaluator.units("validation"), evaluator.yardstick.step)
        return bool(gains.mean() > MIN_LEAD_Z_SCORE * error)

    return [policy for policy in candidates if not policy.combines or is_significant(policy)]
