"""Ask the model with the best estimated chance of being right, less its price over the error price."""

from dataclasses import replace

import numpy as np

from sweeper.families.family import Family, SweepContext
from sweeper.routing.policy import CorrectnessEstimate, Policy

ERROR_PRICES = 48


class Correctness(Family):
    name = "correctness"
    title, phrase = "Correctness estimate", "a correctness estimate"
    rule = "Ask the model most likely to be right, allowing for its price"
    lead_needed = 0.25

    def applies(self, context: SweepContext) -> bool:
        return context.estimated_loss is not None

    def candidates(self, context: SweepContext) -> list[Policy]:
        return [policy for combines in context.combining for policy in self._path(context, combines)]

    def variations(self, context: SweepContext, policy: Policy) -> list[Policy]:
        return self._path(context, policy.combines)

    @staticmethod
    def _path(context: SweepContext, combines: bool) -> list[Policy]:
        """From an error price at which no call pays to one at which prices hardly count."""
        space = context.space
        reads_predictor = bool(space.spec.predictor.outputs)
        extra = np.array([0 if reads_predictor else space.prices[0], *space.prices[1:]])
        template = CorrectnessEstimate.of(len(extra), combines, reads_predictor, space.yardstick)
        policies: list[Policy] = []
        for error_price in np.geomspace(space.ladder[0] / 3, space.ladder[-1] * 4, ERROR_PRICES):
            penalties = extra / error_price
            # A model that costs more than an error even on its cheapest rows is ruled out, so that no row can stray.
            usable = penalties * space.low_price_shares <= penalties.min() + space.yardstick.worst
            policies.append(replace(template, usable=tuple(usable.tolist()), penalties=tuple(penalties.tolist())))
        return policies
