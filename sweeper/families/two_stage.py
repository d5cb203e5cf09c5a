"""The paper's routers, which the trials trained."""

from dataclasses import replace

import numpy as np

from sweeper.families.family import Family, SweepContext
from sweeper.routing.points import TWO_STAGE
from sweeper.routing.policy import Policy, TrialRouter
from sweeper.search.ladder import best_places, ladder_losses
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial, group_by_answer

MOST_TRIALS = 64


class TwoStage(Family):
    name = TWO_STAGE
    title, phrase = "Two-stage routers", "a two-stage router"
    rule = "Small networks that learn whom to ask, from what each choice would have cost"
    # Pruning has already chosen among the trials on these rows, which flatters them by more than can be measured.
    lead_needed = 1.5
    is_guided = False

    def candidates(self, context: SweepContext) -> list[Policy]:
        """The complete trials, or where they are many, those that come closest to the best at some error price."""
        policies: list[Policy] = []
        for trials in group_by_answer(trial for trial in context.trials if trial.state == "complete").values():
            ranks = best_places(ladder_losses([trial.validation for trial in trials], context.space.ladder))
            indices = np.sort(np.argsort(ranks, kind="stable")[:MOST_TRIALS])
            policies += [policy_of(trials[index], context.space) for index in indices]
        if context.compares_answers:
            # A combining trial may lead because it routes better. Its plain twin shows what the combiner itself adds.
            policies += [
                replace(policy, combines=False) for policy in policies if policy.combines and policy.max_calls == 1
            ]
        return policies


def policy_of(trial: Trial, space: SearchSpace) -> TrialRouter:
    calls = space.shape(trial.config).calls
    return TrialRouter(
        usable=tuple(space.member(trial.config).usable),
        reads_predictor=calls.reads_predictor,
        max_calls=calls.max_calls,
        combines=calls.combines,
        shortlist=calls.shortlist,
        trial=trial.number,
        kind=trial.config.router,
    )
